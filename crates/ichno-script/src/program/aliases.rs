//! Replaces aliases by the probe points that they stand for.

use foldhash::HashMap;
use wildmatch::WildMatch;

use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::expression::{Expression, Form};
use crate::syntax::script::{Alias, Component, Point, Script, Written};
use crate::syntax::statement::Statement;

const NESTING: usize = 50;
const HANDLERS: usize = 100_000;
const NODES: usize = 4_000_000;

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
    let all: Vec<_> = script
        .aliases
        .iter()
        .flat_map(|alias| alias.names.iter().map(move |name| (name, alias)))
        .collect();
    let mut by_name = HashMap::<_, Vec<_>>::default();
    for (index, (name, _)) in all.iter().enumerate() {
        by_name.entry(words(&name.components)).or_default().push(index);
    }
    let longest = by_name.keys().map(Vec::len).max().unwrap_or(0);
    let mut expander = Expander { all, by_name, longest, nodes: 0, add };
    let lists = script
        .probes
        .iter()
        .map(|probe| Ok((expander.list(&probe.points, &[], &probe.body, None, 0)?, false, false)));
    lists.collect::<Result<_>>().map(Expansion::List)
}

fn words(components: &[Component]) -> Vec<String> {
    components.iter().map(|component| component.name.clone()).collect()
}

fn size(tree: &Expression) -> usize {
    1 + tree.parts.iter().map(size).sum::<usize>()
}

struct Expander<'a> {
    /// Each name of each alias.
    all: Vec<(&'a Point, &'a Alias)>,
    by_name: HashMap<Vec<String>, Vec<usize>>,
    /// In components.
    longest: usize,
    /// In all the bodies that were copied.
    nodes: usize,
    add: Add<'a>,
}

impl<'a> Expander<'a> {
    /// The aliases that `point` begins with, each with the components of its name.
    fn matches(&self, Point { components, .. }: &Point) -> Vec<(&'a Alias, usize)> {
        let head = &components[..components.len().min(self.longest)];
        let mut candidates: Vec<_> = if head.iter().any(|used| used.name.contains('*')) {
            (0..self.all.len()).collect()
        } else {
            (1..=head.len())
                .filter_map(|n| self.by_name.get(&words(&head[..n])))
                .flatten()
                .copied()
                .collect()
        };
        candidates.sort_unstable();
        let patterns: Vec<_> =
            head.iter().map(|used| (WildMatch::new(&used.name), &used.argument)).collect();
        let begins = |(name, _): &(&Point, _)| {
            name.components.len() <= head.len()
                && name
                    .components
                    .iter()
                    .zip(&patterns)
                    .all(|(own, used)| own.argument == *used.1 && used.0.matches(&own.name))
        };
        let found = candidates.into_iter().map(|index| self.all[index]).filter(begins);
        found.map(|(name, alias)| (alias, name.components.len())).collect()
    }

    fn list(
        &mut self,
        points: &[Written],
        suffix: &[Component],
        body: &Expression,
        outermost: Option<&str>,
        depth: usize,
    ) -> Result<Expansion> {
        let mut all = Vec::new();
        for Written { point, is_optional, is_sufficient, condition } in points {
            let components = [&point.components, suffix].concat();
            let span = point.span;
            let point = Point { components, span };
            self.nodes +=
                size(body) + condition.iter().map(size).sum::<usize>() + point.components.len();
            if depth == NESTING {
                return Err(span.says("this alias stands for itself"));
            } else if self.nodes > NODES {
                return Err(span.says(format!("with a body for each probe point, the script is past the limit of {NODES} statements and operators")));
            }
            let written = outermost.map_or_else(|| point.to_string(), str::to_owned);
            let statement = |kind, parts| Expression::new(Form::Statement(kind), parts, body.span);
            let guard = |body: Expression| match condition {
                Some(condition) => statement(Statement::If, vec![condition.clone(), body]),
                None => body,
            };
            let mut inner = Vec::new();
            for (alias, length) in self.matches(&point) {
                let parts = [alias.prologue.as_ref(), Some(body), alias.epilogue.as_ref()];
                let body = guard(statement(
                    Statement::Block,
                    parts.into_iter().flatten().cloned().collect(),
                ));
                let list = self.list(
                    &alias.points,
                    &point.components[length..],
                    &body,
                    Some(&written),
                    depth + 1,
                )?;
                inner.push((list, false, false));
            }
            let expansion = if inner.is_empty() {
                Expansion::Handler((self.add)(point, written, &guard(body.clone()))?)
            } else {
                Expansion::List(inner)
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
}
