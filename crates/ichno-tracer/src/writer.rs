//! Writes records to one ring.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use ichno_ring::layout::*;
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::{Control, Position, sys};

use crate::claim::{PATIENCE, claim};
use crate::link::Link;
use crate::process::Process;
use crate::signals::without_signals;

/// A writer that found no slot looks again after this many events.
pub(crate) const RETRY_AFTER: u16 = 1024;

/// The recorder's core has read this memory before, and must give it up. Where that core is far away,
/// this takes as long as several events.
pub const WRITE_AHEAD: usize = 512;

/// All zeros is a writer without a slot.
pub struct Writer {
    pub(crate) slot: Cell<Option<&'static Slot>>,
    ring: Cell<*mut u8>,
    pub(crate) chunk: Cell<*mut u8>,
    pub(crate) head: Cell<Position>,
    /// Where the chunk ends; 0 sends the next event down the slow path, which writes the totals.
    pub(crate) limit: Cell<u32>,
    retry_in: Cell<u16>,
    /// The process's class of the open event, where that has `copies`.
    pub(crate) class: Cell<u16>,
    chunk_count: Cell<u8>,
    /// Between reserving and committing.
    pub(crate) busy: Cell<bool>,
    pub(crate) uses_counter: Cell<bool>,
    pub(crate) records_cpu: Cell<bool>,
    /// A bit for each other recorder of the thread that is to get the open event.
    pub(crate) copies: Cell<u8>,
}

/// Room for a payload. `data` is null where the event was counted as lost instead.
#[repr(C)]
pub struct Reservation {
    pub data: *mut u8,
    pub writer: *const Writer,
}

impl Reservation {
    pub const NONE: Self = Self { data: null_mut(), writer: std::ptr::null() };

    /// Gives the event another stamp.
    ///
    /// # Safety
    /// It must be open, and in a ring.
    #[inline(always)]
    pub unsafe fn set_stamp(&self, stamp: u64) {
        // SAFETY: the stamp ends the header, which precedes the payload.
        unsafe { self.data.cast::<u64>().sub(1).write_unaligned(stamp) }
    }

    /// Ends it, as if it had never been made.
    ///
    /// # Safety
    /// It must be this thread's latest, open, and in a ring.
    #[inline(always)]
    pub unsafe fn abandon(self) {
        // SAFETY: the writer lasts as long as the thread.
        unsafe { (*self.writer).set_busy(false) }
    }
}

/// Only the slot's thread writes its counters, so this needs no locked instruction.
#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Release);
}

impl Writer {
    pub(crate) fn forget(&self) {
        self.slot.set(None);
        self.head.set(Position::default());
        self.limit.set(0);
        self.retry_in.set(0);
        self.copies.set(0);
        self.busy.set(false);
    }

    /// # Safety
    /// This thread must have claimed the slot in this process, and have its signals masked.
    pub(crate) unsafe fn release(&self) {
        if let Some(slot) = self.slot.get() {
            // SAFETY: the caller vouches for it.
            unsafe { slot.lifeline.let_go() };
            slot.state.store(RELEASED, Release);
        }
        self.forget();
    }

