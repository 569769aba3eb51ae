//! What the kernel's sources give a sink.

use ichno_bpf::events::Description;

/// Each has its own streams and its own losses, so a lost stack casts no doubt on an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Events,
    Stacks,
}

/// When and where something happened. The ids are those of ichno's own pid namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
    pub pid: u32,
}

#[derive(Clone, Debug)]
pub enum StackReason {
    Sample {
        period_ns: u64,
    },
    /// It belongs to the thread's event of this name and the same time.
    Event(String),
}

/// Those of one channel and CPU come in time order.
pub enum KernelItem<'a> {
    /// Other sources take over, which number their classes and functions anew.
    NewSources,
    /// An entry for the trace's environment.
    Setting(&'static str, i128),
    /// A class that is recorded, whether or not it will have an event.
    Class { class: usize, description: &'a Description },
    /// `fields` are the class's context, and then its payload.
    Event { origin: Origin, class: usize, description: &'a Description, fields: &'a [u8] },
    /// Gives a number in stacks its label, or a better one.
    Function { number: u32, label: &'a str },
    /// The innermost function comes first.
    Stack { origin: Origin, reason: &'a StackReason, functions: &'a [u32] },
    /// So many are missing between the last one of this channel and CPU, and `time`.
    Loss { channel: Channel, cpu: u32, count: u64, time: u64 },
    /// So many events are missing between two times, on any CPU.
    Misses { count: u64, begin: u64, end: u64 },
}
