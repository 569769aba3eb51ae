//! Writes records to the calling thread's ring.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use ichno_ring::layout::*;
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::sys::KeepErrno;
use ichno_ring::{Control, Position, sys};

use crate::claim::claim;
use crate::process::{PATIENCE, Process, process};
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

    /// Forgets any writers that are the parent's.
    fn enter(&self, process: &Process) {
        let epoch = process.current_epoch();
        if self.is_of(epoch) {
            return;
        }
        // A handler that recorded in the middle of this would have its writer wiped.
        without_signals(|| {
            if !self.is_of(epoch) {
                for writer in &self.writers {
                    writer.forget();
                }
                self.epoch.set(Some(process.epoch));
                self.own_epoch.set(epoch);
            }
        });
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
    /// Where the chunk ends; 0 sends the next event down the slow path, which writes the totals.
    limit: Cell<u32>,
    retry_in: Cell<u16>,
    chunk_count: Cell<u8>,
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
    /// Gives the event another stamp.
    ///
    /// # Safety
    /// It must be open.
    #[inline(always)]
    pub unsafe fn set_stamp(&self, stamp: u64) {
        // SAFETY: the stamp ends the header, which precedes the payload.
        unsafe { self.data.cast::<u64>().sub(1).write_unaligned(stamp) }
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
    thread.enter(process);
    let writer = thread.writers.iter().find(|writer| !writer.busy.get()).unwrap_or_else(|| {
        // Handlers hardly nest this deep. These events were left by `siglongjmp`, and are lost.
        for writer in &thread.writers {
            writer.return_to_committed(&process.control);
            writer.discard(&process.control, None);
        }
        &thread.writers[0]
    });
    writer.set_busy(true);
    match writer.make_room(process, class, size) {
        Ok(()) => writer.begin(class),
        Err(cause) => {
            writer.discard(&process.control, cause);
            LOST
        }
    }
}

/// Gives the calling thread its ring now, while the system calls for that are still allowed.
pub extern "C" fn prepare() {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return };
    let thread = thread();
    thread.enter(process);
    let writer = &thread.writers[0];
    if !allows(SystemCall::Clock) {
        // The quick way reads the clock without asking.
        writer.limit.set(0);
    } else if writer.slot.get().is_none() && !writer.busy.get() {
        writer.set_busy(true);
        writer.claim(process);
        writer.set_busy(false);
    }
}

/// Runs `work`, whose events go to a scratch buffer and must never be committed. Signals must be masked.
pub fn rehearse(work: impl FnOnce()) {
    let Some(process) = process() else { return };
    let thread = thread();
    thread.enter(process);
    let writer = &thread.writers[0];
    let mut scratch = [0_u8; 64];
    let chunk = writer.chunk.replace(scratch.as_mut_ptr());
    let head = writer.head.replace(Position::default());
    let limit = writer.limit.replace(scratch.len() as u32);
    let busy = writer.busy.replace(false);
    writer.uses_tsc.set(process.control.settings.uses_tsc != 0);
    writer.records_cpu.set(process.control.settings.records_cpu != 0);
    work();
    writer.chunk.set(chunk);
    writer.head.set(head);
    writer.limit.set(limit);
    writer.busy.set(busy);
}

/// The calling thread's first slot, if it has one.
#[inline(always)]
pub fn own_slot() -> Option<&'static Slot> {
    let thread = thread();
    let epoch = thread.epoch.get()?.load(Relaxed);
    thread.writers[0].slot.get().filter(|_| thread.is_of(epoch))
}

/// Whether [`reserve`] can do without any system call, unless it must wait for the recorder.
#[inline(always)]
pub fn is_prepared() -> bool {
    own_slot().is_some() && !thread().writers[0].busy.get()
}

