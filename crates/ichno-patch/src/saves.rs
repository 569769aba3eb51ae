//! What entries keep for the reads that their returns make, by frame and function.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use ichno_capture::SAVES;

const ENTRIES: usize = 1 << 18;
/// Where this many neighbours are taken, nothing is kept, and the return's reads are faults.
const REACH: usize = 16;

struct Entry {
    /// 0 if it is free. A frame is one thread's, so only taking an entry needs care.
    frame: AtomicU64,
    hook: AtomicU64,
    values: [AtomicI64; SAVES],
}

static TABLE: [Entry; ENTRIES] = [const {
    Entry {
        frame: AtomicU64::new(0),
        hook: AtomicU64::new(0),
        values: [const { AtomicI64::new(0) }; SAVES],
    }
}; ENTRIES];

fn near(frame: u64) -> impl Iterator<Item = &'static Entry> {
    let first = (frame.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
    (first..first + REACH).map(|index| &TABLE[index % ENTRIES])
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
        entry.values.iter().zip(values).for_each(|(cell, value)| cell.store(value, Relaxed));
    }
}

pub fn take(frame: u64, hook: u64) -> Option<[i64; SAVES]> {
    let entry = find(frame, hook)?;
    let values = entry.values.each_ref().map(|cell| cell.load(Relaxed));
    entry.frame.store(0, Release);
    Some(values)
}
