//! `ichno info`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use ichno_ctf::model::{ClockClass, EnvironmentValue, Version};
use ichno_export::{TimeFormat, format_time};
use ichno_model::sync::{Correction, corrections};
use ichno_stream::{Catalog, ClassKey, Stream, StreamSummary, Trace, summarize};
use serde_json::{Map, Value, json};

use crate::repairs::Messages;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;
use crate::table::{Order, Table};
use crate::units::{bytes, counted, duration, grouped};

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    order: Order<Key>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    messages: Messages,
}

/// For the tables of streams and of events. An event's row has only a count and a name.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Key {
    #[value(alias = "events")]
    Count,
    Bytes,
    Lost,
    Name,
}

struct Info<'a> {
    catalog: &'a Catalog,
    total: StreamSummary,
    streams: Vec<(&'a Stream, StreamSummary)>,
    by_name: Vec<(&'a str, u64)>,
    damage: u64,
    skipped_bytes: u64,
    sync: Vec<Correction>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open_with_progress(arguments.messages.pairing())?;
    let mut notes = Notes::default();
    let summary = summarize(&reader, |item| notes.report(&item));

    let catalog = reader.catalog();
    let mut total = StreamSummary::default();
    for stream in summary.streams.iter() {
        total.add(stream);
    }
    let mut by_name = BTreeMap::new();
    for ((_, class), count) in catalog.classes().zip(summary.by_class).filter(|(_, n)| *n > 0) {
        *by_name.entry(class.name()).or_default() += count;
    }
    let streams = catalog.streams.iter().map(|stream| &**stream).zip(summary.streams).collect();
    let mut info = Info {
        catalog,
        total,
        streams,
        by_name: by_name.into_iter().collect(),
        damage: notes.damage,
        skipped_bytes: notes.skipped_bytes,
        sync: corrections(&reader),
    };
    let order = &arguments.order;
    if !arguments.json || order.sort.is_some() || order.top.is_some() {
        info.sort(order.sort.unwrap_or(Key::Lost));
    }
    let more =
        [order.limit(&mut info.streams, usize::MAX), order.limit(&mut info.by_name, usize::MAX)];
    let format = TimeFormat::Date(arguments.selection.zone());
    report::result(&info.json(), arguments.json, |_| info.text(&format, &more))?;
    notes.finish()
}

impl Info<'_> {
    fn sort(&mut self, key: Key) {
        if key == Key::Name {
            return self.streams.sort_by(|a, b| a.0.path().cmp(b.0.path()));
        }
        self.by_name.sort_by_key(|(_, count)| Reverse(*count));
        self.streams.sort_by_key(|(stream, counts)| {
            Reverse(match key {
                Key::Bytes => (0, 0, stream.bytes()),
                Key::Lost => (counts.lost_packets, counts.lost_events, counts.events),
                Key::Count | Key::Name => (0, 0, counts.events),
            })
        });
    }

    fn clocks(&self) -> impl Iterator<Item = (&Trace, &ClockClass)> {
        let traces = self.catalog.traces.iter();
        traces.flat_map(|trace| trace.class().clocks.iter().map(move |clock| (&**trace, clock)))
    }

    fn json(&self) -> Value {
        let mut info = counts_json(&self.total);
        info["damage"] = self.damage.into();
        if self.skipped_bytes > 0 {
            info["skipped_bytes"] = self.skipped_bytes.into();
        }
        if !self.sync.is_empty() {
            info["sync"] = json!(self.sync);
        }
        let by_name = self.by_name.iter().map(|&(name, count)| (name.to_owned(), count.into()));
        info["by_name"] = Value::Object(by_name.collect());
        let traces = self.catalog.traces.iter().map(|trace| {
            // A recording of every function has thousands of entries that describe its classes.
            let entries = trace.class().environment.iter();
            let entries = entries.filter(|(key, _)| ClassKey::parse(key).is_none());
            let environment = entries.map(|(key, value)| match value {
                EnvironmentValue::Integer(number) => (key.clone(), number_json(*number)),
                EnvironmentValue::Text(text) => (key.clone(), json!(text)),
            });
            json!({
                "path": trace.path.to_string_lossy(),
                "host": trace.host_name(),
                "ctf": version(trace),
                "uid": trace.class().identity.uid,
                "environment": environment.collect::<Map<_, _>>(),
            })
        });
        info["traces"] = traces.collect();
        let clocks = self.clocks().map(|(trace, clock)| {
            json!({
                "trace": trace.path.to_string_lossy(),
                "name": clock.id,
                "frequency": clock.frequency,
                "offset_ns": number_json(clock.offset_ns()),
                "unix_epoch": clock.unix_epoch,
            })
        });
        info["clocks"] = clocks.collect();
        let streams = self.streams.iter().map(|(stream, counts)| {
            let mut object = counts_json(counts);
            object["path"] = stream.path().to_string_lossy().into();
            object["class_id"] = stream.class_id().into();
            object["id"] = stream.id.into();
            object["cpu"] = stream.cpu.into();
            object["files"] = stream.file_count().into();
            object["bytes"] = stream.bytes().into();
            object
        });
        info["streams"] = streams.collect();
        info
    }

    fn text(&self, format: &TimeFormat, [more_streams, more_names]: &[String; 2]) -> String {
        let total = &self.total;
        let mut facts = vec![("events", grouped(total.events))];
        if let Some((begin, end)) = total.range {
            facts.push(("begin", format_time(begin, format)));
            facts.push(("end", format_time(end, format)));
            facts.push(("duration", duration(end.abs_diff(begin))));
        }
        let loss = |certain, maybe| match maybe {
            0 => grouped(certain),
            _ => format!(
                "{}, and {} that may be outside this range",
                grouped(certain),
                grouped(maybe)
            ),
        };
        facts.push(("lost events", loss(total.lost_events, total.maybe_lost_events)));
        facts.push(("lost packets", loss(total.lost_packets, total.maybe_lost_packets)));
        if total.unprobed_windows > 0 {
            let windows = counted(total.unprobed_windows, "window");
            facts.push(("unprobed", format!("{windows}, so events may be missing")));
        }
        if self.damage > 0 {
            facts.push((
                "damaged places",
                format!("{}, so events may be missing", grouped(self.damage)),
            ));
        }
        if self.skipped_bytes > 0 {
            facts.push(("skipped", counted(self.skipped_bytes, "byte")));
        }
        let mut sections: Vec<String> =
            vec![facts.iter().map(|(name, fact)| format!("{name:15} {fact}\n")).collect()];

        let traces = self.catalog.traces.iter().map(|trace| {
            let entry = |key| trace.class().environment_text(key).unwrap_or("-").to_owned();
            [
                trace.path.display().to_string(),
                version(trace).into(),
                entry("tracer_name"),
                trace.host_name().unwrap_or("-").to_owned(),
            ]
        });
        sections.extend(Table::new(["trace", "CTF", "tracer", "host"], 4, traces).text());
        let clocks = self.clocks().map(|(_, clock)| {
            let origin = if clock.unix_epoch { "Unix epoch" } else { "unknown" };
            [
                clock.id.clone(),
                origin.into(),
                grouped(clock.frequency),
                clock.offset_ns().to_string(),
            ]
        });
        sections.extend(Table::new(["clock", "origin", "Hz", "offset (ns)"], 2, clocks).text());
        let streams = self.streams.iter().map(|(stream, counts)| {
            let path = stream.path().display();
            let name = match stream.file_count() {
                1 if let Some(cpu) = stream.cpu.filter(|_| stream.shares_file()) => {
                    format!("{path} (CPU {cpu})")
                }
                1 => path.to_string(),
                count => format!("{path} ({count} files)"),
            };
            let lost = [counts.lost_events, counts.lost_packets].map(grouped);
            let [events, packets] = lost;
            [name, bytes(stream.bytes()), grouped(counts.events), events, packets]
        });
        let header = ["stream", "size", "events", "lost events", "lost packets"];
        sections.extend(Table::new(header, 1, streams).text().map(|table| table + more_streams));
        let names = self.by_name.iter().map(|&(name, count)| {
            [if name.is_empty() { "<unknown>" } else { name }.to_owned(), grouped(count)]
        });
        sections.extend(
            Table::new(["event", "count"], 1, names).text().map(|table| table + more_names),
        );
        sections.join("\n")
    }
}

fn counts_json(counts: &StreamSummary) -> Value {
    let mut object = json!({
        "events": counts.events,
        "begin_ns": counts.range.map(|range| range.0),
        "end_ns": counts.range.map(|range| range.1),
        "lost_events": number_json(counts.lost_events),
        "lost_packets": number_json(counts.lost_packets),
        "maybe_lost_events": number_json(counts.maybe_lost_events),
        "maybe_lost_packets": number_json(counts.maybe_lost_packets),
    });
    if counts.unprobed_windows > 0 {
        object["unprobed_windows"] = number_json(counts.unprobed_windows);
    }
    object
}

/// Past 64 bits, a string of digits: JSON readers would round the number.
fn number_json<T: ToString + TryInto<i64> + TryInto<u64> + Copy>(number: T) -> Value {
    let signed = TryInto::<i64>::try_into(number).map(Value::from).ok();
    let fitted = signed.or_else(|| TryInto::<u64>::try_into(number).map(Value::from).ok());
    fitted.unwrap_or_else(|| number.to_string().into())
}

fn version(trace: &Trace) -> &'static str {
    if trace.class().version == Version::Ctf1 { "1.8" } else { "2" }
}