    #[inline(always)]
    pub(crate) fn set_busy(&self, busy: bool) {
        compiler_fence(SeqCst);
        self.busy.set(busy);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    pub(crate) fn has_room(&self, size: usize) -> bool {
        size.saturating_add(self.head.get().offset as usize + RECORD_HEADER)
            <= self.limit.get() as usize
    }

    /// Writes all of a record's header but its size. There must be room.
    #[inline(always)]
    pub(crate) fn begin(&self, class: u16) -> Reservation {
        // SAFETY: the header lies within the chunk, and `sched_getcpu` has no precondition.
        unsafe {
            let cpu = if self.records_cpu.get() { libc::sched_getcpu() as u16 } else { 0 };
            let record = self.record();
            sys::prepare_to_write(record.wrapping_add(WRITE_AHEAD));
            record.add(4).cast::<[u16; 2]>().write_unaligned([class, cpu]);
            record.add(8).cast::<u64>().write_unaligned(sys::stamp(self.uses_counter.get()));
            Reservation { data: record.add(RECORD_HEADER), writer: self }
        }
    }

    /// Where the open record begins, or the next one will.
    #[inline(always)]
    pub(crate) fn record(&self) -> *mut u8 {
        self.chunk.get().wrapping_add(self.head.get().offset as usize)
    }

    /// # Safety
    /// A record must be open, and end at `end`.
    #[inline(always)]
    pub(crate) unsafe fn commit(&self, end: *mut u8, is_event: bool) {
        let Some(slot) = self.slot.get() else { return };
        let mut head = self.head.get();
        let record = self.record();
        // SAFETY: the caller vouches for the record, and `begin` has checked the room for the header.
        unsafe {
            let size = end.offset_from(record) as u32;
            record.cast::<u32>().write_unaligned(size);
            head.offset += size;
        }
        self.head.set(head);
        slot.ring.commit(head);
        if is_event {
            count(&slot.written);
        }
        self.set_busy(false);
    }

    /// The writer must be busy. Where the record has no room, it is no longer, and an event is counted
    /// as lost. `class` is `None` if the recorder has no room for that.
    pub(crate) fn reserve(
        &self,
        process: &Process,
        link: &Link,
        class: Option<u16>,
        size: usize,
    ) -> Reservation {
        match self.make_room(process, link, class, size) {
            Ok(class) => return self.begin(class),
            Err(_) if matches!(class, Some(KEPT | MAPPINGS)) => self.set_busy(false),
            Err(cause) => self.discard(&link.control, cause),
        }
        Reservation::NONE
    }

    /// The error is the counter that says why there is none, unless the ring is simply full.
    fn make_room(
        &self,
        process: &Process,
        link: &Link,
        class: Option<u16>,
        size: usize,
    ) -> Result<u16, Option<&'static AtomicU64>> {
        let settings = &link.control.settings;
        if !allows(SystemCall::Clock) {
            return Err(self.slot.get().map(|slot| &slot.without_memory));
        }
        let slot = self.slot.get().or_else(|| self.claim(process, link)).ok_or(None)?;
        let class =
            class.filter(|_| !self.ring.get().is_null()).ok_or(Some(&slot.without_memory))?;
        if self.has_room(size) {
            return Ok(class);
        }
        let needed = size.saturating_add(TOTALS_BYTES + RECORD_HEADER);
        let mut head = self.head.get();
        if needed > settings.chunk_bytes as usize {
            return Err(Some(&slot.oversized));
        } else if head.offset as usize + needed > settings.chunk_bytes as usize {
            let count = self.chunk_count.get().into();
            let index = next_chunk(&link.control, slot, count, &mut head).ok_or(None)?;
            self.chunk
                .set(self.ring.get().wrapping_add(index as usize * settings.chunk_bytes as usize));
            // The ring has moved on, even if this record is never committed.
            self.head.set(head);
        }
        let totals = [0, slot.written.load(Relaxed), slot.discarded.load(Relaxed)];
        // SAFETY: the record fits the chunk.
        unsafe {
            let record = self.record();
            record.cast::<u32>().write_unaligned(TOTALS_BYTES as u32);
            record.add(4).cast::<[u16; 2]>().write_unaligned([TOTALS, 0]);
            record.add(8).cast::<[u64; 3]>().write_unaligned(totals);
        }
        self.head.set(Position { offset: head.offset + TOTALS_BYTES as u32, ..head });
        self.limit.set(settings.chunk_bytes);
        Ok(class)
    }

    pub(crate) fn claim(&self, process: &Process, link: &Link) -> Option<&'static Slot> {
        let settings = &link.control.settings;
        if let Some(left) = self.retry_in.get().checked_sub(1) {
            self.retry_in.set(left);
            return None;
        }
        // The C library's list of robust mutexes must not be changed by two levels at once.
        without_signals(|| {
            let Some(claim) = claim(process, link) else { return self.retry_in.set(RETRY_AFTER) };
            self.ring.set(claim.ring);
            self.chunk.set(claim.ring);
            self.chunk_count.set(claim.chunk_count as u8);
            self.uses_counter.set(settings.uses_counter != 0);
            self.records_cpu.set(settings.records_cpu != 0);
            self.slot.set(Some(claim.slot));
        });
        self.slot.get()
    }

    /// Counts an event that a jump has left open as lost. The writer may have been left in the old chunk
    /// when the ring had already moved to the next.
    pub(crate) fn recover(&self, control: &Control) {
        if let Some(slot) = self.slot.get() {
            let head = slot.ring.head();
            let start =
                slot.ring.index_of(head.chunk) as usize * control.settings.chunk_bytes as usize;
            self.chunk.set(self.ring.get().wrapping_add(start));
            self.head.set(head);
        }
        self.copies.set(0);
        self.discard(control, None);
    }

    fn discard(&self, control: &Control, cause: Option<&AtomicU64>) {
        match self.slot.get() {
            Some(slot) => count(&slot.discarded),
            None => drop(control.header.without_slot.fetch_add(1, Relaxed)),
        }
        if let Some(cause) = cause {
            count(cause);
        }
        self.limit.set(0);
        self.set_busy(false);
    }
}

/// A thread that may wait wakes the recorder for each chunk. Any other makes a system call only for a
/// recorder that has had nothing to do, and a real-time thread never does.
fn next_chunk(control: &Control, slot: &Slot, count: u32, head: &mut Position) -> Option<u32> {
    let mode = control.settings.mode;
    let is_real_time = slot.is_resident.load(Relaxed) != 0;
    loop {
        let result = slot.ring.next_chunk(head, count, mode == OVERWRITE);
        if mode == DISCARD && !is_real_time {
            control.wake_dozing_recorder();
        }
        if mode != BLOCK {
            return result.ok();
        }
        let must_wait = result.is_err() && control.is_recording();
        slot.waiting.store(must_wait.into(), SeqCst);
        if must_wait || (result.is_ok() && !is_real_time) {
            control.wake_recorder();
        }
        match result {
            Err(tail) if must_wait => sys::wait(&slot.ring.tail, tail, PATIENCE),
            _ => return result.ok(),
        }
    }
}
