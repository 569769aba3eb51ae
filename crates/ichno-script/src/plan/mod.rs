//! Decides what a handler needs captured at one place, and where it then finds each value.
//!
//! An address that the script computes is known only when the handler runs, and by then the
//! program's memory has moved on. So every address that it *might* compute is captured along with
//! what is there, and the handler picks the one that it did compute.

mod flow;
mod term;
mod unreadable;
mod whole;

use ichno_capture::Outline;
use std::sync::Arc;

pub(crate) use flow::{CHOICES, Opaque};
use flow::{Flow, Found};
use ichno_capture::routine::Routine;
pub use term::{Group, Term};
pub use unreadable::Unreadable;
pub(crate) use whole::{Piece, Printer};

use crate::diagnostic::{Diagnostic, Result, Span};
use crate::program::{Handler, Program, Type};

/// A place that a handler is attached to.
pub trait Target {
    /// Whether the term could be captured.
    fn has(&mut self, term: &Term) -> bool;
    /// Has it captured at every hit.
    fn capture(&mut self, term: &Term, wanted: Option<Type>) -> Result<Slot, Unreadable>;
    fn variables(&mut self, group: Group) -> Vec<String>;
    /// Whether this is a return, and the variable is found at the call's entry.
    fn is_of_entry(&self, _name: &str) -> bool {
        false
    }
    /// Whether the call's entry brings the term as a string, in place of the string's address.
    fn is_string_of_entry(&self, _term: &Term) -> bool {
        false
    }
    /// `None` where its type is not known.
    fn outline(&mut self, _term: &Term) -> Option<Outline> {
        None
    }
    /// Its value, if that is the same at every hit.
    fn constant(&self, _term: &Term) -> Option<i64> {
        None
    }
    /// Whether hits bring the term as a whole array.
    fn is_list(&mut self, _term: &Term) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// Among the hit's values.
    pub index: usize,
    pub found: Type,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Constant(i64),
    Hit(usize),
    /// Among the values that are kept from the call's entry.
    Kept(usize),
}

#[derive(Clone, Debug)]
pub(crate) enum Binding {
    One(Source),
    /// Of a list, at the access's last input.
    Element(Source),
    /// For each set of inputs, the value. A source after the inputs is 0 where that was not read.
    Choices(Vec<(Vec<Source>, Source)>),
    Pieces(Vec<Piece<Source>>),
    /// It is read when the handler runs, with the inputs as the routine's registers.
    Late(Arc<Routine>),
}

/// By the number of the access, in order.
pub(crate) type Bindings = Vec<(usize, Binding)>;

#[derive(Default)]
pub(crate) struct Plan {
    pub bindings: Bindings,
    /// What is kept from the entry after the values of `@entry`, with the type wanted and its span.
    pub kept: Vec<(Term, Option<Type>, Span)>,
    /// The types that accesses turn out to have.
    pub found: Vec<(usize, Type)>,
}

/// `wanted` is by access. With `entry`, the plan is of the handler's `@entry` operands alone.
/// Otherwise `entry_target` tells what those could be.
pub(crate) fn plan(
    program: &Program,
    wanted: &[Option<Type>],
    handler: &Handler,
    target: &mut dyn Target,
    entry_target: Option<&mut dyn Target>,
    is_entry: bool,
) -> Result<Plan> {
    let mut plan = Plan::default();
    if !handler.body.accesses {
        return Ok(plan);
    }
    let mut entry_values = Vec::new();
    if let Some(target) = entry_target {
        let mut flow = Flow::new(program, target, &[]);
        entry_values = handler
            .entries
            .iter()
            .map(|body| flow.body(body, Vec::new()))
            .collect::<Result<_>>()?;
    }
    let mut flow = Flow::new(program, target, &entry_values);
    let bodies = if is_entry { &handler.entries[..] } else { std::slice::from_ref(&handler.body) };
    for body in bodies.iter() {
        _ = flow.body(body, Vec::new())?;
    }
    for (access, (span, found)) in flow.found {
        let mut capture =
            Capture { plan: &mut plan, target, first_kept: handler.entries.len(), span };
        let binding = match capture.bind(access, found, wanted[access]) {
            Err(_) if program.options.skips_bad_variables && wanted[access] != Some(Type::Text) => {
                Binding::One(Source::Constant(0))
            }
            bound => bound.map_err(|reason| unreadable(program, span, &reason))?,
        };
        plan.bindings.push((access, binding));
    }
    Ok(plan)
}

