//! Writes hooks: the records that tell the runtime what to do at a patched place.

use ichno_capture::patch::{HIT_BYTES, Head, Hook, Step, flag, role, step};
use ichno_capture::{CapturePlan, Kind, LocationExpression, TEXT_ROOM};
use zerocopy::IntoBytes;

/// The start of an image.
pub struct Hooks {
    pub bytes: Vec<u8>,
}

impl Hooks {
    pub fn new() -> Self {
        Self { bytes: vec![0; size_of::<Head>()] }
    }

    /// Returns the hook's offset. `to_return` and `to_fallback` are given as offsets too, or 0.
    pub fn add(&mut self, mut hook: Hook, capture: &CapturePlan) -> i32 {
        let offset = self.bytes.len() as i32;
        let steps = steps(capture);
        for link in [&mut hook.to_return, &mut hook.to_fallback] {
            if *link != 0 {
                *link -= offset;
            }
        }
        hook.offset = offset as u32;
        hook.steps = steps.len() as u32;
        let measurement_bytes = if steps.is_empty() { 0 } else { size_of::<u32>() };
        hook.size =
            (HIT_BYTES + capture.fixed_bytes() + TEXT_ROOM * capture.texts() + measurement_bytes)
                as u32;
        if capture.can_fault {
            hook.flags |= flag::CAN_FAULT;
        }
        let is_plain =
            [role::ENTRY, role::RETURN, role::TAIL_CALL, role::FOLLOW].contains(&hook.role);
        if !is_plain || !steps.is_empty() || hook.flags & (flag::SAVING | flag::FILTERED) != 0 {
            hook.flags |= flag::GENERAL;
        }
        self.bytes.extend(hook.as_bytes());
        self.bytes.extend(steps.as_bytes());
        offset
    }
}

fn steps(capture: &CapturePlan) -> Vec<Step> {
    let saves =
        capture.saves.iter().zip(0..).map(|(expression, index)| (expression, step::SAVE, index));
    let outputs = capture.outputs.iter().zip(0..).map(|(output, index)| {
        let code = if output.kind == Kind::Text { step::TEXT } else { step::NUMBER };
        (&output.expression, code, index)
    });
    let mut all: Vec<_> = saves.chain(outputs).collect();
    all.sort_by_key(|(_, code, _)| *code);
    let mut steps = Vec::new();
    for (expression, code, operand) in all {
        push_postfix(expression, &mut steps);
        steps.push(Step { code, operand });
    }
    steps
}

fn push_postfix(expression: &LocationExpression, steps: &mut Vec<Step>) {
    for operand in expression.operands() {
        push_postfix(operand, steps);
    }
    let (code, operand) = match expression {
        LocationExpression::Constant(number) => (step::CONSTANT, *number),
        LocationExpression::Register(number) => (step::REGISTER, (*number).into()),
        LocationExpression::Address(address) => (step::ADDRESS, *address as i64),
        LocationExpression::Load(_, bytes) => (step::LOAD, (*bytes).into()),
        LocationExpression::Binary(operator, _) => (step::BINARY, *operator as i64),
        LocationExpression::Saved(index) => (step::SAVED, (*index).into()),
        LocationExpression::AtEntry(_) | LocationExpression::Step(_) => {
            unreachable!("no capture plan holds it")
        }
    };
    steps.push(Step { code, operand });
}
