//! Writes records to the calling thread's ring.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use ichno_ring::layout::*;
use ichno_ring::{Position, Session, sys};

use crate::claim::claim;
use crate::process::{KeepErrno, PATIENCE, Process, process};
use crate::site::Class;

/// A thread's code, and the signal handlers that may interrupt its tracepoints and one another's.
const LEVELS: usize = 3;
/// A thread that found no slot looks again after this many events.
const RETRY_AFTER: u16 = 1024;

/// All zeros is a thread that has not recorded.
struct Thread {
    /// The process's epoch, and its value when these writers were made.
    epoch: Cell<Option<&'static AtomicU64>>,
    own_epoch: Cell<u64>,
    writers: [Writer; LEVELS],
}

impl Thread {
    #[inline(always)]
    fn is_of(&self, epoch: u64) -> bool {
        self.epoch.get().is_some() && self.own_epoch.get() == epoch
    }
}

/// Where assembly finds what [`reserve_quickly`] and [`commit`] use, from the symbol `ichno_thread`.
pub mod offsets {
    use std::mem::offset_of;

    use super::{Position, Thread, Writer};

    const WRITER: usize = offset_of!(Thread, writers);
    pub const EPOCH: usize = offset_of!(Thread, epoch);
    pub const OWN_EPOCH: usize = offset_of!(Thread, own_epoch);
    pub const SLOT: usize = WRITER + offset_of!(Writer, slot);
    pub const CHUNK: usize = WRITER + offset_of!(Writer, chunk);
    pub const HEAD_CHUNK: usize = WRITER + offset_of!(Writer, head) + offset_of!(Position, chunk);
    pub const HEAD_OFFSET: usize = WRITER + offset_of!(Writer, head) + offset_of!(Position, offset);
    pub const LIMIT: usize = WRITER + offset_of!(Writer, limit);
    pub const BUSY: usize = WRITER + offset_of!(Writer, busy);
    pub const USES_TSC: usize = WRITER + offset_of!(Writer, uses_tsc);
    pub const RECORDS_CPU: usize = WRITER + offset_of!(Writer, records_cpu);
}

/// One ring's writer.
pub struct Writer {
    slot: Cell<Option<&'static Slot>>,
    ring: Cell<*mut u8>,
    chunk: Cell<*mut u8>,
    head: Cell<Position>,
    /// Where the chunk ends; 0 sends the next event down the slow path, which writes a mark.
    limit: Cell<u32>,
    retry_in: Cell<u16>,
    /// Between reserving and committing.
    busy: Cell<bool>,
    uses_tsc: Cell<bool>,
    records_cpu: Cell<bool>,
}

/// Room for a payload. `data` is null where the event was counted as lost instead.
#[repr(C)]
pub struct Reservation {
    pub data: *mut u8,
    pub writer: *const Writer,
}

const LOST: Reservation = Reservation { data: null_mut(), writer: std::ptr::null() };

// In a shared library, a `thread_local!` goes through `__tls_get_addr`, which may call `malloc`.
// The initial-exec model cannot, but stable Rust offers it only in assembly.
#[cfg(all(feature = "c-api", target_arch = "x86_64"))]
std::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl ichno_thread",
    ".hidden ichno_thread",
    "ichno_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

#[inline(always)]
fn thread() -> &'static Thread {
    let address: *const Thread;
    // SAFETY: this is the ABI's sequence for the address of an initial-exec variable.
    #[cfg(all(feature = "c-api", target_arch = "x86_64"))]
    unsafe {
        std::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + ichno_thread@gottpoff]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
    }
    #[cfg(not(all(feature = "c-api", target_arch = "x86_64")))]
    {
        // SAFETY: all zeros is a valid `Thread`.
        thread_local!(static THREAD: Thread = const { unsafe { std::mem::zeroed() } });
        address = THREAD.with(std::ptr::from_ref);
    }
    // SAFETY: it lasts as long as the thread, and is neither `Send` nor `Sync`.
    unsafe { &*address }
}

/// Stamps an event and reserves `size` bytes for it. Unless lost, it must be committed.
#[inline]
pub fn reserve(class: Class, size: usize) -> Reservation {
    reserve_quickly(class, size).unwrap_or_else(|| reserve_slowly(thread(), class, size))
}

