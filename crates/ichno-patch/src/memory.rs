//! Reads the program's memory at addresses that may be bad.

use std::arch::asm;

pub const PAGE: u64 = 4096;

/// Without the C library: no `errno`, no cancellation and no patched code.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn syscall(number: libc::c_long, [a, b, c, d, e, f]: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these registers.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// Returns how many bytes could be read, of at most a page.
///
/// # Safety
/// `to` must have room for `bytes`.
#[inline]
pub unsafe fn read(address: u64, to: *mut u8, bytes: u64) -> u64 {
    // The kernel reads each part whole or not at all, and the second page may be absent.
    let first = bytes.min(PAGE - address % PAGE);
    let (own, parts) =
        ([to as u64, bytes], [address, first, address.wrapping_add(first), bytes - first]);
    // SAFETY: the kernel checks the addresses that it reads, and the caller vouches for the room.
    unsafe {
        let tid = syscall(libc::SYS_gettid, [0; 6]) as u64;
        syscall(
            libc::SYS_process_vm_readv,
            [tid, own.as_ptr() as u64, 1, parts.as_ptr() as u64, 2, 0],
        )
        .max(0) as u64
    }
}

/// An integer of 1 to 8 bytes. `readable` is any address whose page is known to be there.
#[inline]
pub fn load(address: u64, bytes: u64, readable: u64) -> Option<u64> {
    let mut word = 0_u64;
    // SAFETY: the first way stays within the readable page, and the word has room for the second.
    unsafe {
        if address / PAGE == readable / PAGE && address % PAGE <= PAGE - 8 {
            return Some((address as *const u64).read_unaligned() & u64::MAX >> (64 - 8 * bytes));
        }
        (read(address, (&raw mut word).cast(), bytes.min(8)) == bytes).then_some(word)
    }
}
