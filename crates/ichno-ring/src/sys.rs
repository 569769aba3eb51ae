//! The kernel's part: clocks, futexes, files, and word of a thread's death.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::sandbox::{SystemCall, allows};

/// The current stamp, in the unit that `Settings::uses_counter` gives.
#[inline(always)]
pub fn stamp(uses_counter: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if uses_counter {
        // Without the fence, a thread can stamp an event earlier than one it has already seen.
        // SAFETY: every x86-64 processor has both instructions.
        return unsafe {
            std::arch::x86_64::_mm_lfence();
            std::arch::x86_64::_rdtsc()
        };
    }
    #[cfg(target_arch = "aarch64")]
    if uses_counter {
        let count;
        // SAFETY: Linux lets every program read the generic timer. The barrier is for the same reason.
        unsafe {
            std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags))
        };
        return count;
    }
    let _ = uses_counter;
    monotonic_ns()
}

/// Has the processor fetch the memory at any address into its cache, for writing.
#[inline(always)]
pub fn prepare_to_write(address: *const u8) {
    // SAFETY: both are hints, which never fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The kernel's name for the counter that [`stamp`] can read.
pub const COUNTER_SOURCE: Option<&str> = if cfg!(target_arch = "x86_64") {
    Some("tsc")
} else if cfg!(target_arch = "aarch64") {
    Some("arch_sys_counter")
} else {
    None
};

#[inline(never)]
pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Sleeps while the 32-bit `word` holds `expected`, for at most `timeout`. It may return early.
pub fn wait<Word>(word: &Word, expected: u32, timeout: Duration) {
    if !allows(SystemCall::Futex) {
        return std::hint::spin_loop();
    }
    let timeout =
        libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
    // SAFETY: the kernel only reads, and checks the addresses.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, expected, &raw const timeout) };
}

pub fn wake<Word>(word: &Word) {
    if allows(SystemCall::Futex) {
        // SAFETY: the kernel uses only the address.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, i32::MAX) };
    }
}

/// The calling process's id, or 0 if its seccomp filter forbids asking.
pub fn pid() -> u32 {
    if allows(SystemCall::ProcessId) { std::process::id() } else { 0 }
}

/// The kernel's id of a living thread, without a system call.
///
/// # Safety
/// `thread` must not have been joined or have ended while detached.
pub unsafe fn tid_of(thread: libc::pthread_t) -> u32 {
    let mut clock = -1;
    // SAFETY: the caller vouches for the thread, and the pointer is to a local.
    unsafe { libc::pthread_getcpuclockid(thread, &raw mut clock) };
    // The kernel numbers a thread's CPU clock by the complement of its id, above three bits of flags.
    !(clock >> 3) as u32
}

/// An open file. Its calls are raw, because the C library's are cancellation points.
pub struct Descriptor(libc::c_int);

impl Descriptor {
    /// A file that this makes is its owner's alone.
    pub fn open(path: &std::ffi::CStr, access: libc::c_int) -> Option<Self> {
        if !allows(SystemCall::Open) {
            return None;
        }
        let flags = access | libc::O_CLOEXEC | libc::O_NOCTTY;
        // SAFETY: the path is a C string, and the result is a new descriptor or an error.
        unsafe {
            Self::own(libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, 0o600))
        }
    }

    /// # Safety
    /// `number` must be negative, or a descriptor that nothing else owns.
    pub unsafe fn own(number: libc::c_long) -> Option<Self> {
        (number >= 0).then(|| Self(number as libc::c_int))
    }

    pub fn number(&self) -> libc::c_int {
        self.0
    }

    pub fn status(&self) -> Option<libc::stat> {
        let mut status = MaybeUninit::uninit();
        // SAFETY: `fstat` fills the status when it succeeds.
        unsafe { (libc::fstat(self.0, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
    }

    /// Returns whether all of `bytes` were written.
    pub fn write(&self, bytes: &[u8]) -> bool {
        // SAFETY: the kernel reads only the slice.
        let count = unsafe { libc::syscall(libc::SYS_write, self.0, bytes.as_ptr(), bytes.len()) };
        count == bytes.len() as libc::c_long
    }

    /// Returns the part of `buffer` that was filled, which is empty at the end or after an error.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the buffer has the length that is given.
        let count =
            unsafe { libc::syscall(libc::SYS_read, self.0, buffer.as_mut_ptr(), buffer.len()) };
        &buffer[..count.max(0) as usize]
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

/// Restores `errno`, which the code around a tracepoint may be about to read.
pub struct KeepErrno(libc::c_int);

impl KeepErrno {
    #[allow(clippy::new_without_default, reason = "it is no value")]
    pub fn new() -> Self {
        Self(errno())
    }
}

impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: the location is valid for this thread.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

pub fn errno() -> libc::c_int {
    // SAFETY: the location is valid for this thread.
    unsafe { *libc::__errno_location() }
}

/// The value of an environment variable. It must be used before the program can change that.
pub fn variable(name: &std::ffi::CStr) -> Option<&'static [u8]> {
    // SAFETY: the name is a C string, and the value is one or null.
    unsafe { Some(std::ffi::CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?).to_bytes()) }
}

/// The value of a variable in an environment that is meant for another program.
///
/// # Safety
/// `environment` must be null, or a list of strings that ends in null. It must outlive the result.
pub unsafe fn variable_in<'a>(
    environment: *const *const libc::c_char,
    name: &std::ffi::CStr,
) -> Option<&'a [u8]> {
    if environment.is_null() {
        return None;
    }
    // SAFETY: the caller vouches for the list.
    let mut entries = (0..).map_while(|index| unsafe {
        Some(std::ffi::CStr::from_ptr(environment.add(index).read().as_ref()?).to_bytes())
    });
    entries.find_map(|entry| entry.strip_prefix(name.to_bytes())?.strip_prefix(b"="))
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
        use crate::rendezvous::OWNER_DIED;
        // The futex is glibc's first word and musl's second; the other never has this bit.
        self.0[..2].iter().any(|word| word.load(Ordering::Acquire) & OWNER_DIED != 0)
    }
}

pub fn inode(path: &std::ffi::CStr) -> Option<u64> {
    if !allows(SystemCall::Open) {
        return None;
    }
    let mut status = MaybeUninit::uninit();
    // SAFETY: the path is a C string, and `stat` fills the status when it succeeds.
    unsafe {
        (libc::stat(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino)
    }
}

/// How far this process's time namespace puts `CLOCK_MONOTONIC` ahead, in nanoseconds.
pub fn clock_offset() -> i64 {
    // The file gives the offsets for children, which differ between `unshare` and `exec`.
    if inode(c"/proc/self/ns/time") != inode(c"/proc/self/ns/time_for_children") {
        return 0;
    }
    let Some(file) = Descriptor::open(c"/proc/self/timens_offsets", libc::O_RDONLY) else {
        return 0;
    };
    parse_offset(file.read(&mut [0; 64])).unwrap_or(0)
}

/// The first line is the monotonic clock's name, seconds and nanoseconds.
fn parse_offset(text: &[u8]) -> Option<i64> {
    let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace().skip(1);
    let seconds: i64 = words.next()?.parse().ok()?;
    let nanoseconds: i64 = words.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_negative_offset_has_positive_nanoseconds() {
        let text = b"monotonic          -2 250000000\nboottime            7         0\n";
        assert_eq!(super::parse_offset(text), Some(-1_750_000_000));
    }
}
