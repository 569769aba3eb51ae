//! Numbers to plot. They stay exact up to their labels, and only their positions are floats.

use ichno_ctf::decode::{Field, View};
use serde_json::{Value, json};

use crate::rows::Merge;

/// Integers from here on are placed by their distance from the least, which a float still tells.
const LARGE: u128 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Signed(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
}

impl Number {
    pub fn of(field: Field<'_>) -> Option<Self> {
        let field = field.content()?;
        match field.view() {
            View::Integer(number) => {
                let signed = || number.try_into().ok().map(Self::Signed);
                number.try_into().ok().map(Self::Unsigned).or_else(signed)
            }
            View::Boolean(boolean) => Some(Self::Unsigned(boolean.into())),
            View::Float(number) if field.class.fixed_length()?.length == 32 => {
                Some(Self::Single(number as f32))
            }
            View::Float(number) => Some(Self::Double(number)),
            _ => None,
        }
    }

    fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(number) => Some(number.into()),
            Self::Unsigned(number) => Some(number.into()),
            _ => None,
        }
    }

    fn above(self, base: i128) -> f64 {
        match self {
            Self::Signed(number) => (i128::from(number) - base) as f64,
            Self::Unsigned(number) => (i128::from(number) - base) as f64,
            Self::Single(number) => f64::from(number) - base as f64,
            Self::Double(number) => number - base as f64,
        }
    }

    fn is_below(self, other: Self) -> bool {
        let exact = self.integer().zip(other.integer());
        exact.map_or_else(|| self.above(0) < other.above(0), |(own, other)| own < other)
    }

    fn text(self) -> String {
        match self {
            Self::Signed(number) => number.to_string(),
            Self::Unsigned(number) => number.to_string(),
            Self::Single(number) => format!("{number:?}"),
            Self::Double(number) => format!("{number:?}"),
        }
    }
}

/// The least and the greatest of some numbers, if any of them is finite.
type Extremes = Option<[Number; 2]>;

fn hull(own: Extremes, other: Extremes) -> Extremes {
    let Some(([least, most], [low, high])) = own.zip(other) else { return own.or(other) };
    Some([
        if low.is_below(least) { low } else { least },
        if most.is_below(high) { high } else { most },
    ])
}

/// The values between two times, or between two indexes of an array.
#[derive(Clone, Copy)]
pub struct Cell {
    begin: i64,
    end: i64,
    extremes: Extremes,
    count: u32,
    not_finite: u32,
    pub segment: u32,
}

impl Cell {
    pub fn new(at: i64, number: Number, segment: u32) -> Self {
        let extremes = number.above(0).is_finite().then_some([number; 2]);
        Self {
            begin: at,
            end: at,
            extremes,
            count: 1,
            not_finite: extremes.is_none().into(),
            segment,
        }
    }
}

impl Merge for Cell {
    fn span(&self) -> (i64, i64) {
        (self.begin, self.end)
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let Some(count) = self.count.checked_add(other.count) else { return false };
        self.extremes = hull(self.extremes, other.extremes);
        self.end = other.end;
        self.count = count;
        self.not_finite += other.not_finite;
        true
    }
}

/// Each cell has its place from `origin`, its extremes above the base, its counts, and their texts.
pub fn series(cells: &[Cell], origin: i64) -> Value {
    let extremes = cells.iter().map(|cell| cell.extremes).fold(None, hull);
    let base = extremes.and_then(|[least, _]| least.integer());
    let base = base.filter(|least| least.unsigned_abs() >= LARGE).unwrap_or(0);
    let drawn = |cell: &Cell| {
        let [begin, end] = [cell.begin, cell.end].map(|at| at.saturating_sub(origin));
        let [low, high] = [0, 1].map(|side| Some(cell.extremes?[side].above(base)));
        let texts = cell.extremes.map(|both| both.map(Number::text));
        json!([begin, end, low, high, cell.count, cell.not_finite, texts])
    };
    json!({
        "base": base.to_string(),
        "extremes": extremes.map(|both| both.map(Number::text)),
        "cells": Vec::from_iter(cells.iter().map(drawn)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_the_digits_that_a_double_would_change() {
        let extremes = |numbers: &[Number]| {
            let cells = Vec::from_iter(numbers.iter().map(|&number| Cell::new(0, number, 0)));
            series(&cells, 0)["extremes"].clone()
        };
        let large = [u64::MAX - 1, 3, u64::MAX].map(Number::Unsigned);
        assert_eq!(extremes(&large), json!(["3", "18446744073709551615"]));
        let floats = [0.1, f32::NAN, 0.7].map(Number::Single);
        assert_eq!(extremes(&floats), json!(["0.1", "0.7"]));
    }
}
