//! What `<<<` gathers. Sums are exact, so nothing depends on the order of the samples.

use num_bigint::{BigInt, BigUint};

use super::Layout;
use crate::program::node::Statistic;

#[derive(Clone, Debug, Default)]
pub(super) struct Statistics {
    pub count: u64,
    sum: i128,
    min: i64,
    max: i64,
    /// The sum of the squares: its low bits, and how often they have wrapped.
    squares: (u128, u64),
    /// The buckets of each of the variable's histograms.
    pub histograms: Vec<Vec<u64>>,
}

/// Many samples at once.
pub(super) struct Batch {
    pub count: u64,
    pub sum: i128,
    pub squares: BigUint,
    pub min: i64,
    pub max: i64,
    /// By histogram: a bucket, and the counts from that one on.
    pub buckets: Vec<(usize, Vec<u64>)>,
}

impl Batch {
    pub fn repeated(sample: i64, count: u64, layouts: &[Layout]) -> Self {
        Self {
            count,
            sum: i128::from(sample) * i128::from(count),
            squares: BigUint::from(sample.unsigned_abs()).pow(2) * count,
            min: sample,
            max: sample,
            buckets: layouts.iter().map(|layout| (layout.bucket(sample), vec![count])).collect(),
        }
    }
}

impl Statistics {
    pub fn add_batch(&mut self, batch: &Batch, layouts: &[Layout]) {
        if self.count == 0 {
            self.min = batch.min;
            self.max = batch.max;
            self.histograms = layouts.iter().map(|layout| vec![0; layout.buckets()]).collect();
        }
        self.count += batch.count;
        self.sum += batch.sum;
        self.min = self.min.min(batch.min);
        self.max = self.max.max(batch.max);
        let mut words = batch.squares.iter_u64_digits();
        let [low, middle, high] = [(); 3].map(|()| words.next().unwrap_or(0));
        let (low, has_wrapped) =
            self.squares.0.overflowing_add(u128::from(middle) << 64 | u128::from(low));
        self.squares = (low, self.squares.1 + high + u64::from(has_wrapped));
        for (counts, (first, more)) in self.histograms.iter_mut().zip(&batch.buckets) {
            for (count, more) in counts[*first..].iter_mut().zip(more) {
                *count += more;
            }
        }
    }

    #[inline]
    pub fn add(&mut self, sample: i64, layouts: &[Layout]) {
        if self.count == 0 {
            self.min = sample;
            self.max = sample;
            self.histograms = layouts.iter().map(|layout| vec![0; layout.buckets()]).collect();
        }
        self.count += 1;
        self.sum += i128::from(sample);
        self.min = self.min.min(sample);
        self.max = self.max.max(sample);
        let (low, has_wrapped) =
            self.squares.0.overflowing_add(u128::from(sample.unsigned_abs()).pow(2));
        self.squares = (low, self.squares.1 + u64::from(has_wrapped));
        for (layout, counts) in layouts.iter().zip(&mut self.histograms) {
            counts[layout.bucket(sample)] += 1;
        }
    }

    /// Quotients are rounded toward zero.
    pub fn get(&self, statistic: Statistic) -> Result<i64, NoResult> {
        match statistic {
            Statistic::Count => Ok(self.count as i64),
            Statistic::Sum => self.sum.try_into().or(Err(NoResult::TooLarge)),
            _ if self.count == 0 => Err(NoResult::Empty),
            Statistic::Min => Ok(self.min),
            Statistic::Max => Ok(self.max),
            Statistic::Average => Ok((self.sum / i128::from(self.count)) as i64),
            Statistic::Variance if self.count == 1 => Ok(0),
            Statistic::Variance => {
                let squares = (BigInt::from(self.squares.1) << 128_u32) + self.squares.0;
                let spread = squares * self.count - BigInt::from(self.sum).pow(2);
                (spread / self.count / (self.count - 1)).try_into().or(Err(NoResult::TooLarge))
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NoResult {
    #[error("this statistic has no samples\n test it first, as in `if (@count(s) > 0)`")]
    Empty,
    #[error("the result does not fit 64 bits")]
    TooLarge,
    #[error("the histogram has no such bucket")]
    NoSuchBucket,
}
