//! Retains the events that `ichno env --keep` has named, for the recorders that are still to come.
//!
//! They lie in private memory, one after another. Each is sent to the recorders of the moment, and all
//! are sent to a new one.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};

use ichno_ring::layout::{KEEP_GLOB_BYTES, KEEP_VARIABLE, Kept};
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::{filter, sys};

use crate::environment;
use crate::mapping::{map_private, map_unlocked};
use crate::process::Process;

const ROOM: usize = 4 << 20;

static GLOBS: [AtomicU8; KEEP_GLOB_BYTES] = [const { AtomicU8::new(0) }; _];
static GLOB_BYTES: AtomicUsize = AtomicUsize::new(0);
static STORE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
/// An entry begins here, and all before it are taken.
static TAKEN: AtomicUsize = AtomicUsize::new(0);
static CLOCK_OFFSET: AtomicI64 = AtomicI64::new(0);
/// The events that found no room.
pub(crate) static MISSED: AtomicU32 = AtomicU32::new(0);

/// The event's payload follows it.
#[repr(C)]
pub(crate) struct Entry {
    /// With the payload's room. Whoever changes it from 0 has the entry.
    bytes: AtomicU32,
    payload_bytes: AtomicU32,
    is_committed: AtomicBool,
    /// Its class is the process's.
    pub kept: Kept,
}

pub(crate) fn read_globs() {
    let globs = sys::variable(KEEP_VARIABLE).unwrap_or_default();
    for (cell, &byte) in GLOBS.iter().zip(globs) {
        cell.store(byte, Relaxed);
    }
    GLOB_BYTES.store(globs.len().min(KEEP_GLOB_BYTES), SeqCst);
}

#[inline]
pub(crate) fn is_asked_for() -> bool {
    GLOB_BYTES.load(Acquire) != 0
}

pub(crate) fn wants(process: &Process, class: u16) -> bool {
    let (name, _) = process.classes.name(class);
    let mut globs = GLOBS[..GLOB_BYTES.load(Acquire)].split(|cell| cell.load(Relaxed) == b',');
    !name.is_empty() && globs.any(|glob| filter::matches(glob, name))
}

fn store() -> Option<*mut u8> {
    if STORE.load(Acquire).is_null() {
        CLOCK_OFFSET.store(sys::clock_offset(), Relaxed);
        let _ =
            STORE.compare_exchange(null_mut(), map_unlocked(ROOM, map_private)?, AcqRel, Acquire);
    }
    Some(STORE.load(Acquire))
}

/// Stamps an event, and takes room for a payload of `size` bytes. `None` once the store is full.
pub(crate) fn reserve(process: &Process, class: u16, size: usize) -> Option<*mut Entry> {
    let store = store().filter(|_| allows(SystemCall::Clock))?;
    let bytes =
        size.checked_add(size_of::<Entry>())?.checked_next_multiple_of(align_of::<Entry>())?;
    let mut offset = TAKEN.load(Acquire);
    // SAFETY: the offsets are those of entries within the store, for which zeros are valid.
    unsafe {
        let entry = loop {
            // An empty entry always follows the last.
            if bytes >= (ROOM - size_of::<Entry>()).saturating_sub(offset) {
                return None;
            }
            let entry = store.add(offset).cast::<Entry>();
            match (*entry).bytes.compare_exchange(0, bytes as u32, SeqCst, SeqCst) {
                Ok(_) => break entry,
                Err(taken) => offset += taken as usize,
            }
        };
        TAKEN.fetch_max(offset + bytes, AcqRel);
        let tid = environment::tid();
        (&raw mut (*entry).kept).write(Kept {
            ns: sys::monotonic_ns().wrapping_sub(CLOCK_OFFSET.load(Relaxed) as u64),
            pid: process.pid(tid),
            tid,
            number: offset as u32,
            class,
            cpu: libc::sched_getcpu() as u16,
            name: environment::thread_name(),
        });
        Some(entry)
    }
}

impl Entry {
    pub fn payload_start(entry: *const Self) -> *mut u8 {
        entry.wrapping_add(1).cast_mut().cast()
    }

    /// # Safety
    /// The payload must be written, and end at `end`.
    pub unsafe fn commit(&self, end: *mut u8) {
        self.payload_bytes.store((end.addr() - Self::payload_start(self).addr()) as u32, Relaxed);
        self.is_committed.store(true, SeqCst);
    }

    pub fn payload(&self) -> &[u8] {
        // SAFETY: that many bytes follow it, and they never change once their count is stored.
        unsafe {
            std::slice::from_raw_parts(
                Self::payload_start(self),
                self.payload_bytes.load(Relaxed) as usize,
            )
        }
    }
}

/// Those that are committed, the oldest first.
pub(crate) fn entries() -> impl Iterator<Item = &'static Entry> {
    // SAFETY: the store stays for ever, and each entry is followed by another or by an empty one.
    unsafe {
        let first = STORE.load(Acquire).cast::<Entry>().as_ref();
        let next = |entry: &&'static Entry| match entry.bytes.load(SeqCst) {
            0 => None,
            bytes => Some(&*std::ptr::from_ref(*entry).byte_add(bytes as usize)),
        };
        std::iter::successors(first, next).filter(|entry| entry.is_committed.load(SeqCst))
    }
}
