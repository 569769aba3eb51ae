//! Histograms, with SystemTap's buckets and its text.

use std::fmt::Write;

const BAR: u64 = 50;
/// Empty buckets that are shown on either side of a full one.
const MARGIN: usize = 2;
const BUCKETS: usize = 128;
/// The logarithmic bucket of 0.
const MIDDLE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Logarithmic,
    /// The first bucket is for all that is below `start`, and the last for all above the others.
    Linear {
        start: i64,
        step: i64,
        buckets: usize,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("a linear histogram rises from its start to its stop in at most {} steps", BUCKETS - 3)]
pub(crate) struct BadBounds;

impl Layout {
    /// From nothing, or from a start, a stop and a step.
    pub fn new(bounds: &[i64]) -> Result<Self, BadBounds> {
        let &[start, stop, step] = bounds else { return Ok(Self::Logarithmic) };
        let steps =
            stop.checked_sub(start).filter(|_| step > 0).map(|width| width.div_euclid(step));
        match steps
            .and_then(|steps| usize::try_from(steps).ok())
            .filter(|&steps| steps <= BUCKETS - 3)
        {
            Some(steps) => Ok(Self::Linear { start, step, buckets: steps + 3 }),
            None => Err(BadBounds),
        }
    }

    pub fn buckets(&self) -> usize {
        if let Self::Linear { buckets, .. } = self { *buckets } else { BUCKETS }
    }

    #[inline]
    pub fn bucket(&self, sample: i64) -> usize {
        let bits = (u64::BITS - sample.unsigned_abs().leading_zeros()) as usize;
        match *self {
            Self::Logarithmic if sample < 0 => MIDDLE - bits,
            Self::Logarithmic => MIDDLE + bits,
            Self::Linear { start, .. } if sample < start => 0,
            Self::Linear { start, step, buckets } => {
                (sample.abs_diff(start) / step as u64).min(buckets as u64 - 2) as usize + 1
            }
        }
    }

    fn label(&self, bucket: usize) -> String {
        match *self {
            Self::Logarithmic if bucket < MIDDLE => (i64::MIN >> bucket).to_string(),
            Self::Logarithmic => ((1_u64 << (bucket - MIDDLE)) >> 1).to_string(),
            Self::Linear { start, step, buckets } => {
                let edge = |steps: usize| i128::from(start) + steps as i128 * i128::from(step);
                match bucket {
                    0 => format!("<{start}"),
                    _ if bucket == buckets - 1 => format!(">{}", edge(bucket - 2)),
                    _ => edge(bucket - 1).to_string(),
                }
            }
        }
    }

    /// Some count must be above 0.
    pub fn show(&self, counts: &[u64]) -> String {
        let near = |bucket: usize| {
            &counts[bucket.saturating_sub(MARGIN)..counts.len().min(bucket + MARGIN + 1)]
        };
        let is_full = |counts: &[u64]| counts.iter().any(|&count| count > 0);
        let is_shown = |&bucket: &usize| match self {
            Self::Logarithmic if bucket < MIDDLE && !is_full(&counts[..MIDDLE]) => false,
            Self::Linear { .. } if bucket == 0 || bucket == counts.len() - 1 => counts[bucket] > 0,
            _ => is_full(near(bucket)),
        };
        let shown: Vec<_> = (0..counts.len()).filter(is_shown).collect();
        let width =
            shown.iter().map(|&bucket| self.label(bucket).len()).fold("value".len(), usize::max);
        let most = counts.iter().copied().max().unwrap_or(0);
        let scale = most.div_ceil(BAR).max(1);
        let digits = most.to_string().len();
        let mut text = format!("{:>width$} |{} count\n", "value", "-".repeat(BAR as usize));
        for (position, &bucket) in shown.iter().enumerate() {
            if position > 0 && shown[position - 1] + 1 < bucket {
                let _ = writeln!(text, "{:width$} ~", "");
            }
            let label = self.label(bucket);
            let count = counts[bucket];
            let _ = writeln!(
                text,
                "{label:>width$} |{:<1$} {count:>digits$}",
                "@".repeat((count / scale) as usize),
                BAR as usize
            );
        }
        text + "\n"
    }
}
