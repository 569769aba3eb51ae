//! Which instructions the kernel can probe, and at what cost.

use super::{Flow, Instruction, NOP, flow, instructions, is_landing_mark};
use crate::Binary;

/// The kernel emulates these. It single-steps any other, which costs a second trap.
pub fn is_emulated(instruction: &Instruction) -> bool {
    flow(instruction) != Flow::Next || instruction.computed_address().is_some()
}

/// Nearly every function begins by changing the stack, so no later place serves as well.
pub fn cheap_place(_: &Binary, address: u64, _: impl Fn(u16) -> bool) -> u64 {
    address
}

/// `address`, if the kernel can probe the instruction there.
pub fn probeable_place(binary: &Binary, address: u64) -> Option<u64> {
    let instruction = instructions(binary, address..address.saturating_add(4)).next()?;
    let is = |mask, bits| instruction.is(mask, bits);
    let is_taken = match flow(&instruction) {
        Flow::SystemCall | Flow::Trap | Flow::Invalid => false,
        // Some kernels take a load from among the code, and then read it with their own privilege.
        _ if instruction.literal().is_some() => false,
        // It does not emulate those that authenticate their target.
        Flow::IndirectJump | Flow::IndirectCall | Flow::Return => instruction.field(11, 1) == 0,
        // Of the hints, it steps those that mark a landing, or sign the link register.
        Flow::Next if is(0xFFFF_F01F, 0xD503_201F) => {
            instruction.word == NOP || is_landing_mark(&instruction) || is(0xFFFF_FF9F, 0xD503_231F)
        }
        // These write a system register.
        Flow::Next if is(0xFFF0_0000, 0xD510_0000) || is(0xFFF8_F01F, 0xD500_401F) => false,
        _ => !instruction.is_exclusive(),
    };
    is_taken.then_some(address)
}
