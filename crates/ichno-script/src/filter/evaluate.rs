//! Evaluates a selection. Integers are exact: an overflow of 128 bits, like a division by zero, is
//! unknown.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass};
use regex::bytes::Regex;

use crate::syntax::expression::Operator::{self, *};
use crate::value::mixed_order;

/// An event in which a `P` says where a field is.
pub trait Event<P> {
    /// The field at `place`, or what its variants and optionals hold.
    fn field(&self, place: P) -> Option<Field<'_>>;
    fn time_ns(&self) -> Option<i64>;
}

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Integer(i128),
    Float(f64),
    Text(Cow<'a, [u8]>),
    Field(Field<'a>),
}

#[derive(Debug)]
pub enum Node<P> {
    Unknown,
    Constant(Operand<'static>),
    Time,
    Field(P),
    Member(Box<Self>, String),
    Element(Box<[Self; 2]>),
    Defined(Box<Self>),
    IsNan(Box<Self>),
    Length(Box<Self>),
    Contains(Box<[Self; 2]>),
    Matches(Box<Self>, Arc<Regex>),
    Unary(&'static str, Box<Self>),
    Binary(Operator, Box<[Self; 2]>),
    CompareText(Operator, Box<[Self; 2]>),
    Choice(Box<[Self; 3]>),
}

impl<P: Copy> Node<P> {
    /// `Unknown`, if that is all that it can give.
    pub fn folded(self) -> Self {
        let is_unknown = |node: &Self| matches!(node, Self::Unknown);
        let folds = match &self {
            Self::Binary(And | Or, both) => both.iter().all(is_unknown),
            Self::Binary(_, both) | Self::CompareText(_, both) | Self::Contains(both) => {
                both.iter().any(is_unknown)
            }
            Self::IsNan(inner)
            | Self::Length(inner)
            | Self::Matches(inner, _)
            | Self::Unary(_, inner) => is_unknown(inner),
            _ => false,
        };
        if folds { Self::Unknown } else { self }
    }

    pub fn truth(&self, event: &impl Event<P>) -> Option<bool> {
        match self.number(event)? {
            Operand::Integer(number) => Some(number != 0),
            Operand::Float(number) => Some(number != 0.0),
            _ => None,
        }
    }

    fn number<'a>(&'a self, event: &'a impl Event<P>) -> Option<Operand<'a>> {
        match self.value(event)? {
            Operand::Field(field) => match field.view() {
                View::Integer(number) => Some(Operand::Integer(number)),
                View::Boolean(boolean) => Some(Operand::Integer(boolean.into())),
                View::Float(number) => Some(Operand::Float(number)),
                _ => None,
            },
            value => Some(value),
        }
    }

    fn integer(&self, event: &impl Event<P>) -> Option<i128> {
        if let Operand::Integer(number) = self.number(event)? { Some(number) } else { None }
    }

    /// Whether the string, or any of an enumeration's labels, passes `test`.
    fn any_text(&self, event: &impl Event<P>, mut test: impl FnMut(&[u8]) -> bool) -> Option<bool> {
        match self.value(event)? {
            // An enumeration is the usual case, and is tested without an allocation.
            Operand::Field(field)
                if let FieldClass::Integer(IntegerClass { mappings: Some(all), .. }) =
                    field.class
                    && let View::Integer(number) = field.view() =>
            {
                Some(all.labels(number).any(|label| test(label.as_bytes())))
            }
            Operand::Field(field) if field.class.mappings().is_some() => {
                Some(field.labels().iter().any(|label| test(label.as_bytes())))
            }
            value => Some(test(&text(value)?)),
        }
    }

    fn value<'a>(&'a self, event: &'a impl Event<P>) -> Option<Operand<'a>> {
        let truth = |truth: bool| Some(Operand::Integer(truth.into()));
        let field = |node: &'a Self| {
            if let Operand::Field(field) = node.value(event)? { Some(field) } else { None }
        };
        match self {
            Self::Unknown => None,
            Self::Constant(Operand::Text(text)) => Some(Operand::Text(Cow::Borrowed(text))),
            Self::Constant(value) => Some(value.clone()),
            Self::Time => event.time_ns().map(|time| Operand::Integer(time.into())),
            Self::Field(place) => event.field(*place).map(Operand::Field),
            Self::Member(outer, name) => field(outer)?
                .members()
                .find(|(member, _)| *member.name == **name)?
                .1
                .content()
                .map(Operand::Field),
            Self::Element(both) => {
                let index = usize::try_from(both[1].integer(event)?).ok()?;
                match field(&both[0])?.view() {
                    View::Array(mut elements) => elements.nth(index)?.content().map(Operand::Field),
                    View::Blob(bytes) => Some(Operand::Integer((*bytes.get(index)?).into())),
                    _ => None,
                }
            }
            Self::Defined(inner) => truth(inner.value(event).is_some()),
            Self::IsNan(inner) => {
                truth(matches!(inner.number(event)?, Operand::Float(number) if number.is_nan()))
            }
            Self::Length(inner) => Some(Operand::Integer(text(inner.value(event)?)?.len() as i128)),
            Self::Contains(both) => {
                let part = text(both[1].value(event)?)?;
                truth(both[0].any_text(event, |text| memchr::memmem::find(text, &part).is_some())?)
            }
            Self::Matches(inner, regex) => {
                truth(inner.any_text(event, |text| regex.is_match(text))?)
            }
            Self::Unary("!", inner) => truth(!inner.truth(event)?),
            Self::Unary("~", inner) => Some(Operand::Integer(!inner.integer(event)?)),
            Self::Unary(_, inner) => {
                arithmetic(Subtract, Operand::Integer(0), inner.number(event)?)
            }
            Self::Binary(operator @ (And | Or), both) => {
                let decides = *operator == Or;
                let first = both[0].truth(event);
                let second = if first == Some(decides) { first } else { both[1].truth(event) };
                truth(if second == Some(decides) { decides } else { first.and(second)? })
            }
            Self::Binary(Join, both) => Some(Operand::Text(
                [text(both[0].value(event)?)?, text(both[1].value(event)?)?].concat().into(),
            )),
            Self::Binary(operator, both) => {
                arithmetic(*operator, both[0].number(event)?, both[1].number(event)?)
            }
            Self::CompareText(operator, both) => {
                let right = text(both[1].value(event)?)?;
                let positive = if *operator == NotEqual { Equal } else { *operator };
                let holds =
                    both[0].any_text(event, |left| positive.holds(Some(left.cmp(&right))))?;
                truth(holds == (positive == *operator))
            }
            Self::Choice(all) => all[if all[0].truth(event)? { 1 } else { 2 }].value(event),
        }
    }
}

fn text(value: Operand<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Operand::Text(text) => Some(text),
        Operand::Field(field) => match field.view() {
            View::Text(text) => Some(text),
            _ => field.labels().first().map(|label| label.as_bytes().into()),
        },
        _ => None,
    }
}

fn arithmetic<'a>(
    operator: Operator,
    left: Operand<'a>,
    right: Operand<'a>,
) -> Option<Operand<'a>> {
    use Operand::{Float, Integer};
    let (a, b, order) = match (left, right) {
        (Integer(a), Integer(b)) => {
            return Some(Integer(match operator {
                Add => a.checked_add(b)?,
                Subtract => a.checked_sub(b)?,
                Multiply => a.checked_mul(b)?,
                Divide => a.checked_div(b)?,
                Remainder => a.checked_rem(b)?,
                ShiftLeft => a.checked_mul(2_i128.checked_pow(b.try_into().ok()?)?)?,
                ShiftRight => a >> u32::try_from(b).ok()?.min(127),
                BitAnd => a & b,
                BitOr => a | b,
                BitXor => a ^ b,
                _ => operator.holds(Some(a.cmp(&b))).into(),
            }));
        }
        (Integer(a), Float(b)) => (a as f64, b, mixed_order(a, b)),
        (Float(a), Integer(b)) => (a, b as f64, mixed_order(b, a).map(Ordering::reverse)),
        (Float(a), Float(b)) => (a, b, a.partial_cmp(&b)),
        _ => return None,
    };
    match operator {
        Add => Some(Float(a + b)),
        Subtract => Some(Float(a - b)),
        Multiply => Some(Float(a * b)),
        Divide => Some(Float(a / b)),
        Remainder => Some(Float(a % b)),
        _ => operator.is_comparison().then(|| Integer(operator.holds(order).into())),
    }
}
