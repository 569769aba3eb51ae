//! When a jump is taken, and where an indirect one goes.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;
use ichno_capture::machine::FLAGS;

use super::{named_slot, number};
use crate::Binary;

/// The target of an indirect jump or call, unless it is read through a segment.
pub fn pointer(instruction: &Instruction) -> Option<LocationExpression> {
    let register = |register| number(register).map(LocationExpression::Register);
    if let Some(value) = register(instruction.op0_register()) {
        return Some(value);
    }
    if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
        return None;
    }
    let displacement = instruction.memory_displacement64() as i64;
    let mut address = match (named_slot(instruction), register(instruction.memory_base())) {
        (Some(slot), _) => LocationExpression::Address(slot),
        (_, Some(base)) => base.plus(displacement),
        _ => LocationExpression::Constant(displacement),
    };
    if let Some(index) = register(instruction.memory_index()) {
        address =
            address.binary(Add, index.with(Multiply, instruction.memory_index_scale().into()));
    }
    Some(address.load(8))
}

/// Whether the jump has one of the forms in which compilers write a `switch`.
pub fn is_switch(
    binary: &Binary,
    jump: &Instruction,
    before: Option<&Instruction>,
    is_in_function: impl Fn(u64) -> bool,
) -> bool {
    let is_untracked = jump.segment_prefix() == Register::DS;
    let adds_table = jump.op0_kind() == OpKind::Register
        && before.is_some_and(|last| {
            last.mnemonic() == Mnemonic::Add && last.op0_register() == jump.op0_register()
        });
    let has_table = jump.memory_base() == Register::None && jump.memory_index_scale() == 8;
    let first_entry = binary.bytes_at(jump.memory_displacement64()).first_chunk();
    let leads_here = first_entry.is_some_and(|entry| is_in_function(u64::from_ne_bytes(*entry)));
    is_untracked || adds_table || (has_table && leads_here)
}

/// `None` for a jump that is always taken.
pub fn condition(jump: &Instruction) -> Option<LocationExpression> {
    (jump.condition_code() as u8).checked_sub(1).map(jump_condition)
}

/// `code` is the low four bits of the jump's opcode, the lowest of which negates the rest.
fn jump_condition(code: u8) -> LocationExpression {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11]
        .map(|bit| LocationExpression::Register(FLAGS).with(ShiftRightUnsigned, bit));
    let holds = match code >> 1 {
        0 => overflow,
        1 => carry,
        2 => zero,
        3 => carry.binary(Or, zero),
        4 => sign,
        5 => parity,
        6 => sign.binary(Xor, overflow),
        _ => sign.binary(Xor, overflow).binary(Or, zero),
    };
    holds.with(Xor, (code & 1).into()).with(And, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(expression: &LocationExpression, flags: i64) -> i64 {
        match expression {
            LocationExpression::Constant(number) => *number,
            LocationExpression::Register(FLAGS) => flags,
            LocationExpression::Binary(operator, both) => {
                operator.apply(value(&both[0], flags), value(&both[1], flags))
            }
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn conditions_agree_with_the_comparison_that_set_the_flags() {
        for (a, b) in [(1_i8, 2_i8), (2, 1), (3, 3), (-1, 1), (-128, 1), (127, -1)] {
            let (difference, overflow) = a.overflowing_sub(b);
            let unsigned_a = a as u8;
            let unsigned_b = b as u8;
            let bits =
                [(unsigned_a < unsigned_b, 0), (a == b, 6), (difference < 0, 7), (overflow, 11)];
            let flags = bits.into_iter().map(|(is_set, bit)| i64::from(is_set) << bit).sum();
            let jumps = [
                (2, unsigned_a < unsigned_b),
                (5, a != b),
                (7, unsigned_a > unsigned_b),
                (12, a < b),
                (15, a > b),
            ];
            for (code, expected) in jumps {
                assert_eq!(
                    value(&jump_condition(code), flags),
                    i64::from(expected),
                    "{a} {b} {code}"
                );
            }
        }
    }
}
