//! What each instruction of a prologue does to the registers and the stack.

use std::ops::ControlFlow;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use ichno_capture::{LocationExpression, machine};

use super::number;
use crate::code::prologue::Prologue;

/// With `ms_abi`, a function stores rcx, rdx, r8 and r9 in room that its caller has left.
pub const HOMED_ARGUMENTS: [u16; 4] = [2, 1, 8, 9];

/// It breaks at the epilogue, past which the registers that locate the frame are restored.
pub(in crate::code) fn follow_prologue(
    prologue: &mut Prologue,
    instruction: &Instruction,
) -> ControlFlow<()> {
    if matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Leave) {
        return ControlFlow::Break(());
    }
    let value = result(prologue, instruction);
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    if instruction.op0_kind() == OpKind::Memory && info.op0_access() != OpAccess::Read {
        let bytes = instruction.memory_size().size() as i64;
        prologue.store(address(prologue, instruction), bytes, value.clone());
    }
    if instruction.stack_pointer_increment() > 0 || frees_stack(instruction) {
        return ControlFlow::Break(());
    }
    let registers = &mut prologue.registers;
    let stack = registers[usize::from(machine::STACK)].clone();
    let written = info.used_registers().iter().filter(|used| used.access() != OpAccess::Read);
    for register in written.filter_map(|used| number(used.register())) {
        registers[usize::from(register)] = None;
    }
    match number(instruction.op0_register()) {
        _ if instruction.mnemonic() == Mnemonic::Push => {
            registers[usize::from(machine::STACK)] = stack.map(|stack| stack.plus(-8));
        }
        Some(register) if value.is_some() => registers[usize::from(register)] = value,
        _ => {}
    }
    ControlFlow::Continue(())
}

fn get(prologue: &Prologue, register: Register) -> Option<LocationExpression> {
    use Register::{AH, BH, CH, DH};
    let number = number(register).filter(|_| ![AH, BH, CH, DH].contains(&register))?;
    prologue.registers[usize::from(number)].clone()
}

fn frees_stack(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Add
        && number(instruction.op0_register()) == Some(machine::STACK)
        && instruction.try_immediate(1).is_ok_and(|amount| amount as i64 > 0)
}

fn address(prologue: &Prologue, instruction: &Instruction) -> Option<LocationExpression> {
    if instruction.memory_index() != Register::None {
        return None;
    }
    Some(get(prologue, instruction.memory_base())?.plus(instruction.memory_displacement64() as i64))
}

/// What it puts in its first operand. Parameters are cut to their size later, so this need not.
fn result(prologue: &Prologue, instruction: &Instruction) -> Option<LocationExpression> {
    let immediate = || Some(instruction.try_immediate(1).ok()? as i64);
    let first = || get(prologue, instruction.op0_register());
    match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movzx if instruction.op1_kind() == OpKind::Memory => {
            Prologue::passed(
                address(prologue, instruction)?,
                instruction.memory_size().size() as u8,
            )
        }
        Mnemonic::Mov | Mnemonic::Movzx => get(prologue, instruction.op1_register()),
        Mnemonic::Lea => address(prologue, instruction),
        Mnemonic::Sub => Some(first()?.plus(immediate()?.wrapping_neg())),
        Mnemonic::Add => Some(first()?.plus(immediate()?)),
        Mnemonic::And if immediate()? == 1 => Some(first()?.bits(0, 1, false)),
        _ => None,
    }
}
