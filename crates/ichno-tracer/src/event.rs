//! Takes one event to each recorder that wants it.
//!
//! Nearly always there is one, and the quick way finds its ring and its class in three loads. With more,
//! the event is written to the first one's ring, and copied from there when it is committed.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::layout::{HIT, MOST_CLASSES, RECORD_HEADER};
use ichno_ring::sys::KeepErrno;

use crate::greeting;
use crate::keep::{self, Entry};
use crate::link::{DISABLED, ENABLED, Link};
use crate::links::Pin;
use crate::process::{Process, process};
use crate::thread::{RECORDERS, Thread, thread};
use crate::writer::{Reservation, Writer};

/// In a reservation's `writer`, this bit says that the rest is a retained entry.
const IS_KEPT: usize = 1;

/// One of the process's event classes. Each recorder has a number of its own for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Class(pub u16);

impl Class {
    /// One that the process's table has no room for. Its events are counted as lost.
    pub(crate) const UNKNOWN: Self = Self(u16::MAX);
    /// The process retains the events of a class that has this bit, which keeps them off the quick way.
    pub(crate) const KEPT: u16 = MOST_CLASSES as u16;
}

/// Stamps an event and reserves `size` bytes for it. Unless lost, it must be committed.
#[inline]
pub fn reserve(class: Class, size: usize) -> Reservation {
    let thread = thread();
    let quick = reserve_in_only_ring(thread, size, || {
        // SAFETY: a first writer that has room serves the link that has these verdicts.
        let verdict = unsafe { &*thread.verdicts.get() }.get(usize::from(class.0))?.load(Relaxed);
        verdict.checked_sub(ENABLED)
    });
    quick.unwrap_or_else(|| reserve_slowly(thread, class, size))
}

#[inline(always)]
pub(crate) fn reserve_in_only_ring(
    thread: &Thread,
    size: usize,
    class: impl FnOnce() -> Option<u16>,
) -> Option<Reservation> {
    let writer = thread.first_writer();
    if writer.busy.get() {
        return None;
    }
    // From here on, no signal handler gives the writer to another recorder.
    writer.set_busy(true);
    if thread.is_quick()
        && writer.has_room(size)
        && let Some(class) = class()
    {
        return Some(writer.begin(class));
    }
    writer.set_busy(false);
    None
}

#[cold]
#[inline(never)]
fn reserve_slowly(thread: &Thread, Class(mut class): Class, size: usize) -> Reservation {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return Reservation::NONE };
    if class & Class::KEPT != 0 && class != Class::UNKNOWN.0 {
        class &= !Class::KEPT;
        if let Some(entry) = keep::reserve(process, class, size) {
            let writer = entry.wrapping_byte_add(IS_KEPT).cast();
            return Reservation { data: Entry::payload_start(entry), writer };
        }
        greeting::note_missed_entry();
    }
    let verdict = |link: &Link| link.verdict(&process.classes, class);
    arrange(thread, process, |link| verdict(link) != DISABLED);
    for (index, buffers) in thread.recorders.iter().enumerate() {
        let Some((writer, link)) = buffers.take_writer() else { continue };
        let reservation = reserve_by_verdict(writer, process, link, verdict(link), size);
        if !reservation.data.is_null() {
            if !thread.is_quick() {
                writer.class.set(class);
                writer.copies.set(((1 << RECORDERS) - (2 << index)) as u8);
            }
            return reservation;
        }
    }
    Reservation::NONE
}

fn reserve_by_verdict(
    writer: &Writer,
    process: &Process,
    link: &Link,
    verdict: u16,
    size: usize,
) -> Reservation {
    if verdict == DISABLED {
        writer.set_busy(false);
        return Reservation::NONE;
    }
    writer.reserve(process, link, verdict.checked_sub(ENABLED), size)
}

/// Arranges the thread's buffers for an event. A recorder that `wants` it, and has none here, counts it as lost.
#[inline]
pub(crate) fn arrange(thread: &Thread, process: &'static Process, wants: impl Fn(&Link) -> bool) {
    if thread.retry_in.get() == 1 {
        thread.disarrange();
    }
    thread.arrange(process);
    if thread.retry_in.get() == 0 {
        return;
    }
    thread.retry_in.set(thread.retry_in.get().max(2) - 1);
    for link in Pin::new().links() {
        if !thread.recorders.iter().any(|buffers| buffers.serves(link)) && wants(link) {
            link.control.header.without_slot.fetch_add(1, Relaxed);
        }
    }
}

/// # Safety
/// `writer` must be of this thread's latest open reservation, whose payload ends at `end`.
#[inline]
pub unsafe fn commit(writer: *const Writer, end: *mut u8) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if writer.addr() & IS_KEPT != 0 || (*writer).copies.get() != 0 {
            return commit_slowly(writer, end);
        }
        (*writer).commit(end, true);
    }
}

/// # Safety
/// As for [`commit`].
#[cold]
#[inline(never)]
unsafe fn commit_slowly(writer: *const Writer, end: *mut u8) {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return };
    // SAFETY: the caller vouches for both, and the record is this thread's until it is committed.
    unsafe {
        if writer.addr() & IS_KEPT != 0 {
            let entry = &*writer.byte_sub(IS_KEPT).cast::<Entry>();
            entry.commit(end);
            return greeting::send_to_all(process, entry);
        }
        let first = &*writer;
        let payload = first.record().add(RECORD_HEADER);
        let size = end.offset_from(payload) as usize;
        let copies = first.copies.replace(0);
        let others =
            thread().recorders.iter().enumerate().filter(|(index, _)| copies >> index & 1 != 0);
        for (writer, link) in others.filter_map(|(_, buffers)| buffers.take_writer()) {
            let verdict = link.verdict(&process.classes, first.class.get());
            let copy = reserve_by_verdict(writer, process, link, verdict, size);
            if copy.data.is_null() {
                continue;
            }
            if writer.uses_counter.get() == first.uses_counter.get() {
                copy.set_stamp(payload.cast::<u64>().sub(1).read_unaligned());
            }
            copy.data.copy_from_nonoverlapping(payload, size);
            writer.commit(copy.data.add(size), true);
        }
        first.commit(end, true);
    }
}

/// The same as [`reserve`], for a patch's hit in a process that has one recorder.
pub fn reserve_hit(size: usize) -> Reservation {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return Reservation::NONE };
    let thread = thread();
    arrange(thread, process, |_| true);
    match thread.recorders[0].take_writer() {
        Some((writer, link)) => writer.reserve(process, link, Some(HIT), size),
        None => Reservation::NONE,
    }
}

/// `None` where [`reserve_hit`] would do more than stamp the hit.
#[inline(always)]
pub fn reserve_hit_quickly(size: usize) -> Option<Reservation> {
    reserve_in_only_ring(thread(), size, || Some(HIT))
}
