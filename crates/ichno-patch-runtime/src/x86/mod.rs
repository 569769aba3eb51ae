//! What is particular to x86-64. `hooks.S` has the rest.

mod dormant;
mod quick;

use std::arch::asm;
use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const LARGEST_PAGE: u64 = 4096;
/// The kinds of relocation that fill in a symbol's address.
pub const SYMBOL_RELOCATIONS: [u32; 2] = [6, 7];
const CALL_BYTES: u64 = 5;

static STATE_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn prepare() {
    const OSXSAVE: u32 = 1 << 27;
    if __cpuid(1).ecx & OSXSAVE != 0 {
        // It is the legacy area and the header, or the end of the last part of AVX or AVX-512.
        let ends = [2, 7].map(|part| __cpuid_count(0xD, part)).map(|part| part.ebx + part.eax);
        STATE_BYTES.store(ends.into_iter().fold(576, u32::max) as usize, Relaxed);
    }
}

/// Of the registers that the C library may change, and that a hit has not saved.
pub fn state_bytes() -> usize {
    STATE_BYTES.load(Relaxed)
}

pub fn has_shadow_stack() -> bool {
    let mut pointer = 0_u64;
    // SAFETY: the instruction is `rdsspq rax`, which does nothing unless there is a shadow stack.
    unsafe {
        asm!(".byte 0xF3, 0x48, 0x0F, 0x1E, 0xC8", inout("rax") pointer, options(nostack, nomem))
    };
    pointer != 0
}

/// Without the C library: no `errno`, no cancellation and no patched code.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn syscall(number: libc::c_long, arguments: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these registers.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Adds to a distance from the image to the file.
///
/// # Safety
/// `place` must be that of a fixup, and writable.
pub unsafe fn shift(place: u64, amount: u64) {
    let distance = place as *mut u32;
    // SAFETY: the caller vouches for it.
    unsafe { distance.write_unaligned(distance.read_unaligned().wrapping_add(amount as u32)) };
}

/// # Safety
/// There must be writable room for the jump at `place`.
pub unsafe fn write_jump(place: u64, target: u64) {
    let [a, b, c, d] = (target.wrapping_sub(place + 5) as u32).to_ne_bytes();
    // SAFETY: the caller vouches for it.
    unsafe { (place as *mut [u8; 5]).write([0xE9, a, b, c, d]) };
}

/// Writes a stub that will run at `address`. It calls `leave`, and goes on where the word at `next` says.
///
/// # Safety
/// There must be writable room for a stub at `code`.
pub unsafe fn write_stub(code: *mut u8, address: u64, leave: u64, next: u64) {
    const JUMP_BYTES: u64 = 6;
    let to_leave = leave.wrapping_sub(address + CALL_BYTES) as u32;
    let to_next = (next - (address + CALL_BYTES + JUMP_BYTES)) as u32;
    // SAFETY: the caller vouches for it.
    unsafe {
        code.write(0xE8);
        code.add(1).cast::<u32>().write_unaligned(to_leave);
        code.add(5).cast::<[u8; 2]>().write([0xFF, 0x25]);
        code.add(7).cast::<u32>().write_unaligned(to_next);
    }
}

/// The processor sees new code by itself.
///
/// # Safety
/// The range must be mapped.
pub unsafe fn publish(_: Range<u64>) {}
