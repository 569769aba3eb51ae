//! Which system calls ichno may make inside a program that has a seccomp filter.
//!
//! A filter can answer a call by killing the process, so nothing can be tried out. Instead the
//! *guard*, a preloaded library, sees each filter as the program installs it and works out what it
//! forbids. It keeps that in [`Guard::forbidden`], and in the variable [`VARIABLE`] for the programs
//! that inherit the filter.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use crate::layout::Header;
use crate::sys;

/// Its value is [`Guard::forbidden`] as eight hexadecimal digits.
pub const VARIABLE: &CStr = c"ICHNO_FORBIDDEN_CALLS";
const GUARD_SYMBOL: &CStr = c"ichno_guard";

/// Each stands for the calls that one job needs. Its number is its bit in a mask, and is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    /// Finding, opening, reading and closing a file.
    Open = 0,
    /// `mmap` and `munmap`, of memory that is not executable.
    Map = 1,
    /// `mremap` and `munlock`.
    Remap = 2,
    Advise = 3,
    Futex = 4,
    SignalMask = 5,
    ProcessId = 6,
    ThreadId = 7,
    ThreadName = 8,
    SchedulingPolicy = 9,
    ResourceLimit = 10,
    /// All that talking to the recorder's socket needs.
    Socket = 11,
    /// `mprotect`, to memory that is executable.
    Protect = 12,
    /// `process_vm_readv`.
    ReadMemory = 13,
    /// `mlock`, `mlock2`.
    Lock = 14,
    /// `membarrier` and `clock_nanosleep`.
    Barrier = 15,
    /// `readlink`, which the loader calls for a preloaded library whose path has a variable.
    ReadLink = 16,
    /// It is no call, but reading the TSC, as `clock_gettime` also does. Strict mode and
    /// `PR_SET_TSC` answer that with SIGSEGV.
    Clock = 17,
    /// `mmap`, of memory that the kernel takes for a stack.
    MapStack = 18,
}

impl SystemCall {
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// What the guard shares with each tracer in its process, under the symbol `ichno_guard`.
#[repr(C)]
pub struct Guard {
    /// A bit for each [`SystemCall`] that a filter of this process forbids.
    pub forbidden: AtomicU32,
    /// The shared memory, once any tracer has mapped it.
    pub control: AtomicPtr<Header>,
    /// Each is null or an `extern "C" fn()`, which gives the calling thread its buffer. The guard
    /// calls them just before a filter would make that impossible, and again once the clock is forbidden.
    pub preparers: [AtomicPtr<()>; 8],
}

static GUARD: AtomicPtr<Guard> = AtomicPtr::new(std::ptr::null_mut());
/// What filters forbid that the process had when it started.
static INHERITED: AtomicU32 = AtomicU32::new(0);

/// Must come before this copy of the crate makes any system call.
pub fn learn() {
    INHERITED.store(inherited(), Relaxed);
    // SAFETY: the name is a C string. The second call clears the error that the first may have left.
    unsafe {
        let guard = libc::dlsym(libc::RTLD_DEFAULT, GUARD_SYMBOL.as_ptr());
        if guard.is_null() {
            libc::dlerror();
        }
        GUARD.store(guard.cast(), Release);
    }
}

pub fn inherited() -> u32 {
    let digits = sys::variable(VARIABLE).and_then(|value| str::from_utf8(value).ok());
    digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()).unwrap_or(0)
}

/// `None` where the guard is not loaded.
pub fn guard() -> Option<&'static Guard> {
    // SAFETY: it is null, or lies in a library that is never unloaded.
    unsafe { GUARD.load(Acquire).as_ref() }
}

#[inline]
pub fn allows(call: SystemCall) -> bool {
    let installed = guard().map_or(0, |guard| guard.forbidden.load(Relaxed));
    (installed | INHERITED.load(Relaxed)) & call.bit() == 0
}
