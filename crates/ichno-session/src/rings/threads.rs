//! Follows what changes about a thread after it has claimed its slot: its name, and its scheduling.
//!
//! The guard reports most renames with their exact time. Any other is found in `/proc`, and then
//! counts from the thread's next event that is still to be read.

use std::collections::VecDeque;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ichno_capture::Thread;
use ichno_ring::Position;
use procfs::process::Process;

use super::memory::Memory;
use super::reader::SlotReader;
use crate::target::maps;

/// How often a thread that has new events is looked at.
const PERIOD: Duration = Duration::from_millis(50);
/// A program can rename its threads faster than anything reads their events.
const MOST_RENAMES: usize = 1 << 16;

type Name = [u8; 16];

pub(super) struct Watch {
    /// The renames that no event has followed yet, each with its stamp.
    renames: VecDeque<(u64, Name)>,
    /// The first one's stamp, or the greatest there is.
    next_rename: u64,
    latest_name: Name,
    /// What `/proc` has said in this round.
    seen_name: Option<Name>,
    next_look: Instant,
    head_at_last_look: Position,
    is_resident: bool,
}

pub(super) fn padded(text: &[u8]) -> Name {
    let mut name = [0; 16];
    let length = text.len().min(name.len() - 1);
    name[..length].copy_from_slice(&text[..length]);
    name
}

impl Watch {
    pub fn new(name: Name) -> Self {
        // Most threads that end soon are never looked at, unless they could not tell their name.
        let first_look = if name[0] == 0 { Duration::ZERO } else { PERIOD / 5 };
        Self {
            renames: VecDeque::new(),
            next_rename: u64::MAX,
            latest_name: name,
            seen_name: None,
            next_look: Instant::now() + first_look,
            head_at_last_look: Position::default(),
            is_resident: false,
        }
    }

    /// The greatest stamp there is, if no rename is waiting.
    pub fn next_rename(&self) -> u64 {
        self.next_rename
    }

    /// The name at `stamp`, if it has changed.
    pub fn take_name(&mut self, stamp: u64) -> Option<Name> {
        let mut name = None;
        while let Some((_, next)) = self.renames.pop_front_if(|(since, _)| *since <= stamp) {
            name = Some(next);
        }
        self.next_rename = self.renames.front().map_or(u64::MAX, |(since, _)| *since);
        name
    }

    /// The guard has reported this. The kernel may not have the name yet, so `/proc` is left for a while.
    pub fn rename(&mut self, stamp: u64, name: Name) {
        self.seen_name = None;
        self.next_look = Instant::now() + PERIOD;
        self.push(stamp, name);
    }

    fn push(&mut self, stamp: u64, name: Name) {
        if self.renames.len() == MOST_RENAMES {
            self.renames.pop_front();
        }
        self.renames.push_back((stamp, name));
        self.next_rename = self.next_rename.min(stamp);
        self.latest_name = name;
    }

    /// Comes after this round's reports, which know better.
    pub fn accept_seen_name(&mut self, previous_round: u64) {
        if let Some(name) = self.seen_name.take() {
            let is_first = self.latest_name[0] == 0;
            self.push(if is_first { 0 } else { previous_round }, name);
        }
    }

    /// Comes before this round's reports are taken.
    pub fn look(&mut self, thread: &Thread, reader: &SlotReader, memory: &Memory, now: Instant) {
        let head = reader.slot.ring.head();
        if now < self.next_look || head == self.head_at_last_look {
            return;
        }
        self.next_look = now + PERIOD;
        self.head_at_last_look = head;
        let task = Process::new(thread.pid as i32)
            .and_then(|process| process.task_from_tid(thread.tid as i32));
        let Ok(stat) = task.and_then(|task| task.stat()) else { return };
        // procfs has replaced whatever is not UTF-8, such as a character that the kernel has cut.
        let known = self.latest_name.split(|&byte| byte == 0).next().unwrap_or_default();
        let is_renamed = stat.comm != String::from_utf8_lossy(known);
        let policies = [libc::SCHED_FIFO, libc::SCHED_RR, libc::SCHED_DEADLINE];
        let is_real_time = stat.policy.is_some_and(|policy| policies.contains(&(policy as i32)));
        let needs_pages =
            is_real_time && !self.is_resident && reader.slot.is_resident.load(Relaxed) == 0;
        if !is_renamed && !needs_pages {
            return;
        }
        // In another pid namespace, the thread's numbers are some other thread's here.
        let mut own = maps::of_process(thread.pid);
        own.retain(|mapping| mapping.inode == memory.inode());
        if is_renamed && !own.is_empty() && !reader.is_dead() {
            self.seen_name = Some(padded(stat.comm.as_bytes()));
        }
        let offset = memory.control.settings.ring_offset(reader.index);
        if let Some(ring) = own.into_iter().find(|mapping| needs_pages && mapping.offset == offset)
        {
            let pid = thread.pid;
            // If no thread can be started, the program meets the page faults itself.
            let _ = std::thread::Builder::new().spawn(move || fill_in_pages(pid, ring.addresses));
        }
        self.is_resident |= needs_pages;
    }
}

/// A thread that became real-time after its first event has not touched its whole buffer. Reading
/// that through `/proc` maps each page in its process, so that the thread takes no fault later.
fn fill_in_pages(pid: u32, addresses: std::ops::Range<u64>) {
    let Ok(memory) = Process::new(pid as i32).and_then(|process| process.mem()) else { return };
    for address in addresses.step_by(rustix::param::page_size()) {
        if memory.read_at(&mut [0], address).is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_gets_the_name_of_its_moment() {
        let mut watch = Watch::new(padded(b"first"));
        for (stamp, name) in [(10, "second"), (20, "third"), (21, "a name that is too long")] {
            watch.rename(stamp, padded(name.as_bytes()));
        }
        assert_eq!(watch.next_rename(), 10);
        assert_eq!(watch.take_name(15), Some(padded(b"second")));
        assert_eq!(watch.take_name(30), Some(*b"a name that is \0"));
        assert_eq!(watch.next_rename(), u64::MAX);
    }
}
