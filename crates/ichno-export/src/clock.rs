//! Times as text, from integers alone.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::buffer::{Buffer, Cursor, Literal};

pub(crate) const GIGA: u64 = 1_000_000_000;

#[derive(Clone, Debug)]
pub enum TimeFormat {
    /// `13:45:40.098211969`
    TimeOfDay(TimeZone),
    /// `2024-05-01 13:45:40.098211969`
    Date(TimeZone),
    /// `1714571140.098211969`
    Seconds,
    /// `2024-05-01T13:45:40.098211969`, in UTC
    Rfc3339,
}

pub fn format_time(time_ns: i64, format: &TimeFormat) -> String {
    let mut buffer = Buffer::default();
    Clock::new(format.clone(), "").write(&mut buffer, time_ns, |_| {});
    String::from_utf8_lossy(buffer.as_bytes()).into_owned()
}

/// Writes times, keeping the text of the current second.
pub(crate) struct Clock {
    format: TimeFormat,
    opening: String,
    /// The start of the second that `prefix` is for.
    second: Option<i64>,
    prefix: Literal,
}

impl Clock {
    /// Each time will follow `opening`.
    pub fn new(format: TimeFormat, opening: &str) -> Self {
        Self { format, opening: opening.to_owned(), second: None, prefix: Literal::default() }
    }

    /// Writes `time`, and then what `after` writes.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Buffer, time: i64, after: impl FnOnce(&mut Cursor<'_>)) {
        let fraction = match self.second.map(|second| time.wrapping_sub(second) as u64) {
            Some(fraction) if fraction < GIGA => fraction as u32,
            _ => self.enter_second(time),
        };
        out.after(
            &self.prefix,
            #[inline(always)]
            |out| {
                out.nanoseconds(fraction);
                after(out);
            },
        );
    }

    /// Sets the prefix, and returns the digits that follow it.
    #[cold]
    fn enter_second(&mut self, time: i64) -> u32 {
        let instant = Timestamp::from_nanosecond(time.into()).unwrap_or_default();
        let calendar =
            |zone: &TimeZone, pattern| zone.to_datetime(instant).strftime(pattern).to_string();
        let mut fraction = time.rem_euclid(GIGA as i64);
        self.second = (time >= 0).then(|| time - fraction);
        let text = match &self.format {
            TimeFormat::Rfc3339 => calendar(&TimeZone::UTC, "%Y-%m-%dT%H:%M:%S"),
            // As in Babeltrace, a time before the origin has no date.
            _ if time < 0 => {
                fraction = (time.unsigned_abs() % GIGA) as i64;
                format!("-{}", time.unsigned_abs() / GIGA)
            }
            TimeFormat::TimeOfDay(zone) => calendar(zone, "%H:%M:%S"),
            TimeFormat::Date(zone) => calendar(zone, "%Y-%m-%d %H:%M:%S"),
            TimeFormat::Seconds => (time as u64 / GIGA).to_string(),
        };
        self.prefix = Literal::new(format!("{}{text}.", self.opening));
        fraction as u32
    }
}
