//! The values that the options of recordings take.

use std::time::Duration;

use ichno_control::Slow;
use ichno_ctf::model::LOG_LEVELS;

#[derive(Debug, thiserror::Error)]
pub enum BadValue {
    #[error("write a number and its unit: ns, us, ms, s, m or h")]
    Duration,
    #[error("the levels are {}", LOG_LEVELS.join(", "))]
    LogLevel,
    #[error("write a share of one core, such as 5%, or `off`")]
    Share,
}

pub fn size(text: &str) -> Result<u64, parse_size::Error> {
    // As in LTTng, K is 1,024.
    parse_size::Config::new().with_binary().parse_size(text)
}

pub fn duration(text: &str) -> Result<Duration, BadValue> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or(BadValue::Duration)
}

/// Takes LTTng's spellings and numbers too.
pub fn log_level(text: &str) -> Result<u8, BadValue> {
    let name = text.to_ascii_lowercase();
    let name = name
        .trim_start_matches("lttng_ust_tracepoint_loglevel_")
        .trim_start_matches("trace_")
        .replace('_', ":");
    let name = match &*name {
        "emerg" => "emergency",
        "crit" => "critical",
        "err" => "error",
        "warn" => "warning",
        name => name,
    };
    let level = LOG_LEVELS.iter().position(|known| *known == name).or(name.parse().ok());
    let level = level.filter(|&level| level < LOG_LEVELS.len());
    level.map(|level| level as u8).ok_or(BadValue::LogLevel)
}

pub fn slow(text: &str) -> Result<Slow, BadValue> {
    let (glob, longest) =
        text.rsplit_once('=').map_or((None, text), |(glob, time)| (Some(glob.to_owned()), time));
    Ok(Slow { glob, longest: duration(longest)? })
}

/// The time in each second; `None` for no limit.
#[derive(Clone, Copy)]
pub struct Share(pub Option<Duration>);

pub fn share(text: &str) -> Result<Share, BadValue> {
    if text == "off" {
        return Ok(Share(None));
    }
    let percent = text
        .strip_suffix('%')
        .unwrap_or(text)
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|&percent| percent > 0.0);
    let time = percent.and_then(|percent| Duration::try_from_secs_f64(percent / 100.0).ok());
    time.map(|time| Share(Some(time))).ok_or(BadValue::Share)
}
