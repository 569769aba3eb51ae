//! The quick way through expressions of integers that change nothing, and through the statements that
//! store one. It gives up on anything unusual or faulty, so that `evaluate.rs` alone makes errors.

use std::mem::ManuallyDrop;

use super::arrays::Cell;
use super::evaluate::Run;
use crate::program::node::{Node, Op};
use crate::syntax::expression::Operator::{self, *};
use crate::value::Value;

#[inline(always)]
pub(super) fn calculate(operator: Operator, a: i64, b: i64) -> Option<i64> {
    Some(match operator {
        Add => a.wrapping_add(b),
        Subtract => a.wrapping_sub(b),
        Multiply => a.wrapping_mul(b),
        Divide | Remainder if b == 0 => return None,
        Divide => a.wrapping_div(b),
        Remainder => a.wrapping_rem(b),
        ShiftLeft => a.wrapping_shl(b as u32),
        ShiftRight => a.wrapping_shr(b as u32),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        And => (a != 0 && b != 0).into(),
        Or => (a != 0 || b != 0).into(),
        Join => return None,
        _ => operator.holds(Some(a.cmp(&b))).into(),
    })
}

#[inline(always)]
fn integer(value: &Value) -> Option<i64> {
    if let Value::Integer(number) = value { Some(*number) } else { None }
}

impl Run<'_> {
    #[inline(always)]
    pub(super) fn plain(&self, node: &Node) -> Option<i64> {
        match &node.op {
            _ if !node.is_plain => None,
            Op::Library(function) => self.context(*function),
            Op::Local(local) => integer(&self.state.stack[self.base + local]),
            _ => self.compound(node),
        }
    }

    #[inline(always)]
    fn part(&self, node: &Node, index: usize) -> Option<i64> {
        self.plain(node.parts.get(index)?)
    }

    /// The array's cell at the node's one key, if it has one there.
    #[inline(always)]
    fn element(&self, array: usize, node: &Node) -> Option<Option<&Cell>> {
        let keys = ManuallyDrop::new([Value::Integer(self.part(node, 0)?)]);
        Some(self.state.globals[array].get(&*keys))
    }

    /// Stores, samples or deletes in a global with at most one key. With `None`, nothing has changed.
    #[inline(always)]
    pub(super) fn plain_statement(&mut self, node: &Node) -> Option<()> {
        let place = &node.parts[0];
        let (global, key) = match place.op {
            Op::Global(global) => (global, 0),
            Op::Element(array) if place.is_plain => (array, self.part(place, 0)?),
            _ => return None,
        };
        let key = ManuallyDrop::new([Value::Integer(key)]);
        let keys = &key[..place.parts.len()];
        match node.op {
            Op::Assign(None) => {
                let number = self.part(node, 1)?;
                let store = |cell: &mut Cell| match cell {
                    Cell::Value(Value::Integer(old)) => *old = number,
                    _ => *cell = Cell::Value(Value::Integer(number)),
                };
                self.state.globals[global].update(keys, || Cell::Value(Value::ZERO), store).ok()
            }
            Op::Sample if !self.state.witnesses.is_running() => {
                let sample = self.part(node, 1)?;
                let histograms = &self.program.globals[global].histograms;
                self.state.globals[global].sample(keys, sample, histograms).ok()
            }
            Op::Delete if !keys.is_empty() => {
                self.state.globals[global].remove(keys);
                Some(())
            }
            _ => None,
        }
    }

    fn compound(&self, node: &Node) -> Option<i64> {
        let held = |global: usize, cell: Option<&Cell>| match cell {
            Some(Cell::Value(value)) => integer(value),
            _ => integer(&self.state.zeros[global]),
        };
        match node.op {
            Op::Constant(ref value) => integer(value),
            Op::Entry(index) => integer(self.kept.get(index)?),
            Op::Global(global) => held(global, self.state.globals[global].get(&[])),
            Op::Element(array) => held(array, self.element(array, node)?),
            Op::In(array) => Some(self.element(array, node)?.is_some().into()),
            Op::Not => Some((self.part(node, 0)? == 0).into()),
            Op::Binary(operator) => calculate(operator, self.part(node, 0)?, self.part(node, 1)?),
            _ => None,
        }
    }
}
