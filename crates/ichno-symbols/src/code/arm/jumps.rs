//! When a jump is taken, and where an indirect one goes.

use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;
use ichno_capture::machine::{ADDRESS_BITS, FLAGS};

use super::Instruction;
use crate::Binary;

/// The target of an indirect jump or call.
pub fn pointer(instruction: &Instruction) -> Option<LocationExpression> {
    Some(LocationExpression::Register(instruction.register(5)).with(And, ADDRESS_BITS as i64))
}

/// Whether the jump's target is the sum of two registers, as in a `switch`.
pub fn is_switch(
    _: &Binary,
    jump: &Instruction,
    before: Option<&Instruction>,
    _: impl Fn(u64) -> bool,
) -> bool {
    before.is_some_and(|last| {
        last.is(0xFF00_0000, 0x8B00_0000) && last.register(0) == jump.register(5)
    })
}

/// `None` for a jump that is always taken.
pub fn condition(jump: &Instruction) -> Option<LocationExpression> {
    let tested = LocationExpression::Register(jump.register(0));
    let is_set = if jump.is(0xFF00_0000, 0x5400_0000) {
        return flag_condition(jump.field(0, 4));
    } else if jump.is(0x7E00_0000, 0x3400_0000) {
        let value = if jump.field(31, 1) == 1 { tested } else { tested.bits(0, 32, false) };
        // Unless it is 0, either it or its negation has the highest bit.
        value.clone().with(Multiply, -1).binary(Or, value).with(ShiftRightUnsigned, 63)
    } else if jump.is(0x7E00_0000, 0x3600_0000) {
        tested.bits(jump.field(31, 1) << 5 | jump.field(19, 5), 1, false)
    } else {
        return None;
    };
    Some(is_set.with(Xor, (1 - jump.field(24, 1)).into()))
}

/// The lowest bit of `code` negates the rest.
fn flag_condition(code: u32) -> Option<LocationExpression> {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28]
        .map(|bit| LocationExpression::Register(FLAGS).with(ShiftRightUnsigned, bit));
    let holds = match code >> 1 {
        0 => zero,
        1 => carry,
        2 => negative,
        3 => overflow,
        4 => carry.binary(And, zero.with(Xor, 1)),
        5 => negative.binary(Xor, overflow).with(Xor, 1),
        6 => negative.binary(Xor, overflow).binary(Or, zero).with(Xor, 1),
        _ => return None,
    };
    Some(holds.with(Xor, (code & 1).into()).with(And, 1))
}
