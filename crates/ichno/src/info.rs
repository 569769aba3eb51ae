//! `ichno info`.

use std::collections::BTreeMap;

use clap::Args;
use ichno_ctf::model::{ClockClass, EnvironmentValue, Version};
use ichno_export::{TimeFormat, format_time};
use ichno_reader::internal::{Catalog, ClassKey, Stream, StreamSummary, Trace, catalog, summarize};
use serde_json::{Map, Value, json};

use crate::report::{self, Notes, Outcome, counted, grouped};
use crate::select::Selection;
use crate::table::table;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

struct Info<'a> {
    catalog: &'a Catalog,
    total: StreamSummary,
    streams: Vec<(&'a Stream, StreamSummary)>,
    by_name: BTreeMap<&'a str, u64>,
    damage: u64,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open_with_progress()?;
    let mut notes = Notes::default();
    let summary = summarize(&reader, |item| notes.report(&item));

    let catalog = catalog(&reader);
    let mut total = StreamSummary::default();
    summary.streams.iter().for_each(|stream| total.add(stream));
    let mut by_name = BTreeMap::new();
    for ((_, class), count) in catalog.classes().zip(summary.by_class).filter(|(_, n)| *n > 0) {
        *by_name.entry(class.name()).or_default() += count;
    }
    let streams = catalog.streams.iter().map(|stream| &**stream).zip(summary.streams).collect();
    let info = Info { catalog, total, streams, by_name, damage: notes.damage };
    report::result(&info.json(), arguments.json, |_| {
        info.text(&TimeFormat::Date(arguments.selection.zone()))
    })?;
    notes.finish()
}

impl Info<'_> {
    fn clocks(&self) -> impl Iterator<Item = (&Trace, &ClockClass)> {
        let traces = self.catalog.traces.iter();
        traces.flat_map(|trace| trace.class().clocks.iter().map(move |clock| (&**trace, clock)))
    }

    fn json(&self) -> Value {
        let mut info = counts_json(&self.total);
        info["damage"] = self.damage.into();
        info["by_name"] = json!(self.by_name);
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
            object["files"] = stream.file_count().into();
            object["bytes"] = stream.bytes().into();
            object
        });
        info["streams"] = streams.collect();
        info
    }

    fn text(&self, format: &TimeFormat) -> String {
        let total = &self.total;
        let mut facts = vec![("events", grouped(total.events))];
        if let Some((begin, end)) = total.range {
            let length = end.abs_diff(begin);
            facts.push(("begin", format_time(begin, format)));
            facts.push(("end", format_time(end, format)));
            facts.push((
                "duration",
                format!("{}.{:09} s", length / 1_000_000_000, length % 1_000_000_000),
            ));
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
        let mut sections: Vec<String> =
            vec![facts.iter().map(|(name, fact)| format!("{name:15} {fact}\n")).collect()];

        let traces = self.catalog.traces.iter().map(|trace| {
            let entry = |key| trace.class().environment_text(key).unwrap_or("-").to_owned();
            [
                trace.path.display().to_string(),
                version(trace).into(),
                entry("tracer_name"),
                entry("hostname"),
            ]
        });
        sections.extend(table(["trace", "CTF", "tracer", "host"], 4, traces));
        let clocks = self.clocks().map(|(_, clock)| {
            let origin = if clock.unix_epoch { "Unix epoch" } else { "unknown" };
            [
                clock.id.clone(),
                origin.into(),
                grouped(clock.frequency),
                clock.offset_ns().to_string(),
            ]
        });
        sections.extend(table(["clock", "origin", "Hz", "offset (ns)"], 2, clocks));
        let streams = self.streams.iter().map(|(stream, counts)| {
            let path = stream.path().display();
            let name = match stream.file_count() {
                1 => path.to_string(),
                count => format!("{path} ({count} files)"),
            };
            let lost = [counts.lost_events, counts.lost_packets].map(grouped);
            let [events, packets] = lost;
            [name, grouped(stream.bytes()), grouped(counts.events), events, packets]
        });
        sections.extend(table(
            ["stream", "bytes", "events", "lost events", "lost packets"],
            1,
            streams,
        ));
        let mut names: Vec<_> = self.by_name.iter().collect();
        names.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let names = names.into_iter().map(|(name, count)| {
            [if name.is_empty() { "<unknown>" } else { name }.to_owned(), grouped(*count)]
        });
        sections.extend(table(["event", "count"], 1, names));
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
