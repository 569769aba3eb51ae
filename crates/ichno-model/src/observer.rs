//! What the model tells its consumers.

use std::sync::Arc;

use ichno_stream::Item;
use serde::{Deserialize, Serialize};

use crate::entities::Entities;
use crate::happening::Happening;
use crate::losses::{Doubt, Losses, Topic};
use crate::stacks::{Ending, Frame};
use crate::step::{SliceKind, Step};

/// What the model has learnt so far. A clone shares it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    pub entities: Arc<Entities>,
    pub losses: Arc<Losses>,
}

impl Facts {
    /// What lost events mean for an interval of one thread.
    #[inline]
    pub fn doubt(&self, topic: Topic, thread: u32, begin: i64, end: i64) -> Doubt {
        let thread = self.entities.thread(thread);
        self.losses.of_thread(topic, thread.run, (thread.tid(), thread.pid), begin, end)
    }
}

/// A step, with what the observer took from its event.
pub struct Seen<'a, T> {
    pub step: Step,
    pub taken: &'a T,
    /// What the observer wrote while it took from the events of this batch.
    pub bytes: &'a [u8],
}

/// A call or a pair that is over.
#[derive(Debug)]
pub struct Slice<'a, T> {
    pub open: &'a Frame<T>,
    /// The thread or goroutine that it belongs to, and the thread on which it ended.
    pub stack: u32,
    pub thread: u32,
    /// Unless the ending [has a time](Ending::has_time), the slice has no length, and this is only
    /// the last time at which it is known to have been open.
    pub end: i64,
    pub ending: Ending,
    /// The current step is its own last event, whose fields describe it.
    pub is_own_exit: bool,
    /// It ended at a jump before the current step.
    pub is_at_earlier_jump: bool,
    /// It had left its stack, so it need not nest with the other calls there.
    pub was_suspended: bool,
    pub is_selected: bool,
    pub doubt: Doubt,
    /// Its two ends were stamped by different clocks.
    pub is_across_clocks: bool,
}

impl<T> Slice<'_, T> {
    /// Whether its length can be trusted.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.ending.has_time() && !self.doubt.sets_aside()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Running,
    /// Running, in a system call.
    Syscall,
    /// Waiting for a CPU after a wake-up.
    Woken,
    Blocked,
    /// Waiting for a CPU that was taken from it.
    Preempted,
}

impl State {
    pub fn is_on_cpu(self) -> bool {
        matches!(self, Self::Running | Self::Syscall)
    }
}

/// A time in which a thread stayed in one state.
#[derive(Clone, Copy, Debug)]
pub struct StateSpan {
    pub thread: u32,
    pub state: State,
    /// The CPU that it ran on.
    pub cpu: Option<u32>,
    pub begin: i64,
    pub end: i64,
    /// It ended by an event that can follow this state. Otherwise events are missing, or the trace
    /// is over.
    pub is_finished: bool,
    pub is_selected: bool,
    pub doubt: Doubt,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub thread: u32,
    pub time: i64,
    /// `None` where it is unknown, or the thread has ended.
    pub state: Option<State>,
    pub cpu: Option<u32>,
    /// The state before it is known to have lasted until now.
    pub was_sound: bool,
}

/// The time from one context switch of a CPU to the next, or to either end of its events.
#[derive(Clone, Copy, Debug)]
pub struct CpuRun {
    pub cpu: u32,
    pub thread: u32,
    pub begin: i64,
    pub end: i64,
    /// A context switch ended it.
    pub is_finished: bool,
    pub is_selected: bool,
    /// Likely also where its two switches disagree on who ran.
    pub doubt: Doubt,
    /// The thread is outside the target, and the trace has left out switches after it on purpose.
    pub is_before_gap: bool,
    /// The switch at its end names this other thread, whose switches the trace should all have.
    pub other_thread: Option<u32>,
}

/// For each event, the model calls whichever methods apply, and then [`step`](Self::step).
#[expect(unused_variables)]
pub trait Observer: Send {
    /// What is taken from each event, on any core.
    type Taken: Send;
    /// What is kept with each open slice.
    type Open: Clone + Default + Send + Sync + 'static;

    /// It needs migrations, and the CPUs that wake-ups name.
    const FOLLOWS_CAUSES: bool = false;

    /// A slice begins. A call has `depth` others around it.
    fn begin(
        &mut self,
        seen: &Seen<'_, Self::Taken>,
        kind: SliceKind,
        label: u32,
        depth: usize,
        facts: &Facts,
    ) -> Self::Open {
        Self::Open::default()
    }

    /// `callers` are the calls around it; only the innermost may be changed.
    fn end(
        &mut self,
        slice: Slice<'_, Self::Open>,
        callers: &mut [Frame<Self::Open>],
        seen: Option<&Seen<'_, Self::Taken>>,
        facts: &Facts,
    ) {
    }

    /// A call leaves `stack` because its caller goes on. It is in a coroutine that will return
    /// later, or `longjmp` has left it. Either way it will still [`end`](Self::end).
    fn suspend(
        &mut self,
        stack: u32,
        call: &Frame<Self::Open>,
        callers: &mut [Frame<Self::Open>],
        facts: &Facts,
    ) {
    }

    /// An end has no beginning.
    fn unmatched(
        &mut self,
        seen: &Seen<'_, Self::Taken>,
        kind: SliceKind,
        label: u32,
        facts: &Facts,
    ) {
    }

    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {}

    /// A thread's next state begins.
    fn change(&mut self, change: Change, facts: &Facts) {}

    /// A thread's state has ended.
    fn state(&mut self, span: StateSpan, facts: &Facts) {}

    fn run(&mut self, run: CpuRun, facts: &Facts) {}

    fn step(&mut self, seen: &Seen<'_, Self::Taken>, facts: &Facts) {}

    fn note(&mut self, item: &Item, facts: &Facts) {}

    /// Whether it wants no more events.
    fn is_done(&self) -> bool {
        false
    }
}
