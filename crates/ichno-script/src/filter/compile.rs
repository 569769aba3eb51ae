//! Checks a selection's types against an event class, and resolves its names.

use std::collections::BTreeMap;
use std::sync::Arc;

use ichno_ctf::model::{FieldClass, Mappings};
use ichno_stream::nearest;
use regex::bytes::{Regex, RegexBuilder};

use super::evaluate::{Node, Operand};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::syntax::Parser;
use crate::syntax::expression::{Expression, Form, Operator};
use crate::syntax::lexer::{Kind, lex};

/// Gives the place and the class of one event class's field, by name.
pub type Find<'a, 'b, P> = &'b dyn Fn(&str) -> Option<(P, &'a FieldClass)>;

/// A parsed expression, with what the classes so far have shown to be wrong with it.
pub struct Selection {
    expression: Expression,
    shared: Shared,
    /// Names that stand for the same text in every event of the next class.
    pub constants: Vec<(&'static str, String)>,
}

impl Selection {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser::new(lex(text)?);
        let expression = parser.expression()?;
        if *parser.peek() != Kind::End {
            return Err(parser.expected("an operator such as `&&`"));
        }
        Ok(Self { expression, shared: Shared::default(), constants: Vec::new() })
    }

    /// Fails only for what no other class could make right.
    pub fn compile<P: Copy>(&mut self, class_name: &str, find: Find<'_, '_, P>) -> Result<Node<P>> {
        let mut compiler =
            Compiler { class_name, find, constants: &self.constants, shared: &mut self.shared };
        compiler.typed(&self.expression, Type::Number)
    }

    /// The first field, label or type that was wrong for every class that was compiled.
    pub fn complaint<'a>(&self, field_names: impl FnOnce() -> Vec<&'a str>) -> Option<Diagnostic> {
        Some(match self.shared.faults.values().flatten().next()? {
            Fault::Absent(span, name) => {
                let hint = nearest(name, &field_names());
                span.says(format!("no selected event has a field `{name}`{hint}"))
            }
            Fault::Label(span, label, mappings) => {
                let labels: Vec<_> = mappings.all().iter().map(|known| &*known.label).collect();
                span.says(format!("the field has no such label{}", nearest(label, &labels)))
            }
            Fault::Other(diagnostic) => diagnostic.clone(),
        })
    }

    pub fn mentions(&self, field: &str) -> bool {
        mentions(&self.expression, field)
    }
}

fn mentions(expression: &Expression, field: &str) -> bool {
    matches!(&expression.form, Form::Name(name) if name.trim_start_matches('$') == field)
        || expression.parts.iter().any(|part| mentions(part, field))
}

pub(crate) fn pattern(expression: &Expression) -> Result<Regex> {
    let Form::Text(text) = &expression.form else {
        return Err(expression.span.says("a regular expression must be a literal string"));
    };
    RegexBuilder::new(&String::from_utf8_lossy(text)).dot_matches_new_line(true).build().map_err(
        |error| {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            expression.span.says(format!("bad regular expression: {cause}"))
        },
    )
}

#[derive(Default)]
struct Shared {
    /// What is wrong at each place, by end and start, unless it is right for some class.
    faults: BTreeMap<(u32, u32, bool), Option<Fault>>,
    patterns: BTreeMap<u32, Arc<Regex>>,
}

/// The nearest names are sought only for a fault that remains, since there can be very many.
enum Fault {
    Absent(Span, String),
    Label(Span, String, Mappings),
    Other(Diagnostic),
}

#[derive(Clone, Copy, PartialEq)]
enum Type<'a> {
    Number,
    Text,
    Field(&'a FieldClass),
    /// Known only from the event, or not at all.
    Any,
}

impl Type<'_> {
    fn suits(self, wanted: Type<'_>) -> bool {
        match self {
            Self::Field(FieldClass::String { .. }) => wanted == Type::Text,
            Self::Field(
                FieldClass::Array { .. } | FieldClass::Blob { .. } | FieldClass::Structure { .. },
            ) => false,
            Self::Field(FieldClass::Variant { .. } | FieldClass::Optional { .. }) | Self::Any => {
                true
            }
            Self::Field(class) => wanted == Type::Number || class.mappings().is_some(),
            plain => plain == wanted,
        }
    }
}

