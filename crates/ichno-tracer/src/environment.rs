//! What the kernel says of the calling thread's circumstances, as far as its sandbox lets it ask.
#![allow(unsafe_code)]

use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::sys;

pub(crate) fn tid() -> u32 {
    // SAFETY: the first takes no argument, and the calling thread is alive.
    unsafe {
        if allows(SystemCall::ThreadId) {
            libc::syscall(libc::SYS_gettid) as u32
        } else {
            sys::tid_of(libc::pthread_self())
        }
    }
}

/// Empty if it is not known. The recorder then looks it up.
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    if allows(SystemCall::ThreadName) {
        // SAFETY: a thread's name has at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    }
    name
}

pub(crate) fn has_real_time_policy() -> bool {
    const DEADLINE: libc::c_long = 6;
    if !allows(SystemCall::SchedulingPolicy) {
        return false;
    }
    // SAFETY: it takes no pointer.
    let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
    let policy = policy & !libc::c_long::from(libc::SCHED_RESET_ON_FORK);
    [libc::SCHED_FIFO.into(), libc::SCHED_RR.into(), DEADLINE].contains(&policy)
}

/// The soft `RLIMIT_AS`, if there is one.
pub(crate) fn address_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    if allows(SystemCall::ResourceLimit) {
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    }
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as _)
}
