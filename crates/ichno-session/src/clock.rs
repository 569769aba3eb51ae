//! Turns stamps into `CLOCK_MONOTONIC` nanoseconds.
//!
//! The kernel steers that clock, so no fixed rate holds for long. The recorder reads both clocks
//! every few milliseconds, and a stamp is placed on the line between the readings around it. All
//! threads share these lines, and they only rise, so the order of stamps is the order of times.

use std::time::Duration;

use ichno_ring::sys;
use rustix::time::{ClockId, clock_gettime};

/// Once there are twice this many recent readings, the older half is thinned.
const RECENT: usize = 2048;
/// Past this many thinned readings, every other one of the older half is dropped.
const MOST_OLD: usize = 1 << 14;
/// How far thinning may move a time.
const TOLERANCE_NS: u64 = 100;

#[derive(Clone, Copy, Debug)]
struct Reading {
    stamp: u64,
    ns: u64,
}

/// `ns + (stamp - self.stamp) × slope / 2^32`, for `length` stamps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Line {
    stamp: u64,
    length: u64,
    ns: u64,
    slope: u64,
}

impl Line {
    fn new(from: Reading, to: Reading) -> Self {
        let length = to.stamp - from.stamp;
        let slope = (u128::from(to.ns - from.ns) << 32) / u128::from(length);
        Self { stamp: from.stamp, length, ns: from.ns, slope: slope as u64 }
    }

    /// For stamps that are so much later.
    pub fn shifted(self, shift: u64) -> Self {
        Self { stamp: self.stamp.wrapping_add(shift), ..self }
    }

    /// `None` for a stamp that is not on it.
    #[inline(always)]
    pub fn time_of(&self, stamp: u64) -> Option<u64> {
        let elapsed = stamp.wrapping_sub(self.stamp);
        (elapsed < self.length)
            .then(|| self.ns + ((u128::from(elapsed) * u128::from(self.slope)) >> 32) as u64)
    }

    #[inline(always)]
    fn at(&self, stamp: u64) -> u64 {
        self.ns + ((u128::from(stamp - self.stamp) * u128::from(self.slope)) >> 32) as u64
    }
}

pub(crate) struct Clock {
    pub uses_counter: bool,
    readings: Vec<Reading>,
    /// The readings before this one are thinned.
    thinned: usize,
    line: Line,
}

impl Clock {
    pub fn new(allows_counter: bool) -> Self {
        // The kernel leaves a counter that drifts or differs between cores.
        let source = std::fs::read_to_string(
            "/sys/devices/system/clocksource/clocksource0/current_clocksource",
        );
        let uses_counter =
            allows_counter && source.is_ok_and(|name| Some(name.trim_end()) == sys::COUNTER_SOURCE);
        let mut clock =
            Self { uses_counter, readings: Vec::new(), thinned: 0, line: Line::default() };
        clock.read();
        clock
    }

    /// Takes a reading, and returns its stamp. Stamps up to that can then be converted.
    pub fn read(&mut self) -> u64 {
        if !self.uses_counter {
            return sys::monotonic_ns();
        }
        let (stamp, ns) = closest_pair(|| sys::stamp(true), sys::monotonic_ns);
        self.push(Reading { stamp, ns });
        stamp
    }

    /// The rate between the first reading and the last.
    pub fn stamps_per_ns(&self) -> f64 {
        match &self.readings[..] {
            [first, .., last] if last.ns > first.ns => {
                (last.stamp - first.stamp) as f64 / (last.ns - first.ns) as f64
            }
            _ => 1.0,
        }
    }

    /// How many stamps a duration takes. Measuring that takes a few milliseconds.
    pub fn stamps_in(&mut self, duration: Duration) -> u64 {
        std::thread::sleep(Duration::from_millis(5));
        self.read();
        (duration.as_nanos() as f64 * self.stamps_per_ns()) as u64
    }

    /// Whether a stamp is too far ahead to be a matter of cores that differ.
    pub fn is_absurd(&self, stamp: u64) -> bool {
        stamp >= sys::stamp(self.uses_counter) + 1_000_000
    }

