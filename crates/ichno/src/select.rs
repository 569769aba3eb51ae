//! The arguments that every reading command shares.

use std::path::PathBuf;

use clap::Args;
use ichno_export::TimeFormat;
use ichno_model::Pairing;
use ichno_stream::{Cast, OpenOptions, Reader, TimeSyntax, parse_time};
use jiff::tz::TimeZone;

use crate::repairs::Repairs;
use crate::report::{Failure, say};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Folders that hold traces, at any depth; zip or tar archives of them; perf.data files; net:// addresses
    #[arg(value_name = "TRACE", required = true, help_heading = None)]
    pub traces: Vec<PathBuf>,
    /// Only events whose name matches; `*` is any text, `?` any character (repeatable)
    #[arg(short, long = "event", value_name = "GLOB", value_delimiter = ',')]
    pub events: Vec<String>,
    /// Only events for which EXPRESSION is true, as in 'status != 200 && path =~ "^/api"'
    #[arg(long = "where", value_name = "EXPRESSION", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// Read an array of integers or bytes as numbers of TYPE, such as f64 (repeatable)
    #[arg(long, value_name = "FIELD=TYPE", value_delimiter = ',')]
    pub cast: Vec<Cast>,
    /// A file that says which events of an RTOS switch threads, wake them, and begin and end spans
    #[arg(long, value_name = "FILE")]
    pub mapping: Option<PathBuf>,
    /// Start at TIME: as printed, in RFC 3339, or in seconds
    #[arg(short, long, value_name = "TIME", allow_negative_numbers = true)]
    pub begin: Option<String>,
    /// Stop after TIME
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    pub end: Option<String>,
    /// The same as --begin and --end
    #[arg(short, long, value_name = "BEGIN,END", conflicts_with_all = ["begin", "end"])]
    #[arg(allow_hyphen_values = true)]
    pub timerange: Option<String>,
    /// Only the times at which all streams of a trace are active
    #[arg(long)]
    pub stream_intersection: bool,
    /// Print and read times in UTC, not the local time zone
    #[arg(long, help_heading = "Time")]
    pub clock_gmt: bool,
    /// Add SECONDS to every time
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, help_heading = "Time")]
    pub clock_offset: Vec<i64>,
    /// Add NS nanoseconds to every time
    #[arg(long, value_name = "NS", allow_negative_numbers = true, help_heading = "Time")]
    pub clock_offset_ns: Vec<i64>,
    #[command(flatten)]
    pub repairs: Repairs,
}

impl Selection {
    pub fn zone(&self) -> TimeZone {
        if self.clock_gmt { TimeZone::UTC } else { TimeZone::system() }
    }

    pub fn time_format(&self) -> TimeFormat {
        TimeFormat::TimeOfDay(self.zone())
    }

    /// What decides the events that are read, besides the files, the times and the mapping.
    pub fn fingerprint(&self) -> String {
        let Self { events, condition, cast, stream_intersection, repairs, .. } = self;
        format!("{events:?} {condition:?} {cast:?} {stream_intersection} {repairs:?}")
    }

    /// For work that prints nothing until it is done.
    pub fn open_with_progress(&self, messages: Option<Pairing>) -> Result<Reader, Failure> {
        self.open(false, messages).map(crate::progress::follow)
    }

    /// `cycles` says that times are printed, and so may be typed, as clock cycles. `--sync` uses the
    /// `messages` that the command's own options describe.
    pub fn open(&self, cycles: bool, messages: Option<Pairing>) -> Result<Reader, Failure> {
        let offset_ns = self.offset_ns();
        self.typed_range()?;
        let options =
            OpenOptions { casts: self.cast.clone(), time_field: self.repairs.time_field.clone() };
        let reader = Reader::open_with(&self.traces, &options)?.shifted(offset_ns);
        let reader = self.narrow(self.repairs.apply(reader, messages)?)?;
        let [begin, end] = self.range(&reader, cycles)?;
        let reader = begin.into_iter().try_fold(reader, Reader::begin)?;
        let reader = end.into_iter().try_fold(reader, Reader::end)?;
        Ok(if self.stream_intersection { reader.intersected()? } else { reader })
    }

    pub fn offset_ns(&self) -> i128 {
        let seconds = last_offset("--clock-offset", &self.clock_offset);
        seconds * 1_000_000_000 + last_offset("--clock-offset-ns", &self.clock_offset_ns)
    }

    /// The words that open the same traces, with the same times and meanings.
    pub fn words(&self) -> Vec<String> {
        let mut words = self.repairs.words();
        words.extend(self.mapping.iter().map(|path| format!("--mapping={}", path.display())));
        words.extend(self.clock_offset.last().map(|offset| format!("--clock-offset={offset}")));
        words.extend(
            self.clock_offset_ns.last().map(|offset| format!("--clock-offset-ns={offset}")),
        );
        words.extend(self.clock_gmt.then(|| "--clock-gmt".to_owned()));
        if self.traces.iter().any(|trace| trace.as_os_str().as_encoded_bytes().starts_with(b"-")) {
            words.push("--".to_owned());
        }
        words.extend(self.traces.iter().map(|trace| trace.display().to_string()));
        words
    }

    /// By names and by fields.
    pub fn narrow(&self, mut reader: Reader) -> Result<Reader, Failure> {
        if let Some(path) = &self.mapping {
            reader = reader.with_mapping(path)?;
        }
        if !self.events.is_empty() {
            reader = reader.named(&self.events)?;
        }
        if let Some(text) = &self.condition {
            reader = ichno_script::select(reader, text)?;
        }
        Ok(reader)
    }

    /// The first and the last time that the user has typed.
    pub fn range(&self, reader: &Reader, cycles: bool) -> Result<[Option<i64>; 2], Failure> {
        let typed = self.typed_range()?;
        if typed != [None, None] {
            // A trace without a clock is an error, not wrong usage.
            reader.clone().begin(i64::MIN)?;
        }
        let [begin, end] = typed.map(|text| {
            let time = parse_time(text?, &TimeSyntax { zone: self.zone(), cycles }, reader);
            Some(time.map_err(|error| Failure::Usage(error.to_string())))
        });
        let begin = begin.transpose()?;
        let end = end.transpose()?;
        if begin.zip(end).is_some_and(|(begin, end)| begin > end) {
            return Err(Failure::Usage("the time range ends before it begins".to_owned()));
        }
        Ok([begin, end])
    }

    /// Whether the traces are read while they grow, as a relay's always are.
    pub fn is_followed(&self, has_flag: bool) -> bool {
        has_flag || self.traces.iter().any(|trace| ichno_stream::is_relay(trace))
    }

    fn typed_range(&self) -> Result<[Option<&str>; 2], Failure> {
        let Some(range) = &self.timerange else {
            return Ok([self.begin.as_deref(), self.end.as_deref()]);
        };
        let (begin, end) = (range.split_once(','))
            .ok_or_else(|| Failure::Usage(format!("`{range}` is no range: write BEGIN,END")))?;
        // The brackets may be around the range, or around each time.
        Ok([begin, end].map(|time| Some(time.trim_matches(['[', ']', ' ']))))
    }
}

fn last_offset(option: &str, given: &[i64]) -> i128 {
    let last = given.last().copied().unwrap_or(0);
    if given.iter().any(|&offset| offset != last) {
        say(format_args!(
            "warning: {option} moves every trace, so only its last value, {last}, is used\n  \
             --trace-offset TRACE=DURATION moves one trace alone"
        ));
    }
    last.into()
}
