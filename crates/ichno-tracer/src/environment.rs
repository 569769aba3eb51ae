//! What the kernel says of the calling thread's circumstances, as far as its sandbox lets it ask.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::Write;

use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::sys::{self, Descriptor};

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
    soft_limit(libc::RLIMIT_AS as _)
}

/// Past its limit on the size of files, a write would kill the process.
pub(crate) fn may_write_files() -> bool {
    allows(SystemCall::ResourceLimit)
        && soft_limit(libc::RLIMIT_FSIZE as _).is_none_or(|bytes| bytes >= 512)
}

fn soft_limit(resource: libc::c_int) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    if allows(SystemCall::ResourceLimit) {
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(resource as _, &raw mut limit) };
    }
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as _)
}

/// Whether the kernel can make a change to this process's memory for another process of its user.
pub fn lets_recorders_write() -> bool {
    let scope = Descriptor::open(c"/proc/sys/kernel/yama/ptrace_scope", libc::O_RDONLY);
    scope.is_none_or(|file| file.read(&mut [0]) == b"0")
}

/// From `/proc/PID/status`. What cannot be read is 0.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// In the process's own pid namespace.
    pub pid: u32,
    pub parent: u32,
    /// How many seccomp filters the process has.
    pub filters: u32,
}

impl Status {
    pub fn of(process: std::fmt::Arguments<'_>) -> Self {
        let mut path = [0; 32];
        let _ = write!(&mut path[..], "/proc/{process}/status");
        let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
        let file = Descriptor::open(path, libc::O_RDONLY);
        file.map(|file| Self::parse(file.read(&mut [0; 3072]))).unwrap_or_default()
    }

    fn parse(text: &[u8]) -> Self {
        let last_number = |key: &[u8]| {
            let line = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?;
            str::from_utf8(line).ok()?.split_ascii_whitespace().next_back()?.parse().ok()
        };
        Self {
            pid: last_number(b"NStgid:").or_else(|| last_number(b"Tgid:")).unwrap_or(0),
            parent: last_number(b"PPid:").unwrap_or(0),
            filters: last_number(b"Seccomp_filters:").unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Status;

    #[test]
    fn the_pid_is_that_of_the_innermost_namespace() {
        let text =
            b"Name:\tPPid: 9\nTgid:\t700\nPPid:\t650\nNStgid:\t700\t3\nSeccomp_filters:\t2\n";
        assert_eq!(Status::parse(text), Status { pid: 3, parent: 650, filters: 2 });
    }
}
