//! Loops, calls, `try` and `delete`.

use super::arrays::{Cell, Keys};
use super::evaluate::{Outcome, Run, Stop, fail, pop_to};
use crate::program::node::{Node, Op, Statistic};
use crate::syntax::statement::Order;
use crate::value::Value;

/// Turns of loops and calls, in one run of a handler.
const ACTIONS: usize = 10_000_000;
const CALLS: u32 = 200;
/// The heights of the trees of the open calls, which bounds the stack.
const HEIGHT: u32 = 2000;
/// A search through so many entries of an array counts as one action.
const SEARCHED: usize = 64;

impl Cell {
    /// What a loop sorts it by.
    pub(super) fn rank(&self, statistic: Statistic) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Statistics(all) => Value::Integer(all.get(statistic).unwrap_or(i64::MAX)),
        }
    }
}

impl Run<'_> {
    fn act(&mut self, node: &Node, count: usize) -> Outcome<()> {
        self.actions += count;
        if self.actions > ACTIONS {
            Err(Stop::Limit(node.span.says(format!("one run of a handler is past the limit of {ACTIONS} turns of loops and calls")).into()))
        } else {
            Ok(())
        }
    }

    /// Returns whether the loop goes on.
    fn turn(&mut self, node: &Node, body: &Node) -> Outcome<bool> {
        self.act(node, 1)?;
        match self.evaluate(body) {
            Ok(_) | Err(Stop::Continue) => Ok(true),
            Err(Stop::Break) => Ok(false),
            Err(other) => Err(other),
        }
    }

    pub(super) fn control(&mut self, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        let height = self.state.stack.len();
        match &node.op {
            Op::In(array) => {
                let pattern = self.pattern(*array, node)?;
                return Ok(Value::Integer(
                    (!self.state.globals[*array].slice(&pattern).is_empty()).into(),
                ));
            }
            Op::Call(functions) => return self.call(functions, node),
            Op::For => {
                self.evaluate(&parts[0])?;
                while self.truth(&parts[1])? && self.turn(&parts[1], &parts[3])? {
                    self.evaluate(&parts[2])?;
                }
            }
            Op::Foreach { order, statistic } => self.foreach(*order, *statistic, parts)?,
            Op::Break => return Err(Stop::Break),
            Op::Continue => return Err(Stop::Continue),
            Op::Return => {
                if let Some(value) = parts.first() {
                    self.state.stack[self.result] = self.value(value)?;
                }
                return Err(Stop::Return);
            }
            Op::Try | Op::Rescue { .. } => {
                let error = match self.evaluate(&parts[0]) {
                    Err(Stop::Error(error)) => error,
                    other => return other,
                };
                self.state.stack.truncate(height);
                if matches!(node.op, Op::Rescue { warns: true }) {
                    self.warn(*error);
                } else if let Some(place) = parts.get(2) {
                    self.set(place, Value::text(error.message.lines().next().unwrap_or_default()))?;
                }
                return self.evaluate(&parts[1]);
            }
            other => unreachable!("{other:?} is evaluated elsewhere"),
        }
        Ok(Value::ZERO)
    }

    /// The keys of a slice, whose search it pays for.
    fn pattern(&mut self, array: usize, slice: &Node) -> Outcome<Vec<Option<Value>>> {
        self.act(slice, self.state.globals[array].len() / SEARCHED)?;
        slice
            .parts
            .iter()
            .map(|key| (!matches!(key.op, Op::Any)).then(|| self.value(key)).transpose())
            .collect()
    }

    #[inline]
    pub(super) fn delete(&mut self, place: &Node) -> Outcome<()> {
        match place.op {
            Op::Element(array) if !place.parts.iter().any(|key| matches!(key.op, Op::Any)) => {
                let start = self.push(&place.parts)?;
                self.state.globals[array].remove(&self.state.stack[start..]);
                pop_to(&mut self.state.stack, start);
                Ok(())
            }
            _ => self.delete_all(place),
        }
    }

    #[inline(never)]
    fn delete_all(&mut self, place: &Node) -> Outcome<()> {
        match place.op {
            Op::Element(array) => {
                let pattern = self.pattern(array, place)?;
                let store = &mut self.state.globals[array];
                let doomed: Vec<_> =
                    store.slice(&pattern).into_iter().map(|(keys, _)| keys).collect();
                for keys in doomed.iter() {
                    store.remove(keys);
                }
            }
            Op::Global(global) => self.state.globals[global].clear(&self.state.zeros[global]),
            _ => {
                let is_text = matches!(self.value(place)?, Value::Text(_));
                self.set(place, if is_text { Value::text("") } else { Value::ZERO })?;
            }
        }
        Ok(())
    }

    /// It goes through the entries as they were when it began.
    fn foreach(
        &mut self,
        order: Option<Order>,
        statistic: Statistic,
        parts: &[Node],
    ) -> Outcome<()> {
        let [over, body, limit, value_place, key_places @ ..] = parts else {
            unreachable!("it was built so")
        };
        let limit = self.integer(limit)?.max(0) as usize;
        let mut entries: Vec<(Keys, Value)> = match over.op {
            Op::Histogram(index) => {
                let counts =
                    self.statistics(&over.parts[0], |all| Ok(all.histograms.get(index).cloned()))?;
                let buckets = counts.into_iter().flatten().zip(0..);
                buckets
                    .map(|(count, bucket)| {
                        ([Value::Integer(bucket)].into(), Value::Integer(count as i64))
                    })
                    .collect()
            }
            _ => {
                let array = over.global().expect("it is an array");
                let pattern = self.pattern(array, over)?;
                let slice = self.state.globals[array].slice(&pattern).into_iter();
                slice.map(|(keys, cell)| (keys, cell.rank(statistic))).collect()
            }
        };
        if let Some(Order { key, is_descending }) = order {
            entries.sort_by(|a, b| {
                let order = key.map_or_else(|| a.1.order(&b.1), |key| a.0[key].order(&b.0[key]));
                if is_descending { order.reverse() } else { order }
            });
        }
        for (keys, value) in entries.into_iter().take(limit) {
            for (place, key) in key_places.iter().zip(keys) {
                self.set(place, key)?;
            }
            if !matches!(value_place.op, Op::Any) {
                self.set(value_place, value)?;
            }
            if !self.turn(over, body)? {
                break;
            }
        }
        Ok(())
    }

    fn call(&mut self, functions: &[usize], node: &Node) -> Outcome {
        self.act(node, 1)?;
        let start = self.push(&node.parts)?;
        let outer = (self.base, self.result, self.nesting);
        let count = node.parts.len();
        for body in functions.iter().map(|&function| &self.program.functions[function]) {
            self.nesting = (outer.2.0 + 1, outer.2.1 + body.height);
            if self.nesting.0 > CALLS || self.nesting.1 > HEIGHT {
                let limit =
                    format!("{CALLS} calls, or {HEIGHT} statements and operators, in one another");
                return Err(Stop::Limit(
                    node.span.says(format!("this call is past the limit of {limit}")).into(),
                ));
            }
            // The next function may need the arguments as they were.
            let stack = &mut self.state.stack;
            stack.extend_from_within(start..);
            stack.extend_from_slice(&self.state.locals[body.index][count..]);
            self.base = start + count;
            self.result = stack.len() - 1;
            let outcome = self.evaluate(&body.node);
            let result = std::mem::replace(&mut self.state.stack[self.result], Value::ZERO);
            (self.base, self.result, self.nesting) = outer;
            self.state.stack.truncate(if matches!(outcome, Err(Stop::Next)) {
                start + count
            } else {
                start
            });
            match outcome {
                Ok(_) | Err(Stop::Return) => return Ok(result),
                Err(Stop::Next) => {}
                // The user knows the call, and not the tapset behind it.
                Err(Stop::Error(error)) if error.span.is_embedded() => {
                    return Err(fail(node, error.message));
                }
                Err(other) => return Err(other),
            }
        }
        Err(fail(node, "every function of this name has passed the call on with `next`"))
    }
}
