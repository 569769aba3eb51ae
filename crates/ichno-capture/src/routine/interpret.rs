//! Evaluates a routine in ichno itself, for a handler that runs at no hit.

use super::{Context, Delivered, Routine, Step};
use crate::{Captured, Kind, TEXT_BYTES};

pub trait Machine {
    /// As many of these bytes of the kernel's memory as can be read.
    fn read(&mut self, address: u64, length: usize) -> Vec<u8>;
    /// The address of the running thread's `task_struct`.
    fn task(&mut self) -> Option<u64>;
}

impl Routine {
    /// Gives its one output to `take`. `inputs` are its registers.
    pub fn interpret<T>(
        &self,
        inputs: &[i64],
        machine: &mut dyn Machine,
        take: impl FnOnce(Captured<'_>) -> T,
    ) -> T {
        // By step: its value, and whether it has failed.
        let mut done: Vec<(i64, bool)> = Vec::new();
        let mut text = Vec::new();
        for step in self.steps() {
            let value = |id: &super::StepId| done[id.index()].0;
            let mut read = |address, length| machine.read(value(address) as u64, length);
            let outcome = match step {
                Step::Constant(number) => Some(*number),
                Step::Register(index) => inputs.get(usize::from(*index)).copied(),
                Step::Binary(operator, a, b) => Some(operator.apply(value(a), value(b))),
                Step::Divide(a, b) => {
                    Some((value(a) as u64).checked_div(value(b) as u64).unwrap_or(0) as i64)
                }
                Step::Compare(comparison, a, b) => {
                    Some(comparison.holds(value(a), value(b)).into())
                }
                Step::Select(condition, a, b) => {
                    Some(value(if value(condition) == 0 { b } else { a }))
                }
                Step::Failed(read) => Some(done[read.index()].1.into()),
                Step::Load { address, bytes, .. } => {
                    let bytes = usize::from(*bytes);
                    let append = |word: i64, byte: &u8| word << 8 | i64::from(*byte);
                    read(address, bytes).get(..bytes).map(|bytes| bytes.iter().rfold(0, append))
                }
                Step::Text { address, length: Some(length), .. } => {
                    let length = (value(length) as usize).min(TEXT_BYTES);
                    text = read(address, length);
                    (text.len() == length).then_some(0)
                }
                Step::Text { address, .. } | Step::ShortText { address, .. } => {
                    let most = if let Step::ShortText { bytes, .. } = step {
                        usize::from(*bytes)
                    } else {
                        TEXT_BYTES
                    };
                    text = read(address, most);
                    let end = text
                        .iter()
                        .position(|&byte| byte == 0)
                        .or((text.len() == most).then_some(most));
                    end.map(|end| text.truncate(end)).map(|()| 0)
                }
                Step::Context(Context::Task) => machine.task().map(|task| task as i64),
                _ => None,
            };
            done.push((outcome.unwrap_or(0), outcome.is_none()));
        }
        let Delivered { value, fault, kind } = self.outputs[0];
        take(match (done[value.index()], kind) {
            ((_, true), _) => Captured::Fault,
            _ if done[fault.index()].0 != 0 => Captured::Fault,
            (_, Kind::Text) => Captured::Text(&text),
            ((number, _), _) => Captured::Integer(number),
        })
    }
}
