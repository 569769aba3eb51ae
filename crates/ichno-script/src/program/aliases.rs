//! Replaces aliases by the probe points that they stand for.

use wildmatch::WildMatch;

use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::expression::{Expression, Form};
use crate::syntax::script::{Point, Script, Written};
use crate::syntax::statement::Statement;

const NESTING: usize = 50;
const HANDLERS: usize = 100_000;

/// Why a handler is not attached.
#[derive(Debug)]
pub enum Miss {
    /// Its point matches nothing, which `?` forgives.
    Absent(Diagnostic),
    Wrong(Diagnostic),
}

impl From<Diagnostic> for Miss {
    fn from(error: Diagnostic) -> Self {
        Self::Wrong(error)
    }
}

pub(super) enum Expansion {
    Handler(usize),
    /// Each with whether it is optional, and whether it is sufficient.
    List(Vec<(Expansion, bool, bool)>),
}

impl Expansion {
    pub fn attach(&self, attach: &mut dyn FnMut(usize) -> Result<(), Miss>) -> Result<(), Miss> {
        let list = match self {
            Self::Handler(handler) => return attach(*handler),
            Self::List(list) => list,
        };
        for (inner, is_optional, is_sufficient) in list {
            match inner.attach(attach) {
                Ok(()) if *is_sufficient => break,
                Err(Miss::Absent(_)) if *is_optional => {}
                other => other?,
            }
        }
        Ok(())
    }
}

/// Gets a point, how the script's probe wrote it and its whole body, and returns the handler.
type Add<'a> = &'a mut dyn FnMut(Point, String, &Expression) -> Result<usize>;

pub(super) fn expand(script: &Script, add: Add<'_>) -> Result<Expansion> {
    let lists = script.probes.iter().map(|probe| {
        Ok((list(script, &probe.points, &[], &probe.body, None, 0, add)?, false, false))
    });
    lists.collect::<Result<_>>().map(Expansion::List)
}

fn list(
    script: &Script,
    points: &[Written],
    suffix: &[crate::Component],
    body: &Expression,
    outermost: Option<&str>,
    depth: usize,
    add: Add<'_>,
) -> Result<Expansion> {
    let mut all = Vec::new();
    for Written { point, is_optional, is_sufficient, condition } in points {
        let components = [&point.components, suffix].concat();
        let point = Point { components, span: point.span };
        if depth == NESTING {
            return Err(point.span.says("this alias stands for itself"));
        }
        let written = outermost.map_or_else(|| point.to_string(), str::to_owned);
        let statement = |kind, parts| Expression::new(Form::Statement(kind), parts, body.span);
        let guard = |body: Expression| match condition {
            Some(condition) => statement(Statement::If, vec![condition.clone(), body]),
            None => body,
        };
        let mut inner = Vec::new();
        for alias in &script.aliases {
            for rest in alias.names.iter().filter_map(|name| after(name, &point)) {
                let parts = [alias.prologue.as_ref(), Some(body), alias.epilogue.as_ref()];
                let body = guard(statement(
                    Statement::Block,
                    parts.into_iter().flatten().cloned().collect(),
                ));
                inner.push((
                    list(script, &alias.points, rest, &body, Some(&written), depth + 1, add)?,
                    false,
                    false,
                ));
            }
        }
        let span = point.span;
        let expansion = match inner.is_empty() {
            true => Expansion::Handler(add(point, written, &guard(body.clone()))?),
            false => Expansion::List(inner),
        };
        if matches!(expansion, Expansion::Handler(HANDLERS..)) {
            return Err(
                span.says(format!("the script is past the limit of {HANDLERS} probe points"))
            );
        }
        all.push((expansion, *is_optional, *is_sufficient));
    }
    Ok(Expansion::List(all))
}

/// What follows the alias's `name` in `point`, if that begins with it.
fn after<'a>(name: &Point, point: &'a Point) -> Option<&'a [crate::Component]> {
    let (head, rest) = point.components.split_at_checked(name.components.len())?;
    let mut pairs = name.components.iter().zip(head);
    pairs
        .all(|(own, used)| {
            own.argument == used.argument && WildMatch::new(&used.name).matches(&own.name)
        })
        .then_some(rest)
}
