//! Statistics of durations: exact while they are few, and then within 0.1%.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::losses::Doubt;
use crate::stacks::Ending;

/// A group keeps this many samples; fewer, once all groups together keep many.
const SAMPLES: usize = 1 << 16;
const ALL_SAMPLES: usize = 4 << 20;
const FEW_SAMPLES: usize = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Case {
    pub duration_ns: u64,
    pub begin_ns: i64,
    pub end_ns: i64,
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub by_exception: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub by_tail_call: bool,
}

/// Keys that say nothing when they are 0 or false are left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What all groups of one analysis share.
pub struct Budget {
    slowest: usize,
    bucket_cases: bool,
    samples: usize,
}

impl Budget {
    /// Each group lists its `slowest` cases.
    pub fn new(slowest: usize, bucket_cases: bool) -> Self {
        Self { slowest, bucket_cases, samples: 0 }
    }
}

#[derive(Default)]
pub struct Distribution {
    summary: Summary,
    samples: Vec<u64>,
    buckets: Option<Box<Histogram<u64>>>,
    extremes: Option<(u64, u64)>,
    slowest: BinaryHeap<Reverse<Case>>,
    /// The slowest of each width.
    bucket_cases: Vec<Case>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub count: u64,
    /// The sum of the next two.
    pub set_aside: u64,
    pub across_loss: u64,
    pub without_beginning: u64,
    pub without_end: u64,
    /// Of `count`.
    pub in_possible_loss: u64,
    /// The calls among `count` that an exception ended.
    #[serde(skip_serializing_if = "is_default")]
    pub by_exception: u64,
    /// The calls among `count` whose time stops at a jump to other code.
    #[serde(skip_serializing_if = "is_default")]
    pub by_tail_call: u64,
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
    pub fn add(
        &mut self,
        interval: (i64, i64),
        tid: Option<u32>,
        doubt: Doubt,
        budget: &mut Budget,
    ) -> Option<u64> {
        self.add_call(interval, tid, doubt, Ending::Return, budget)
    }

    /// As [`add`](Self::add), for an interval that need not have ended by a return.
    #[inline]
    pub fn add_call(
        &mut self,
        (begin_ns, end_ns): (i64, i64),
        tid: Option<u32>,
        doubt: Doubt,
        ending: Ending,
        budget: &mut Budget,
    ) -> Option<u64> {
        if doubt == Doubt::Likely {
            self.summary.across_loss += 1;
            return None;
        }
        let duration_ns = end_ns.abs_diff(begin_ns);
        self.summary.count += 1;
        self.summary.total_ns += u128::from(duration_ns);
        self.summary.in_possible_loss += u64::from(doubt == Doubt::Possible);
        let by_exception = ending == Ending::Exception;
        let by_tail_call = ending == Ending::TailCall;
        self.summary.by_exception += u64::from(by_exception);
        self.summary.by_tail_call += u64::from(by_tail_call);
        let (min, max) = self.extremes.unwrap_or((duration_ns, duration_ns));
        self.extremes = Some((min.min(duration_ns), max.max(duration_ns)));
        match &mut self.buckets {
            Some(buckets) => record(buckets, duration_ns),
            None => self.keep(duration_ns, budget),
        }
        let case = Reverse(Case { duration_ns, begin_ns, end_ns, tid, by_exception, by_tail_call });
        if budget.bucket_cases {
            match self.bucket_cases.iter_mut().find(|c| width(c.duration_ns) == width(duration_ns))
            {
                Some(slowest) => *slowest = case.0.max(*slowest),
                None => self.bucket_cases.push(case.0),
            }
        }
        if self.slowest.len() < budget.slowest {
            self.slowest.push(case);
        } else if let Some(mut least) =
            self.slowest.peek_mut().filter(|least| least.0.duration_ns < duration_ns)
        {
            *least = case;
        }
        Some(duration_ns)
    }

    fn keep(&mut self, duration: u64, budget: &mut Budget) {
        self.samples.push(duration);
        budget.samples += 1;
        if self.samples.len() > if budget.samples > ALL_SAMPLES { FEW_SAMPLES } else { SAMPLES } {
            budget.samples -= self.samples.len();
            let buckets =
                self.buckets.insert(Histogram::new(3).expect("three digits are allowed").into());
            std::mem::take(&mut self.samples)
                .into_iter()
                .for_each(|sample| record(buckets, sample));
        }
    }

    pub fn without_beginning(&mut self) {
        self.summary.without_beginning += 1;
    }

    pub fn without_end(&mut self) {
        self.summary.without_end += 1;
    }

    pub fn finish(mut self) -> Summary {
        let mut summary = self.summary;
        summary.set_aside = summary.across_loss + summary.without_beginning;
        summary.percentiles_are_exact = self.buckets.is_none();
        summary.slowest = self.slowest.into_sorted_vec().into_iter().map(|case| case.0).collect();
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
            let (rank, mut seen) = ((count * permille).div_ceil(1000), 0);
            let reached = counted.iter().find(|(_, count)| {
                seen += u128::from(*count);
                seen >= rank
            });
            reached.map(|&(value, _)| value)
        };
        [summary.p50_ns, summary.p90_ns, summary.p99_ns, summary.p999_ns] =
            [500, 900, 990, 999].map(percentile);
        (summary.min_ns, summary.max_ns) = (Some(min), Some(max));
        summary.mean_ns = Some(((summary.total_ns + count / 2) / count) as u64);

        let mut powers: BTreeMap<_, _> = (width(min)..=width(max)).map(|bits| (bits, 0)).collect();
        counted
            .iter()
            .for_each(|&(value, count)| *powers.entry(width(value)).or_default() += count);
        let bucket = |(bits, count): (u32, u64)| {
            let past = 1_u128 << bits;
            let slowest = self.bucket_cases.iter().find(|c| width(c.duration_ns) == bits).copied();
            Bucket { from_ns: (past / 2) as u64, to_ns: (past - 1) as u64, count, slowest }
        };
        summary.histogram = powers.into_iter().map(bucket).collect();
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
        let (mut distribution, mut budget) = (Distribution::default(), Budget::new(2, false));
        durations.for_each(|duration| {
            _ = distribution.add((0, duration), None, Doubt::None, &mut budget)
        });
        distribution.finish()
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
