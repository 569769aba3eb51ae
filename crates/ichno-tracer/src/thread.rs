//! A thread's buffers: one with each recorder, and more for the signal handlers that interrupt it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::layout::Slot;
use ichno_ring::sandbox::{SystemCall, allows};

use crate::link::{Link, Verdicts};
use crate::links::Pin;
use crate::process::Process;
use crate::signals::without_signals;
use crate::writer::{RETRY_AFTER, Writer};

/// A thread's code, and the signal handlers that may interrupt its tracepoints and one another's.
const LEVELS: usize = 3;
/// Further recorders of one process count its events as lost.
pub(crate) const RECORDERS: usize = 4;

/// All zeros is a thread that has not recorded.
pub(crate) struct Thread {
    /// The process's epoch of links. While it is `quick_epoch`, the first writer serves the only recorder,
    /// whose verdicts these are.
    pub epoch: Cell<Option<&'static AtomicU64>>,
    pub quick_epoch: Cell<u64>,
    pub verdicts: Cell<*const Verdicts>,
    /// The process's two epochs when the buffers were last arranged.
    seen_epoch: Cell<u64>,
    birth: Cell<u64>,
    /// Unless this is 0, some recorder has no buffers here, and is tried again after so many events.
    pub retry_in: Cell<u16>,
    pub recorders: [Buffers; RECORDERS],
}

/// A thread's writers for one recorder. While it has a link, the first of them has a slot, which keeps
/// that link mapped.
pub(crate) struct Buffers {
    link: Cell<*const Link>,
    pub writers: [Writer; LEVELS],
}

#[cfg(all(feature = "c-api", any(target_arch = "x86_64", target_arch = "aarch64")))]
ichno_ring::thread_variable!("ichno_thread", fn address() -> Thread);

#[cfg(not(all(feature = "c-api", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[inline(always)]
fn address() -> *const Thread {
    // SAFETY: all zeros is a valid `Thread`.
    thread_local!(static THREAD: Thread = const { unsafe { std::mem::zeroed() } });
    THREAD.with(std::ptr::from_ref)
}

#[inline(always)]
pub(crate) fn thread() -> &'static Thread {
    // SAFETY: it lasts as long as the thread, and is neither `Send` nor `Sync`.
    unsafe { &*address() }
}

/// Where assembly finds what the quick way uses, from the symbol `ichno_thread`.
pub mod offsets {
    use std::mem::offset_of;

    use ichno_ring::Position;

    use super::{Buffers, Thread, Writer};
    pub use crate::writer::WRITE_AHEAD;

    const WRITER: usize = offset_of!(Thread, recorders) + offset_of!(Buffers, writers);
    pub const EPOCH: usize = offset_of!(Thread, epoch);
    pub const OWN_EPOCH: usize = offset_of!(Thread, quick_epoch);
    pub const SLOT: usize = WRITER + offset_of!(Writer, slot);
    pub const CHUNK: usize = WRITER + offset_of!(Writer, chunk);
    pub const HEAD_CHUNK: usize = WRITER + offset_of!(Writer, head) + offset_of!(Position, chunk);
    pub const HEAD_OFFSET: usize = WRITER + offset_of!(Writer, head) + offset_of!(Position, offset);
    pub const LIMIT: usize = WRITER + offset_of!(Writer, limit);
    pub const BUSY: usize = WRITER + offset_of!(Writer, busy);
    pub const USES_COUNTER: usize = WRITER + offset_of!(Writer, uses_counter);
    pub const RECORDS_CPU: usize = WRITER + offset_of!(Writer, records_cpu);
}

impl Buffers {
    /// A busy writer and its recorder, which cannot change until that is no longer busy.
    pub fn take_writer(&self) -> Option<(&Writer, &Link)> {
        if self.link.get().is_null() {
            return None;
        }
        let writer = self.writers.iter().find(|writer| !writer.busy.get()).unwrap_or_else(|| {
            // Handlers hardly nest this deep. These events were left by `siglongjmp`, and are lost.
            for writer in &self.writers {
                // SAFETY: busy writers keep their link.
                writer.recover(unsafe { &(*self.link.get()).control });
            }
            &self.writers[0]
        });
        writer.set_busy(true);
        // SAFETY: it is null, or this thread has a slot in it.
        let link =
            unsafe { self.link.get().as_ref() }.filter(|link| !link.is_retired.load(Relaxed));
        if link.is_none() {
            writer.set_busy(false);
        }
        Some((writer, link?))
    }

