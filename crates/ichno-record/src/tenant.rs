//! One thread's time in one slot: reading its ring, and accounting for each of its events.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ichno_ring::layout::{FREE, RELEASED, Slot};
use ichno_ring::{Position, sys};

use crate::Error;
use crate::account::{Account, Ending};
use crate::memory::Memory;
use crate::schema::Owner;
use crate::writer::Writer;

pub(crate) struct Tenant {
    index: usize,
    slot: &'static Slot,
    pub account: Account,
    /// What comes before this is written, or lost.
    position: Position,
    /// Seen before the clock was last read, so all of its stamps can be converted.
    pub has_ended: bool,
}

/// The chunks that a ring held at one moment, oldest first.
#[derive(Default)]
pub(crate) struct Capture {
    /// Chunks before these that were overwritten.
    pub skipped: u32,
    pub chunks: Vec<Vec<u8>>,
}

impl Tenant {
    pub fn new(index: usize, slot: &'static Slot) -> Self {
        let mut name = slot.name.each_ref().map(|byte| byte.load(Relaxed));
        name[15] = 0;
        let owner = Owner { pid: slot.pid.load(Relaxed), tid: slot.tid.load(Relaxed), name };
        let account = Account::new(owner, slot.start.load(Relaxed));
        Self { index, slot, account, position: Position::default(), has_ended: false }
    }

    pub fn check_life(&mut self) {
        self.has_ended |= self.slot.lifeline.is_cut() || self.slot.state.load(Acquire) == RELEASED;
    }

    pub fn is_waiting(&self) -> bool {
        self.slot.waiting.load(SeqCst) != 0
    }

    /// Writes the events stamped up to `cutoff`. Returns whether that left none.
    pub fn drain(
        &mut self,
        memory: &mut Memory,
        writer: &mut Writer,
        cutoff: u64,
        copy: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let head = self.head(memory);
        while self.position != head {
            self.read(memory, head, copy)?;
            let used = writer.write(&mut self.account, copy, cutoff)?;
            if used < copy.len() {
                self.position.offset += used as u32;
                return Ok(false);
            }
            self.pass(head);
        }
        Ok(true)
    }

    /// Moves the records of one chunk out of the ring. Returns whether any were waiting.
    pub fn take(&mut self, memory: &mut Memory, copy: &mut Vec<u8>) -> Result<bool, Error> {
        let head = self.head(memory);
        if self.position == head {
            return Ok(false);
        }
        self.read(memory, head, copy)?;
        self.pass(head);
        Ok(true)
    }

    fn head(&mut self, memory: &Memory) -> Position {
        let head = self.slot.ring.head();
        if head.chunk.wrapping_sub(self.position.chunk) >= memory.session.settings.chunk_count {
            // No sound writer gets this far ahead. The next mark tells what is skipped.
            self.position = Position { chunk: head.chunk, offset: 0 };
            self.slot.ring.release(head.chunk);
        }
        head
    }

    fn read(&self, memory: &mut Memory, head: Position, copy: &mut Vec<u8>) -> Result<(), Error> {
        copy.clear();
        memory.copy(self.index, &self.slot.ring.readable(self.position, head), copy)
    }

    /// Goes past what was just read.
    fn pass(&mut self, head: Position) {
        if self.position.chunk == head.chunk {
            self.position = head;
            return;
        }
        self.position = Position { chunk: self.position.chunk.wrapping_add(1), offset: 0 };
        self.slot.ring.release(self.position.chunk);
        // Pairs with the writer, which says that it waits and then looks at the tail.
        std::sync::atomic::fence(SeqCst);
        if self.is_waiting() {
            sys::wake(&self.slot.ring.tail);
        }
    }

    /// Copies what is new in a ring that its writer overwrites.
    pub fn capture(&mut self, memory: &mut Memory) -> Result<Capture, Error> {
        let (ring, count) = (&self.slot.ring, memory.session.settings.chunk_count);
        let mut capture = Capture::default();
        // A writer can lap the whole ring while the recorder is off its core.
        for _ in 0..8 {
            let head = ring.head();
            let behind = head.chunk.wrapping_sub(self.position.chunk);
            // Newest first: those matter most, and once one is overwritten, so are all before it.
            for age in 0..=behind.min(count - 1) {
                let chunk = head.chunk.wrapping_sub(age);
                let from =
                    if age == behind { self.position } else { Position { chunk, offset: 0 } };
                let mut copy = Vec::new();
                memory.copy(self.index, &ring.readable(from, head), &mut copy)?;
                if !ring.is_intact(chunk, count) {
                    break;
                }
                capture.chunks.insert(0, copy);
                capture.skipped = behind - age;
            }
            if !capture.chunks.is_empty() {
                self.position = head;
                break;
            }
        }
        Ok(capture)
    }

    /// Ends the tenure at the stamp `end`, and frees the slot if its thread has ended.
    pub fn leave(self, end: u64) -> (Account, Ending) {
        let Slot { written, discarded, oversized, unprovided, .. } = self.slot;
        let counters = [written, discarded, oversized, unprovided];
        let [written, discarded, oversized, unprovided] =
            counters.map(|counter| counter.load(Acquire));
        if self.has_ended {
            counters.iter().for_each(|counter| counter.store(0, Relaxed));
            self.slot.waiting.store(0, Relaxed);
            self.slot.ring.reset();
            self.slot.state.store(FREE, Release);
        }
        // What a living thread wrote after the last drain is after the recording, and not lost.
        let written = if self.has_ended { written } else { 0 };
        (self.account, Ending { end, written, discarded, oversized, unprovided })
    }
}
