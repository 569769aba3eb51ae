//! Where a slice stands among all those of its kind.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use ichno_model::{Facts, Frame, Observer, Seen, Slice, SliceKind};
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Longest;
use crate::indexer::Indexer;
use crate::scan::Pass;

/// So many of the longest durations are kept. A shorter one is only known to come after them.
const KEPT: usize = 1 << 20;

struct Collector {
    place: u32,
    of_pairs: bool,
    longest: BinaryHeap<Reverse<u64>>,
}

impl Pass for Collector {}

impl Observer for Collector {
    type Taken = ();
    type Open = ();

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        _: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        _: &Facts,
    ) {
        let open = slice.open;
        let is_of_kind = Longest::place(open.kind, open.label) == self.place
            && (open.kind == SliceKind::Pair) == self.of_pairs;
        if !(is_of_kind && slice.is_timed() && slice.is_selected) {
            return;
        }
        let duration = slice.end.abs_diff(open.begin);
        if self.longest.len() < KEPT {
            self.longest.push(Reverse(duration));
        } else if let Some(mut least) = self.longest.peek_mut().filter(|least| least.0 < duration) {
            *least = Reverse(duration);
        }
    }
}

pub struct Ranking {
    /// The longest first.
    durations: Vec<Reverse<u64>>,
    count: u64,
}

impl Ranking {
    /// `place` is as [`Longest::place`] gives it. The index must be complete.
    pub fn prepare(indexer: &Arc<Indexer>, place: u32) -> Work<Self> {
        let indexer = indexer.clone();
        Box::new(move |watch| {
            let index = indexer.read();
            let of_pairs = indexer.survey.has_pairs();
            let mut collector = Collector { place, of_pairs, longest: BinaryHeap::new() };
            let segments = 0..index.segments.len();
            indexer.replay(&index, segments, watch, &mut collector).finish(&mut collector);
            let count = index.slices.get(place as usize).map_or(0, |kind| kind.count);
            Ok(Self { durations: collector.longest.into_sorted_vec(), count })
        })
    }

    pub fn of(&self, duration: u64) -> Value {
        let longer = self.durations.partition_point(|other| other.0 > duration);
        let median = self.durations.get((self.count / 2) as usize);
        json!({
            "longer": longer,
            "is_bound": longer == KEPT,
            "count": self.count,
            "median_ns": median.map(|median| median.0.to_string()),
        })
    }
}