/// Where a seccomp filter forbids masking signals, `work` runs with them.
pub fn without_signals(work: impl FnOnce()) {
    if !allows(SystemCall::SignalMask) {
        return work();
    }
    let set_mask = |mask: u64| {
        let mut old = 0_u64;
        // SAFETY: the kernel's signal sets have 64 bits, and the pointers are to locals.
        unsafe {
            let how = libc::SIG_SETMASK;
            libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut old, 8_usize);
        }
        old
    };
    let before = set_mask(u64::MAX);
    work();
    set_mask(before);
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
        let Control { settings, .. } = &process.control;
        if !allows(SystemCall::Clock) {
            return Err(self.slot.get().map(|slot| &slot.without_memory));
        }
        let slot = self.slot.get().or_else(|| self.claim(process)).ok_or(None)?;
        if self.ring.get().is_null() || class == Class::UNKNOWN {
            return Err(Some(&slot.without_memory));
        } else if self.has_room(size) {
            return Ok(());
        }
        let needed = size.saturating_add(TOTALS_BYTES + RECORD_HEADER);
        let mut head = self.head.get();
        if needed > settings.chunk_bytes as usize {
            return Err(Some(&slot.oversized));
        } else if head.offset as usize + needed > settings.chunk_bytes as usize {
            let count = self.chunk_count.get().into();
            let index = next_chunk(&process.control, slot, count, &mut head).ok_or(None)?;
            self.chunk
                .set(self.ring.get().wrapping_add(index as usize * settings.chunk_bytes as usize));
        }
        let totals = [0, slot.written.load(Relaxed), slot.discarded.load(Relaxed)];
        // SAFETY: the record fits the chunk.
        unsafe {
            let record = self.chunk.get().add(head.offset as usize);
            record.cast::<u32>().write_unaligned(TOTALS_BYTES as u32);
            record.add(4).cast::<[u16; 2]>().write_unaligned([TOTALS, 0]);
            record.add(8).cast::<[u64; 3]>().write_unaligned(totals);
        }
        self.head.set(Position { offset: head.offset + TOTALS_BYTES as u32, ..head });
        self.limit.set(settings.chunk_bytes);
        Ok(())
    }

    fn claim(&self, process: &Process) -> Option<&'static Slot> {
        let settings = &process.control.settings;
        if let Some(left) = self.retry_in.get().checked_sub(1) {
            self.retry_in.set(left);
            return None;
        }
        // The C library's list of robust mutexes must not be changed by two levels at once.
        without_signals(|| {
            let Some(claim) = claim(process) else { return self.retry_in.set(RETRY_AFTER) };
            self.ring.set(claim.ring);
            self.chunk.set(claim.ring);
            self.chunk_count.set(claim.chunk_count as u8);
            self.uses_tsc.set(settings.uses_tsc != 0);
            self.records_cpu.set(settings.records_cpu != 0);
            self.slot.set(Some(claim.slot));
        });
        self.slot.get()
    }

    /// A jump can leave the writer in the old chunk when the ring has already moved to the next.
    fn return_to_committed(&self, control: &Control) {
        let Some(slot) = self.slot.get() else { return };
        let head = slot.ring.head();
        let start = slot.ring.index_of(head.chunk) as usize * control.settings.chunk_bytes as usize;
        self.chunk.set(self.ring.get().wrapping_add(start));
        self.head.set(head);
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

/// Only a thread that may wait wakes the recorder. Any other makes no system call, and the recorder polls.
fn next_chunk(control: &Control, slot: &Slot, count: u32, head: &mut Position) -> Option<u32> {
    let mode = control.settings.mode;
    loop {
        let result = slot.ring.next_chunk(head, count, mode == OVERWRITE);
        if mode != BLOCK {
            return result.ok();
        }
        let must_wait = result.is_err() && control.is_recording();
        slot.waiting.store(must_wait.into(), SeqCst);
        if must_wait || (result.is_ok() && slot.is_resident.load(Relaxed) == 0) {
            control.wake_recorder();
        }
        match result {
            Err(tail) if must_wait => sys::wait(&slot.ring.tail, tail, PATIENCE),
            _ => return result.ok(),
        }
    }
}
