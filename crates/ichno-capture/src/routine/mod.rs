//! A capture plan that can test, select and follow pointers: a graph of [`Step`]s without cycles.
//!
//! The script's planner builds a [`Routine`], in which every loop is unrolled and every `if` is a
//! selection. A back end evaluates it at each hit, in the order and the places that its [`Frame`] gives.

mod build;
mod frame;
mod interpret;
mod step;

pub use build::Builder;
pub use frame::{CELL_BYTES, Frame, KERNEL_FRAMES, Phase, USER_STACK_BYTES};
pub use interpret::Machine;
pub use step::{Comparison, Context, Space, Step, StepId};

use crate::Kind;

/// The words that a call's entry can keep for its return.
pub const SAVED_WORDS: usize = 15;
/// The words that tell folded hits apart.
pub const KEY_WORDS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    /// Each comes after its operands.
    steps: Vec<Step>,
    /// The hit is delivered only where this is not 0.
    pub guard: StepId,
    pub outputs: Vec<Delivered>,
    /// What a call's entry keeps for its return, and the condition on which it does.
    pub saves: Vec<StepId>,
    pub saves_when: StepId,
    /// The new values of the thread's words, and whether any differs from the old.
    pub stores: Vec<(u16, StepId)>,
    pub stores_when: StepId,
    /// A process, and whether it is one of the target's from now on.
    pub membership: Option<(StepId, StepId)>,
    pub fold: Option<Fold>,
}

/// One of the values that a hit brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Delivered {
    pub value: StepId,
    /// It is not 0 where some memory on the way to the value could not be read.
    pub fault: StepId,
    pub kind: Kind,
}

/// Hits that have the same key make the handlers do the same. The first is delivered, and the others
/// are only counted and summed up in the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// Where this is 0, the hit is delivered by itself.
    pub when: StepId,
    pub key: Vec<StepId>,
    pub totals: Vec<Total>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Total {
    /// Two words, the low one first. The terms have no sign.
    Sum(StepId),
    /// Without a sign.
    Greatest(StepId),
    /// A word for each bucket.
    Buckets { index: StepId, count: u16 },
}

/// Hits that were like an earlier one, their *witness*, and were only summed up since they were last taken.
pub struct Folded<'a> {
    pub witness: u64,
    pub count: u64,
    pub totals: &'a [u64],
    /// No more hits will have this witness.
    pub is_last: bool,
}

impl Total {
    pub fn words(self) -> usize {
        match self {
            Self::Sum(_) => 2,
            Self::Greatest(_) => 1,
            Self::Buckets { count, .. } => count.into(),
        }
    }

    pub fn operand(self) -> StepId {
        match self {
            Self::Sum(step) | Self::Greatest(step) | Self::Buckets { index: step, .. } => step,
        }
    }
}

impl Routine {
    pub fn step(&self, id: StepId) -> Step {
        self.steps[id.index()]
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn constant_of(&self, id: StepId) -> Option<i64> {
        if let Step::Constant(number) = self.step(id) { Some(number) } else { None }
    }

    /// By step: whether any of the roots depends on it.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = StepId>) -> Vec<bool> {
        let mut is_needed = vec![false; self.steps.len()];
        for root in roots {
            is_needed[root.index()] = true;
        }
        for index in (0..self.steps.len()).rev() {
            if is_needed[index] {
                for operand in self.steps[index].operands() {
                    is_needed[operand.index()] = true;
                }
            }
        }
        is_needed
    }

    /// Whether it delivers only some hits.
    pub fn has_test(&self) -> bool {
        self.constant_of(self.guard).is_none()
    }

    /// Whether a hit leaves no trace at all.
    pub fn is_idle(&self) -> bool {
        [self.guard, self.saves_when, self.stores_when] == [StepId::FALSE; 3]
            && self.membership.is_none()
    }

    /// The steps of the call's entry whose values it uses, in the order in which they are kept.
    pub fn saved(&self) -> Vec<StepId> {
        let saved = self.steps.iter().filter_map(|step| match step {
            Step::Saved(of_entry) => Some(*of_entry),
            _ => None,
        });
        saved.collect()
    }
}
