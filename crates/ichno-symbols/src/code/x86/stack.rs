//! What an instruction does with the stack, and with the return address on it.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use ichno_capture::machine;

use super::number;
use crate::Binary;

pub fn switches_stack(_: &Binary, instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RSP
        && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop)
}

pub fn pushes_or_pops(instruction: &Instruction) -> bool {
    instruction.is_stack_instruction()
}

/// Whether it takes the return address away, where the function has no frame.
pub fn takes_return_address(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Pop
}

/// `frame` is the rule for the frame's address at the instruction.
pub fn uses_return_address(instruction: &Instruction, (base, offset): (u16, i64)) -> bool {
    // These are padding, an address alone, a fence, and a stack that is being realigned.
    let harmless = [Mnemonic::Nop, Mnemonic::Lea, Mnemonic::Or, Mnemonic::Push];
    instruction.memory_displacement64() as i64 == offset - machine::RETURN_BYTES
        && number(instruction.memory_base()) == Some(base)
        && instruction.memory_index() == Register::None
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && !harmless.contains(&instruction.mnemonic())
}

/// Whether a return goes to an address of the function's own making.
pub fn returns_elsewhere(_: &Instruction, before: Option<&Instruction>) -> bool {
    before.is_some_and(|last| last.mnemonic() == Mnemonic::Push)
}

/// Whether it divides, or uses memory that is neither the stack nor the file's.
pub fn can_fault(instruction: &Instruction) -> bool {
    let uses_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
        && !matches!(instruction.memory_base(), Register::RSP | Register::RIP);
    uses_memory
        || instruction.is_string_instruction()
        || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
}
