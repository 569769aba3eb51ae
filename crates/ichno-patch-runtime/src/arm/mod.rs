//! What is particular to AArch64. `hooks.S` has the rest.

mod dormant;

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::stubs::{Data, POOL_BYTES, START};

pub const LARGEST_PAGE: u64 = 64 << 10;
/// The kinds of relocation that fill in a symbol's address.
pub const SYMBOL_RELOCATIONS: [u32; 2] = [1025, 1026];
const JUMP: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;
const JUMP_DISTANCE: u32 = 0x03FF_FFFF;

unsafe extern "C" {
    safe static ichno_has_sve: AtomicBool;
    fn __clear_cache(start: u64, end: u64);
}

global_asm!(
    r#"
    .pushsection .text.ichno_leave, "ax", @progbits
    .globl ichno_leave
    .hidden ichno_leave
    .type ichno_leave, @function
    .p2align 4
    // A stub calls this, with its first instruction. It lays out the stack as a trampoline does.
ichno_leave:
    .cfi_startproc
    stp x0, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x30, -8
    add x0, x30, {POOL_BYTES}
    ldur x0, [x0, {hook} - {START} - 4]
    bl ichno_hit
    ldp x0, x30, [sp], 16
    .cfi_def_cfa_offset 0
    .cfi_restore x30
    ret
    .cfi_endproc
    .popsection
    "#,
    hook = const offset_of!(Data, hook),
    POOL_BYTES = const POOL_BYTES,
    START = const START,
);

pub fn prepare() {
    // SAFETY: it has no precondition.
    let features = unsafe { libc::getauxval(libc::AT_HWCAP) };
    ichno_has_sve.store(features & libc::HWCAP_SVE != 0, Relaxed);
}

/// A hit has saved all registers that the C library may change.
pub fn state_bytes() -> usize {
    0
}

pub fn has_shadow_stack() -> bool {
    let mut is_absent = 1_u64;
    // SAFETY: the instruction is `chkfeat x16`, which does nothing unless there is a guarded control stack.
    unsafe { asm!("hint 40", inout("x16") is_absent, options(nostack, nomem)) };
    is_absent == 0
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
            "svc 0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1],
            in("x2") arguments[2],
            in("x3") arguments[3],
            in("x4") arguments[4],
            in("x5") arguments[5],
            options(nostack),
        );
    }
    result
}

/// The field of `adrp`, which is split in two.
fn page_field(pages: u32) -> u32 {
    (pages & 3) << 29 | (pages >> 2 & 0x7_FFFF) << 5
}

fn distance_field(from: u64, to: u64) -> u32 {
    (to.wrapping_sub(from) >> 2) as u32 & JUMP_DISTANCE
}

/// Adds whole pages to the distance in a `b` or an `adrp`.
///
/// # Safety
/// `place` must be that of a fixup, and writable.
pub unsafe fn shift(place: u64, amount: u64) {
    // SAFETY: the caller vouches for it.
    let word = unsafe { &mut *(place as *mut u32) };
    if *word & !JUMP_DISTANCE == JUMP {
        *word = JUMP | word.wrapping_add((amount >> 2) as u32) & JUMP_DISTANCE;
    } else {
        let pages = *word >> 29 & 3 | (*word >> 5 & 0x7_FFFF) << 2;
        *word =
            *word & !page_field(u32::MAX) | page_field(pages.wrapping_add((amount >> 12) as u32));
    }
}

/// # Safety
/// There must be a writable instruction at `place`.
pub unsafe fn write_jump(place: u64, target: u64) {
    // SAFETY: the caller vouches for it.
    unsafe {
        (place as *mut u32).write(JUMP | distance_field(place, target));
        publish(place..place + 4);
    }
}

/// Writes a stub that will run at `address`. It calls `leave`, and goes on where the word at `next` says.
///
/// # Safety
/// There must be writable room for a stub at `code`.
pub unsafe fn write_stub(code: *mut u8, address: u64, leave: u64, next: u64) {
    // These are `bl`, `adrp x17`, `ldr x17` and `ret x17`. No caller expects a call to keep x17.
    let words = [
        CALL | distance_field(address, leave),
        0x9000_0011 | page_field(((next >> 12) - (address >> 12)) as u32),
        0xF940_0231 | (((next as u32 & 0xFFF) / 8) << 10),
        0xD65F_0220,
    ];
    // SAFETY: the caller vouches for it.
    unsafe { code.cast::<[u32; 4]>().write(words) };
}

/// Makes the processor fetch new code.
///
/// # Safety
/// The range must be mapped.
pub unsafe fn publish(code: Range<u64>) {
    // SAFETY: the caller vouches for it.
    unsafe { __clear_cache(code.start, code.end) };
}
