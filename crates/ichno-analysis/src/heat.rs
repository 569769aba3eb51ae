//! Counts intervals by when they began and by how long they took.

use foldhash::HashMap;

/// Equal columns of time.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    pub begin: i64,
    /// Never 0.
    pub width_ns: u64,
}

/// The row of a duration in a heat map. There are four rows to each doubling.
#[inline]
pub(crate) fn length_class(duration: u64) -> u32 {
    let shift = (duration | 4).ilog2() - 2;
    4 * shift + (duration >> shift) as u32
}

/// The shortest duration in a class.
pub(crate) fn shortest(class: u32) -> u64 {
    let shift = (class / 4).saturating_sub(1);
    u64::from(class - 4 * shift) << shift
}

/// By column and [`length_class`]: a count, and the greatest of the cases.
pub(crate) struct Heat<T>(pub HashMap<(u64, u32), (u64, T)>);

impl<T> Default for Heat<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Copy + Ord> Heat<T> {
    /// Returns whether that took a new cell.
    pub fn add(&mut self, columns: Columns, (begin, duration): (i64, u64), case: T) -> bool {
        let column = begin.max(columns.begin).abs_diff(columns.begin) / columns.width_ns;
        let (count, slowest) = self.0.entry((column, length_class(duration))).or_insert((0, case));
        *count += 1;
        *slowest = case.max(*slowest);
        *count == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_rise_with_the_duration_in_steps_of_at_most_a_quarter() {
        assert!((0..5000).all(|duration| length_class(duration + 1) - length_class(duration) <= 1));
        assert_eq!(length_class(1024), length_class(1279));
        assert_eq!(length_class(1279) + 1, length_class(1280));
    }

    #[test]
    fn a_class_begins_at_its_shortest_duration() {
        let starts = [0, 3, 7, 9, 1279, 1280, u64::MAX].map(|ns| shortest(length_class(ns)));
        assert_eq!(starts, [0, 3, 7, 8, 1024, 1280, 7 << 61]);
    }
}
