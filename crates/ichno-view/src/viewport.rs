//! A range of time at a width in pixels.

use crate::rows::Merge;
use crate::scan::{Segment, grain};

/// The segments that one picture may read again.
pub const REPLAYS: usize = 12;

pub struct View {
    pub begin: i64,
    pub end: i64,
    /// In nanoseconds, rounded down.
    pub pixel: u64,
}

impl View {
    pub fn new((begin, end): (i64, i64), width: u16) -> Self {
        Self { begin, end, pixel: end.abs_diff(begin) / u64::from(width.clamp(4, 8192)) }
    }

    pub fn overlaps(&self, (begin, end): (i64, i64)) -> bool {
        begin <= self.end && end >= self.begin
    }

    /// The page's numbers cannot hold a time, but can a distance.
    pub fn offset(&self, time: i64) -> i64 {
        time.saturating_sub(self.begin)
    }

    /// In order, the segments in view whose sketches are too coarse for it.
    pub fn coarse(&self, segments: &[Segment], resolution: u64) -> Vec<usize> {
        let first = segments.partition_point(|segment| segment.end < self.begin);
        let shown = (first..segments.len()).take_while(|&n| segments[n].begin <= self.end);
        let mut coarse: Vec<_> =
            shown.filter(|&n| grain(&segments[n], resolution) > self.pixel).collect();
        if coarse.len() > REPLAYS {
            // A few among many would only make the picture uneven, unless they fill much of it.
            let least = self.end.abs_diff(self.begin) / (REPLAYS as u64 - 2);
            coarse.retain(|&n| grain(&segments[n], 1) > least);
        }
        coarse
    }

    /// Those of `items`, which are in order, that are in view.
    pub fn shown<'a, T: Merge>(&self, items: &'a [T]) -> &'a [T] {
        let items = &items[items.partition_point(|item| item.span().1 < self.begin)..];
        &items[..items.partition_point(|item| item.span().0 <= self.end)]
    }

    /// Merges what is in view of `sketch`, with `exact` in place of the segments that it has.
    pub fn merge<T: Merge>(
        &self,
        mut sketch: &[T],
        exact: &[(usize, &[T])],
        segment: impl Fn(&T) -> u32,
        pixels: u64,
    ) -> Vec<T> {
        let mut merged = Vec::new();
        let mut add = |items| {
            for item in self.shown::<T>(items) {
                item.push_to(&mut merged, pixels * self.pixel);
            }
        };
        for &(number, items) in exact {
            let [from, to] = [number, number + 1]
                .map(|n| sketch.partition_point(|item| (segment(item) as usize) < n));
            add(&sketch[..from]);
            add(items);
            sketch = &sketch[to..];
        }
        add(sketch);
        merged
    }
}
