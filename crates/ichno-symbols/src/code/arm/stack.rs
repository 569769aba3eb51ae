//! What an instruction does with the stack, and with the return address in the link register.

use ichno_capture::machine::{RETURN_COLUMN, STACK};

use super::{Access, Instruction};
use crate::Binary;

/// It takes the signature off the link register, so that the program can look at that.
const XPACLRI: u32 = 0xD503_20FF;

pub fn switches_stack(binary: &Binary, instruction: &Instruction) -> bool {
    // Go makes a large frame through another register.
    instruction.added().is_some()
        && instruction.register(0) == STACK
        && instruction.register(5) != STACK
        && !binary.is_go()
}

pub fn pushes_or_pops(instruction: &Instruction) -> bool {
    Access::of(instruction).is_some_and(|access| access.base == STACK && access.step != 0)
}

/// The return address is not on the stack of a function without a frame.
pub fn takes_return_address(_: &Instruction) -> bool {
    false
}

/// Whether it reads the link register, other than to keep it on the stack.
pub fn uses_return_address(instruction: &Instruction, _: (u16, i64)) -> bool {
    let is_link = |lowest| instruction.register(lowest) == RETURN_COLUMN;
    if let Some(access) = Access::of(instruction) {
        let is_stored = !access.is_load && access.moved.contains(&Some(RETURN_COLUMN));
        return is_link(5) || (is_stored && access.base != STACK);
    }
    let computes_with_registers = instruction.is(0x0E00_0000, 0x0A00_0000);
    // Of those with a constant, `adr` and the moves of one have no source register.
    let computes_with_constant =
        instruction.is(0x1C00_0000, 0x1000_0000) && ![0, 1, 5].contains(&instruction.field(23, 3));
    instruction.word == XPACLRI
        || (computes_with_registers && (is_link(5) || is_link(16)))
        || (computes_with_constant && is_link(5))
}

/// Whether a return goes through another register than the link register.
pub fn returns_elsewhere(instruction: &Instruction, _: Option<&Instruction>) -> bool {
    // `retaa` and `retab` have 31 there.
    instruction.register(5) < RETURN_COLUMN
}

/// Whether it uses memory that is neither the stack nor the file's.
pub fn can_fault(instruction: &Instruction) -> bool {
    instruction.is(0x0A00_0000, 0x0800_0000)
        && instruction.literal().is_none()
        && instruction.register(5) != STACK
}
