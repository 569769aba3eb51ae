//! The values that one site captures, and their form in a hit's payload.
//!
//! ```text
//! u64 faults, if any output can fault │ u64 for each number │ each text, and a null byte
//! ```
//!
//! Bit *n* of the faults says that output *n* met memory that could not be read.

use std::sync::Arc;

use crate::LocationExpression;
use crate::routine::{Frame, Routine};

pub const VALUES: usize = 32;
pub const SAVES: usize = 4;
/// The most bytes that are read of a text. One that has this many was longer than the limit, which
/// is one byte less and the same as SystemTap's.
pub const TEXT_BYTES: usize = 512;
/// With the null byte.
pub const TEXT_ROOM: usize = TEXT_BYTES + 1;
const DEPTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Integer,
    Single,
    Double,
    /// The expression gives its address.
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub expression: LocationExpression,
    pub kind: Kind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CapturePlan {
    pub outputs: Vec<Output>,
    /// What an entry keeps, in the program, for the reads that its return makes.
    pub saves: Vec<LocationExpression>,
    pub can_fault: bool,
    /// It takes the place of all the above, and only the kernel's probes can run it.
    pub routine: Option<Arc<(Routine, Frame)>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Captured<'a> {
    Integer(i64),
    Float(f64),
    Text(&'a [u8]),
    Fault,
}

/// The limit that one more value would take a plan past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanError {
    TooManyValues,
    TooDeep,
    TooManySaves,
}

// This crate runs in traced programs, and so cannot take a dependency to derive these.
impl std::error::Error for PlanError {}

impl std::fmt::Display for PlanError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::TooManyValues => write!(out, "one probe point captures at most {VALUES} values"),
            Self::TooDeep => write!(out, "this address is nested past the limit of {DEPTH} levels"),
            Self::TooManySaves => {
                write!(out, "a return reads through at most {SAVES} values of its entry")
            }
        }
    }
}

impl CapturePlan {
    /// Returns the output's index, which is that of an equal one that `may_share` accepts.
    /// `saves` are those of the call's entry.
    pub fn add(
        &mut self,
        mut output: Output,
        saves: &mut Vec<LocationExpression>,
        may_share: impl Fn(usize) -> bool,
    ) -> Result<usize, PlanError> {
        save(&mut output.expression, saves)?;
        if let Some(index) =
            (0..self.outputs.len()).find(|&index| self.outputs[index] == output && may_share(index))
        {
            return Ok(index);
        } else if self.outputs.len() == VALUES {
            return Err(PlanError::TooManyValues);
        }
        self.can_fault |= output.kind == Kind::Text
            || output.expression.any(&|part| {
                matches!(part, LocationExpression::Load(..) | LocationExpression::Saved(_))
            });
        self.outputs.push(output);
        Ok(self.outputs.len() - 1)
    }

    /// Whether an entry keeps anything for its return.
    pub fn keeps_values(&self) -> bool {
        !self.saves.is_empty()
            || self.routine.as_ref().is_some_and(|routine| !routine.0.saves.is_empty())
    }

    pub fn texts(&self) -> usize {
        self.outputs.iter().filter(|output| output.kind == Kind::Text).count()
    }

    /// Of the payload before its texts.
    pub fn fixed_bytes(&self) -> usize {
        8 * (usize::from(self.can_fault) + self.outputs.len() - self.texts())
    }

    pub fn uses(&self, test: impl Fn(&LocationExpression) -> bool) -> bool {
        let expressions = self.outputs.iter().map(|output| &output.expression);
        // A routine may read any register, and the address of the probe itself.
        self.routine.is_some()
            || expressions.chain(&self.saves).any(|expression| expression.any(&test))
    }

    /// One value for each output. What a short payload lacks is a fault.
    pub fn unpack<'a>(&'a self, payload: &'a [u8]) -> impl Iterator<Item = Captured<'a>> {
        let (fixed, texts) = payload.split_at(self.fixed_bytes().min(payload.len()));
        let mut words = fixed.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let mut texts = texts.split(|&byte| byte == 0);
        let faults = if self.can_fault { words.next().unwrap_or(0) } else { 0 };
        self.outputs.iter().enumerate().map(move |(index, output)| {
            let value = match output.kind {
                Kind::Text => texts.next().map(Captured::Text),
                Kind::Integer => words.next().map(|word| Captured::Integer(word as i64)),
                Kind::Double => words.next().map(|word| Captured::Float(f64::from_bits(word))),
                Kind::Single => {
                    words.next().map(|word| Captured::Float(f32::from_bits(word as u32).into()))
                }
            };
            value.filter(|_| faults >> index & 1 == 0).unwrap_or(Captured::Fault)
        })
    }
}

fn save(
    expression: &mut LocationExpression,
    saves: &mut Vec<LocationExpression>,
) -> Result<(), PlanError> {
    if expression.depth() > DEPTH {
        return Err(PlanError::TooDeep);
    }
    match expression {
        LocationExpression::AtEntry(inner) => {
            save(inner, &mut Vec::new())?;
            let index = saves.iter().position(|known| known == &**inner).unwrap_or(saves.len());
            if index == SAVES {
                return Err(PlanError::TooManySaves);
            } else if index == saves.len() {
                saves.push((**inner).clone());
            }
            *expression = LocationExpression::Saved(index as u8);
            Ok(())
        }
        LocationExpression::Load(address, _) => save(address, saves),
        LocationExpression::Binary(_, both) => {
            save(&mut both[0], saves)?;
            save(&mut both[1], saves)
        }
        _ => Ok(()),
    }
}
