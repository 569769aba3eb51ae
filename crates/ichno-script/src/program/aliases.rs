//! Replaces aliases by the probe points that they stand for.

use foldhash::{HashMap, HashSet};
use wildmatch::WildMatch;

use super::{prologue, rewrite};
use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::expression::{Expression, Form};
use crate::syntax::point::{Component, Point, Written};
use crate::syntax::script::{Alias, Probe, Script};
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
    /// What a glob matches. One of them is enough.
    Any(Vec<Expansion>),
}

impl Expansion {
    pub fn attach(&self, attach: &mut dyn FnMut(usize) -> Result<(), Miss>) -> Result<(), Miss> {
        match self {
            Self::Handler(handler) => attach(*handler),
            Self::List(list) => {
                for (inner, is_optional, is_sufficient) in list {
                    match inner.attach(attach) {
                        Ok(()) if *is_sufficient => break,
                        Err(Miss::Absent(_)) if *is_optional => {}
                        other => other?,
                    }
                }
                Ok(())
            }
            Self::Any(all) => {
                let mut absences = Vec::new();
                for inner in all {
                    match inner.attach(attach) {
                        Err(Miss::Absent(absence)) => absences.push(absence),
                        other => other?,
                    }
                }
                let first = (absences.len() == all.len()).then(|| absences.swap_remove(0));
                first.map_or(Ok(()), |absence| Err(Miss::Absent(absence)))
            }
        }
    }
}

/// A point that is no alias, with its whole body.
pub(super) struct Leaf {
    pub point: Point,
    /// As the script's probe has it, with the name of the alias that a glob has matched.
    pub written: String,
    /// The variables that its aliases offer.
    pub variables: Vec<String>,
    pub body: Expression,
}

/// What a point has got from the aliases around it.
#[derive(Clone, Copy)]
struct Outer<'a> {
    suffix: &'a [Component],
    body: &'a Expression,
    written: Option<(&'a str, &'a Point)>,
    variables: &'a [String],
    depth: usize,
}

fn words(components: &[Component]) -> Vec<String> {
    components.iter().map(|component| component.name.clone()).collect()
}

fn size(tree: &Expression) -> usize {
    1 + tree.parts.iter().map(size).sum::<usize>()
}

pub(super) struct Expander<'a> {
    /// Each name of each alias.
    all: Vec<(&'a Point, &'a Alias)>,
    by_name: HashMap<Vec<String>, Vec<usize>>,
    /// In components.
    longest: usize,
    /// The script's own.
    globals: HashSet<&'a str>,
    /// In all the bodies that were copied.
    nodes: usize,
}

impl<'a> Expander<'a> {
    pub fn new(script: &'a Script) -> Self {
        let aliases = script.aliases.iter();
        let all: Vec<_> =
            aliases.flat_map(|alias| alias.names.iter().map(move |name| (name, alias))).collect();
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for (index, (name, _)) in all.iter().enumerate() {
            by_name.entry(words(&name.components)).or_default().push(index);
        }
        let longest = by_name.keys().map(Vec::len).max().unwrap_or(0);
        let globals = script.globals.iter().filter(|global| !global.span.is_embedded());
        let globals = globals.map(|global| &*global.name).collect();
        Self { all, by_name, longest, globals, nodes: 0 }
    }

    pub fn expand(&mut self, probe: &Probe, leaves: &mut Vec<Leaf>) -> Result<Expansion> {
        let outer =
            Outer { suffix: &[], body: &probe.body, written: None, variables: &[], depth: 0 };
        self.list(&probe.points, outer, leaves)
    }