    pub fn serves(&self, link: &Link) -> bool {
        ptr::eq(self.link.get(), link)
    }

    /// Signals must be masked.
    fn release_if(&self, is_unwanted: impl Fn(&Link) -> bool) {
        // SAFETY: it is null, or this thread has a slot in it.
        let is_unwanted = unsafe { self.link.get().as_ref() }.is_some_and(is_unwanted);
        if is_unwanted && !self.writers.iter().any(|writer| writer.busy.get()) {
            self.link.set(ptr::null());
            for writer in self.writers.iter().rev() {
                // SAFETY: the slots that a parent had claimed have been forgotten.
                unsafe { writer.release() };
            }
        }
    }
}

impl Thread {
    #[inline(always)]
    pub fn first_writer(&self) -> &Writer {
        &self.recorders[0].writers[0]
    }

    #[inline(always)]
    pub fn is_quick(&self) -> bool {
        self.epoch.get().is_some_and(|now| now.load(Relaxed) == self.quick_epoch.get())
    }

    /// Its first slot, if it writes to one recorder alone.
    #[inline(always)]
    pub fn only_slot(&self) -> Option<&'static Slot> {
        self.first_writer().slot.get().filter(|_| self.is_quick())
    }

    pub fn has_buffers(&self) -> bool {
        self.recorders.iter().any(|buffers| !buffers.link.get().is_null())
    }

    /// Gives the thread buffers with each of the process's recorders, and with no other.
    #[inline]
    pub fn arrange(&self, process: &'static Process) {
        if self.seen_epoch.get() != process.link_epoch() {
            // A handler that recorded in the middle of this would have its writer wiped.
            without_signals(|| self.rearrange(process));
        }
    }

    /// Whether the next event finds every buffer that it needs.
    #[inline]
    pub fn is_arranged(&self, process: &Process) -> bool {
        self.seen_epoch.get() == process.link_epoch()
            && self.retry_in.get() == 0
            && !self.recorders.iter().any(|buffers| buffers.writers[0].busy.get())
    }

    /// The next event arranges the buffers anew.
    pub fn disarrange(&self) {
        self.quick_epoch.set(u64::MAX);
        self.seen_epoch.set(0);
    }

    #[cold]
    fn rearrange(&self, process: &'static Process) {
        let epoch = process.link_epoch();
        self.forget_parent(process);
        for buffers in &self.recorders {
            buffers.release_if(|link| link.is_retired.load(Relaxed));
        }
        let pin = Pin::new();
        self.retry_in.set(0);
        for link in
            pin.links().filter(|link| !self.recorders.iter().any(|buffers| buffers.serves(link)))
        {
            let is_free = |buffers: &&Buffers| buffers.link.get().is_null();
            match self.recorders.iter().find(is_free).filter(|_| allows(SystemCall::Clock)) {
                Some(buffers) if buffers.writers[0].claim(process, link).is_some() => {
                    buffers.link.set(link)
                }
                Some(buffers) => {
                    buffers.writers[0].forget();
                    self.retry_in.set(RETRY_AFTER);
                }
                None => self.retry_in.set(RETRY_AFTER),
            }
        }
        let only = pin.links().next().filter(|_| pin.links().count() == 1);
        let only = only.filter(|link| self.recorders[0].serves(link));
        self.verdicts.set(only.map_or(ptr::null(), |link| &raw const link.verdicts));
        self.quick_epoch.set(if only.is_some() { epoch } else { u64::MAX });
        self.epoch.set(Some(&process.epochs.links));
        self.seen_epoch.set(epoch);
        pin.tidy();
    }

    fn forget_parent(&self, process: &Process) {
        if self.birth.replace(process.birth()) == process.birth() {
            return;
        }
        for buffers in &self.recorders {
            buffers.link.set(ptr::null());
            for writer in &buffers.writers {
                writer.forget();
            }
        }
    }

    /// Gives up the thread's slots. It claims new ones if it records again.
    pub fn release(&self, process: &Process) {
        if !self.has_buffers() {
            return;
        }
        without_signals(|| {
            self.forget_parent(process);
            self.disarrange();
            for buffers in &self.recorders {
                buffers.release_if(|_| true);
            }
        });
    }
}
