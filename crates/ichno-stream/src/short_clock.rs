//! Timestamps of fewer than 64 bits, in streams whose packets cannot confirm a wrap.

/// A step back is less than this share of the time between two wraps.
const STEP_BACK_SHARE: u64 = 64;
/// Shorter timestamps wrap so often that any step is likely to be forward.
const SHORTEST_DOUBTED: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ShortClock {
    length: u32,
}

impl ShortClock {
    pub fn new(length: u32) -> Option<Self> {
        (1..64).contains(&length).then_some(Self { length })
    }

    /// The cycles between two wraps.
    pub fn period(self) -> u64 {
        1 << self.length
    }

    pub fn mask(self) -> u64 {
        self.period() - 1
    }

    /// The step back that a step `forward` of nearly a whole period more likely is.
    pub fn step_back(self, forward: u64) -> Option<u64> {
        let back = self.period().checked_sub(forward)?;
        (self.length >= SHORTEST_DOUBTED && back < self.period() / STEP_BACK_SHARE).then_some(back)
    }

    /// A clock value after `clock`, up to which there is neither a wrap nor a step back.
    pub fn undoubted_until(self, clock: u64) -> u64 {
        (clock | self.mask()).min(clock.saturating_add(self.period() / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_of_nearly_a_whole_period_is_a_step_back() {
        let clock = ShortClock::new(32).unwrap();
        assert_eq!(clock.step_back((1 << 32) - 200), Some(200));
        assert_eq!(clock.step_back(4_000_000_000), None);
        assert_eq!(ShortClock::new(8).unwrap().step_back(255), None);
    }

    #[test]
    fn a_step_back_across_a_wrap_is_doubted() {
        let clock = ShortClock::new(32).unwrap();
        let just_after_a_wrap = (1 << 32) + 50;
        assert!(clock.undoubted_until(just_after_a_wrap) < just_after_a_wrap + (1 << 32) - 200);
    }
}
