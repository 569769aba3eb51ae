//! What the recorder has told this process, for the code that takes hits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::sys;

pub static USES_COUNTER: AtomicBool = AtomicBool::new(false);
/// No recorder has started the process, and its patches are a planner's.
pub static IS_DORMANT: AtomicBool = AtomicBool::new(false);
/// A thread waits for the recorder when its buffer is full.
pub static MAY_BLOCK: AtomicBool = AtomicBool::new(false);
/// The process has a seccomp filter whose rules may be unknown.
pub static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
/// Calls inside this many others are not recorded.
pub static DEPTH: AtomicU64 = AtomicU64::new(u64::MAX);
/// Calls that take fewer stamps are not recorded.
pub static MIN_STAMPS: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn stamp() -> u64 {
    if allows(SystemCall::Clock) { sys::stamp(USES_COUNTER.load(Relaxed)) } else { 0 }
}
