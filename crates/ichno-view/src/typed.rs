//! A time or a range, as the user types it.

use ichno_export::TimeFormat;
use ichno_stream::{Reader, TimeSyntax, parse_duration, parse_time};
use jiff::tz::TimeZone;

use crate::error::Error;

/// A duration counts from `start`, as the ruler does. The end of a range can be `+DURATION`.
pub fn times(
    text: &str,
    start: i64,
    reader: &Reader,
    format: &TimeFormat,
) -> Result<[i64; 2], Error> {
    let zone = match format {
        TimeFormat::TimeOfDay(zone) | TimeFormat::Date(zone) => zone.clone(),
        _ => TimeZone::UTC,
    };
    let syntax = TimeSyntax { zone, cycles: false };
    // The page shows digits in groups, and this takes them back as they were copied.
    let plain = text.replace('\u{202F}', "");
    let time = |typed: &str| match parse_duration(typed) {
        Ok(distance) => start.checked_add(distance),
        // A bare number can be nanoseconds, as the details give them.
        Err(_) => parse_time(typed, &syntax, reader).ok().or_else(|| typed.trim().parse().ok()),
    };
    let both = || {
        let Some((first, last)) = plain.split_once(',').or_else(|| plain.split_once("..")) else {
            return Some([time(&plain)?; 2]);
        };
        let begin = time(first)?;
        let end = match last.trim().strip_prefix('+') {
            Some(length) => begin.checked_add(parse_duration(length).ok()?)?,
            None => time(last)?,
        };
        Some([begin.min(end), begin.max(end)])
    };
    both().ok_or_else(|| Error::BadTime(text.trim().to_owned()))
}
