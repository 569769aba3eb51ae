//! Turns the handlers of one place into a [`Routine`], by running them on symbols instead of values.
//!
//! Whatever a handler computes from the hit alone becomes a step. Whatever it computes from globals or
//! long strings is *opaque*, and both ways of such a test are followed. That gives:
//!
//! - every address that the handlers may read, with loops unrolled (`reads`);
//! - the condition on which they do anything at all, which the kernel tests (`effects`);
//! - where they only count, the values that decide what they count (`effects`);
//! - the new contents of arrays whose only key is `tid()`, which then live in the kernel (`globals`).
//!
//! The handlers themselves still run only in the engine, so there is one meaning of the language.

mod effects;
mod globals;
mod operators;
mod place;
mod reads;
mod statements;
mod symbol;
mod usage;
mod walk;

use std::sync::Arc;

pub(crate) use effects::Totals;
pub(crate) use globals::Setting;
use globals::Shared;
use ichno_capture::routine::{Frame, Routine, Space};
use ichno_capture::{Outline, Output};
pub(crate) use place::{Kept, PlacePlan, plan_own};
use usage::Usage;

use crate::diagnostic::Result;
use crate::engine::Names;
use crate::plan::{Group, Term, Unreadable};
use crate::program::{Program, Type, Types};

/// A place at which a routine can run.
pub trait Site {
    /// Where a variable, a member, an argument or a register is. Any address inside the term is a
    /// [`Term::Step`] or a constant.
    fn locate(&self, term: &Term) -> Result<Located, Unreadable>;
    fn variables(&self, group: Group) -> Vec<String>;
    fn outline(&self, term: &Term) -> Option<Outline>;
    /// Whether this is a return, and the variable is found at the call's entry.
    fn is_of_entry(&self, _name: &str) -> bool {
        false
    }
    /// Whether it is one of the kernel's own probe points. Only there can a routine keep anything.
    fn is_in_kernel(&self) -> bool;
}

pub struct Located {
    pub output: Output,
    /// Of every load on the way.
    pub space: Space,
    /// Its size, where the value is the address of an array.
    pub array_bytes: Option<u64>,
}

pub struct Side<'a> {
    /// The engine's number for it.
    pub place: usize,
    pub site: &'a dyn Site,
    pub handlers: &'a [(usize, Names)],
}

/// One place or, with an exit, both ends of a call.
pub struct Call<'a> {
    pub entry: Side<'a>,
    pub exit: Option<Side<'a>>,
}

type SharedRoutine = Arc<(Routine, Frame)>;

#[derive(Default)]
pub struct Routines {
    /// By call: those of its entry and its exit. Places that do the same share one.
    pub all: Vec<[Option<SharedRoutine>; 2]>,
    /// How many words the kernel keeps for each thread, and how many settings there are.
    pub thread_words: usize,
    pub settings: usize,
}

pub(crate) struct Planner<'a> {
    program: &'a Program,
    /// By access.
    wanted: &'a [Option<Type>],
    usage: Usage,
}

impl<'a> Planner<'a> {
    pub fn new(program: &'a Program, wanted: &'a [Option<Type>], types: &mut Types) -> Self {
        Self { program, wanted, usage: Usage::new(program, types) }
    }

    /// `others` are the handlers that run without a routine. The plans are by call, then by side.
    pub fn plan(
        &self,
        calls: &[Call<'_>],
        others: &[usize],
    ) -> Result<(Vec<[Option<PlacePlan>; 2]>, Shared)> {
        let mut thread_arrays = self.usage.thread_arrays(self.program, others);
        loop {
            let mut shared = Shared::new(thread_arrays);
            let plans: Vec<_> =
                calls.iter().map(|call| place::plan_call(self, call, &mut shared)).collect();
            // An array that proves unfit stays in the engine, which changes what the others can do.
            if shared.unfit.is_empty() {
                return Ok((plans.into_iter().collect::<Result<_>>()?, shared));
            }
            thread_arrays = shared.thread_arrays;
            thread_arrays.retain(|array| !shared.unfit.contains(array));
        }
    }
}
