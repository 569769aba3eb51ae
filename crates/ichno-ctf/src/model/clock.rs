//! Clocks, and their exact conversion to nanoseconds.

use super::Identity;

const GIGA: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClockClass {
    pub id: String,
    pub identity: Identity,
    pub description: Option<String>,
    /// Cycles per second; never 0.
    pub frequency: u64,
    /// In cycles.
    pub precision: Option<u64>,
    pub offset_seconds: i128,
    pub offset_cycles: i128,
    /// Whether the origin is the Unix epoch.
    pub unix_epoch: bool,
}

impl ClockClass {
    /// A 1 GHz clock with no offset, which is also what TSDL assumes.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            identity: Identity::default(),
            description: None,
            frequency: GIGA,
            precision: None,
            offset_seconds: 0,
            offset_cycles: 0,
            unix_epoch: false,
        }
    }

    /// Moves every time by `ns`, rounded down to a cycle.
    pub fn shift(&mut self, ns: i128) {
        let giga = i128::from(GIGA);
        let frequency = i128::from(self.frequency);
        let cycles = self.offset_cycles + ns.rem_euclid(giga) * frequency / giga;
        self.offset_seconds += ns.div_euclid(giga) + cycles.div_euclid(frequency);
        self.offset_cycles = cycles.rem_euclid(frequency);
    }

    /// Nanoseconds from the origin to the clock's zero, rounded down.
    pub fn offset_ns(&self) -> i128 {
        let giga = i128::from(GIGA);
        self.offset_seconds * giga + (self.offset_cycles * giga).div_euclid(self.frequency.into())
    }
}

/// How much faster than a clock the true time runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    /// Nanoseconds gained in each nanosecond, in units of 1 / [`Drift::ONE`].
    pub rate: i64,
    /// The time at which nothing has been gained.
    pub since_ns: i64,
}

impl Drift {
    pub const ONE: i64 = 1 << 56;

    /// Rounded down, so that a later time is never corrected to before an earlier one.
    #[inline]
    pub fn gain_at(self, time_ns: i64) -> i128 {
        ((i128::from(time_ns) - i128::from(self.since_ns)) * i128::from(self.rate)) >> 56
    }
}

/// Turns cycles into nanoseconds. Offset and value are rounded down separately, as in Babeltrace.
#[derive(Clone, Copy, Debug)]
pub struct ClockScale {
    frequency: u64,
    offset_ns: i128,
    drift: Drift,
}

impl ClockScale {
    pub fn new(frequency: u64, offset_ns: i128) -> Self {
        Self { frequency, offset_ns, drift: Drift::default() }
    }

    /// The drift is applied after the offset.
    pub fn with_drift(self, drift: Drift) -> Self {
        Self { drift, ..self }
    }

    /// The number that cycles up to `i64::MAX - offset` need only be added to, at 1 GHz.
    pub fn plain_offset(self) -> Option<i64> {
        let is_plain = self.frequency == GIGA && self.drift.rate == 0;
        i64::try_from(self.offset_ns).ok().filter(|_| is_plain)
    }

    /// `None` where the time does not fit 64 bits.
    #[inline]
    pub fn to_ns(self, cycles: u64) -> Option<i64> {
        let elapsed = if self.frequency == GIGA {
            i128::from(cycles)
        } else if let Some(rest) = (cycles % self.frequency).checked_mul(GIGA) {
            // Two 64-bit divisions cost a fraction of a 128-bit one.
            i128::from(cycles / self.frequency) * i128::from(GIGA)
                + i128::from(rest / self.frequency)
        } else {
            i128::from(cycles) * i128::from(GIGA) / i128::from(self.frequency)
        };
        let time = i64::try_from(self.offset_ns + elapsed).ok()?;
        if self.drift.rate == 0 {
            return Some(time);
        }
        i64::try_from(i128::from(time) + self.drift.gain_at(time)).ok()
    }
}

/// CTF 2, "Clock value update procedure": `low` replaces the clock's low `length` bits, and a
/// smaller value means that they wrapped once.
#[inline]
pub fn extend_clock(clock: u64, low: u64, length: u32) -> u64 {
    if length >= 64 {
        return low;
    }
    clock.wrapping_add(low.wrapping_sub(clock) & ((1 << length) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microsecond_clock_is_exact_where_a_double_is_not() {
        let scale = ClockScale::new(1_000_000, 0);
        assert_eq!(scale.to_ns(1_700_000_000_098_211), Some(1_700_000_000_098_211_000));
    }

    #[test]
    fn offset_and_value_round_down_separately() {
        let clock = ClockClass { frequency: 3, offset_cycles: -1, ..ClockClass::new("c") };
        assert_eq!(ClockScale::new(3, clock.offset_ns()).to_ns(1), Some(-1));
    }

    #[test]
    fn very_fast_clocks_and_overflow() {
        assert_eq!(ClockScale::new(u64::MAX, 0).to_ns(u64::MAX - 1), Some(999_999_999));
        assert_eq!(ClockScale::new(1, 0).to_ns(u64::MAX), None);
    }

    #[test]
    fn drift_grows_from_its_origin_and_keeps_the_order() {
        let drift = Drift { rate: -Drift::ONE / 1024, since_ns: 5_000 };
        let scale = ClockScale::new(GIGA, 5_000).with_drift(drift);
        assert_eq!(scale.to_ns(0), Some(5_000));
        assert_eq!(scale.to_ns(2_048), Some(7_046));
        assert!((0..4_000).map(|cycles| scale.to_ns(cycles)).is_sorted());
    }

    #[test]
    fn short_timestamps_wrap() {
        assert_eq!(extend_clock(0x1_0000_0010, 0x10, 32), 0x1_0000_0010);
        assert_eq!(extend_clock(0x1_0000_0010, 0x0F, 32), 0x2_0000_000F);
        assert_eq!(extend_clock((1 << 27) - 1, 0, 27), 1 << 27);
        assert_eq!(extend_clock(9, 3, 64), 3);
    }
}
