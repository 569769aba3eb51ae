//! Times as people type them.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::error::Error;
use crate::reader::Reader;

const GIGA: i128 = 1_000_000_000;

/// How the user sees times, which decides what a typed one means.
#[derive(Clone, Debug)]
pub struct TimeSyntax {
    pub zone: TimeZone,
    /// Times are printed as 20-digit clock cycles.
    pub cycles: bool,
}

/// Nanoseconds from the clock's origin, for a time as `ichno print` shows it, in RFC 3339, or in
/// seconds. A time of day takes its date from the trace.
pub fn parse_time(typed: &str, syntax: &TimeSyntax, reader: &Reader) -> Result<i64, Error> {
    let text = typed.trim();
    let text = text.strip_prefix('[').and_then(|t| t.strip_suffix(']')).unwrap_or(text).trim();
    reader.require_clocks()?;
    let time = if syntax.cycles
        && text.len() == 20
        && let Ok(cycles) = text.parse()
    {
        from_cycles(cycles, reader)?
    } else if let Some(time) = seconds(text) {
        time
    } else if let Ok(instant) = text.parse::<Timestamp>() {
        instant.as_nanosecond()
    } else if let Ok(local) = text.parse::<DateTime>() {
        from_local(local, &syntax.zone)?
    } else if let Some(time) = time_of_day(text) {
        from_time_of_day(time, &syntax.zone, reader)?
    } else {
        return Err(Error::BadTime(typed.to_owned()));
    };
    i64::try_from(time).map_err(|_| Error::LargeTime(typed.to_owned()))
}

/// The nanoseconds in a duration such as `250us` or `-1.5ms`, exactly.
pub fn parse_duration(typed: &str) -> Result<i64, Error> {
    const UNITS: [(&str, i128); 8] = [
        ("ns", 1),
        ("us", 1_000),
        ("µs", 1_000),
        ("μs", 1_000),
        ("ms", 1_000_000),
        ("s", GIGA),
        ("min", 60 * GIGA),
        ("h", 3_600 * GIGA),
    ];
    let scaled = UNITS.into_iter().find_map(|(name, ns)| {
        seconds(typed.trim().strip_suffix(name)?.trim_end())?.checked_mul(ns)
    });
    let scaled = scaled.filter(|scaled| scaled % GIGA == 0);
    let ns = scaled.ok_or_else(|| Error::BadDuration(typed.to_owned()))? / GIGA;
    i64::try_from(ns).map_err(|_| Error::LargeTime(typed.to_owned()))
}

fn seconds(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = format!("{whole}{fraction:0<9}");
    let is_number = fraction.len() <= 9 && digits.bytes().all(|byte| byte.is_ascii_digit());
    let time: i128 =
        digits.parse().ok().filter(|_| is_number && whole.len() + fraction.len() > 0)?;
    Some(if text.starts_with('-') { -time } else { time })
}

fn time_of_day(text: &str) -> Option<Time> {
    // An offset would be ignored, which would select the wrong events.
    let is_plain =
        text.contains(':') && text.chars().all(|c| c.is_ascii_digit() || ":.,".contains(c));
    let padding = if text.find(':') == Some(1) { "0" } else { "" };
    format!("{padding}{text}").parse().ok().filter(|_| is_plain)
}

fn from_cycles(cycles: u64, reader: &Reader) -> Result<i128, Error> {
    let streams = reader.catalog().streams.iter();
    let mut times = streams.map(|s| reader.scale(s)?.to_ns(cycles));
    let first = times.next().unwrap_or(Some(0));
    if times.any(|time| time != first) {
        return Err(Error::AmbiguousCycles);
    }
    Ok(first.map_or(i128::MAX, i128::from))
}

fn from_local(local: DateTime, zone: &TimeZone) -> Result<i128, Error> {
    let offset = match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => {
            let [before, after] = [before, after].map(|offset| {
                let minutes = offset.seconds() / 60;
                format!(
                    "{local}{}{:02}:{:02}",
                    if minutes < 0 { '-' } else { '+' },
                    minutes.abs() / 60,
                    minutes.abs() % 60
                )
            });
            return Err(Error::AmbiguousLocalTime { local, before, after });
        }
    };
    let utc = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos();
    Ok(utc - i128::from(offset.seconds()) * GIGA)
}

/// On the trace's first day; or on its second, if only then does the trace include that time.
fn from_time_of_day(time: Time, zone: &TimeZone, reader: &Reader) -> Result<i128, Error> {
    let extents = reader.catalog().streams.iter().filter_map(|stream| reader.extent(stream));
    let (begin, end) = extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let date = |ns: i64| -> Date {
        zone.to_datetime(Timestamp::from_nanosecond(ns.into()).unwrap_or_default()).date()
    };
    let first = from_local(date(begin).to_datetime(time), zone)?;
    if first >= begin.into() || date(end) == date(begin) {
        return Ok(first);
    }
    let second = from_local(date(begin).tomorrow().unwrap_or(date(end)).to_datetime(time), zone)?;
    // Outside the trace on both days, the nearer one is meant.
    Ok(if second - i128::from(end) < i128::from(begin) - first { second } else { first })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_exact() {
        let ns = |text| parse_duration(text).ok();
        assert_eq!(ns("-80.570001ms"), Some(-80_570_001));
        assert_eq!(ns("+250 µs"), Some(250_000));
        assert_eq!(ns("1700000000.000000001s"), Some(1_700_000_000_000_000_001));
        for wrong in ["5", "ms", "0.5ns", "1e3us", "9999999999h"] {
            assert_eq!(ns(wrong), None, "{wrong}");
        }
    }
}