    fn push(&mut self, reading: Reading) {
        // Arm's timer can be slower than two readings.
        if self.readings.last().is_some_and(|last| last.stamp == reading.stamp) {
            return;
        }
        // Some machines restart the TSC when they wake from sleep.
        if self.readings.last().is_some_and(|last| last.stamp > reading.stamp) {
            self.readings.clear();
            self.thinned = 0;
            self.line = Line::default();
        }
        self.readings.push(reading);
        if self.readings.len() - self.thinned >= 2 * RECENT {
            let old = self.thinned..self.thinned + RECENT;
            let mut kept = Vec::new();
            thin(&self.readings[old.start..=old.end], &mut kept);
            self.thinned += kept.len();
            self.readings.splice(old, kept);
        }
        if self.thinned > MOST_OLD {
            // Only a ring that has held an event for hours still needs these.
            let kept: Vec<_> = self.readings[..MOST_OLD / 2].iter().step_by(2).copied().collect();
            self.thinned -= MOST_OLD / 2 - kept.len();
            self.readings.splice(..MOST_OLD / 2, kept);
        }
    }

    #[inline(always)]
    pub fn ns(&mut self, stamp: u64) -> u64 {
        if let Some(time) = self.line.time_of(stamp) {
            time
        } else if self.uses_counter {
            self.find_line(stamp)
        } else {
            stamp
        }
    }

    /// The line that the last stamp was on, cut off before the stamp `end`.
    pub fn line_before(&self, end: u64) -> Line {
        if !self.uses_counter {
            return Line { stamp: 0, length: end, ns: 0, slope: 1 << 32 };
        }
        Line { length: self.line.length.min(end.saturating_sub(self.line.stamp)), ..self.line }
    }

    #[cold]
    fn find_line(&mut self, stamp: u64) -> u64 {
        let next = self.readings.partition_point(|reading| reading.stamp <= stamp);
        if next == 0 || next == self.readings.len() {
            return self.readings[next.saturating_sub(1)].ns;
        }
        self.line = Line::new(self.readings[next - 1], self.readings[next]);
        self.line.at(stamp)
    }
}

/// Keeps the readings where the line bends; the last one is left out.
fn thin(readings: &[Reading], kept: &mut Vec<Reading>) {
    let line = Line::new(readings[0], readings[readings.len() - 1]);
    let error = |index: &usize| line.at(readings[*index].stamp).abs_diff(readings[*index].ns);
    match (1..readings.len() - 1).max_by_key(error).filter(|worst| error(worst) > TOLERANCE_NS) {
        Some(worst) => {
            thin(&readings[..=worst], kept);
            thin(&readings[worst..], kept);
        }
        None => kept.push(readings[0]),
    }
}

/// Both clocks at one moment, from the attempt that was least interrupted.
fn closest_pair<T>(outer: impl Fn() -> u64, inner: impl Fn() -> T) -> (u64, T) {
    let attempt = || {
        let before = outer();
        let middle = inner();
        let after = outer();
        (after.wrapping_sub(before), (before.midpoint(after), middle))
    };
    (0..4).fold(attempt(), |best, _| std::cmp::min_by_key(best, attempt(), |(gap, _)| *gap)).1
}

/// How far ichno's own time namespace puts `CLOCK_MONOTONIC` ahead of the kernel's, in nanoseconds.
pub(crate) fn namespace_offset_ns() -> i64 {
    static OFFSET: std::sync::OnceLock<i64> = std::sync::OnceLock::new();
    *OFFSET.get_or_init(sys::clock_offset)
}

/// What to add to `CLOCK_MONOTONIC` to get the time since the epoch.
pub(crate) fn epoch_offset_ns() -> i128 {
    let (monotonic, real) = closest_pair(sys::monotonic_ns, || clock_gettime(ClockId::Realtime));
    i128::from(real.tv_sec) * 1_000_000_000 + i128::from(real.tv_nsec) - i128::from(monotonic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steered_clock_is_followed_for_hours_in_little_memory() {
        // 2.5 GHz, read every 5 ms for three hours; the rate swings by 100 ppm every 64 seconds.
        let truth = |stamp: u64| {
            let ns = stamp * 2 / 5;
            let period = 64_000_000_000;
            ns + (ns % (2 * period)).abs_diff(period) / 20_000
        };
        let mut clock =
            Clock { uses_counter: true, readings: Vec::new(), thinned: 0, line: Line::default() };
        let stamps = (1..2_160_000).map(|n| n * 12_500_000 + n % 7);
        for stamp in stamps {
            clock.push(Reading { stamp, ns: truth(stamp) + stamp % 31 });
        }
        assert!(clock.readings.len() < 10_000, "{}", clock.readings.len());
        let mut previous = 0;
        for stamp in (12_500_001..26_000_000_000_000).step_by(9_999_991) {
            let ns = clock.ns(stamp);
            assert!(ns.abs_diff(truth(stamp)) < 300 && ns >= previous, "{stamp}");
            previous = ns;
        }
    }
}
