//! x86-64's instructions, and the addresses that they name.

mod jumps;
mod places;
mod prologue;
mod stack;

use std::ops::Range;

pub use iced_x86::Instruction;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use ichno_capture::machine;
pub use jumps::{condition, is_switch, pointer};
use object::elf;
pub use places::{cheap_place, is_emulated, probeable_place};
pub use prologue::HOMED_ARGUMENTS;
pub(super) use prologue::follow_prologue;
pub use stack::*;

use super::Flow;
use crate::Binary;

pub const IMPORT_RELOCATIONS: [u32; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];
pub const INDIRECT_RELOCATION: u32 = elf::R_X86_64_IRELATIVE;

pub fn instructions(binary: &Binary, range: Range<u64>) -> impl Iterator<Item = Instruction> {
    let bytes = if machine::IS_X86 { binary.bytes_at(range.start) } else { &[] };
    let bytes = &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)];
    Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE).into_iter()
}

#[inline]
pub fn flow(instruction: &Instruction) -> Flow {
    let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
    let target = instruction.near_branch64();
    match instruction.flow_control() {
        FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => Flow::Next,
        FlowControl::ConditionalBranch if is_direct => Flow::Branch(target),
        FlowControl::Call if is_direct => Flow::Call(target),
        _ if is_direct => Flow::Jump(target),
        FlowControl::Call => Flow::SystemCall,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::Return => Flow::Return,
        _ if instruction.is_invalid() => Flow::Invalid,
        _ => Flow::Trap,
    }
}

/// Whether linkers put it between functions.
pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether it only says that an indirect jump may arrive here.
pub fn is_landing_mark(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Endbr64
}

/// The word of the file that it reads.
pub fn named_slot(instruction: &Instruction) -> Option<u64> {
    instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address())
}

/// The word that the code at `address` jumps through, if it looks like an entry of a linkage table.
pub fn linked_slot(binary: &Binary, address: u64) -> Option<u64> {
    let mut code = instructions(binary, address..address.saturating_add(16));
    let first = code.find(|instruction| !is_landing_mark(instruction))?;
    named_slot(&first).filter(|_| first.is_jmp_near_indirect())
}

/// The offset of the word that it loads from where the first argument points.
pub fn loaded_member(instruction: &Instruction) -> Option<i64> {
    (instruction.code() == Code::Mov_r64_rm64 && instruction.memory_base() == Register::RDI)
        .then(|| instruction.memory_displacement64() as i64)
}

/// The addresses that a function's instructions put in registers or in memory.
pub struct Names {
    is_relocatable: bool,
}

impl Names {
    pub fn new(binary: &Binary, _: Range<u64>) -> Self {
        Self { is_relocatable: binary.is_relocatable }
    }

    pub fn of(&self, instruction: &Instruction) -> Option<u64> {
        if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
            return Some(instruction.ip_rel_memory_address());
        }
        let operand = instruction.op_count().checked_sub(1)?;
        let is_wide = matches!(
            instruction.op_kind(operand),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
        );
        (is_wide && !self.is_relocatable).then(|| instruction.immediate(operand))
    }
}

/// Whether what it names may be a table of distances, as a `switch` has.
pub fn may_name_table(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Lea
}

/// The DWARF number of the general register that `register` is part of.
fn number(register: Register) -> Option<u16> {
    const FIRST: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let index = register.is_gpr().then(|| register.full_register().number())?;
    Some(FIRST.get(index).copied().unwrap_or(index as u16))
}
