//! The flight recorder's memory of threads that have ended, whose rings others now use, and of crashes.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use ichno_ring::Control;

use super::buffer::ThreadBuffer;
use crate::target::processes::living_thread;

/// Ended threads share one buffer's size for each thread that ever ran at once, and at least this.
const SMALLEST_HISTORY: usize = 64 << 20;
/// How long after one of its threads a dying process is surely dead.
const DYING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct History {
    ended: VecDeque<ThreadBuffer>,
    bytes: usize,
    most_bytes: usize,
}

fn bytes(buffer: &ThreadBuffer) -> usize {
    size_of::<ThreadBuffer>() + buffer.chunks.iter().map(Vec::capacity).sum::<usize>()
}

impl History {
    pub fn allow(&mut self, bytes: usize) {
        self.most_bytes = self.most_bytes.max(bytes).max(SMALLEST_HISTORY);
    }

    pub fn keep(&mut self, buffer: ThreadBuffer) {
        self.bytes += bytes(&buffer);
        self.ended.push_back(buffer);
    }

    /// The oldest thread, with all of its chunks counted as overwritten, if there are too many.
    pub fn evict(&mut self) -> Option<ThreadBuffer> {
        if self.bytes <= self.most_bytes || self.ended.len() == 1 {
            return None;
        }
        let mut oldest = self.ended.pop_front()?;
        self.bytes -= bytes(&oldest);
        oldest.account.overwritten_chunks += oldest.chunks.drain(..).count() as u64;
        Some(oldest)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = ThreadBuffer> {
        self.bytes = 0;
        self.ended.drain(..)
    }
}

/// Processes that have lost a thread, and when.
#[derive(Default)]
pub(super) struct Suspects(HashMap<u32, Instant>);

impl Suspects {
    pub fn add(&mut self, pid: u32) {
        self.0.insert(pid, Instant::now());
    }

    /// Whether a process has ended without calling `exit`, be it the command or a descendant.
    pub fn saw_crash(&mut self, control: &Control) -> bool {
        let exits = &control.header.clean_exits;
        let has_crashed = |(pid, _): &(u32, Instant)| {
            living_thread(*pid).is_none()
                && exits[*pid as usize % exits.len()].load(Acquire) != *pid
        };
        self.0.extract_if(|_, since| since.elapsed() > DYING).filter(has_crashed).count() > 0
    }
}
