//! Evaluates expressions. `control.rs` has the statements, `accesses.rs` the hit's values, and `library.rs` the functions.

use std::sync::Arc;

use super::arming::Armed;
use super::arrays::Cell;
use super::plain::calculate;
use super::statistics::{NoResult, Statistics};
use super::{Host, Moment, State};
use crate::diagnostic::Diagnostic;
use crate::program::Program;
use crate::program::node::{Node, Op};
use crate::syntax::expression::Operator::{self, *};
use crate::value::Value;

pub(super) const TEXT_BYTES: usize = 1 << 20;

/// Why a node gives no value.
pub(super) enum Stop {
    Error(Box<Diagnostic>),
    /// An error that `try` cannot catch.
    Limit(Box<Diagnostic>),
    /// It leaves the handler, from any depth of calls.
    Abort,
    Next,
    Break,
    Continue,
    Return,
}

impl Stop {
    /// What it means once it has left the handler.
    #[inline]
    pub fn at_top(self) -> Result<(), Box<Diagnostic>> {
        match self {
            Self::Error(error) | Self::Limit(error) => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) type Outcome<T = Value> = Result<T, Stop>;

/// One handler at one moment.
pub(super) struct Run<'a> {
    pub program: &'a Program,
    pub state: &'a mut State,
    pub armed: &'a Armed,
    pub moment: &'a Moment<'a>,
    pub kept: &'a [Value],
    pub host: &'a mut dyn Host,
    /// Where the current body's locals begin on the stack, and where its result goes.
    pub base: usize,
    pub result: usize,
    /// Turns of loops and calls so far.
    pub actions: usize,
    /// Open calls, and the sum of the heights of their trees.
    pub nesting: (u32, u32),
}

/// There is mostly one value to drop or none, and `truncate` would make a call even for none.
#[inline(always)]
pub(super) fn pop_to(stack: &mut Vec<Value>, height: usize) {
    while stack.len() > height {
        stack.pop();
    }
}

#[cold]
pub(super) fn fail(node: &Node, message: impl std::fmt::Display) -> Stop {
    Stop::Error(node.span.says(message).into())
}

#[cold]
pub(super) fn mistyped(node: &Node, value: &Value) -> Stop {
    fail(
        node,
        match value {
            Value::Float(_) => {
                "this is a float, where an integer is needed\n round() makes one, as in round(1000 * x)"
            }
            Value::Text(_) => "this is a string, where a number is needed",
            _ => "this is a number, where a string is needed",
        },
    )
}

pub(super) fn bounded(node: &Node, text: &[u8]) -> Outcome {
    if text.len() > TEXT_BYTES {
        Err(Stop::Limit(
            node.span.says(format!("this string is past the limit of {TEXT_BYTES} bytes")).into(),
        ))
    } else {
        Ok(Value::text(text))
    }
}

#[inline]
fn arithmetic(node: &Node, operator: Operator, left: &Value, right: &Value) -> Outcome {
    let (&Value::Integer(a), &Value::Integer(b)) = (left, right) else {
        return mixed(node, operator, left, right);
    };
    let reason = if operator == Join {
        "these are numbers, where strings are needed"
    } else {
        "division by 0"
    };
    calculate(operator, a, b).map(Value::Integer).ok_or_else(|| fail(node, reason))
}

#[inline(never)]
fn mixed(node: &Node, operator: Operator, left: &Value, right: &Value) -> Outcome {
    let float = |value: &Value| match *value {
        Value::Integer(number) => Ok(number as f64),
        Value::Float(number) => Ok(number),
        _ => Err(mistyped(node, value)),
    };
    Ok(match (operator, left, right) {
        (Join, Value::Text(a), Value::Text(b)) => bounded(node, &[&**a, b].concat())?,
        (_, Value::Text(a), Value::Text(b)) if operator.is_comparison() => {
            Value::Integer(operator.holds(Some(a.cmp(b))).into())
        }
        _ if operator.is_comparison() => {
            float(left).and(float(right))?;
            Value::Integer(operator.holds(left.compare(right)).into())
        }
        (Add, ..) => Value::Float(float(left)? + float(right)?),
        (Subtract, ..) => Value::Float(float(left)? - float(right)?),
        (Multiply, ..) => Value::Float(float(left)? * float(right)?),
        (Divide, ..) => Value::Float(float(left)? / float(right)?),
        (_, Value::Integer(_), other) | (_, other, _) => return Err(mistyped(node, other)),
    })
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(
        program: &'a Program,
        state: &'a mut State,
        armed: &'a Armed,
        moment: &'a Moment<'a>,
        kept: &'a [Value],
        host: &'a mut dyn Host,
    ) -> Self {
        Self {
            program,
            state,
            armed,
            moment,
            kept,
            host,
            base: 0,
            result: 0,
            actions: 0,
            nesting: (0, 0),
        }
    }

    #[inline(always)]
    pub fn integer(&mut self, node: &Node) -> Outcome<i64> {
        if let Some(number) = self.plain(node) {
            return Ok(number);
        }
        match self.evaluate(node)? {
            Value::Integer(number) => Ok(number),
            other => Err(mistyped(node, &other)),
        }
    }

    #[inline(always)]
    pub fn truth(&mut self, node: &Node) -> Outcome<bool> {
        if let Some(number) = self.plain(node) {
            return Ok(number != 0);
        }
        match self.evaluate(node)? {
            Value::Integer(number) => Ok(number != 0),
            Value::Float(number) => Ok(number != 0.0),
            other => Err(mistyped(node, &other)),
        }
    }

    pub fn text(&mut self, node: &Node) -> Outcome<Arc<[u8]>> {
        match self.value(node)? {
            Value::Text(text) => Ok(text),
            other => Err(mistyped(node, &other)),
        }
    }

    /// The same as `evaluate`, but quick where that gives an integer and changes nothing.
    #[inline(always)]
    pub fn value(&mut self, node: &Node) -> Outcome {
        self.plain(node).map_or_else(|| self.evaluate(node), |number| Ok(Value::Integer(number)))
    }

    /// Puts the values of `nodes` on the stack, and returns where they begin.
    #[inline(always)]
    pub fn push(&mut self, nodes: &[Node]) -> Outcome<usize> {
        let start = self.state.stack.len();
        for node in nodes {
            let value = self.value(node)?;
            self.state.stack.push(value);
        }
        Ok(start)
    }

    /// Changes a place whose keys are on the stack from `start`, and takes them off.
    #[inline]
    fn change<T>(
        &mut self,
        place: &Node,
        start: usize,
        change: impl FnOnce(&mut Value) -> Outcome<T>,
    ) -> Outcome<T> {
        let State { globals, zeros, stack, .. } = &mut *self.state;
        let global = match place.op {
            Op::Local(local) => return change(&mut stack[self.base + local]),
            _ => place.global().expect("it is a place"),
        };
        let changed = globals[global].update(
            &stack[start..],
            || Cell::Value(zeros[global].clone()),
            |cell| match cell {
                Cell::Value(value) => change(value),
                Cell::Statistics(_) => unreachable!("the types were checked"),
            },
        );
        pop_to(stack, start);
        changed.map_err(|size| self.full(place, size))?
    }

    pub fn set(&mut self, place: &Node, value: Value) -> Outcome<()> {
        let start = self.push(&place.parts)?;
        self.change(place, start, |old| Ok(std::mem::replace(old, value))).map(drop)
    }

    #[cold]
    fn full(&self, place: &Node, size: usize) -> Stop {
        fail(place, self.program.globals[place.global().expect("it is an array")].full(size))
    }

    /// Looks at a global's cell, if it has one at the place's keys.
    #[inline]
    fn look<T>(
        &mut self,
        global: usize,
        keys: &[Node],
        look: impl FnOnce(Option<&Cell>) -> T,
    ) -> Outcome<T> {
        let start = self.push(keys)?;
        let seen = look(self.state.globals[global].get(&self.state.stack[start..]));
        pop_to(&mut self.state.stack, start);
        Ok(seen)
    }

    pub fn statistics<T>(
        &mut self,
        place: &Node,
        look: impl FnOnce(&Statistics) -> Result<T, NoResult>,
    ) -> Outcome<T> {
        let seen =
            self.look(place.global().expect("a statistic is global"), &place.parts, |cell| {
                match cell {
                    Some(Cell::Statistics(statistics)) => look(statistics),
                    _ => look(&Statistics::default()),
                }
            });
        seen?.map_err(|reason| fail(place, reason))
    }

    /// The same as `evaluate`, for a node whose value is not used.
    pub fn perform(&mut self, node: &Node) -> Outcome<()> {
        let statements =
            if let Op::Block = node.op { &node.parts[..] } else { std::slice::from_ref(node) };
        for statement in statements {
            match statement.op {
                Op::Choice => {
                    let branch = if self.truth(&statement.parts[0])? { 1 } else { 2 };
                    if let Some(branch) = statement.parts.get(branch) {
                        self.perform(branch)?;
                    }
                }
                Op::Assign(None) | Op::Sample | Op::Delete
                    if self.plain_statement(statement).is_some() => {}
                _ => drop(self.evaluate(statement)?),
            }
        }
        Ok(())
    }

    pub fn evaluate(&mut self, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        let truth = |truth: bool| Ok(Value::Integer(truth.into()));
        match &node.op {
            Op::Constant(value) => Ok(value.clone()),
            Op::Local(local) => Ok(self.state.stack[self.base + local].clone()),
            &Op::Global(global) | &Op::Element(global) => {
                let found = self.look(global, parts, |cell| {
                    if let Some(Cell::Value(value)) = cell { Some(value.clone()) } else { None }
                });
                Ok(found?.unwrap_or_else(|| self.state.zeros[global].clone()))
            }
            Op::In(array) if !parts.iter().any(|key| matches!(key.op, Op::Any)) => {
                truth(self.look(*array, parts, |cell| cell.is_some())?)
            }
            Op::Assign(operator) => {
                let start = self.push(&parts[0].parts)?;
                let value = self.value(&parts[1])?;
                if operator.is_some() {
                    self.note_addition(node, start, &value);
                }
                self.change(&parts[0], start, |old| {
                    *old = match operator {
                        Some(operator) => arithmetic(node, *operator, old, &value)?,
                        None => value,
                    };
                    Ok(old.clone())
                })
            }
            Op::Step { by, is_after } => {
                let start = self.push(&parts[0].parts)?;
                self.note_addition(node, start, &Value::Integer(*by));
                self.change(&parts[0], start, |value| {
                    let old = std::mem::replace(
                        value,
                        arithmetic(node, Add, value, &Value::Integer(*by))?,
                    );
                    Ok(if *is_after { old } else { value.clone() })
                })
            }
            Op::Sample => self.sample(node),
            Op::Not => truth(!self.truth(&parts[0])?),
            Op::Binary(And) => truth(self.truth(&parts[0])? && self.truth(&parts[1])?),
            Op::Binary(Or) => truth(self.truth(&parts[0])? || self.truth(&parts[1])?),
            Op::Binary(operator) => {
                arithmetic(node, *operator, &self.value(&parts[0])?, &self.value(&parts[1])?)
            }
            Op::Choice => {
                let branch = if self.truth(&parts[0])? { parts.get(1) } else { parts.get(2) };
                branch.map_or(Ok(Value::ZERO), |branch| self.evaluate(branch))
            }
            Op::Block => self.perform(node).map(|()| Value::ZERO),
            Op::Access(access, _) | Op::Defined(access) => self.access(*access, node),
            Op::Prefix => self.prefix(&parts[0], &parts[1]),
            Op::Entry(index) => match self.kept.get(*index) {
                Some(Value::Fault(reason)) => Err(fail(node, **reason)),
                kept => kept.cloned().ok_or_else(|| fail(node, "this call's entry is not known")),
            },
            Op::Library(function) => self.library(*function, node),
            Op::Delete => self.delete(&parts[0]).map(|()| Value::ZERO),
            Op::Next => Err(Stop::Next),
            _ => self.rarer(node),
        }
    }

    #[inline]
    fn sample(&mut self, node: &Node) -> Outcome {
        let place = &node.parts[0];
        let start = self.push(&place.parts)?;
        let sample = self.integer(&node.parts[1])?;
        self.note_addition(node, start, &Value::Integer(sample));
        let global = place.global().expect("a statistic is global");
        let State { globals, stack, .. } = &mut *self.state;
        let added = globals[global].sample(
            &stack[start..],
            sample,
            &self.program.globals[global].histograms,
        );
        pop_to(stack, start);
        added.map(|()| Value::Integer(sample)).map_err(|size| self.full(place, size))
    }

    /// Apart, so that the frame of `evaluate` stays small.
    #[inline(never)]
    fn rarer(&mut self, node: &Node) -> Outcome {
        let parts = &node.parts[..];
        match &node.op {
            Op::Negate => arithmetic(node, Multiply, &self.value(&parts[0])?, &Value::Integer(-1)),
            Op::Invert => Ok(Value::Integer(!self.integer(&parts[0])?)),
            Op::Matches(regex) => {
                let text = self.text(&parts[0])?;
                let is_match = regex.is_match(&text);
                self.state.library.last_match = is_match.then(|| (regex.clone(), text));
                Ok(Value::Integer(is_match.into()))
            }
            Op::Statistic(statistic) => {
                self.statistics(&parts[0], |all| all.get(*statistic)).map(Value::Integer)
            }
            Op::Histogram(index) => {
                let layout = self.program.globals
                    [parts[0].global().expect("a statistic is global")]
                .histograms[*index];
                let bucket = parts.get(1).map(|bucket| self.integer(bucket)).transpose()?;
                self.statistics(&parts[0], |all| {
                    let counts = all.histograms.get(*index).ok_or(NoResult::Empty)?;
                    let Some(bucket) = bucket else { return Ok(Value::text(layout.show(counts))) };
                    Ok(Value::Integer(
                        *counts.get(bucket as usize).ok_or(NoResult::NoSuchBucket)? as i64
                    ))
                })
            }
            Op::Print { format, is_kept } => {
                let start = self.push_printed(format, parts)?;
                let State { stack, output, .. } = &mut *self.state;
                let before = output.len();
                let written =
                    format.write(&stack[start..], output).map_err(|reason| fail(node, reason));
                stack.truncate(start);
                if *is_kept || written.is_err() {
                    let text = output.split_off(before);
                    return written.and_then(|()| bounded(node, &text));
                }
                self.drain();
                Ok(Value::ZERO)
            }
            _ => self.control(node),
        }
    }

    pub fn drain(&mut self) {
        if self.state.output.len() > super::OUTPUT_BYTES {
            self.state.flush(self.host);
        }
    }
}
