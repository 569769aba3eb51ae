//! `$$parms` and `$p$`: several values, as one string.

use super::{Group, Term};
use crate::program::format::escape;
use crate::value::Value;
use ichno_capture::Outline;

/// That one structure shows. The rest is left out, as SystemTap cuts its string.
const VALUES: usize = 24;
const DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Hexadecimal,
    Signed,
    Unsigned,
    Character,
}

#[derive(Clone, Debug)]
pub(crate) enum Piece<T> {
    Words(String),
    Value(T, Style),
}

pub(crate) struct Printer<'a> {
    pub variables: &'a mut dyn FnMut(Group) -> Vec<String>,
    pub outline: &'a mut dyn FnMut(&Term) -> Option<Outline>,
    pub pieces: Vec<Piece<Term>>,
    pub values: usize,
}

impl Printer<'_> {
    /// `term` is a group or a whole.
    pub fn pieces(mut self, term: &Term) -> Vec<Piece<Term>> {
        let (inner, levels) = match term {
            Term::Whole { inner, is_deep } => (&**inner, if *is_deep { DEPTH } else { 1 }),
            _ => (term, 0),
        };
        let Term::Group(group) = inner else {
            self.object(inner.clone(), levels, true);
            return self.pieces;
        };
        for (index, name) in (self.variables)(*group).into_iter().enumerate() {
            self.words(format!("{}{name}=", if index == 0 { "" } else { " " }));
            self.values = 0;
            if levels == 0 {
                self.value(Term::Variable(name), Style::Hexadecimal);
            } else {
                self.object(Term::Variable(name), levels, true);
            }
        }
        self.pieces
    }

    fn words(&mut self, words: impl Into<String>) {
        self.pieces.push(Piece::Words(words.into()));
    }

    fn value(&mut self, term: Term, style: Style) {
        self.values += 1;
        self.pieces.push(Piece::Value(term, style));
    }

    /// Only the outermost pointer is followed.
    fn object(&mut self, term: Term, levels: usize, is_outermost: bool) {
        match (self.outline)(&term) {
            Some(Outline::Unsigned) => self.value(term, Style::Unsigned),
            Some(Outline::Character) => self.value(term, Style::Character),
            Some(Outline::Signed) | None => self.value(term, Style::Signed),
            Some(Outline::Text { is_in_kernel }) => {
                let text = Term::Text(term.into());
                self.value(
                    if is_in_kernel { Term::Kernel(text.into()) } else { text },
                    Style::Signed,
                );
            }
            Some(Outline::Array) if levels == 0 => self.words("[...]"),
            Some(Outline::Array) => {
                self.words("[");
                self.object(
                    Term::Element(term.into(), Term::Constant(0).into()),
                    levels - 1,
                    false,
                );
                self.words(", ...]");
            }
            Some(Outline::Record { members, is_pointer }) if is_outermost || !is_pointer => {
                self.record(&term, &members, levels)
            }
            Some(Outline::Pointer | Outline::Record { .. }) => self.value(term, Style::Hexadecimal),
        }
    }

    fn record(&mut self, term: &Term, members: &[String], levels: usize) {
        self.words("{");
        for (index, name) in members.iter().enumerate() {
            self.words(if index == 0 { "" } else { ", " });
            if levels == 0 || self.values >= VALUES {
                self.words("...");
                break;
            }
            self.words(format!(".{name}="));
            self.object(Term::Member(term.clone().into(), name.clone()), levels - 1, false);
        }
        self.words("}");
    }
}

impl<T> Piece<T> {
    /// A value that `change` gives nothing for is shown as `?`.
    pub fn map<U>(self, change: impl FnOnce(T) -> Option<U>) -> Piece<U> {
        match self {
            Self::Words(words) => Piece::Words(words),
            Self::Value(value, style) => {
                change(value).map_or(Piece::Words("?".into()), |value| Piece::Value(value, style))
            }
        }
    }
}

impl Style {
    pub fn show(self, value: &Value) -> String {
        match (value, self) {
            (Value::Integer(number) | Value::Wrapped(number), Self::Hexadecimal) => {
                format!("{number:#x}")
            }
            (Value::Integer(number), Self::Signed) => number.to_string(),
            (Value::Integer(number), Self::Character) => {
                let mut shown = Vec::new();
                escape(*number as u8, &mut shown);
                format!("'{}'", String::from_utf8_lossy(&shown))
            }
            (Value::Integer(number) | Value::Wrapped(number), _) => (*number as u64).to_string(),
            (Value::Float(number), _) => format!("{number:?}"),
            (Value::Text(text) | Value::Cut(text), _) => {
                format!("{:?}", String::from_utf8_lossy(text))
            }
            (Value::List(_), _) => "[...]".into(),
            (Value::Fault(_), _) => "?".into(),
        }
    }
}
