//! Statistics of durations: exact while they are few, and then within 0.1%.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hdrhistogram::Histogram;
use ichno_model::{Doubt, Ending, Entities};
use serde::Serialize;

use crate::heat::{Columns, Heat, shortest};
use crate::thinned::Thinned;
use crate::why::report::Why;

/// A group keeps this many samples; fewer, once all groups together keep many.
const SAMPLES: usize = 1 << 16;
const ALL_SAMPLES: usize = 4 << 20;
const FEW_SAMPLES: usize = 1 << 11;
/// Once all heat maps together have so many cells, one that needs another is given up.
const HEAT_CELLS: usize = 1 << 18;

/// A length of time on one thread. They are ordered by their lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub(crate) duration: u64,
    pub(crate) begin: i64,
    pub(crate) end: i64,
    pub(crate) tid: Option<u32>,
    run: u32,
    by_exception: bool,
    by_tail_call: bool,
}

impl Interval {
    #[inline]
    pub fn new(begin: i64, end: i64, thread: &ichno_model::Thread, ending: Ending) -> Self {
        Self {
            duration: end.abs_diff(begin),
            begin,
            end,
            tid: thread.tid(),
            run: thread.run,
            by_exception: ending == Ending::Exception,
            by_tail_call: ending == Ending::TailCall,
        }
    }

