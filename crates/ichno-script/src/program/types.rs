//! Type inference: things that must have the same type are joined into one set.

use crate::diagnostic::{Result, Span};
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Number,
    Text,
    Statistic,
}

impl Type {
    pub fn name(self) -> &'static str {
        ["a number", "a string", "a statistic"][self as usize]
    }
}

/// A type that may not be known yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unknown(usize);

/// The first sets are the types themselves. Each entry names another of its set, or itself.
#[derive(Clone, Debug)]
pub(crate) struct Types(Vec<usize>);

const KNOWN: [Type; 3] = [Type::Number, Type::Text, Type::Statistic];

impl From<Type> for Unknown {
    fn from(known: Type) -> Self {
        Self(known as usize)
    }
}

impl Types {
    pub fn new() -> Self {
        Self((0..KNOWN.len()).collect())
    }

    pub fn fresh(&mut self) -> Unknown {
        self.0.push(self.0.len());
        Unknown(self.0.len() - 1)
    }

    fn root(&mut self, Unknown(mut at): Unknown) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    pub fn get(&mut self, unknown: Unknown) -> Option<Type> {
        KNOWN.get(self.root(unknown)).copied()
    }

    /// `span` is of what was found.
    pub fn join(&mut self, found: Unknown, wanted: impl Into<Unknown>, span: Span) -> Result<()> {
        let a = self.root(found);
        let b = self.root(wanted.into());
        match (KNOWN.get(a), KNOWN.get(b)) {
            (Some(found), Some(wanted)) if a != b => {
                let hint = match (found, wanted) {
                    (Type::Statistic, _) => "\n @count, @sum, @avg and their kin read a statistic",
                    (Type::Number, Type::Text) => "\n sprint() makes a string of a number",
                    _ => "",
                };
                Err(span.says(format!(
                    "this is {}, where {} is needed{hint}",
                    found.name(),
                    wanted.name()
                )))
            }
            _ => {
                self.0[a.max(b)] = a.min(b);
                Ok(())
            }
        }
    }

    /// What a variable holds before it is set.
    pub fn zero(&mut self, unknown: Unknown) -> Value {
        if self.get(unknown) == Some(Type::Text) { Value::text("") } else { Value::ZERO }
    }
}
