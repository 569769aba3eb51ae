//! Tells, at a jump that may be a tail call, whether it is one this time.

use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;
use ichno_symbols::code::{Callee, TailCall};

/// What is not 0 when the jump leaves the function from `start` to `end`; `None` if it always does.
pub fn leaving_condition(tail_call: &TailCall, start: u64, end: u64) -> Option<LocationExpression> {
    if let Callee::Pointer(target) = &tail_call.callee {
        let from_start = target.clone().binary(Subtract, LocationExpression::Address(start + 1));
        let to_end = LocationExpression::Address(end - 1).binary(Subtract, target.clone());
        return Some(from_start.binary(Or, to_end).with(ShiftRightUnsigned, 63));
    }
    tail_call.condition.clone()
}
