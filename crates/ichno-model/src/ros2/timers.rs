//! When a timer was due. No event says so, but `rcl` keeps to whole periods from the timer's creation.

/// The event of a timer's creation comes up to this much later than the time that it counts from.
const CREATION_NS: i64 = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Firing {
    Due {
        time: i64,
        missed: u64,
    },
    Early,
    /// It is the first in the trace, long after the timer was made.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    period: i64,
    due: i64,
    /// The time of its last firing, and whether that skipped a period.
    pub last: Option<(i64, bool)>,
}

impl Schedule {
    /// A timer without a period is always due.
    pub fn new(created: i64, period: i64) -> Option<Self> {
        (period > 0).then(|| Self { period, due: created.saturating_add(period), last: None })
    }

    pub fn fire(&mut self, time: i64) -> Firing {
        let Self { period, mut due, last } = *self;
        // `rcl` decides what to skip a little before the callback begins.
        if time < due && last.is_some_and(|(_, has_skipped)| has_skipped) {
            due = due.saturating_sub(period);
        }
        let is_early = time < due.saturating_sub(CREATION_NS.min(period / 2));
        due = due.min(time);
        let missed = time.abs_diff(due) / period as u64;
        self.due =
            due.saturating_add_unsigned(missed.saturating_add(1).saturating_mul(period as u64));
        self.last = Some((time, missed > 0));
        if is_early {
            Firing::Early
        } else if last.is_none() && missed > 0 {
            Firing::Unknown
        } else {
            Firing::Due { time: due, missed }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_firing_skips_whole_periods_and_an_early_one_starts_anew() {
        const MS: i64 = 1_000_000;
        let mut schedule = Schedule::new(0, 10 * MS).unwrap();
        let due = |time, missed| Firing::Due { time: time * MS, missed };
        let firings = [11, 45, 50, 53, 64].map(|time| schedule.fire(time * MS));
        assert_eq!(firings, [due(10, 0), due(20, 2), due(50, 0), Firing::Early, due(63, 0)]);
        assert_eq!(Schedule::new(0, MS).unwrap().fire(500 * MS), Firing::Unknown);
    }
}
