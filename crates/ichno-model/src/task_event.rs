//! What a real-time operating system says of its threads, and what must be remembered of it.
//!
//! Unlike Linux's, its switch names only the next thread, and not why the last one left.

use foldhash::{HashMap, HashSet};
use ichno_ctf::decode::View;
use ichno_stream::{Decoded, Place};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use wildmatch::WildMatch;

use crate::circumstances::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Switch,
    /// The thread is about to be switched out.
    Leave,
    Wake,
    Block,
    /// A lock or semaphore is given up, which wakes a thread that waits for it.
    Release,
    Describe,
    Exit,
    /// The running thread is the one that runs when no other can.
    Idle,
}

#[derive(Clone, Debug)]
pub(crate) enum Idle {
    Numbered(u32),
    Named(WildMatch),
}

#[derive(Clone, Debug)]
pub(crate) struct TaskEvent {
    pub verb: Verb,
    pub thread: Option<Place>,
    pub name: Option<Place>,
    pub priority: Option<Place>,
    pub previous: Option<Place>,
    pub object: Option<Place>,
    pub is_highest_urgent: bool,
    pub idle: Vec<Idle>,
}

/// The values of those fields.
pub(crate) struct TaskRecord<'a> {
    pub thread: Option<u32>,
    /// The lower, the more urgent.
    pub rank: Option<i32>,
    pub previous: Option<u32>,
    pub object: Option<u64>,
    pub name: Option<&'a [u8]>,
}

impl TaskEvent {
    fn numbers(&self) -> [Option<Place>; 4] {
        [self.thread, self.priority, self.previous, self.object]
    }

    #[inline(never)]
    pub fn write(&self, event: &Decoded<'_>, bytes: &mut Vec<u8>) {
        for place in self.numbers() {
            bytes.extend(number(event, place).unwrap_or(0).to_le_bytes());
        }
        let name = match self.name.map(|place| event.get(place).view()) {
            // Zephyr calls a thread so until it has a name.
            Some(View::Text(name)) if *name != *b"unknown" => name,
            _ => Default::default(),
        };
        let length = name.len().min(u8::MAX.into());
        bytes.push(length as u8);
        bytes.extend_from_slice(&name[..length]);
    }

    /// `bytes` begin with what [`write`](Self::write) wrote.
    pub fn read<'a>(&self, bytes: &'a [u8]) -> TaskRecord<'a> {
        let (words, rest) = bytes.split_at(32);
        let words = words.as_chunks().0;
        let places = self.numbers();
        let [thread, priority, previous, object] =
            [0, 1, 2, 3].map(|index| places[index].map(|_| u64::from_le_bytes(words[index])));
        let sign = if self.is_highest_urgent { -1 } else { 1 };
        TaskRecord {
            thread: thread.map(|id| id as u32),
            rank: priority.map(|priority| (priority as i32).wrapping_mul(sign)),
            previous: previous.map(|id| id as u32),
            object,
            name: Some(&rest[1..][..usize::from(rest[0])]).filter(|name| !name.is_empty()),
        }
    }

    /// The field with the thread that had the CPU before it.
    pub fn departing(&self) -> Option<Place> {
        if self.verb == Verb::Leave { self.thread } else { self.previous }
    }

    pub fn is_idle(&self, id: u32, name: &str) -> bool {
        self.idle.iter().any(|idle| match idle {
            Idle::Numbered(own) => *own == id,
            Idle::Named(glob) => glob.matches(name),
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RtosState {
    pub cpus: HashMap<u32, RtosCpu>,
    pub threads: HashMap<u32, RtosThread>,
    /// By run and object.
    pub waiters: HashMap<(u32, u64), SmallVec<[u32; 2]>>,
    /// The times that a blocked thread ran again, though no event had woken it.
    pub unwoken: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RtosCpu {
    pub leaving: Option<u32>,
    /// How many interrupts are nested.
    pub interrupts: u32,
    /// Those that have left it without a sign of blocking, since it was last idle.
    pub preempted: HashSet<u32>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RtosThread {
    /// It will be blocked when it leaves its CPU.
    pub is_blocking: bool,
    pub awaited: Option<u64>,
    /// The label of its outermost call of the kernel.
    pub syscall: Option<Option<u32>>,
}
