//! From calls to nodes.

use ichno_stream::nearest;

use super::format::Format;
use super::library::{self, LIBRARY};
use super::lower::{Lowering, Typed};
use super::node::{Node, Op, Statistic};
use super::{Type, tapsets};
use crate::diagnostic::{Result, Span};
use crate::engine::Layout;
use crate::syntax::expression::{Expression, Form};
use crate::value::Value;

impl Lowering {
    pub(super) fn call(&mut self, name: &str, parts: &[Expression], span: Span) -> Result<Typed> {
        let own = self.signatures.get(name).into_iter().flatten();
        let mut own: Vec<_> = own.filter(|own| own.parameters.len() == parts.len()).collect();
        // A script's function hides a tapset's of the same name, but not from the tapsets.
        if own.iter().any(|own| own.is_embedded == span.is_embedded()) || span.is_embedded() {
            own.retain(|own| own.is_embedded == span.is_embedded());
        }
        if let Some(first) = own.first() {
            let wanted = first.parameters.clone();
            let result = first.result;
            for other in &own {
                let pairs = other.parameters.iter().zip(&wanted).chain([(&other.result, &result)]);
                for (&a, &b) in pairs {
                    self.types.join(a, b, span)?;
                }
            }
            let op = Op::Call(own.iter().map(|own| own.index).collect());
            let arguments = parts.iter().zip(wanted).map(|(part, wanted)| self.typed(part, wanted));
            return Ok((Node::new(op, arguments.collect::<Result<_>>()?, span), result));
        } else if name.starts_with('@') {
            return self.operator(name, parts, span);
        } else if let Some(typed) = self.reading(name, parts, span)? {
            return Ok(typed);
        } else if let Some(ending) = name.strip_prefix('s').unwrap_or(name).strip_prefix("print")
            && ["", "ln", "f", "d", "dln"].contains(&ending)
        {
            return self.print(ending, name.starts_with('s'), parts, span);
        }
        let Some((function, wanted, result)) = library::find(name, parts.len()) else {
            let names = LIBRARY
                .iter()
                .map(|known| known.0)
                .chain(self.signatures.keys().map(|name| &**name));
            let names: Vec<_> = names
                .chain([
                    "printf",
                    "println",
                    "sprintf",
                    "user_string",
                    "user_int",
                    "long_arg",
                    "returnval",
                ])
                .chain(tapsets::function_names())
                .filter(|name| !name.starts_with("__"))
                .collect();
            return Err(span.says(if name.starts_with("set_") || ["raise", "panic", "mdelay", "udelay"].contains(&name) {
                format!("there is no function `{name}`\n a script cannot change the program that it probes")
            } else if names.contains(&name) {
                format!("`{name}` does not take {} arguments", parts.len())
            } else {
                format!("there is no function `{name}`{}", nearest(name, &names))
            }));
        };
        let arguments = parts.iter().zip(wanted).map(|(part, wanted)| self.typed(part, wanted));
        Ok((
            Node::new(Op::Library(function), arguments.collect::<Result<_>>()?, span),
            result.into(),
        ))
    }

    fn operator(&mut self, name: &str, parts: &[Expression], span: Span) -> Result<Typed> {
        let (op, result) = match (name, parts) {
            ("@entry", [operand]) => return self.entry(operand, span),
            ("@defined", [operand]) => return self.defined(operand, span),
            ("@choose_defined", [first, second]) => {
                let test =
                    Expression::new(Form::Call("@defined".into()), vec![first.clone()], span);
                return self.lower(&Expression::new(
                    Form::Choice,
                    vec![test, first.clone(), second.clone()],
                    span,
                ));
            }
            // SystemTap's second argument buys precision. Here the variance is exact without it.
            (_, [_]) | ("@variance", [_, _]) if let Some(statistic) = Statistic::find(name) => {
                (Op::Statistic(statistic), Type::Number)
            }
            ("@hist_log", [_]) | ("@hist_linear", [_, _, _, _]) => (Op::Histogram(0), Type::Text),
            _ => {
                return Err(
                    span.says(format!("there is no `{name}` that takes {} arguments", parts.len()))
                );
            }
        };
        let mut node = Node::new(op, vec![self.statistic(&parts[0])?], span);
        self.note_read(&node.parts[0]);
        if let Op::Histogram(index) = &mut node.op {
            let bounds = parts[1..].iter().map(|part| match self.lower(part)?.0.op {
                Op::Constant(Value::Integer(number)) => Ok(number),
                _ => Err(part.span.says("this must be a literal number")),
            });
            let layout = Layout::new(&bounds.collect::<Result<Vec<_>>>()?)
                .map_err(|reason| span.says(reason))?;
            let known = &mut self.globals[node.parts[0].global().expect("a statistic is global")]
                .histograms;
            *index = known.iter().position(|other| *other == layout).unwrap_or(known.len());
            known.extend((*index == known.len()).then_some(layout));
        }
        Ok((node, result.into()))
    }

    fn print(
        &mut self,
        ending: &str,
        is_kept: bool,
        parts: &[Expression],
        span: Span,
    ) -> Result<Typed> {
        let (text, values) = match parts {
            _ if !ending.starts_with(['f', 'd']) => (&[][..], parts),
            [Expression { form: Form::Text(text), .. }, values @ ..] => (&text[..], values),
            _ => return Err(span.says("its first argument must be a literal string")),
        };
        let format = match ending {
            "f" => Format::parse(text).map_err(|reason| parts[0].span.says(reason))?,
            _ => Format::joined(values.len(), text, ending.ends_with("ln")),
        };
        let wanted: Vec<_> = format.arguments().collect();
        if wanted.len() != values.len() {
            return Err(span.says(format!(
                "the format takes {} values, and is given {}",
                wanted.len(),
                values.len()
            )));
        }
        let values = values.iter().zip(wanted).map(|(value, wanted)| match wanted {
            Some(wanted) => self.typed(value, wanted),
            None => Ok(self.lower(value)?.0),
        });
        let values = values.collect::<Result<_>>()?;
        Ok((
            Node::new(Op::Print { format: format.into(), is_kept }, values, span),
            Type::Text.into(),
        ))
    }
}
