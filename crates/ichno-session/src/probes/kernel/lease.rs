//! Learns that a file is about to be rewritten, before it is.
//!
//! A uprobe stays at its offset whatever the file then holds, and would break the new program.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

const SET_SIGNAL: c_int = 10;

/// `command` must be one that takes a number.
fn control(file: BorrowedFd<'_>, command: c_int, argument: c_int) -> c_int {
    // SAFETY: the descriptor is open, and each command in this file takes a number.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

/// From now on, whoever opens the file for writing waits for [`release`]. This fails while somebody
/// has it open for writing, and where the file system has no leases.
pub(super) fn take(file: impl AsFd) -> bool {
    // The usual signal would end the session, and this one is ignored.
    control(file.as_fd(), SET_SIGNAL, libc::SIGURG) == 0
        && control(file.as_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
}

pub(super) fn is_wanted(file: impl AsFd) -> bool {
    control(file.as_fd(), libc::F_GETLEASE, 0) == libc::F_UNLCK
}

pub(super) fn release(file: impl AsFd) {
    control(file.as_fd(), libc::F_SETLEASE, libc::F_UNLCK);
}