    /// The aliases that `point` begins with, each with its name.
    pub fn matches(&self, Point { components, .. }: &Point) -> Vec<(&'a Point, &'a Alias)> {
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
        let mut found: Vec<_> =
            candidates.into_iter().map(|index| self.all[index]).filter(begins).collect();
        // `a.return` is the alias of that name if there is one, and only otherwise `a` with a suffix.
        let prefixes = found
            .iter()
            .flat_map(|(name, _)| (1..name.components.len()).map(|n| words(&name.components[..n])));
        let prefixes: HashSet<_> = prefixes.collect();
        // Nor is a glob a suffix, where it matches some alias's own name.
        let is_whole = |name: &Point| {
            !components[name.components.len()..].iter().any(|rest| rest.name.contains('*'))
        };
        let has_whole = found.iter().any(|(name, _)| is_whole(name));
        found.retain(|(name, _)| {
            !prefixes.contains(&words(&name.components)) && (is_whole(name) || !has_whole)
        });
        found
    }

    fn list(
        &mut self,
        points: &[Written],
        outer: Outer<'_>,
        leaves: &mut Vec<Leaf>,
    ) -> Result<Expansion> {
        let mut all = Vec::new();
        for written in points {
            all.push((
                self.point(written, outer, leaves)?,
                written.is_optional,
                written.is_sufficient,
            ));
        }
        Ok(Expansion::List(all))
    }

    fn point(
        &mut self,
        written: &Written,
        outer: Outer<'_>,
        leaves: &mut Vec<Leaf>,
    ) -> Result<Expansion> {
        // An error in a tapset's point is shown where the script has asked for that.
        let asked = outer.written.filter(|_| written.point.span.is_embedded());
        let span = asked.map_or(written.point.span, |(_, point)| point.span);
        let own = Point { components: [&written.point.components, outer.suffix].concat(), span };
        let mut point = own.clone();
        let mut conditions = Vec::from_iter(written.condition.clone());
        let mut aliases = self.matches(&point);
        if aliases.is_empty() {
            conditions.extend(rewrite::apply(&mut point)?);
            aliases = self.matches(&point);
        }
        self.nodes +=
            size(outer.body) + conditions.iter().map(size).sum::<usize>() + point.components.len();
        if outer.depth == NESTING {
            return Err(span.says("this alias stands for itself"));
        } else if self.nodes > NODES {
            return Err(span.says(format!("with a body for each probe point, the script is past the limit of {NODES} statements and operators")));
        } else if leaves.len() == HANDLERS {
            return Err(
                span.says(format!("the script is past the limit of {HANDLERS} probe points"))
            );
        }
        let statement =
            |kind, parts| Expression::new(Form::Statement(kind), parts, outer.body.span);
        let guard = |body: Expression| {
            conditions
                .iter()
                .fold(body, |body, test| statement(Statement::If, vec![test.clone(), body]))
        };
        let shown = |point: &Point| {
            outer.written.map_or_else(|| point.to_string(), |(text, _)| text.to_owned())
        };
        if aliases.is_empty() {
            let body = guard(outer.body.clone());
            leaves.push(Leaf {
                written: shown(&own),
                point,
                variables: outer.variables.to_vec(),
                body,
            });
            return Ok(Expansion::Handler(leaves.len() - 1));
        }

        let mut inner = Vec::new();
        for (name, alias) in aliases {
            let mut matched = own.clone();
            for (used, component) in matched.components.iter_mut().zip(&name.components) {
                if used.name.contains('*') {
                    used.name.clone_from(&component.name);
                }
            }
            let mut parts = vec![outer.body.clone()];
            parts.extend(alias.epilogue.clone());
            let mut variables = outer.variables.to_vec();
            if let Some(prologue) = &alias.prologue {
                variables.extend(prologue::variables(prologue));
                parts.insert(0, prologue::needed(prologue, &parts, &self.globals));
            }
            let next = Outer {
                suffix: &point.components[name.components.len()..],
                body: &guard(statement(Statement::Block, parts)),
                written: Some((&shown(&matched), &own)),
                variables: &variables,
                depth: outer.depth + 1,
            };
            inner.push(self.list(&alias.points, next, leaves)?);
        }
        Ok(if point.components.iter().any(|used| used.name.contains('*')) {
            Expansion::Any(inner)
        } else {
            Expansion::List(inner.into_iter().map(|one| (one, false, false)).collect())
        })
    }
}
