//! Reads the program's memory at addresses that may be bad.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{SystemCall, allows};

use crate::native::syscall;
use crate::settings::IS_SANDBOXED;
use crate::unseen::post_once;

/// The smallest page of any machine.
const PAGE: u64 = 4096;

/// Fills the start of `buffer`, which has at most a page, and returns how much could be read. A text
/// need be read only up to its null byte.
#[inline]
pub fn read(address: u64, buffer: &mut [u8], is_text: bool) -> usize {
    if !allows(SystemCall::ReadMemory) || IS_SANDBOXED.load(Relaxed) {
        return read_in_sandbox(address, buffer, is_text);
    }
    // The kernel reads each part whole or not at all, and the second page may be absent.
    let bytes = buffer.len() as u64;
    let first = bytes.min(PAGE - address % PAGE);
    let own = [buffer.as_mut_ptr() as u64, bytes];
    let parts = [address, first, address.wrapping_add(first), bytes - first];
    // SAFETY: the kernel checks the addresses that it reads, and writes only to the buffer.
    unsafe {
        let tid = syscall(libc::SYS_gettid, [0; 6]) as u64;
        let arguments = [tid, own.as_ptr() as u64, 1, parts.as_ptr() as u64, 2, 0];
        syscall(libc::SYS_process_vm_readv, arguments).max(0) as usize
    }
}

/// Filters often kill a process for a debugger's system calls. So each page is tried with a call
/// that every program makes, and then read directly.
#[cold]
fn read_in_sandbox(address: u64, buffer: &mut [u8], is_text: bool) -> usize {
    static IS_POSTED: AtomicBool = AtomicBool::new(false);
    if !allows(SystemCall::SignalMask) {
        post_once(&IS_POSTED, Topic::SandboxedRead, 0);
        return 0;
    }
    for (index, cell) in buffer.iter_mut().enumerate() {
        let source = address.wrapping_add(index as u64);
        // SAFETY: the kernel reads the set before it refuses the operation, and changes nothing.
        // The page is readable if that is its only complaint.
        unsafe {
            if index == 0 || source.is_multiple_of(PAGE) {
                let result = syscall(libc::SYS_rt_sigprocmask, [u64::MAX, source & !7, 0, 8, 0, 0]);
                if result != -i64::from(libc::EINVAL) {
                    return index;
                }
            }
            *cell = (source as *const u8).read_volatile();
        }
        if is_text && *cell == 0 {
            return index + 1;
        }
    }
    buffer.len()
}

/// An integer of 1 to 8 bytes.
///
/// # Safety
/// The page that holds the address `readable` must be readable.
#[inline]
pub unsafe fn load(address: u64, bytes: u64, readable: u64) -> Option<u64> {
    if address / PAGE == readable / PAGE && address % PAGE <= PAGE - 8 {
        // SAFETY: the word lies within that page.
        let word = unsafe { (address as *const u64).read_unaligned() };
        return Some(word & u64::MAX >> (64 - 8 * bytes));
    }
    let mut word = [0; 8];
    let buffer = word.get_mut(..bytes as usize)?;
    (read(address, buffer, false) == bytes as usize).then(|| u64::from_ne_bytes(word))
}
