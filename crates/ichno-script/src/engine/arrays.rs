//! Global variables: scalars, statistics and associative arrays.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::statistics::Statistics;
use crate::program::{Global, Type, Types};
use crate::value::Value;

/// The entries of an array that declares no size.
const ENTRIES: usize = 1_000_000;
/// Of one that wraps, as in SystemTap.
const WRAPPING_ENTRIES: usize = 2048;

pub(super) type Keys = SmallVec<[Value; 1]>;

#[derive(Clone, Debug)]
pub(super) enum Cell {
    Value(Value),
    Statistics(Box<Statistics>),
}

pub(super) enum Store {
    Scalar(Cell),
    Array(Array),
}

pub(super) struct Array {
    /// Each with the number of its insertion, which orders a loop that asks for no order.
    entries: HashMap<Keys, (u64, Cell)>,
    inserted: u64,
    pub size: usize,
    /// In an array that wraps.
    ages: Option<BTreeMap<u64, Keys>>,
}

impl Store {
    pub fn new(global: &Global, types: &mut Types) -> Self {
        if global.keys.as_ref().is_some_and(|keys| !keys.is_empty()) {
            let size = global.size.unwrap_or(if global.wraps { WRAPPING_ENTRIES } else { ENTRIES });
            let ages = global.wraps.then(BTreeMap::new);
            return Self::Array(Array { entries: HashMap::default(), inserted: 0, size, ages });
        }
        Self::Scalar(match types.get(global.value) {
            Some(Type::Statistic) => Cell::Statistics(Box::default()),
            _ => Cell::Value(global.initial.clone().unwrap_or(Value::ZERO)),
        })
    }

    /// Gives a scalar that is still unset the zero of the type that it has turned out to have.
    pub fn retype(&mut self, zero: &Value) {
        if let Self::Scalar(Cell::Value(value @ Value::Integer(0))) = self {
            *value = zero.clone();
        }
    }

    #[inline]
    pub fn get(&self, keys: &[Value]) -> Option<&Cell> {
        match self {
            Self::Scalar(cell) => Some(cell),
            Self::Array(array) => array.entries.get(keys).map(|entry| &entry.1),
        }
    }

    /// Changes the cell, which begins as `new` if need be. The error is the size of a full array.
    #[inline]
    pub fn update<T>(
        &mut self,
        keys: &[Value],
        new: impl FnOnce() -> Cell,
        change: impl FnOnce(&mut Cell) -> T,
    ) -> Result<T, usize> {
        let array = match self {
            Self::Scalar(cell) => return Ok(change(cell)),
            Self::Array(array) => array,
        };
        if let Some((_, cell)) = array.entries.get_mut(keys) {
            return Ok(change(cell));
        } else if array.entries.len() >= array.size {
            let (_, oldest) =
                array.ages.as_mut().and_then(BTreeMap::pop_first).ok_or(array.size)?;
            array.entries.remove(&oldest);
        }
        let (keys, mut cell) =
            (if let [key] = keys { Keys::from_buf([key.clone()]) } else { keys.into() }, new());
        let result = change(&mut cell);
        array.inserted += 1;
        array.ages.iter_mut().for_each(|ages| _ = ages.insert(array.inserted, keys.clone()));
        array.entries.insert(keys, (array.inserted, cell));
        Ok(result)
    }

    #[inline]
    pub fn remove(&mut self, keys: &[Value]) {
        if let Self::Array(array) = self
            && let Some((age, _)) = array.entries.remove(keys)
        {
            array.ages.iter_mut().for_each(|ages| _ = ages.remove(&age));
        }
    }

    pub fn clear(&mut self, zero: &Value) {
        match self {
            Self::Scalar(Cell::Value(value)) => *value = zero.clone(),
            Self::Scalar(Cell::Statistics(statistics)) => **statistics = Statistics::default(),
            Self::Array(array) => {
                array.entries = HashMap::default();
                array.ages.iter_mut().for_each(BTreeMap::clear);
            }
        }
    }

    pub fn len(&self) -> usize {
        if let Self::Array(array) = self { array.entries.len() } else { 1 }
    }

    /// The entries that have these keys, where `None` is any, in the order of their insertion.
    pub fn slice(&self, pattern: &[Option<Value>]) -> Vec<(&Keys, &Cell)> {
        let Self::Array(array) = self else { return Vec::new() };
        let fits = |keys: &Keys| {
            pattern.iter().zip(keys).all(|(wanted, key)| wanted.as_ref().is_none_or(|w| w == key))
        };
        let mut found: Vec<_> = array.entries.iter().filter(|(keys, _)| fits(keys)).collect();
        found.sort_unstable_by_key(|(_, entry)| entry.0);
        found.into_iter().map(|(keys, entry)| (keys, &entry.1)).collect()
    }
}