/// `None` where [`reserve`] would do more than stamp the event.
#[inline(always)]
pub fn reserve_quickly(class: Class, size: usize) -> Option<Reservation> {
    let thread = thread();
    let writer = &thread.writers[0];
    if thread.epoch.get().is_some_and(|now| now.load(Relaxed) == thread.own_epoch.get())
        && !writer.busy.get()
    {
        writer.set_busy(true);
        if writer.has_room(size) && class != Class::UNKNOWN {
            return Some(writer.begin(class));
        }
        writer.set_busy(false);
    }
    None
}

impl Reservation {
    /// Moves the event to this moment.
    ///
    /// # Safety
    /// It must be open.
    #[inline(always)]
    pub unsafe fn restamp(&self) {
        // SAFETY: the stamp ends the header, which precedes the payload.
        unsafe {
            self.data
                .cast::<u64>()
                .sub(1)
                .write_unaligned(sys::stamp((*self.writer).uses_tsc.get()))
        }
    }

    /// Ends it, as if it had never been made.
    ///
    /// # Safety
    /// It must be this thread's latest, and open.
    #[inline(always)]
    pub unsafe fn abandon(self) {
        // SAFETY: the writer lasts as long as the thread.
        unsafe { (*self.writer).set_busy(false) }
    }
}

/// # Safety
/// `writer` must be of this thread's latest open reservation, whose payload ends at `end`.
#[inline]
pub unsafe fn commit(writer: *const Writer, end: *mut u8) {
    // SAFETY: the caller vouches for both, and `begin` has checked the room for the header.
    unsafe {
        let writer = &*writer;
        let Some(slot) = writer.slot.get() else { return };
        let mut head = writer.head.get();
        let record = writer.chunk.get().add(head.offset as usize);
        let size = end.offset_from(record) as u32;
        record.cast::<u32>().write_unaligned(size);
        head.offset += size;
        writer.head.set(head);
        slot.ring.commit(head);
        count(&slot.written);
        writer.set_busy(false);
    }
}

/// Only the slot's thread writes its counters, so this needs no locked instruction.
#[inline(always)]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Release);
}

#[cold]
#[inline(never)]
fn reserve_slowly(thread: &'static Thread, class: Class, size: usize) -> Reservation {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return LOST };
    let epoch = process.current_epoch();
    if !thread.is_of(epoch) {
        // A handler that recorded in the middle of this would have its writer wiped.
        without_signals(|| {
            if !thread.is_of(epoch) {
                thread.writers.iter().for_each(Writer::forget);
                thread.epoch.set(Some(process.epoch));
                thread.own_epoch.set(epoch);
            }
        });
    }
    let writer = thread.writers.iter().find(|writer| !writer.busy.get()).unwrap_or_else(|| {
        // Handlers hardly nest this deep. These events were left by `siglongjmp`, and are lost.
        for writer in &thread.writers {
            writer.discard(&process.session, None);
        }
        &thread.writers[0]
    });
    writer.set_busy(true);
    match writer.make_room(process, class, size) {
        Ok(()) => writer.begin(class),
        Err(cause) => {
            writer.discard(&process.session, cause);
            LOST
        }
    }
}

fn without_signals(work: impl FnOnce()) {
    // SAFETY: all zeros is a valid set, and the pointers are to locals.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, null_mut());
    }
}

/// Gives up the calling thread's slots. It claims new ones if it records again.
pub(crate) fn release(process: &Process) {
    let thread = thread();
    if !thread.is_of(process.current_epoch()) {
        return;
    }
    without_signals(|| {
        for writer in thread.writers.iter().filter(|writer| !writer.busy.get()) {
            if let Some(slot) = writer.slot.get() {
                // SAFETY: this thread claimed the slot, in this process.
                unsafe { slot.lifeline.let_go() };
                slot.state.store(RELEASED, Release);
                writer.forget();
            }
        }
    });
}

impl Writer {
    fn forget(&self) {
        self.slot.set(None);
        self.head.set(Position::default());
        self.limit.set(0);
        self.retry_in.set(0);
        self.busy.set(false);
    }

    #[inline(always)]
    fn set_busy(&self, busy: bool) {
        compiler_fence(SeqCst);
        self.busy.set(busy);
        compiler_fence(SeqCst);
    }