struct Compiler<'a, 'b, P> {
    class_name: &'b str,
    find: Find<'a, 'b, P>,
    constants: &'b [(&'static str, String)],
    shared: &'b mut Shared,
}

impl<'a, P: Copy> Compiler<'a, '_, P> {
    fn judge(&mut self, span: Span, is_type: bool, is_right: bool, fault: impl FnOnce() -> Fault) {
        let entry = self.shared.faults.entry((span.end, span.start, is_type));
        let verdict = entry.or_insert_with(|| (!is_right).then(fault));
        verdict.take_if(|_| is_right);
    }

    fn typed(&mut self, expression: &Expression, wanted: Type<'_>) -> Result<Node<P>> {
        let found = self.node(expression)?;
        Ok(self.require(expression, found, wanted))
    }

    fn require(
        &mut self,
        expression: &Expression,
        (node, found): (Node<P>, Type<'_>),
        wanted: Type<'_>,
    ) -> Node<P> {
        if !matches!(node, Node::Unknown) {
            let message =
                if wanted == Type::Text { "this is no string" } else { "this is no number" };
            self.judge(expression.span, true, found.suits(wanted), || {
                Fault::Other(expression.span.says(message))
            });
        }
        if found.suits(wanted) { node } else { Node::Unknown }
    }

    fn node(&mut self, expression: &Expression) -> Result<(Node<P>, Type<'a>)> {
        let Expression { form, parts, span, .. } = expression;
        let number = |node: Node<P>| Ok((node.folded(), Type::Number));
        match form {
            Form::Integer(value) => number(Node::Constant(Operand::Integer((*value).into()))),
            Form::Float(value) => number(Node::Constant(Operand::Float(*value))),
            Form::Text(text) => {
                Ok((Node::Constant(Operand::Text(text.clone().into())), Type::Text))
            }
            Form::Name(name) => {
                let name = name.trim_start_matches('$');
                if let Some((_, text)) = self.constants.iter().find(|constant| constant.0 == name) {
                    let text = Operand::Text(text.clone().into_bytes().into());
                    return Ok((Node::Constant(text), Type::Text));
                }
                let found = (self.find)(name);
                self.judge(*span, false, found.is_some(), || Fault::Absent(*span, name.to_owned()));
                Ok(found.map_or((Node::Unknown, Type::Any), |(place, class)| {
                    (Node::Field(place), Type::Field(class))
                }))
            }
            Form::Member(_) | Form::Index => self.inside(expression),
            Form::Unary("+") => number(self.typed(&parts[0], Type::Number)?),
            Form::Unary(sign @ ("-" | "!" | "~")) => {
                number(Node::Unary(sign, self.typed(&parts[0], Type::Number)?.into()))
            }
            Form::Binary(operator) => self.binary(*operator, &parts[0], &parts[1]),
            Form::Choice => {
                let all = [
                    self.typed(&parts[0], Type::Number)?,
                    self.node(&parts[1])?.0,
                    self.node(&parts[2])?.0,
                ];
                Ok((Node::Choice(all.into()), Type::Any))
            }
            Form::Call(name) => match (&**name, &parts[..]) {
                ("pp", []) => Ok((
                    Node::Constant(Operand::Text(self.class_name.as_bytes().to_vec().into())),
                    Type::Text,
                )),
                ("gettimeofday_ns", []) => number(Node::Time),
                ("strlen", [text]) => number(Node::Length(self.typed(text, Type::Text)?.into())),
                ("isnan", [value]) => number(Node::IsNan(self.typed(value, Type::Number)?.into())),
                ("isinstr", [text, part]) => number(Node::Contains(
                    [self.typed(text, Type::Text)?, self.typed(part, Type::Text)?].into(),
                )),
                ("@defined", [field]) => number(Node::Defined(self.node(field)?.0.into())),
                _ => Err(span.says(
                    "no such function can select events\n there are pp(), gettimeofday_ns(), \
                     isnan(NUMBER), strlen(TEXT), isinstr(TEXT, PART) and @defined(FIELD)",
                )),
            },
            Form::Assign(None) => {
                Err(span.says("a selection cannot assign\n to compare, write `==`"))
            }
            _ => Err(span.says("this has no meaning in a selection")),
        }
    }

    fn inside(&mut self, expression: &Expression) -> Result<(Node<P>, Type<'a>)> {
        let Expression { form, parts, span, .. } = expression;
        let (outer, outer_type) = self.node(&parts[0])?;
        if matches!(outer, Node::Unknown) {
            return Ok((outer, Type::Any));
        }
        let found = match (form, outer_type, &parts[1..]) {
            (Form::Member(name), Type::Field(class @ FieldClass::Structure { .. }), _) => {
                let member = class.members().iter().find(|member| *member.name == **name);
                member.map(|member| {
                    (Node::Member(outer.into(), name.clone()), Type::Field(&member.class))
                })
            }
            (Form::Member(name), _, _)
                if outer_type.suits(Type::Text) && outer_type.suits(Type::Number) =>
            {
                Some((Node::Member(outer.into(), name.clone()), Type::Any))
            }
            (
                Form::Index,
                Type::Field(class @ (FieldClass::Array { .. } | FieldClass::Blob { .. })),
                [index],
            ) => {
                let node = Node::Element([outer, self.typed(index, Type::Number)?].into());
                Some((
                    node,
                    if let FieldClass::Array { element, .. } = class {
                        Type::Field(element)
                    } else {
                        Type::Number
                    },
                ))
            }
            _ => None,
        };
        self.judge(*span, false, found.is_some(), || {
            Fault::Other(span.says("the field has no such part"))
        });
        Ok(found.unwrap_or((Node::Unknown, Type::Any)))
    }

    fn binary(
        &mut self,
        operator: Operator,
        left: &Expression,
        right: &Expression,
    ) -> Result<(Node<P>, Type<'a>)> {
        if let Operator::Matches | Operator::DoesNotMatch = operator {
            let known = self.shared.patterns.get(&right.span.start).cloned();
            let regex = known.map_or_else(|| pattern(right).map(Arc::new), Ok)?;
            self.shared.patterns.insert(right.span.start, regex.clone());
            let node = Node::Matches(self.typed(left, Type::Text)?.into(), regex).folded();
            let node = if operator == Operator::Matches {
                node
            } else {
                Node::Unary("!", node.into()).folded()
            };
            return Ok((node, Type::Number));
        }
        let first = self.node(left)?;
        let second = self.node(right)?;
        if operator == Operator::Join
            && matches!(
                (first.1, &right.form),
                (Type::Field(FieldClass::Structure { .. }), Form::Name(_))
            )
        {
            return Err(left
                .span
                .to(right.span)
                .says("`.` joins strings\n a structure's member is written with `->`"));
        }
        // A literal decides, so that the fault is found at the field.
        let is_text = |side: Type<'_>| side.suits(Type::Text) && !side.suits(Type::Number);
        let compares_text = operator.is_comparison()
            && second.1 != Type::Number
            && (is_text(first.1) || is_text(second.1));
        let wanted =
            if compares_text || operator == Operator::Join { Type::Text } else { Type::Number };
        if let (Type::Field(class), Form::Text(label)) = (first.1, &right.form)
            && let Some(mappings) = class.mappings()
        {
            let label = String::from_utf8_lossy(label);
            let is_known = mappings.all().iter().any(|mapping| *mapping.label == *label);
            let fault = || Fault::Label(right.span, label.into_owned(), mappings.clone());
            self.judge(right.span, false, is_known, fault);
        }
        let both =
            Box::new([self.require(left, first, wanted), self.require(right, second, wanted)]);
        let node = if compares_text {
            Node::CompareText(operator, both)
        } else {
            Node::Binary(operator, both)
        };
        Ok((node.folded(), if operator == Operator::Join { Type::Text } else { Type::Number }))
    }
}
