//! Decides which stretches of time a flight recorder keeps, from the occurrences that it is told of.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::output::Packets;

/// Looks at packets as they are made, and returns the times of the occurrences in them, since the epoch.
pub type Watcher = Box<dyn FnMut(&Packets) -> Vec<RangeInclusive<i64>>>;

pub struct Triggers {
    pub watcher: Watcher,
    pub before: Duration,
    pub after: Duration,
    /// The most snapshots that occurrences may take.
    pub limit: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub occurrences: u64,
    pub snapshots: u32,
    /// Occurrences that came after the limit was reached.
    pub ignored: u64,
    /// Snapshots whose beginning had been overwritten.
    pub shortened: u32,
}

pub(super) struct Windows {
    pub before_ns: u64,
    after_ns: u64,
    limit: u32,
    /// Occurrences up to this time belong to the last snapshot.
    open_until: Option<u64>,
    pub tally: Tally,
}

impl Windows {
    pub fn new(before: Duration, after: Duration, limit: u32) -> Self {
        let [before_ns, after_ns] =
            [before, after].map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX));
        Self { before_ns, after_ns, limit, open_until: None, tally: Tally::default() }
    }

    /// The times to keep for an occurrence, and whether they begin a new snapshot.
    pub fn occur(&mut self, times: RangeInclusive<u64>) -> Option<(RangeInclusive<u64>, bool)> {
        self.tally.occurrences += 1;
        let end = times.end().saturating_add(self.after_ns);
        // A burst counts once, and a steady flow cannot keep one snapshot open for ever.
        let is_new = Some(*times.end()) > self.open_until;
        if is_new && self.tally.snapshots == self.limit {
            self.tally.ignored += 1;
            return None;
        } else if is_new {
            self.tally.snapshots += 1;
            self.open_until = Some(end);
        }
        Some((times.start().saturating_sub(self.before_ns)..=end, is_new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_snapshot_and_the_limit_holds() {
        let mut windows = Windows::new(Duration::from_nanos(20), Duration::from_nanos(10), 2);
        assert_eq!(windows.occur(90..=100), Some((70..=110, true)));
        assert_eq!(windows.occur(105..=105), Some((85..=115, false)));
        assert_eq!(windows.occur(111..=111), Some((91..=121, true)));
        assert_eq!(windows.occur(500..=500), None);
        assert_eq!(
            (windows.tally.occurrences, windows.tally.snapshots, windows.tally.ignored),
            (4, 2, 1)
        );
    }
}
