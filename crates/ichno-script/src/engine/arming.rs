//! Attaches handlers to places.

use std::sync::Arc;

use super::{Engine, Outside};
use crate::diagnostic::{Result, Span};
use crate::plan::Unreadable;
use crate::plan::{Bindings, Group, Plan, Slot, Source, Target, Term, plan};
use crate::program::{Miss, Type};
use crate::routine::{Planner, Site, Totals, plan_own};
use crate::syntax::point::Literal;
use crate::value::Value;

/// As in SystemTap.
const SHORTEST_TIMER_NS: i64 = 100_000;

/// What `pp()`, `ppfunc()`, `$$name` and `$$provider` give.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub point: String,
    pub function: String,
    pub name: String,
    pub provider: String,
}

impl Names {
    /// For a place that has its function's name, and no provider.
    pub fn new(point: String, function: &str) -> Self {
        Self { point, function: function.into(), name: function.into(), provider: String::new() }
    }
}

/// A handler at one place.
pub(super) struct Armed {
    pub handler: usize,
    pub point: Value,
    pub function: Value,
    pub name: Value,
    pub provider: Value,
    pub bindings: Bindings,
    /// Where the hit has the operands of `@entry`, if the kernel has kept them.
    pub kept: Vec<Source>,
    /// Tells the calls of this handler and function from others, if it keeps values of theirs.
    pub call: Option<u32>,
}

#[derive(Default)]
pub(super) struct Place {
    pub handlers: Vec<Armed>,
    /// What returns need of this entry: their `@entry` operands, and these values of the hit.
    pub openers: Vec<(Armed, Vec<usize>)>,
    /// Each array that the kernel keeps, with where the hit has its element and whether there is one.
    pub thread_arrays: Vec<(usize, [Source; 2])>,
    pub totals: Arc<[Totals]>,
}

/// What a handler of returns needs at each of the function's entries.
pub struct Opener {
    handler: usize,
    names: Names,
    call: u32,
    kept: Vec<(Term, Option<Type>, Span)>,
}

impl Armed {
    pub fn new(handler: usize, names: &Names, bindings: Bindings, call: Option<u32>) -> Self {
        Self {
            handler,
            point: Value::text(&names.point),
            function: Value::text(&names.function),
            name: Value::text(&names.name),
            provider: Value::text(&names.provider),
            bindings,
            kept: Vec::new(),
            call,
        }
    }
}

