//! Finds the line by which one clock is corrected, and how far from the truth it can be.
//!
//! A message that arrives says that the correction is at least some amount at that time, and one
//! that leaves says that it is at most some amount. The truth is one of the lines between these
//! floors and ceilings. The one that keeps furthest from all of them is taken.

use ichno_ctf::model::Drift;

/// Crystals differ by far less. It is assumed wherever the messages allow it.
const USUAL_DRIFT: i64 = Drift::ONE / 1000;
/// Even an RC oscillator stays within this.
const LARGEST_DRIFT: i64 = Drift::ONE / 10;

/// A time by the clock that is corrected, and an amount of correction.
pub(super) type Limit = (i64, i128);

/// The correction `offset + rate * (time - since)`, with the rate as in [`Drift`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Line {
    pub offset: i128,
    pub rate: i64,
    pub since: i64,
}

impl Line {
    pub fn at(self, time: i64) -> i128 {
        self.offset + Drift { rate: self.rate, since_ns: self.since }.gain_at(time)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    pub floors: Vec<Limit>,
    pub ceilings: Vec<Limit>,
}

impl Limits {
    /// The first and the last time of any limit.
    pub fn extent(&self) -> Option<(i64, i64)> {
        let times = || self.floors.iter().chain(&self.ceilings).map(|limit| limit.0);
        times().min().zip(times().max())
    }

    /// The least and the most that a line with this rate can be at `time`, times [`Drift::ONE`].
    fn room(&self, rate: i64, time: i64) -> (i128, i128) {
        let moved = |&(at, amount): &Limit| {
            (amount << 56) + i128::from(rate) * (i128::from(time) - i128::from(at))
        };
        let least = self.floors.iter().map(moved).max().unwrap_or(i128::MIN / 2);
        (least, self.ceilings.iter().map(moved).min().unwrap_or(i128::MAX / 2))
    }

    fn margin(&self, rate: i64) -> i128 {
        let (least, most) = self.room(rate, self.extent().unwrap_or_default().0);
        most - least
    }

    /// The rate that leaves the most room, and the range of the rates that leave any.
    fn rates(&self) -> (i64, Option<(i64, i64)>) {
        let best = peak(-LARGEST_DRIFT, LARGEST_DRIFT, |rate| self.margin(rate));
        if self.margin(best) < 0 {
            return (best, None);
        }
        let least = first(-LARGEST_DRIFT, best, |rate| self.margin(rate) >= 0);
        let most = first(best, LARGEST_DRIFT + 1, |rate| self.margin(rate) < 0) - 1;
        if least > USUAL_DRIFT || most < -USUAL_DRIFT {
            return (best, Some((least, most)));
        }
        // A few messages in a short time say nothing of drift.
        let is_determined = least > -USUAL_DRIFT && most < USUAL_DRIFT;
        let best = if is_determined { best } else { 0.clamp(least, most) };
        (best, Some((least.max(-USUAL_DRIFT), most.min(USUAL_DRIFT))))
    }

    fn is_one_sided(&self) -> bool {
        self.floors.is_empty() || self.ceilings.is_empty()
    }

    /// Where no line fits, this is the one that comes nearest.
    pub fn fit(&self) -> Line {
        let since = self.extent().unwrap_or_default().0;
        let rate = if self.is_one_sided() { 0 } else { self.rates().0 };
        let slope = Line { offset: 0, rate, since };
        let needed = |&(time, amount): &Limit| amount - slope.at(time);
        let least = self.floors.iter().map(needed).max();
        let most = self.ceilings.iter().map(needed).min();
        let offset = match (least, most) {
            (Some(least), Some(most)) => least.midpoint(most),
            // Nothing tells the truth, so the clock is moved no further than it must be.
            (Some(least), None) => (least + 1).max(0),
            (None, most) => most.map_or(0, |most| (most - 1).min(0)),
        };
        Line { offset, ..slope }
    }

    /// The most by which `line` can differ from the truth between these two times.
    pub fn error(&self, line: Line, (begin, end): (i64, i64)) -> Option<u64> {
        let (slowest, fastest) = self.rates().1.filter(|_| !self.is_one_sided())?;
        // The lines that fit form a convex set, so they are furthest apart at an end.
        let at = |time: i64| {
            let highest = peak(slowest, fastest, |rate| self.room(rate, time).1);
            let lowest = peak(slowest, fastest, |rate| -self.room(rate, time).0);
            let above = (self.room(highest, time).1 >> 56) + 1 - line.at(time);
            above.max(line.at(time) - (self.room(lowest, time).0 >> 56))
        };
        at(begin).max(at(end)).try_into().ok()
    }
}

/// The first number in `low..high` that `is_reached` accepts, or else `high`.
fn first(mut low: i64, mut high: i64, is_reached: impl Fn(i64) -> bool) -> i64 {
    while low < high {
        let middle = low + (high - low) / 2;
        if is_reached(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

/// Where a concave function is highest.
fn peak(low: i64, high: i64, height: impl Fn(i64) -> i128) -> i64 {
    first(low, high, |at| height(at) >= height(at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_truth_is_within_the_stated_error() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let truth = Line {
                offset: random.i128(-(1 << 61)..1 << 61),
                rate: random.i64(-USUAL_DRIFT / 5..USUAL_DRIFT / 5),
                since: 0,
            };
            let mut limits = Limits::default();
            for _ in 0..random.usize(1..60) {
                let time = random.i64(0..100_000_000_000);
                limits.floors.push((time, truth.at(time) - random.i128(50_000..300_000)));
                limits.ceilings.push((time, truth.at(time) + random.i128(50_000..300_000)));
            }
            let line = limits.fit();
            assert!(limits.floors.iter().all(|&(time, amount)| line.at(time) >= amount));
            assert!(limits.ceilings.iter().all(|&(time, amount)| line.at(time) <= amount));
            let error = limits.error(line, (0, 100_000_000_000)).unwrap();
            for time in [0, 50_000_000_000, 100_000_000_000] {
                assert!(line.at(time).abs_diff(truth.at(time)) <= error.into(), "seed {seed}");
            }
            let within = limits.error(line, limits.extent().unwrap()).unwrap();
            assert!(within < 600_000, "seed {seed}");
        }
    }

    #[test]
    fn messages_in_one_direction_give_no_bound() {
        let limits = Limits { floors: vec![(0, -5), (10, 7)], ceilings: Vec::new() };
        assert_eq!(limits.fit().offset, 8);
        assert_eq!(limits.error(limits.fit(), (0, 10)), None);
    }
}
