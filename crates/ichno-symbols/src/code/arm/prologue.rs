//! What each instruction of a prologue does to the registers and the stack.

use std::ops::ControlFlow;

use ichno_capture::LocationExpression;
use ichno_capture::machine::STACK;

use super::{Access, Instruction};
use crate::code::prologue::Prologue;

pub const HOMED_ARGUMENTS: [u16; 0] = [];

/// It breaks at the epilogue, past which the registers that locate the frame are restored.
pub(in crate::code) fn follow_prologue(
    prologue: &mut Prologue,
    instruction: &Instruction,
) -> ControlFlow<()> {
    let destination = instruction.register(0);
    if let Some(access) = Access::of(instruction) {
        if access.base == STACK && access.step > 0 {
            return ControlFlow::Break(());
        }
        transfer(prologue, &access);
    } else if let Some(amount) = instruction.added() {
        if destination == STACK && amount > 0 {
            return ControlFlow::Break(());
        }
        let sum = get(prologue, instruction.register(5)).map(|value| value.plus(amount));
        prologue.registers[usize::from(destination)] = sum;
    } else if instruction.is(0xFFE0_0000, 0xCB20_0000) && destination == STACK {
        // The size of a large frame is in a register.
        let size = get(prologue, instruction.register(16));
        let stack = get(prologue, STACK).zip(size);
        prologue.registers[usize::from(STACK)] = match stack {
            Some((stack, LocationExpression::Constant(size))) => Some(stack.plus(-size)),
            _ => None,
        };
    } else if destination != STACK {
        // For all other instructions, that number is the register of zeros.
        prologue.registers[usize::from(destination)] = result(prologue, instruction);
    }
    ControlFlow::Continue(())
}

fn get(prologue: &Prologue, register: u16) -> Option<LocationExpression> {
    prologue.registers[usize::from(register)].clone()
}

fn transfer(prologue: &mut Prologue, access: &Access) {
    let base = get(prologue, access.base);
    let bytes = i64::from(access.bytes);
    for (&register, index) in access.moved.iter().zip(0..) {
        let address = base.clone().map(|base| base.plus(access.offset + index * bytes));
        if !access.is_load {
            prologue.store(address, bytes, register.and_then(|own| get(prologue, own)));
        } else if let Some(register) = register {
            let value = address.and_then(|address| Prologue::passed(address, access.bytes));
            prologue.registers[usize::from(register)] = value;
        }
    }
    if access.step != 0 {
        prologue.registers[usize::from(access.base)] = base.map(|base| base.plus(access.step));
    }
}

/// What it puts in its first operand. Parameters are cut to their size later, so this need not.
fn result(prologue: &Prologue, instruction: &Instruction) -> Option<LocationExpression> {
    let source = |lowest| Some(instruction.register(lowest)).filter(|&own| own != STACK);
    if instruction.is(0x7FE0_FFE0, 0x2A00_03E0) {
        // This is `mov` of a register.
        get(prologue, source(16)?)
    } else if instruction.is(0x7FE0_0000, 0x5280_0000) {
        // This is `mov` of a constant.
        Some(LocationExpression::Constant(instruction.field(5, 16).into()))
    } else if instruction.is(0xFFFF_0000, 0x1200_0000) {
        // This is `and` with a run of low bits.
        Some(get(prologue, source(5)?)?.bits(0, instruction.field(10, 6) + 1, false))
    } else {
        None
    }
}
