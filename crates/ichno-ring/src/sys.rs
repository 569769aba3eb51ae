//! The kernel's part: clocks, futexes, and word of a thread's death.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// The current stamp, in the unit that `Settings::uses_tsc` gives.
#[inline(always)]
pub fn stamp(uses_tsc: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if uses_tsc {
        // Without the fence, a thread can stamp an event earlier than one it has already seen.
        // SAFETY: every x86-64 processor has both instructions.
        return unsafe {
            std::arch::x86_64::_mm_lfence();
            std::arch::x86_64::_rdtsc()
        };
    }
    let _ = uses_tsc;
    monotonic_ns()
}

#[inline(never)]
pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Sleeps while the 32-bit `word` holds `expected`, for at most `timeout`. It may return early.
pub fn wait<Word>(word: &Word, expected: u32, timeout: Duration) {
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
    // SAFETY: the kernel only reads, and checks the addresses.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, expected, &raw const timeout) };
}

pub fn wake<Word>(word: &Word) {
    // SAFETY: the kernel uses only the address.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, i32::MAX) };
}

/// A robust mutex that one thread holds for life. The kernel marks it when that thread exits, is
/// killed or calls `exec`, which needs no destructor and works across pid namespaces.
///
/// The memory must stay mapped while it is held: the C library links it into a list.
#[repr(C, align(8))]
pub struct Lifeline([AtomicU32; 16]);

const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= size_of::<Lifeline>());

impl Lifeline {
    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    /// No living thread may hold it.
    pub unsafe fn hold(&'static self) {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialized first, and the mutex is large enough and unused.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutex_init(self.mutex(), attributes.as_ptr());
            // LTTng's pthread wrapper would record a plain lock as one of the program's.
            libc::pthread_mutex_timedlock(self.mutex(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        }
    }

    /// # Safety
    /// The calling thread must hold it.
    pub unsafe fn let_go(&self) {
        // SAFETY: the caller holds it.
        unsafe { libc::pthread_mutex_unlock(self.mutex()) };
    }

    pub fn is_cut(&self) -> bool {
        const OWNER_DIED: u32 = 1 << 30;
        // The futex is glibc's first word and musl's second; the other never has this bit.
        self.0[..2].iter().any(|word| word.load(Ordering::Acquire) & OWNER_DIED != 0)
    }
}
