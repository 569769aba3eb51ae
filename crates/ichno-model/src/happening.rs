//! What the kernel says about why a thread runs or waits, besides the switches themselves.

use serde::{Deserialize, Serialize};

use crate::step::Switch;

/// What an interrupt works for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    Timer,
    Disk,
    Network,
    Device,
    /// Another CPU has asked for it.
    Cpu,
    Softirq,
    /// The trace says only that it is an interrupt.
    Unknown,
}

impl Source {
    /// In the order of the labels of ichno's `interrupt` field, after `none`.
    pub const ALL: [Self; 7] = [
        Self::Timer,
        Self::Disk,
        Self::Network,
        Self::Device,
        Self::Cpu,
        Self::Softirq,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Device => "device",
            Self::Cpu => "another CPU",
            Self::Softirq => "softirq",
            Self::Unknown => "interrupt",
        }
    }

    pub(crate) fn of_softirq(vector: u64) -> Self {
        match vector {
            1 | 8 => Self::Timer,
            2 | 3 => Self::Network,
            4 | 5 => Self::Disk,
            6 => Self::Device,
            _ => Self::Softirq,
        }
    }

    /// By the name that its driver has given to the handler.
    pub(crate) fn of_handler(name: &[u8]) -> Self {
        let is_disk = ["nvme", "ahci", "ata_", "mmc", "megasas", "mpt3sas"]
            .iter()
            .any(|start| name.starts_with(start.as_bytes()));
        if is_disk || (name.starts_with(b"virtio") && name.windows(4).any(|part| part == b"-req")) {
            Self::Disk
        } else if name.ends_with(b"timer") {
            Self::Timer
        } else {
            Self::Device
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Enters {
        is_soft: bool,
    },
    Leaves {
        is_soft: bool,
    },
    /// The event shows what the current interrupt, if any, works for.
    Within,
}

#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub thread: u32,
    /// Otherwise the waker has only begun.
    pub is_done: bool,
    /// The one that it is queued for.
    pub cpu: Option<u32>,
    /// Where the event itself tells: the interrupt that it happens in, if any.
    pub interrupt: Option<Option<Source>>,
    /// Its control group has used up its quota.
    pub is_throttled: bool,
}

/// An observer is told of it before any state changes because of it.
#[derive(Clone, Copy, Debug)]
pub enum Happening<'a> {
    Switch(Switch),
    Wake(Wake),
    Migration {
        thread: u32,
        cpu: Option<u32>,
    },
    Interrupt(Edge, Source),
    /// The step's thread begins or ends an interval, and so must be on a CPU.
    OwnEvent,
    /// Whatever was told before, the thread has been blocked since then, and nobody has woken it.
    Blocked {
        thread: u32,
        since: i64,
    },
    /// The lower its rank, the more urgent the thread.
    Priority {
        thread: u32,
        rank: i32,
    },
    /// For [`CallStacks::find`](crate::CallStacks::find). Only a sample has a period; any other stack
    /// belongs to its thread's event of the same time.
    Stack {
        trace: u32,
        functions: &'a [u8],
        period_ns: Option<u64>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handlers_are_known_by_their_names() {
        let sources = ["nvme0q3", "virtio1-req.0", "virtio0-input.0", "arch_timer"]
            .map(|name| Source::of_handler(name.as_bytes()));
        assert_eq!(sources, [Source::Disk, Source::Disk, Source::Device, Source::Timer]);
    }
}
