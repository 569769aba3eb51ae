//! The arguments for traces whose bytes or clocks need help.

use clap::Args;
use ichno_model::Pairing;
use ichno_model::sync::{Correction, corrections, parse_messages, synchronize};
use ichno_session::printable;
use ichno_stream::{Reader, TimeField, parse_duration};

use crate::report::{Failure, say};
use crate::units::{counted, duration, signed_duration};

#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Clocks and captures")]
pub struct Repairs {
    /// Set the hosts' clocks to agree, by their TCP segments, ROS 2's messages, and the messages that go from the
    /// event FROM to the event TO with an equal FIELD (repeatable)
    #[arg(long, value_name = "FROM,TO,FIELD", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    sync: Vec<String>,
    /// Add DURATION, such as -80.5ms, to the times of the traces under a path or from a host
    /// (repeatable)
    #[arg(long, value_name = "TRACE=DURATION", value_parser = trace_offset)]
    trace_offset: Vec<(String, i64)>,
    /// Take each event's time from FIELD, which counts ns, us, ms, s or, say, 32768Hz
    #[arg(long, value_name = "FIELD[=UNIT]")]
    pub time_field: Option<TimeField>,
    /// Find the events again after a boot banner, a start in mid-event or lost bytes
    #[arg(long)]
    resync: bool,
}

/// For the commands whose `--from` and `--to` mean nothing else.
#[derive(Args, Default)]
#[command(next_help_heading = "Clocks and captures")]
pub struct Messages {
    /// For --sync: the event that sends a message, or several with commas
    #[arg(long, value_name = "EVENT", requires_all = ["sync", "to", "matching"])]
    from: Option<String>,
    /// For --sync: the event that receives it, for each of --from
    #[arg(long, value_name = "EVENT", requires = "from")]
    to: Option<String>,
    /// For --sync: the fields that are equal in both; FROM=TO where their names differ
    #[arg(long = "match", value_name = "FIELD,...", value_delimiter = ',', requires = "from")]
    matching: Vec<String>,
}

impl Messages {
    pub fn pairing(&self) -> Option<Pairing> {
        let (from, to) = self.from.clone().zip(self.to.clone())?;
        Some(Pairing {
            from,
            to,
            matching: self.matching.clone(),
            across_threads: true,
            fan_out: false,
        })
    }
}

fn trace_offset(text: &str) -> Result<(String, i64), ichno_stream::Error> {
    let (trace, offset) = text
        .rsplit_once('=')
        .ok_or_else(|| ichno_stream::Error::BadTraceOffset(text.to_owned()))?;
    Ok((trace.to_owned(), parse_duration(offset)?))
}

impl Repairs {
    /// As they would be typed.
    pub fn words(&self) -> Vec<String> {
        let sync = |text: &String| {
            if text.is_empty() { "--sync".to_owned() } else { format!("--sync={text}") }
        };
        let mut words = Vec::from_iter(self.sync.iter().map(sync));
        words.extend(
            self.trace_offset.iter().map(|(trace, ns)| format!("--trace-offset={trace}={ns}ns")),
        );
        words.extend(self.time_field.iter().map(|field| format!("--time-field={field}")));
        words.extend(self.resync.then(|| "--resync".to_owned()));
        words
    }

    pub fn is_synchronized(&self) -> bool {
        !self.sync.is_empty()
    }

    pub fn apply(&self, reader: Reader, messages: Option<Pairing>) -> Result<Reader, Failure> {
        let mut reader = reader.resyncing(self.resync);
        for (trace, offset) in &self.trace_offset {
            reader = reader.with_trace_offset(trace, (*offset).into())?;
        }
        if self.sync.is_empty() {
            return Ok(reader);
        }
        let mut described = Vec::from_iter(messages);
        for text in self.sync.iter().filter(|text| !text.is_empty()) {
            let pairing =
                parse_messages(text).map_err(|error| Failure::Usage(error.to_string()))?;
            if !described.contains(&pairing) {
                described.push(pairing);
            }
        }
        let reader = synchronize(reader, &described)?;
        for correction in corrections(&reader) {
            say(describe(&correction));
        }
        Ok(reader)
    }
}

fn describe(correction: &Correction) -> String {
    let Correction { host, reference, offset_ns, drift_ppb, messages, .. } = correction;
    // All digits are given, so that the offset can be passed to --trace-offset.
    let sign = if *offset_ns < 0 { '-' } else { '+' };
    let size = offset_ns.unsigned_abs();
    let offset = format!("{sign}{}.{:06} ms", size / 1_000_000, size % 1_000_000);
    let drift = match drift_ppb {
        0 => String::new(),
        _ => format!(" and {} a second", signed_duration((*drift_ppb).into())),
    };
    let [host, reference] = [host, reference].map(|name| printable(name));
    let mut text =
        format!("ichno: the clock of {host} is moved by {offset}{drift} to agree with {reference}");
    if let Some((error, at_ends)) = correction.error_ns.zip(correction.error_at_ends_ns) {
        text += &format!(
            "\n  by {}, it is then right within {} among them and {} at the trace's ends",
            counted(*messages, "message"),
            duration(error),
            duration(at_ends)
        );
    }
    text
}