impl Engine<'_> {
    pub(super) fn place(&mut self, index: usize) -> &mut Place {
        self.places.resize_with(self.places.len().max(index + 1), Place::default);
        &mut self.places[index]
    }

    /// Where the script leaves a type open, the first target that knows it decides.
    fn learn(&mut self, plan: &Plan) {
        for &(access, found) in &plan.found {
            let unknown = self.program.accesses[access];
            self.has_learned |= self.types.get(unknown).is_none()
                && self.types.join(unknown, found, Span::default()).is_ok();
        }
    }

    /// Runs `handler` at each hit of `place`; the caller numbers the places. For a return, `entry`
    /// is a number for the function and one of its entries, and the result is for all of them.
    pub fn arm(
        &mut self,
        handler: usize,
        place: usize,
        names: Names,
        target: &mut dyn Target,
        entry: Option<(usize, &mut dyn Target)>,
    ) -> Result<Option<Opener>> {
        let (function, entry) = entry.unzip();
        self.plain_handlers.push(handler);
        let own = &self.program.handlers[handler];
        let plan = plan(self.program, &self.wanted, own, target, entry, false)?;
        self.learn(&plan);
        let Plan { bindings, kept, .. } = plan;
        let call =
            function.filter(|_| !own.entries.is_empty() || !kept.is_empty()).map(|function| {
                self.calls.number(
                    handler,
                    function,
                    kept.iter().map(|kept| kept.0.clone()).collect(),
                )
            });
        let armed = Armed::new(handler, &names, bindings, call);
        self.place(place).handlers.push(armed);
        Ok(call.map(|call| Opener { handler, names, call, kept }))
    }

    pub fn arm_entry(
        &mut self,
        opener: &Opener,
        place: usize,
        target: &mut dyn Target,
    ) -> Result<()> {
        if self.place(place).openers.iter().any(|(armed, _)| armed.call == Some(opener.call)) {
            return Ok(());
        }
        let plan = plan(
            self.program,
            &self.wanted,
            &self.program.handlers[opener.handler],
            target,
            None,
            true,
        )?;
        self.learn(&plan);
        let slots = opener.kept.iter().map(|(term, wanted, span)| {
            let slot = crate::plan::capture(target, term, *wanted);
            slot.map(|slot| slot.index)
                .map_err(|reason| crate::plan::unreadable(self.program, *span, &reason))
        });
        let armed = (
            Armed::new(opener.handler, &opener.names, plan.bindings, Some(opener.call)),
            slots.collect::<Result<_>>()?,
        );
        self.place(place).openers.push(armed);
        Ok(())
    }

    /// Attaches a handler that runs at no hit, such as that of `begin` or a timer. Returns whether it is
    /// one. With the kernel as its `site`, it can read that one's memory.
    pub fn arm_own(&mut self, handler: usize, site: Option<&dyn Site>) -> Result<bool, Miss> {
        let own = &self.program.handlers[handler];
        if let Some(outside) = Outside::of(&own.point)? {
            let armed = self.own_armed(handler, site)?;
            self.outside.push((outside, armed));
            return Ok(true);
        }
        let components = own.point.components.iter().map(|component| match component.argument {
            Some(Literal::Integer(number)) => (&*component.name, Some(number)),
            _ => (&*component.name, None),
        });
        let (list, number): (fn(&mut Self) -> &mut Vec<_>, _) =
            match components.collect::<Vec<_>>()[..] {
                [("never", None)] => return Ok(true),
                [("begin" | "oneshot", order)] => (|engine| &mut engine.begins, order.unwrap_or(0)),
                [("end", order)] => (|engine| &mut engine.ends, order.unwrap_or(0)),
                [("error", order)] => (|engine| &mut engine.errors, order.unwrap_or(0)),
                // A timer runs outside the program and cannot fall in step with it, so it needs no jitter.
                [("timer", None), (unit, Some(count))]
                | [("timer", None), (unit, Some(count)), ("randomize", Some(_))] => (
                    |engine| &mut engine.timers,
                    interval(unit, count).map_err(|reason| own.point.span.says(reason))?,
                ),
                [("timer", _), ..] => {
                    return Err(Miss::Absent(own.point.span.says(BadTimer::NoSuchUnit)));
                }
                _ => return Ok(false),
            };
        let armed = self.own_armed(handler, site)?;
        list(self).push((number, armed));
        Ok(true)
    }

    fn own_armed(&mut self, handler: usize, site: Option<&dyn Site>) -> Result<Armed> {
        let own = &self.program.handlers[handler];
        let bindings = match site.filter(|_| own.body.accesses) {
            Some(site) => {
                plan_own(&Planner::new(self.program, &self.wanted, &mut self.types), handler, site)?
            }
            None => plan(self.program, &self.wanted, own, &mut Nowhere, None, false)?.bindings,
        };
        self.plain_handlers.push(handler);
        Ok(Armed::new(handler, &Names::new(own.point.to_string(), ""), bindings, None))
    }
}

/// The time between two ticks of the running kernel.
pub fn jiffy_ns() -> i64 {
    rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse).tv_nsec.max(1)
}

#[derive(Debug, thiserror::Error)]
enum BadTimer {
    #[error(
        "there is no such timer\n there are timer.s(N), .ms(N), .us(N), .ns(N), .hz(N), .jiffies(N) and .profile"
    )]
    NoSuchUnit,
    #[error("a timer's interval is at least 100 microseconds")]
    TooShort,
}

fn interval(unit: &str, count: i64) -> Result<i64, BadTimer> {
    let ns = match unit {
        "s" | "sec" => count.saturating_mul(1_000_000_000),
        "jiffies" => count.saturating_mul(jiffy_ns()),
        "ms" | "msec" => count.saturating_mul(1_000_000),
        "us" | "usec" => count.saturating_mul(1_000),
        "ns" | "nsec" => count,
        "hz" => 1_000_000_000_i64.checked_div(count).unwrap_or(0),
        _ => return Err(BadTimer::NoSuchUnit),
    };
    (ns >= SHORTEST_TIMER_NS).then_some(ns).ok_or(BadTimer::TooShort)
}

/// Where no program is probed.
struct Nowhere;

impl Target for Nowhere {
    fn has(&mut self, _: &Term) -> bool {
        false
    }

    fn capture(&mut self, _: &Term, _: Option<Type>) -> Result<Slot, Unreadable> {
        Err(Unreadable::NoProgram)
    }

    fn variables(&mut self, _: Group) -> Vec<String> {
        Vec::new()
    }
}
