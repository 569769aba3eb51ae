//! How programs make system calls on this machine: the calls' numbers, and their places in `pt_regs`.

use std::ops::Range;

use ichno_capture::Arithmetic::*;
use ichno_capture::machine::IS_ARM;
use ichno_capture::syscall;

use crate::assembler::{Assembler, Jump};

/// By the time of an exit, Arm has the result in the first register, and the argument in `orig_x0`.
pub const ARGUMENTS_64_BIT: [i16; 6] =
    if IS_ARM { [272, 8, 16, 24, 32, 40] } else { [112, 104, 96, 56, 72, 64] };
pub const ARGUMENTS_32_BIT: [i16; 6] =
    if IS_ARM { ARGUMENTS_64_BIT } else { [40, 88, 96, 104, 112, 32] };
pub const NUMBER_AT: i16 = if IS_ARM { 280 } else { 120 };
/// The word that tells a 32-bit program: `pstate`, or the code segment.
pub const MODE_AT: i16 = if IS_ARM { 264 } else { 136 };
/// All of those lie in these parts.
pub const PARTS: &[Range<i16>] =
    if IS_ARM { &[8..48, 264..288] } else { &[Range { start: 32, end: 144 }] };

/// `register` has the word at [`MODE_AT`].
pub fn jump_if_32_bit(code: &mut Assembler, register: u8) -> Jump {
    let (mask, bits) = if IS_ARM { (0x10, 0x10) } else { (0xFFFF, 0x23) };
    code.with(And, register, mask);
    code.jump_if(register, bits)
}

/// Loads the call's number, which is -1 once the call has lost it.
pub fn load_number(code: &mut Assembler, register: u8, base: u8, offset: i16) {
    if IS_ARM {
        code.load_narrow(4, register, base, offset);
        code.with(ShiftLeft, register, 32);
        code.with(ShiftRight, register, 32);
    } else {
        code.load(register, base, offset);
    }
}

/// The number of `rt_sigreturn`, which has lost it by the time that it exits.
pub fn sigreturn(is_32_bit: bool) -> i64 {
    syscall::number("rt_sigreturn", is_32_bit).expect("every table has it") as i64
}