    fn describe(self, entities: &Entities) -> Case {
        Case {
            duration_ns: self.duration,
            begin_ns: self.begin,
            end_ns: self.end,
            tid: self.tid,
            host: entities.distinct_host(self.run),
            by_exception: self.by_exception,
            by_tail_call: self.by_tail_call,
            why: None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Case {
    pub duration_ns: u64,
    pub begin_ns: i64,
    pub end_ns: i64,
    pub tid: Option<u32>,
    /// Where traces of several hosts are open.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub by_exception: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub by_tail_call: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Box<Why>>,
}

/// Keys that say nothing when they are 0 or false are left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What all groups of one analysis share.
#[derive(Clone, Copy)]
pub struct Budget {
    slowest: usize,
    bucket_cases: bool,
    keeps_order: bool,
    columns: Option<Columns>,
    samples: usize,
    heat_cells: usize,
}

impl Budget {
    /// Each group lists its `slowest` cases.
    pub fn new(slowest: usize, bucket_cases: bool) -> Self {
        Self { slowest, bucket_cases, keeps_order: false, columns: None, samples: 0, heat_cells: 0 }
    }

    pub fn keeping_order(self, keeps_order: bool) -> Self {
        Self { keeps_order, ..self }
    }

    pub fn with_heat(self, columns: Option<Columns>) -> Self {
        Self { columns, ..self }
    }

    /// How many durations a group may hold.
    fn room(&self) -> usize {
        if self.samples > ALL_SAMPLES { FEW_SAMPLES } else { SAMPLES }
    }
}

#[derive(Default)]
pub struct Distribution {
    summary: Summary,
    samples: Vec<u64>,
    buckets: Option<Box<Histogram<u64>>>,
    extremes: Option<(u64, u64)>,
    slowest: BinaryHeap<Reverse<Interval>>,
    /// The slowest of each width.
    bucket_cases: Vec<Interval>,
    heat: Option<Heat<Interval>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub count: u64,
    /// The sum of the next three.
    pub set_aside: u64,
    pub across_loss: u64,
    pub without_beginning: u64,
    /// Their two events may be those of different threads.
    #[serde(skip_serializing_if = "is_default")]
    pub without_thread: u64,
    pub without_end: u64,
    /// Of `count`.
    pub in_possible_loss: u64,
    /// The intervals among `count` whose two ends were stamped by different clocks.
    #[serde(skip_serializing_if = "is_default")]
    pub across_clocks: u64,
    /// The calls among `count` that an exception ended.
    #[serde(skip_serializing_if = "is_default")]
    pub by_exception: u64,
    /// The calls among `count` whose time stops at a jump to other code.
    #[serde(skip_serializing_if = "is_default")]
    pub by_tail_call: u64,
    /// Of every interval. For calls, `total_ns` is less, since it counts a recursion once.
    #[serde(skip)]
    pub(crate) sum_ns: u128,
    pub min_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub p999_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub total_ns: u128,
    pub percentiles_are_exact: bool,
    pub histogram: Vec<Bucket>,
    pub slowest: Vec<Case>,
    /// Only where the budget keeps the order.
    #[serde(skip)]
    pub(crate) ordered: Thinned,
    /// Only where the budget has columns, and room.
    #[serde(skip)]
    pub heat: Vec<HeatCell>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HeatCell {
    pub column: u64,
    /// There are four to each doubling of the duration. This one begins at `from_ns`.
    pub row: u32,
    pub from_ns: u64,
    pub count: u64,
    pub slowest: Case,
}

/// Both ends are included.
#[derive(Clone, Debug, Serialize)]
pub struct Bucket {
    pub from_ns: u64,
    pub to_ns: u64,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowest: Option<Case>,
}

impl Distribution {
    /// Returns the duration, unless it is set aside.
    #[inline]
    pub fn add(&mut self, interval: Interval, doubt: Doubt, budget: &mut Budget) -> Option<u64> {
        if doubt.sets_aside() {
            self.summary.across_loss += u64::from(doubt == Doubt::Likely);
            self.summary.without_thread += u64::from(doubt == Doubt::UnknownThread);
            return None;
        }
        let duration = interval.duration;
        self.summary.count += 1;
        self.summary.total_ns += u128::from(duration);
        self.summary.in_possible_loss += u64::from(doubt == Doubt::Possible);
        self.summary.by_exception += u64::from(interval.by_exception);
        self.summary.by_tail_call += u64::from(interval.by_tail_call);
        let (min, max) = self.extremes.unwrap_or((duration, duration));
        self.extremes = Some((min.min(duration), max.max(duration)));
        match &mut self.buckets {
            Some(buckets) => record(buckets, duration),
            None => self.keep(duration, budget),
        }
        if budget.keeps_order {
            self.summary.ordered.add(duration, budget.room() / 4);
        }
        if budget.bucket_cases {
            match self.bucket_cases.iter_mut().find(|case| width(case.duration) == width(duration))
            {
                Some(slowest) => *slowest = interval.max(*slowest),
                None => self.bucket_cases.push(interval),
            }
        }
        if let Some(columns) = budget.columns {
            self.add_heat(interval, columns, budget);
        }
        if self.slowest.len() < budget.slowest {
            self.slowest.push(Reverse(interval));
        } else if self.slowest.peek().is_some_and(|least| least.0.duration < duration) {
            self.slowest.pop();
            self.slowest.push(Reverse(interval));
        }
        Some(duration)
    }

    fn add_heat(&mut self, interval: Interval, columns: Columns, budget: &mut Budget) {
        if self.summary.count == 1 {
            self.heat = Some(Heat::default());
        }
        let Some(heat) = &mut self.heat else { return };
        budget.heat_cells +=
            usize::from(heat.add(columns, (interval.begin, interval.duration), interval));
        if budget.heat_cells > HEAT_CELLS {
            budget.heat_cells -= heat.0.len();
            self.heat = None;
        }
    }

    fn keep(&mut self, duration: u64, budget: &mut Budget) {
        self.samples.push(duration);
        budget.samples += 1;
        if self.samples.len() > budget.room() {
            budget.samples -= self.samples.len();
            let buckets =
                self.buckets.insert(Histogram::new(3).expect("three digits are allowed").into());
            for sample in std::mem::take(&mut self.samples) {
                record(buckets, sample);
            }
        }
    }

    pub fn without_beginning(&mut self) {
        self.summary.without_beginning += 1;
    }

    pub fn across_clocks(&mut self) {
        self.summary.across_clocks += 1;
    }

    pub fn without_end(&mut self) {
        self.summary.without_end += 1;
    }

    pub fn finish(mut self, entities: &Entities) -> Summary {
        let mut summary = self.summary;
        summary.set_aside =
            summary.across_loss + summary.without_beginning + summary.without_thread;
        summary.percentiles_are_exact = self.buckets.is_none();
        let slowest = self.slowest.into_sorted_vec();
        summary.slowest = slowest.into_iter().map(|case| case.0.describe(entities)).collect();
        for ((column, row), (count, slowest)) in self.heat.unwrap_or_default().0 {
            let slowest = slowest.describe(entities);
            summary.heat.push(HeatCell { column, row, from_ns: shortest(row), count, slowest });
        }
        let Some((min, max)) = self.extremes else { return summary };
        self.samples.sort_unstable();
        let mut counted: Vec<_> = self.samples.into_iter().map(|sample| (sample, 1)).collect();
        if let Some(buckets) = &self.buckets {
            let middle = |value| buckets.median_equivalent(value).clamp(min, max);
            counted.extend(
                buckets
                    .iter_recorded()
                    .map(|b| (middle(b.value_iterated_to()), b.count_at_value())),
            );
        }
        let count = u128::from(summary.count);
        let percentile = |permille: u128| {
            let rank = (count * permille).div_ceil(1000);
            let mut seen = 0;
            let reached = counted.iter().find(|(_, count)| {
                seen += u128::from(*count);
                seen >= rank
            });
            reached.map(|&(value, _)| value)
        };
        [summary.p50_ns, summary.p90_ns, summary.p99_ns, summary.p999_ns] =
            [500, 900, 990, 999].map(percentile);
        summary.min_ns = Some(min);
        summary.max_ns = Some(max);
        summary.sum_ns = summary.total_ns;
        summary.mean_ns = Some(((summary.total_ns + count / 2) / count) as u64);

        let mut by_width = [0; 65];
        for &(value, count) in counted.iter() {
            by_width[width(value) as usize] += count;
        }
        let bucket = |bits: u32| {
            let count = by_width[bits as usize];
            let past = 1_u128 << bits;
            let slowest = self.bucket_cases.iter().find(|case| width(case.duration) == bits);
            let slowest = slowest.map(|case| case.describe(entities));
            Bucket { from_ns: (past / 2) as u64, to_ns: (past - 1) as u64, count, slowest }
        };
        summary.histogram = (width(min)..=width(max)).map(bucket).collect();
        summary
    }
}

fn width(value: u64) -> u32 {
    64 - value.leading_zeros()
}

#[inline]
fn record(buckets: &mut Histogram<u64>, duration: u64) {
    buckets.record(duration).expect("it grows to any value");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize(durations: impl Iterator<Item = i64>) -> Summary {
        let mut distribution = Distribution::default();
        let mut budget = Budget::new(2, false);
        for end in durations {
            let interval = Interval {
                duration: end as u64,
                begin: 0,
                end,
                tid: None,
                run: 0,
                by_exception: false,
                by_tail_call: false,
            };
            distribution.add(interval, Doubt::None, &mut budget);
        }
        distribution.finish(&Entities::default())
    }

    #[test]
    fn few_samples_give_the_nearest_rank_exactly() {
        let summary = summarize((1..=10).map(|n| n * 1_000_001));
        assert_eq!(
            [summary.p50_ns, summary.p90_ns, summary.p99_ns],
            [5_000_005, 9_000_009, 10_000_010].map(Some)
        );
        assert_eq!(
            summary.slowest.iter().map(|case| case.duration_ns).collect::<Vec<_>>(),
            [10_000_010, 9_000_009]
        );
        assert!(summary.percentiles_are_exact);
    }

    #[test]
    fn many_stay_within_a_thousandth_and_say_so() {
        let summary = summarize((1..=200_000).map(|n| n * n));
        for (found, rank) in [(summary.p50_ns, 100_000_u64), (summary.p999_ns, 199_800)] {
            assert!(found.unwrap().abs_diff(rank * rank) * 1000 <= rank * rank);
        }
        let bucket = summary.histogram.iter().find(|bucket| bucket.from_ns == 1 << 20).unwrap();
        assert_eq!((bucket.count, summary.percentiles_are_exact), (1448 - 1023, false));
    }
}
