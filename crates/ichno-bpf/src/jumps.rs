//! Tells, at a jump that may be a tail call, whether it is one this time.

use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;
use ichno_symbols::code::{Callee, TailCall};

use crate::shape::FLAGS;

/// What is not 0 when the jump leaves the function from `start` to `end`; `None` if it always does.
pub fn leaving_condition(tail_call: &TailCall, start: u64, end: u64) -> Option<LocationExpression> {
    if let Callee::Pointer(target) = &tail_call.callee {
        let from_start = target.clone().binary(Subtract, LocationExpression::Address(start + 1));
        let to_end = LocationExpression::Address(end - 1).binary(Subtract, target.clone());
        return Some(from_start.binary(Or, to_end).with(ShiftRightUnsigned, 63));
    }
    Some(jump_condition(tail_call.condition()?))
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