    #[inline(always)]
    fn has_room(&self, size: usize) -> bool {
        size.saturating_add(self.head.get().offset as usize + RECORD_HEADER)
            <= self.limit.get() as usize
    }

    /// Writes all of a record's header but its size. There must be room.
    #[inline(always)]
    fn begin(&self, class: Class) -> Reservation {
        // SAFETY: the header lies within the chunk, and `sched_getcpu` has no precondition.
        unsafe {
            let cpu = if self.records_cpu.get() { libc::sched_getcpu() as u16 } else { 0 };
            let record = self.chunk.get().add(self.head.get().offset as usize);
            record.add(4).cast::<[u16; 2]>().write_unaligned([class.0, cpu]);
            record.add(8).cast::<u64>().write_unaligned(sys::stamp(self.uses_tsc.get()));
            Reservation { data: record.add(RECORD_HEADER), writer: self }
        }
    }

    /// The error is the counter that says why there is none, unless the ring is simply full.
    fn make_room(
        &self,
        process: &Process,
        class: Class,
        size: usize,
    ) -> Result<(), Option<&'static AtomicU64>> {
        let Session { settings, .. } = &process.session;
        let slot = self.slot.get().or_else(|| self.claim(process)).ok_or(None)?;
        if self.ring.get().is_null() || class == Class::UNKNOWN {
            return Err(Some(&slot.unprovided));
        } else if self.has_room(size) {
            return Ok(());
        }
        let needed = size.saturating_add(MARK_BYTES + RECORD_HEADER);
        let mut head = self.head.get();
        if needed > settings.chunk_bytes as usize {
            return Err(Some(&slot.oversized));
        } else if head.offset as usize + needed > settings.chunk_bytes as usize {
            let index = next_chunk(&process.session, slot, &mut head).ok_or(None)?;
            self.chunk
                .set(self.ring.get().wrapping_add(index as usize * settings.chunk_bytes as usize));
        }
        let totals = [0, slot.written.load(Relaxed), slot.discarded.load(Relaxed)];
        // SAFETY: the mark fits the chunk.
        unsafe {
            let mark = self.chunk.get().add(head.offset as usize);
            mark.cast::<u32>().write_unaligned(MARK_BYTES as u32);
            mark.add(4).cast::<[u16; 2]>().write_unaligned([MARK, 0]);
            mark.add(8).cast::<[u64; 3]>().write_unaligned(totals);
        }
        self.head.set(Position { offset: head.offset + MARK_BYTES as u32, ..head });
        self.limit.set(settings.chunk_bytes);
        Ok(())
    }

    fn claim(&self, process: &Process) -> Option<&'static Slot> {
        let session = &process.session;
        if let Some(left) = self.retry_in.get().checked_sub(1) {
            self.retry_in.set(left);
            return None;
        }
        // The C library's list of robust mutexes must not be changed by two levels at once.
        without_signals(|| {
            let Some(index) = claim(session) else { return self.retry_in.set(RETRY_AFTER) };
            self.ring.set(process.ring(index));
            self.chunk.set(self.ring.get());
            self.uses_tsc.set(session.settings.uses_tsc != 0);
            self.records_cpu.set(session.settings.records_cpu != 0);
            self.slot.set(Some(&session.slots[index]));
        });
        self.slot.get()
    }

    fn discard(&self, session: &Session, cause: Option<&AtomicU64>) {
        match self.slot.get() {
            Some(slot) => count(&slot.discarded),
            None => drop(session.header.homeless.fetch_add(1, Relaxed)),
        }
        cause.into_iter().for_each(count);
        self.limit.set(0);
        self.set_busy(false);
    }
}

fn next_chunk(session: &Session, slot: &Slot, head: &mut Position) -> Option<u32> {
    let Settings { mode, chunk_count, .. } = session.settings;
    loop {
        let result = slot.ring.next_chunk(head, chunk_count, mode == OVERWRITE);
        let may_wait = mode == BLOCK && session.is_recording();
        slot.waiting.store((result.is_err() && may_wait).into(), SeqCst);
        if mode != OVERWRITE && (result.is_ok() || may_wait) {
            session.wake_recorder();
        }
        match result {
            Err(tail) if may_wait => sys::wait(&slot.ring.tail, tail, PATIENCE),
            _ => return result.ok(),
        }
    }
}
