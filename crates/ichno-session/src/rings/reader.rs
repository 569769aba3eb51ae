//! Copies records out of one slot's ring, and frees the slot when its thread has ended.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ichno_ring::layout::{FREE, RELEASED, Slot};
use ichno_ring::{Position, sys};

use super::account::Totals;
use super::memory::Memory;
use crate::Error;

pub(super) struct SlotReader {
    pub index: usize,
    pub slot: &'static Slot,
    /// What comes before this is copied, or lost.
    position: Position,
    /// It was seen before the clock was last read, so all of the thread's stamps can be converted.
    pub has_ended: bool,
}

impl SlotReader {
    pub fn new(index: usize, slot: &'static Slot) -> Self {
        Self { index, slot, position: Position::default(), has_ended: false }
    }

    pub fn is_dead(&self) -> bool {
        self.slot.lifeline.is_cut() || self.slot.state.load(Acquire) == RELEASED
    }

    pub fn is_waiting(&self) -> bool {
        self.slot.waiting.load(SeqCst) != 0
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Appends what is new in one chunk to `copy`. Returns whether anything was.
    pub fn take(&mut self, memory: &mut Memory, copy: &mut Vec<u8>) -> Result<bool, Error> {
        let ring = &self.slot.ring;
        let head = ring.head();
        if head.chunk.wrapping_sub(self.position.chunk) >= memory.control.settings.chunk_count {
            // No sound writer gets this far ahead. Its next totals tell what is skipped.
            self.position = Position { chunk: head.chunk, offset: 0 };
            ring.release(head.chunk);
        }
        if self.position == head {
            return Ok(false);
        }
        memory.copy(self.index, &ring.readable(self.position, head), copy)?;
        if self.position.chunk == head.chunk {
            self.position = head;
            return Ok(true);
        }
        self.position = Position { chunk: self.position.chunk.wrapping_add(1), offset: 0 };
        ring.release(self.position.chunk);
        // This pairs with the writer, which says that it waits and then looks at the tail.
        std::sync::atomic::fence(SeqCst);
        if self.is_waiting() {
            sys::wake(&ring.tail);
        }
        Ok(true)
    }

    /// Copies what is new in a ring that its writer overwrites, oldest first. Also returns how many
    /// chunks before those were overwritten.
    pub fn snapshot(&mut self, memory: &mut Memory) -> Result<(VecDeque<Vec<u8>>, u32), Error> {
        let ring = &self.slot.ring;
        let most = memory.control.settings.chunk_count;
        let count = Some(self.slot.chunk_count.load(Relaxed))
            .filter(|own| (1..most).contains(own))
            .unwrap_or(most);
        let mut chunks = VecDeque::new();
        let mut overwritten = 0;
        // A writer can lap the whole ring while the session is off its core.
        for _ in 0..8 {
            let head = ring.head();
            let behind = head.chunk.wrapping_sub(self.position.chunk);
            // The newest matter most, and once one is overwritten, so are all before it.
            for age in 0..=behind.min(count - 1) {
                let chunk = head.chunk.wrapping_sub(age);
                let from =
                    if age == behind { self.position } else { Position { chunk, offset: 0 } };
                let mut copy = Vec::new();
                memory.copy(self.index, &ring.readable(from, head), &mut copy)?;
                if !ring.is_intact(chunk, count) {
                    break;
                }
                chunks.push_front(copy);
                overwritten = behind - age;
            }
            if !chunks.is_empty() {
                self.position = head;
                break;
            }
        }
        Ok((chunks, overwritten))
    }

    /// Returns the slot's last totals, and frees it if its thread has ended.
    pub fn leave(self) -> Totals {
        let Slot { written, discarded, oversized, without_memory, .. } = self.slot;
        let counters = [written, discarded, oversized, without_memory];
        let [written, discarded, oversized, without_memory] =
            counters.map(|counter| counter.load(Acquire));
        if !self.has_ended {
            // What a living thread wrote after the last round is after the recording, and not lost.
            return Totals { written: 0, discarded, oversized, without_memory };
        }
        for counter in counters {
            counter.store(0, Relaxed);
        }
        // The next thread may have an older tracer, which does not set these.
        self.slot.clock_offset.store(0, Relaxed);
        self.slot.chunk_count.store(0, Relaxed);
        self.slot.is_resident.store(0, Relaxed);
        self.slot.waiting.store(0, Relaxed);
        self.slot.ring.reset();
        self.slot.state.store(FREE, Release);
        Totals { written, discarded, oversized, without_memory }
    }
}
