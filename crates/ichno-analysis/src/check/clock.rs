//! Compares each event's time with a reading of the clock that the program put in it.

use ichno_ctf::decode::View;
use ichno_ctf::model::{FieldClass, Role, Scope};
use ichno_stream::{Decoded, NO_TIME, Place, Reader, Stream, nearest};
use serde::Serialize;

use super::finding::{Finding, Suspect};
use crate::Error;

/// The events that a finding names.
const LISTED: usize = 1000;
/// A reading this near to a known origin is taken to count from it.
const NEAR_NS: i128 = 3600 * 1_000_000_000;

/// How far the events that agree are stamped after their readings.
#[derive(Debug, Default, Serialize)]
pub struct Agreement {
    pub agreeing: u64,
    pub min_ns: Option<i128>,
    pub max_ns: Option<i128>,
}

pub(super) struct Places(Vec<Option<Place>>);

pub(super) struct Reading {
    time: i64,
    value: i128,
    class: usize,
    stream: usize,
}

impl Places {
    pub fn new(reader: &Reader, name: &str) -> Result<Self, Error> {
        let integer =
            |(trace, class): (&std::sync::Arc<_>, _)| match Place::find(trace, class, name)? {
                (place, FieldClass::Integer(_)) => Some(place),
                _ => None,
            };
        let places: Vec<_> = reader.catalog().classes().map(integer).collect();
        if places.iter().all(Option::is_none) {
            let nearest = nearest(name, &reader.field_names());
            return Err(Error::NoIntegerField { name: name.to_owned(), nearest });
        }
        Ok(Self(places))
    }

    pub fn depth(&self, class: usize) -> Scope {
        Place::depth(self.0[class])
    }

    pub fn read(&self, event: &Decoded<'_>) -> Option<Reading> {
        let class = event.class_number();
        let time = event.entry.time;
        match event.get(self.0[class]?).view() {
            View::Integer(value) if time != NO_TIME && value.unsigned_abs() >> 64 == 0 => {
                Some(Reading { time, value, class, stream: event.chunk.stream.rank })
            }
            _ => None,
        }
    }
}

pub(super) struct Comparison<'a> {
    reader: &'a Reader,
    names: Vec<&'a str>,
    /// By stream: the nanoseconds after which its short timestamp wraps.
    wraps: Vec<i128>,
    /// By stream: the finding that its last event is in.
    runs: Vec<Option<usize>>,
    /// The time at which the readings are zero.
    origin: Option<i128>,
    agreement: Agreement,
}

/// A 64-bit timestamp never wraps. Its event is reported if it is off by more than half of this.
const FAR_NS: i128 = 1 << 32;

fn wrap_ns(stream: &Stream) -> Option<i128> {
    let class = stream.trace.class();
    let mut shortest = 64;
    class.streams[stream.class].event_header.as_ref()?.walk(&mut |field| {
        shortest = field
            .find_role(Role::Timestamp)
            .and_then(|time| time.bits)
            .map_or(shortest, |b| b.length.min(shortest));
    });
    (shortest < 64).then(|| {
        Some(
            ((1_000_000_000 << shortest) / i128::from(class.clock(stream.class)?.frequency)).max(1),
        )
    })?
}

impl<'a> Comparison<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        let catalog = reader.catalog();
        Self {
            reader,
            names: catalog.classes().map(|(_, class)| class.name()).collect(),
            wraps: catalog.streams.iter().map(|stream| wrap_ns(stream).unwrap_or(0)).collect(),
            runs: vec![None; catalog.streams.len()],
            origin: None,
            agreement: Agreement::default(),
        }
    }

    pub fn add(&mut self, reading: &Reading, findings: &mut Vec<Finding>) {
        let stream = &self.reader.catalog().streams[reading.stream];
        let lead = i128::from(reading.time) - reading.value;
        let origin = *self.origin.get_or_insert_with(|| {
            let zero =
                stream.trace.class().clock(stream.class).map_or(0, |clock| clock.offset_ns());
            [zero, 0].into_iter().find(|origin| (lead - origin).abs() < NEAR_NS).unwrap_or(lead)
        });
        let off_by_ns = lead - origin;
        let wrap = self.wraps[reading.stream];
        let period = if wrap > 0 { wrap } else { FAR_NS };
        let wraps = (period / 2 - off_by_ns).div_euclid(period);
        if wraps == 0 {
            let Agreement { agreeing, min_ns, max_ns } = &mut self.agreement;
            *agreeing += 1;
            *max_ns = (*max_ns).max(Some(off_by_ns));
            *min_ns = Some(min_ns.map_or(off_by_ns, |min| min.min(off_by_ns)));
            self.runs[reading.stream] = None;
            return;
        }
        let is_whole = wrap > 0 && (off_by_ns + wraps * wrap).abs() < wrap / 8;
        let wraps = i64::try_from(wraps).ok().filter(|_| is_whole);
        let run = self.runs[reading.stream]
            .filter(|&run| findings[run].wraps == wraps)
            .unwrap_or_else(|| {
                let kind = if is_whole { "wrapped-clock" } else { "wrong-clock" };
                let stream = stream.path().display().to_string();
                findings.push(Finding {
                    kind,
                    stream,
                    wraps,
                    possible: (Some(reading.time), None),
                    ..Finding::default()
                });
                findings.len() - 1
            });
        self.runs[reading.stream] = Some(run);
        let finding = &mut findings[run];
        finding.count = Some(finding.count.unwrap_or(0) + 1);
        finding.possible.1 = Some(reading.time);
        if finding.events.len() < LISTED {
            finding.events.push(Suspect {
                time_ns: reading.time,
                name: self.names[reading.class].to_owned(),
                off_by_ns,
            });
        }
    }

    pub fn finish(self, findings: &mut [Finding]) -> Agreement {
        for finding in findings.iter_mut().filter(|finding| !finding.events.is_empty()) {
            let count = finding.count.unwrap_or(0);
            let off = finding.events[0].off_by_ns;
            let way = format!("{} ns too {}", off.abs(), if off < 0 { "early" } else { "late" });
            let cause =
                finding.wraps.map_or("which is no whole number of wraps".to_owned(), |wraps| {
                    format!("which is {} of the short timestamp's wraps", wraps.abs())
                });
            let subject =
                if count == 1 { "1 event is".to_owned() } else { format!("{count} events are") };
            finding.message = format!("{}: {subject} stamped about {way}, {cause}", finding.stream);
            finding.likely = finding.possible;
        }
        self.agreement
    }
}