pub(crate) fn unreadable(program: &Program, span: Span, reason: &Unreadable) -> Diagnostic {
    // Where it begins with a macro, it reaches back to that macro's definition.
    let text = program.source.quote(span).lines().last().unwrap_or_default().trim_start();
    span.says(format!("cannot read `{text}`: {reason}"))
}

pub(crate) fn capture(
    target: &mut dyn Target,
    term: &Term,
    wanted: Option<Type>,
) -> Result<Slot, Unreadable> {
    let slot = target.capture(term, wanted)?;
    check_type(slot.found, wanted).map(|()| slot)
}

pub(crate) fn check_type(found: Type, wanted: Option<Type>) -> Result<(), Unreadable> {
    match wanted {
        Some(wanted) if wanted != found => Err(Unreadable::WrongType { found, wanted }),
        _ => Ok(()),
    }
}

struct Capture<'a> {
    plan: &'a mut Plan,
    target: &'a mut dyn Target,
    first_kept: usize,
    span: Span,
}

impl Capture<'_> {
    fn source(
        &mut self,
        term: &Term,
        wanted: Option<Type>,
        access: Option<usize>,
    ) -> Result<Source, Unreadable> {
        match term {
            Term::Constant(number) => Ok(Source::Constant(*number)),
            _ if let Some(number) = self.target.constant(term) => Ok(Source::Constant(number)),
            Term::Text(address)
                if let Term::Entry(inner) = &**address
                    && self.target.is_string_of_entry(inner) =>
            {
                self.source(address, wanted, access)
            }
            Term::Entry(inner) => {
                let kept = &mut self.plan.kept;
                let index = kept.iter().position(|known| known.0 == **inner).unwrap_or(kept.len());
                kept.extend((index == kept.len()).then(|| ((**inner).clone(), wanted, self.span)));
                Ok(Source::Kept(self.first_kept + index))
            }
            _ => {
                let Slot { index, found } = capture(self.target, term, wanted)?;
                self.plan.found.extend(access.map(|access| (access, found)));
                Ok(Source::Hit(index))
            }
        }
    }

    fn bind(
        &mut self,
        access: usize,
        found: Found,
        wanted: Option<Type>,
    ) -> Result<Binding, Unreadable> {
        Ok(match found {
            Found::Defined(is_defined) => Binding::One(Source::Constant(is_defined.into())),
            Found::List(term) => Binding::Element(self.source(&term, wanted, Some(access))?),
            Found::Terms(terms) if terms.len() == 1 => {
                Binding::One(self.source(&terms[0].1, wanted, Some(access))?)
            }
            Found::Terms(terms) => {
                let choices = terms.iter().map(|(inputs, term)| {
                    let inputs =
                        inputs.iter().map(|input| self.source(input, Some(Type::Number), None));
                    Ok((
                        inputs.collect::<Result<_, Unreadable>>()?,
                        self.source(term, wanted, Some(access))?,
                    ))
                });
                Binding::Choices(choices.collect::<Result<_, Unreadable>>()?)
            }
            Found::Whole(term) => {
                let target = std::cell::RefCell::new(&mut *self.target);
                let printer = Printer {
                    variables: &mut |group| target.borrow_mut().variables(group),
                    outline: &mut |term| {
                        let mut target = target.borrow_mut();
                        let mut term = term.clone();
                        term.fill(&[], &|name| target.is_of_entry(name));
                        target.outline(&term)
                    },
                    pieces: Vec::new(),
                    values: 0,
                };
                let pieces = printer.pieces(&term);
                let mut source = |mut term: Term| {
                    term.fill(&[], &|name| self.target.is_of_entry(name));
                    self.target.has(&term).then(|| self.source(&term, None, None).ok())?
                };
                Binding::Pieces(pieces.into_iter().map(|piece| piece.map(&mut source)).collect())
            }
        })
    }
}
