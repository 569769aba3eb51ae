//! Global variables: scalars, statistics and associative arrays.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::histogram::Layout;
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
    /// Those whose key is one integer, which is most, and faster to find.
    numbered: HashMap<i64, (u64, Cell)>,
    inserted: u64,
    size: usize,
    /// In an array that wraps.
    ages: Option<BTreeMap<u64, Keys>>,
}

impl Store {
    /// `entries` is the size of an array that declares none.
    pub fn new(global: &Global, types: &mut Types, entries: Option<usize>) -> Self {
        if global.keys.as_ref().is_some_and(|keys| !keys.is_empty()) {
            let size = global.size.or(entries).unwrap_or(if global.wraps {
                WRAPPING_ENTRIES
            } else {
                ENTRIES
            });
            let ages = global.wraps.then(BTreeMap::new);
            return Self::Array(Array {
                entries: HashMap::default(),
                numbered: HashMap::default(),
                inserted: 0,
                size,
                ages,
            });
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

    #[inline(always)]
    pub fn get(&self, keys: &[Value]) -> Option<&Cell> {
        match self {
            Self::Scalar(cell) => Some(cell),
            Self::Array(array) if let [Value::Integer(key)] = keys => {
                array.numbered.get(key).map(|entry| &entry.1)
            }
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
        let known = if let [Value::Integer(key)] = keys {
            array.numbered.get_mut(key)
        } else {
            array.entries.get_mut(keys)
        };
        if let Some((_, cell)) = known {
            return Ok(change(cell));
        } else if array.len() >= array.size {
            let (_, oldest) =
                array.ages.as_mut().and_then(BTreeMap::pop_first).ok_or(array.size)?;
            array.remove(&oldest);
        }
        let mut cell = new();
        let result = change(&mut cell);
        array.inserted += 1;
        if let Some(ages) = &mut array.ages {
            ages.insert(array.inserted, keys.into());
        }
        match keys {
            [Value::Integer(key)] => array.numbered.insert(*key, (array.inserted, cell)),
            _ => array.entries.insert(keys.into(), (array.inserted, cell)),
        };
        Ok(result)
    }

    /// Adds to a statistic. The error is the size of a full array.
    #[inline]
    pub fn sample(
        &mut self,
        keys: &[Value],
        sample: i64,
        histograms: &[Layout],
    ) -> Result<(), usize> {
        let add = |cell: &mut Cell| {
            if let Cell::Statistics(statistics) = cell {
                statistics.add(sample, histograms);
            }
        };
        self.update(keys, || Cell::Statistics(Box::default()), add)
    }

    #[inline]
    pub fn remove(&mut self, keys: &[Value]) {
        if let Self::Array(array) = self {
            array.remove(keys);
        }
    }

    pub fn clear(&mut self, zero: &Value) {
        match self {
            Self::Scalar(Cell::Value(value)) => *value = zero.clone(),
            Self::Scalar(Cell::Statistics(statistics)) => **statistics = Statistics::default(),
            Self::Array(array) => {
                (array.entries, array.numbered) = Default::default();
                if let Some(ages) = &mut array.ages {
                    ages.clear();
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        if let Self::Array(array) = self { array.len() } else { 1 }
    }

    /// The entries that have these keys, where `None` is any, in the order of their insertion.
    pub fn slice(&self, pattern: &[Option<Value>]) -> Vec<(Keys, &Cell)> {
        let Self::Array(array) = self else { return Vec::new() };
        let fits = |keys: &[Value]| {
            pattern.iter().zip(keys).all(|(wanted, key)| wanted.as_ref().is_none_or(|w| w == key))
        };
        let others = array
            .entries
            .iter()
            .filter(|(keys, _)| fits(keys))
            .map(|(keys, entry)| (keys.clone(), entry));
        let numbered = array
            .numbered
            .iter()
            .map(|(&key, entry)| (Keys::from_buf([Value::Integer(key)]), entry));
        let mut found: Vec<_> = numbered.filter(|(keys, _)| fits(keys)).chain(others).collect();
        found.sort_unstable_by_key(|(_, entry)| entry.0);
        found.into_iter().map(|(keys, entry)| (keys, &entry.1)).collect()
    }
}

impl Array {
    fn len(&self) -> usize {
        self.entries.len() + self.numbered.len()
    }

    #[inline]
    fn remove(&mut self, keys: &[Value]) {
        let removed = if let [Value::Integer(key)] = keys {
            self.numbered.remove(key)
        } else {
            self.entries.remove(keys)
        };
        if let Some(((age, _), ages)) = removed.zip(self.ages.as_mut()) {
            ages.remove(&age);
        }
    }
}
