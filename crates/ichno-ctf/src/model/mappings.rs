//! Labels for ranges of integers.

use std::sync::Arc;

use super::Name;

/// Both ends are included. 128 bits hold every signed and unsigned 64-bit value.
pub type Range = (i128, i128);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub label: Name,
    pub ranges: Vec<Range>,
}

/// An enumeration's labels or a bit map's flags, in the order of the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mappings(Arc<Table>);

#[derive(Debug, PartialEq, Eq)]
struct Table {
    all: Vec<Mapping>,
    /// Every range with its mapping's index, sorted; only if no two overlap.
    disjoint: Option<Vec<(Range, usize)>>,
}

impl Mappings {
    pub fn new(all: Vec<Mapping>) -> Self {
        let mut sorted: Vec<_> = (all.iter().enumerate())
            .flat_map(|(index, mapping)| mapping.ranges.iter().map(move |&range| (range, index)))
            .collect();
        sorted.sort_unstable();
        let disjoint = sorted.windows(2).all(|pair| pair[0].0.1 < pair[1].0.0).then_some(sorted);
        Self(Arc::new(Table { all, disjoint }))
    }

    pub fn all(&self) -> &[Mapping] {
        &self.0.all
    }

    /// The labels whose ranges hold `value`.
    #[inline]
    pub fn labels(&self, value: i128) -> impl Iterator<Item = &Name> {
        let candidates = match &self.0.disjoint {
            Some(sorted) => {
                match sorted.get(sorted.partition_point(|(range, _)| range.1 < value)) {
                    Some(&(_, index)) => &self.0.all[index..=index],
                    None => &[],
                }
            }
            None => &self.0.all[..],
        };
        let holds = move |range: &Range| range.0 <= value && value <= range.1;
        candidates.iter().filter(move |m| m.ranges.iter().any(holds)).map(|m| &m.label)
    }

    /// The flags that have a set bit in one of their ranges, sorted by name.
    pub fn flags(&self, length: u32, is_set: impl Fn(u64) -> bool) -> Vec<&Name> {
        let active = |&(low, high): &Range| {
            (low..=high.min(i128::from(length) - 1)).any(|bit| is_set(bit as u64))
        };
        let flags = self.0.all.iter().filter(|flag| flag.ranges.iter().any(active));
        let mut names: Vec<_> = flags.map(|flag| &flag.label).collect();
        names.sort_unstable();
        names
    }
}
