//! One event, as the model understands it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SliceKind {
    Span,
    Function,
    Syscall,
    /// From one event to another, both of which the user named.
    Pair,
}

/// What the frames of a class's calls tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameMeaning {
    /// A function that is entered again in the same frame has been left. This is format 1's rule.
    Exclusive,
    /// A stack address, which a call shares with its tail calls.
    Shared,
    /// A number that tail calls share, and whose order means nothing, as in Go.
    Opaque,
}

/// `label` is `None` for an exit from the innermost call of its kind.
#[derive(Clone, Copy, Debug)]
pub struct Callee {
    pub kind: SliceKind,
    pub label: Option<u32>,
    /// The same at both ends of a call, where the tracer tells; otherwise 0.
    pub frame: u64,
    pub meaning: FrameMeaning,
}

impl Callee {
    pub fn frameless(kind: SliceKind, label: Option<u32>) -> Self {
        Self { kind, label, frame: 0, meaning: FrameMeaning::Exclusive }
    }

    /// Whether the frame is a stack address. Format 1 has a hash instead for some functions, which
    /// nearly always lies above the 57 bits that an address can have.
    #[inline]
    pub fn has_address(&self) -> bool {
        self.meaning != FrameMeaning::Opaque && (1..1 << 57).contains(&self.frame)
    }

    /// Whether its frame tells it from every other call of the process, on any thread. In format 1,
    /// the frames of different goroutines are equal.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.meaning == FrameMeaning::Shared && self.has_address()
    }
}

/// Where a call has jumped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    MaybeRecorded,
    Unrecorded,
}

/// A context switch between two threads.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    pub from: u32,
    pub to: u32,
    pub is_preempted: bool,
    pub is_dead: bool,
    /// It sleeps, and no signal can wake it.
    pub is_uninterruptible: bool,
    /// The control group of `from` has used up its quota.
    pub is_throttled: bool,
    /// The trace does not follow this thread, so it has no states.
    pub is_from_outsider: bool,
    pub is_to_outsider: bool,
    /// Switches between such threads were left out since the CPU's last one.
    pub is_after_gap: bool,
    /// Of `to`, as Linux counts.
    pub priority: Option<i32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Plain,
    Enter(Callee),
    Leave(Callee),
    /// The call leaves by a jump, and its return is not in the trace.
    Jump(Callee, Target),
    /// An exception has left the calls whose frames lie between these two addresses.
    Unwind {
        frame: u64,
        landing: u64,
    },
    Switch(Switch),
    /// The step's thread wakes this one.
    Wake(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// How many steps came before it.
    pub number: u64,
    pub time: i64,
    pub class: u32,
    pub stream: u32,
    pub thread: u32,
    /// Whose calls it belongs to: its goroutine, which is among the threads too, or else its thread.
    pub stack: u32,
    /// Only in traces with context switches.
    pub cpu: Option<u32>,
    pub act: Act,
    /// What `--where` and `-e` say of it; `None` where the event lacks the fields.
    pub selected: Option<bool>,
}

/// Whether an interval is selected, given what is said of the events at its ends.
#[inline]
pub fn both(begin: Option<bool>, end: Option<bool>) -> bool {
    begin.or(end) == Some(true) && end != Some(false)
}
