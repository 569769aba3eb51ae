//! What a program does at one of the kernel's tracepoints.

use ichno_capture::LocationExpression;

use super::class::Class;
use super::layouts::Reading;

/// The labels of a wake-up's `interrupt`, by the numbers of [`Source`].
pub const SOURCES: [&str; 7] = ["none", "timer", "disk", "network", "device", "cpu", "softirq"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Timer = 1,
    Disk,
    Network,
    Device,
    /// Another CPU has asked for it.
    Cpu,
    /// Deferred work of no other kind.
    Softirq,
}

/// Values that a program works out before it captures. An expression reads one as a save.
#[derive(Clone, Copy)]
pub enum Local {
    CurrentTask,
    Jiffies,
    /// The [`Source`] of the interrupt that is being served, or 0.
    Interrupt,
    /// Whether each of a switch's two threads is the target's.
    PrevFollowed,
    NextFollowed,
    /// The switches of this CPU that were left out since the last that was not.
    Skipped,
    /// For a system call: its place in the table, its result, its arguments and its paths.
    Syscall,
    Result,
    Arguments,
    Paths = Self::Arguments as isize + 6,
    End = Self::Paths as isize + 3,
}

impl Local {
    pub fn read(self) -> Reading {
        Some(self.nth(0))
    }

    pub fn nth(self, index: u8) -> LocationExpression {
        LocationExpression::Saved(self as u8 + index)
    }
}

/// What a tracepoint says about the interrupt that its CPU serves.
#[derive(Clone, Copy)]
pub enum InterruptNews {
    Enters(Source),
    Leaves,
    /// The first argument is the vector.
    EntersSoftirq,
    LeavesSoftirq,
    /// The current one, if any, turns out to be this.
    Is(Source),
}

/// What an event does with a timer, a request or a connection, which outlives the call that made it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It belongs to whoever runs.
    Claims,
    /// It becomes the target's if that runs, and otherwise stays whose it is.
    Touches,
    Mentions,
    Ends,
}

/// When an event concerns the target.
#[derive(Clone)]
pub enum Subject {
    /// A thread of the target runs, or is one of these tasks.
    Running(Vec<LocationExpression>),
    /// The first argument is a task of the target.
    Task,
    Object(LocationExpression, Use),
    Switch,
    Waking,
    Wakeup,
    Migration,
    Fork,
}

impl Subject {
    pub const RUNNING: Self = Self::Running(Vec::new());

    /// Where its key cannot be read, an object's events count only while the target runs.
    pub fn object(key: Reading, usage: Use) -> Self {
        key.map_or(Self::RUNNING, |key| Self::Object(key, usage))
    }
}

/// The sets of events that are recorded together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// They name threads, and are always recorded.
    Lives,
    Scheduler,
    Interrupts,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    Never,
    /// Where a thread of the target blocks, or wakes another.
    AtWaits,
    Always,
}

#[derive(Clone)]
pub struct Tracepoint {
    /// The kernel's own.
    pub name: String,
    pub family: Family,
    pub subject: Subject,
    pub news: Option<InterruptNews>,
    pub class: Class,
    /// Otherwise its program only keeps the state that other programs need.
    pub is_recorded: bool,
    pub stacks: Stacks,
}

impl Tracepoint {
    pub fn new(name: &str, family: Family, subject: Subject, class: &Class) -> Self {
        Self {
            name: name.to_owned(),
            family,
            subject,
            news: None,
            class: class.clone(),
            is_recorded: false,
            stacks: Stacks::Never,
        }
    }

    pub fn with_news(self, news: InterruptNews) -> Self {
        Self { news: Some(news), ..self }
    }

    /// Whether it can fire while a CPU holds the ring's lock, which its program would then wait for.
    pub fn fires_in_locks(&self) -> bool {
        fires_in_locks(&self.name)
    }
}

pub fn fires_in_locks(tracepoint: &str) -> bool {
    ["contention_", "lock_", "preempt_", "irq_disable", "irq_enable", "nmi_"]
        .iter()
        .any(|prefix| tracepoint.starts_with(prefix))
}
