//! Finds the values that a handler reads of the traced program.

use super::Moment;
use super::evaluate::{Outcome, Run, fail, mistyped};
use crate::plan::{Binding, Piece, Source};
use crate::program::format::Format;
use crate::program::node::{Node, Op};
use crate::value::{CAPTURED_BYTES, Value};

const NOT_CAPTURED: &str = "this was not captured at the hit\n \
    a loop follows pointers for a limited number of turns, which -D MAXTURNS=N raises";

impl Source {
    #[inline]
    pub(super) fn value(self, moment: &Moment<'_>, kept: &[Value]) -> Value {
        let found = match self {
            Self::Constant(number) => return Value::Integer(number),
            Self::Hit(index) => moment.values.get(index),
            Self::Kept(index) => kept.get(index),
        };
        found.cloned().unwrap_or(Value::Fault(&"the hit does not hold this value"))
    }
}

impl Run<'_> {
    #[inline]
    fn source(&self, source: Source) -> Value {
        source.value(self.moment, self.kept)
    }

    #[inline]
    pub fn access(&mut self, access: usize, node: &Node) -> Outcome {
        let value = self.captured(access, node)?;
        Ok(self.usable(value, node))
    }

    /// What a script computes with for a hit's value, which may draw a warning.
    #[inline]
    fn usable(&mut self, value: Value, node: &Node) -> Value {
        match value {
            Value::Cut(text) => {
                self.warn_of_cut(node);
                Value::Text(text)
            }
            Value::Wrapped(bits) => {
                self.warn_of_sign(bits, node);
                Value::Integer(bits)
            }
            value => value,
        }
    }

    /// Pushes what is printed. A field that is printed as unsigned does not turn negative.
    pub fn push_printed(&mut self, format: &Format, nodes: &[Node]) -> Outcome<usize> {
        let start = self.state.stack.len();
        for (index, node) in nodes.iter().enumerate() {
            let value = match node.op {
                Op::Access(access, _) => match self.captured(access, node)? {
                    Value::Wrapped(bits) if format.is_unsigned(index) => Value::Integer(bits),
                    value => self.usable(value, node),
                },
                _ => self.value(node)?,
            };
            self.state.stack.push(value);
        }
        Ok(start)
    }

    #[cold]
    fn warn_of_sign(&mut self, bits: i64, node: &Node) {
        if self.state.warned_places.insert(node.span) {
            self.state.flush(self.host);
            self.host.warn(&node.span.says(format!(
                "this unsigned field holds {}, which turns negative in a script: {bits}\n \
                 a script's integers have 64 bits and a sign; printf's %u and %x show the field as \
                 it is, and --where compares it exactly",
                bits as u64
            )));
        }
    }

    /// A string that was cut draws no warning if the script asks for no more than was captured.
    #[inline(never)]
    pub fn prefix(&mut self, access: &Node, length: &Node) -> Outcome {
        let Op::Access(number, _) = access.op else { unreachable!("a prefix is of an access") };
        let value = self.captured(number, access)?;
        let (Value::Text(text) | Value::Cut(text)) = &value else {
            return Err(mistyped(access, &value));
        };
        let length = usize::try_from(self.integer(length)?).unwrap_or(0);
        if length > text.len() && matches!(value, Value::Cut(_)) {
            self.warn_of_cut(access);
        }
        Ok(Value::text(&text[..length.min(text.len())]))
    }

    fn warn_of_cut(&mut self, node: &Node) {
        if self.state.warned_places.insert(node.span) {
            self.state.flush(self.host);
            self.host.warn(&node.span.says(format!(
                "this string was cut at the limit of {CAPTURED_BYTES} bytes\n \
                 user_string_n(address, {CAPTURED_BYTES}) takes its start without a warning"
            )));
        }
    }

    /// The value as the hit has it, so a string may be [`Value::Cut`].
    #[inline(always)]
    fn captured(&mut self, access: usize, node: &Node) -> Outcome {
        let bindings = &self.armed.bindings;
        let binding =
            bindings.binary_search_by_key(&access, |bound| bound.0).map(|at| &bindings[at].1);
        let value = match binding {
            Ok(Binding::One(source))
                if node.parts.is_empty() || matches!(node.op, Op::Defined(_)) =>
            {
                self.source(*source)
            }
            binding => self.choose(binding.ok(), node)?,
        };
        match value {
            Value::Fault(reason) => Err(fail(node, *reason)),
            Value::List(_) => {
                Err(fail(node, "this is an array\n take one element, as in $field[0]"))
            }
            value => Ok(value),
        }
    }

    #[inline(never)]
    fn choose(&mut self, binding: Option<&Binding>, node: &Node) -> Outcome {
        let start = self.push(&node.parts)?;
        let inputs = self.state.stack.split_off(start);
        let missing = Value::Fault(&NOT_CAPTURED);
        Ok(match binding {
            None => missing,
            Some(Binding::One(source)) => self.source(*source),
            Some(Binding::Element(source)) => match (self.source(*source), &inputs[..]) {
                (Value::List(list), &[Value::Integer(index)]) => list
                    .get(index as usize)
                    .cloned()
                    .unwrap_or(Value::Fault(&"the array has no element at this index")),
                _ => missing,
            },
            Some(Binding::Choices(choices)) => {
                let fits = |sources: &[Source]| {
                    let expected = inputs.iter().chain([&Value::Integer(1)]);
                    sources
                        .iter()
                        .zip(expected)
                        .all(|(source, input)| self.source(*source) == *input)
                };
                choices
                    .iter()
                    .find(|choice| fits(&choice.0))
                    .map_or(missing, |choice| self.source(choice.1))
            }
            Some(Binding::Pieces(pieces)) => {
                let mut shown = String::new();
                for piece in pieces {
                    match piece {
                        Piece::Words(words) => shown += words,
                        Piece::Value(source, style) => {
                            let value = self.source(*source);
                            if matches!(value, Value::Cut(_)) {
                                self.warn_of_cut(node);
                            }
                            shown += &style.show(&value);
                        }
                    }
                }
                Value::text(shown)
            }
            Some(Binding::Late(routine))
                if let Some(number) = routine.constant_of(routine.outputs[0].value) =>
            {
                Value::Integer(number)
            }
            Some(Binding::Late(routine)) => {
                let numbers = inputs.iter().map(|input| {
                    if let Value::Integer(number) = input {
                        Ok(*number)
                    } else {
                        Err(mistyped(node, input))
                    }
                });
                let numbers = numbers.collect::<Outcome<Vec<_>>>()?;
                let machine = self.host.machine().map_err(|reason| fail(node, reason))?;
                routine.interpret(&numbers, machine, |captured| captured.into())
            }
        })
    }
}
