//! What entries keep for the reads that their returns make, by frame and function.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicU64};

use ichno_capture::SAVES;
use ichno_tracer::internal::map_private;

use crate::unseen::unseen;

const ENTRIES: usize = 1 << 18;
/// Where this many neighbours are taken, nothing is kept, and the return's reads are faults.
const REACH: usize = 16;

/// All zeros is a free entry.
struct Entry {
    /// A frame is one thread's, so only taking an entry needs care.
    frame: AtomicU64,
    hook: AtomicU64,
    values: [AtomicI64; SAVES],
}

/// It is mapped at the first use, since few scripts need it and it counts against a program's limits.
static TABLE: AtomicPtr<[Entry; ENTRIES]> = AtomicPtr::new(std::ptr::null_mut());

fn table() -> Option<&'static [Entry; ENTRIES]> {
    if TABLE.load(Acquire).is_null() {
        unseen(&mut || {
            let fresh = map_private(size_of::<[Entry; ENTRIES]>()).unwrap_or_default();
            let _ = TABLE.compare_exchange(std::ptr::null_mut(), fresh.cast(), AcqRel, Acquire);
        });
    }
    // SAFETY: it is null, or mapped for ever.
    unsafe { TABLE.load(Acquire).as_ref() }
}

fn near(frame: u64) -> impl Iterator<Item = &'static Entry> {
    let first = (frame.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
    table()
        .into_iter()
        .flat_map(move |table| (first..first + REACH).map(|index| &table[index % ENTRIES]))
}

fn find(frame: u64, hook: u64) -> Option<&'static Entry> {
    near(frame).find(|entry| entry.frame.load(Acquire) == frame && entry.hook.load(Relaxed) == hook)
}

/// It replaces what a call that never returned has left.
pub fn put(frame: u64, hook: u64, values: [i64; SAVES]) {
    let claim = || {
        near(frame).find(|entry| entry.frame.compare_exchange(0, frame, Acquire, Relaxed).is_ok())
    };
    if let Some(entry) = find(frame, hook).or_else(claim) {
        entry.hook.store(hook, Relaxed);
        for (cell, value) in entry.values.iter().zip(values) {
            cell.store(value, Relaxed);
        }
    }
}

pub fn take(frame: u64, hook: u64) -> Option<[i64; SAVES]> {
    let entry = find(frame, hook)?;
    let values = entry.values.each_ref().map(|cell| cell.load(Relaxed));
    entry.frame.store(0, Release);
    Some(values)
}
