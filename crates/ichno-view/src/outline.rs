//! What the page needs to lay a trace out: its extent, tracks and names.

use std::collections::BTreeMap;

use ichno_export::format_time;
use ichno_model::{Entities, SliceKind, Source as Interrupt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::index::Index;
use crate::options::{Options, Pair};
use crate::rows::{Depths, Kind, cpu_track, thread_track};
use crate::scan::Source;

/// A trace can have tens of thousands of threads, so they are not first made into JSON values.
#[derive(Serialize)]
pub struct Outline<'a> {
    #[serde(flatten)]
    rest: Value,
    threads: Vec<ThreadTrack<'a>>,
}

#[derive(Serialize)]
struct ThreadTrack<'a> {
    track: u32,
    depths: Depths,
    /// By pairing: its rows.
    pairs: Vec<usize>,
    /// Its last name and, if it has had others, each with the time from which it held.
    name: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    names: Vec<(String, &'a str)>,
    host: u32,
    tid: Option<u32>,
    pid: Option<u32>,
    events: u64,
    /// Only to sort by.
    cpu_time: f32,
    traces: &'a [u32],
}

/// A host's name, with its first trace's where the host has several runs.
fn run_names(source: &Source, entities: &Entities) -> Vec<String> {
    let name = |run: &ichno_model::Run| {
        let is_alone =
            entities.runs.iter().filter(|other| other.host_label == run.host_label).count() == 1;
        let path = source.reader.catalog().traces[run.traces[0]].path.display();
        if is_alone { run.host_label.clone() } else { format!("{}: {path}", run.host_label) }
    };
    entities.runs.iter().map(name).collect()
}

/// Those of ROS 2 that have run.
fn callbacks(source: &Source, index: &Index) -> Vec<Value> {
    let all = source.survey.ros2_callbacks().zip(0..);
    let shown = all.filter(|(_, track)| index.rows.depths(*track)[Kind::Callbacks as usize] > 0);
    let described = shown.map(|((callback, label), track)| {
        json!({
            "track": track,
            "label": label,
            "node": callback.node,
            "trigger": callback.trigger(),
            "host": callback.process.run,
            "pid": callback.process.pid,
        })
    });
    described.collect()
}

/// Each pairing comes with its own index.
pub fn outline<'a>(
    source: &Source,
    index: &'a Index,
    options: &Options,
    pairs: &[(&Pair, &Index)],
    progress: Option<f64>,
) -> Outline<'a> {
    let Index { segments, losses, .. } = index;
    let entities = index.entities();
    let extent = segments.first().zip(segments.last()).map(|(first, last)| [first.begin, last.end]);
    let threads = entities.threads.iter().zip(0..).map(|(thread, number)| {
        let activity = index.activity.get(number as usize);
        let names = thread.names.iter().filter(|_| thread.names.len() > 1);
        ThreadTrack {
            track: thread_track(number),
            depths: index.rows.depths(thread_track(number)),
            pairs: pairs
                .iter()
                .map(|(_, own)| own.rows.depths(thread_track(number))[Kind::Pairs as usize])
                .collect(),
            name: thread.name(),
            names: names.map(|(since, name)| (since.to_string(), &**name)).collect(),
            host: thread.run,
            tid: thread.tid().filter(|_| !thread.is_idle()),
            pid: thread.pid,
            events: activity.map_or(0, |activity| activity.events),
            cpu_time: activity.map_or(0.0, |activity| activity.cpu_ns as f32),
            traces: activity.map_or(&[], |activity| &activity.streams),
        }
    });
    let cpus = entities.cpus.iter().zip(0..).map(|(cpu, number)| {
        let streams = index.stream_cpus.iter().enumerate().filter(|(_, cpu)| **cpu == Some(number));
        json!({
            "track": cpu_track(number),
            "depths": index.rows.depths(cpu_track(number)),
            "host": cpu.run,
            "number": cpu.number,
            "streams": streams.map(|(rank, _)| rank).collect::<Vec<_>>(),
        })
    });
    let classes: Vec<_> =
        source.reader.catalog().classes().map(|(_, class)| class.name()).collect();
    let mut by_name = BTreeMap::<_, u64>::new();
    let mut calls = false;
    let mut syscalls = false;
    for ((name, count), meaning) in classes.iter().zip(&index.by_class).zip(&source.survey.meanings)
    {
        if *count > 0 {
            *by_name.entry(name).or_default() += count;
            calls |= meaning.call_kind().is_some_and(|kind| kind != SliceKind::Syscall);
            syscalls |= meaning.call_kind() == Some(SliceKind::Syscall);
        }
    }
    let too_deep = pairs.iter().map(|(_, own)| own.too_deep).sum::<u64>() + index.too_deep;
    let too_deep = (too_deep > 0).then(|| {
        (
            false,
            format!(
                "{too_deep} slices lie deeper than 256, or overlap too many others, and are not drawn"
            ),
        )
    });
    let more = (losses.more_notes > 0)
        .then(|| (false, format!("and {} more; `ichno check` lists them", losses.more_notes)));
    let rest = json!({
        "progress": progress,
        "names": options.names.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "extent": extent.map(|extent| extent.map(|time| time.to_string())),
        "time": extent.map(|extent| format_time(extent[0], &options.time)),
        "events": index.counts.last().unwrap_or(&0),
        "missing": losses.total.json(),
        "notes": losses.notes.iter().cloned().chain(more).chain(too_deep).collect::<Vec<_>>(),
        "hosts": entities.runs.iter().map(|run| &run.host_label).collect::<Vec<_>>(),
        "runs": run_names(source, entities),
        "callbacks": callbacks(source, index),
        "interrupts": Interrupt::ALL.map(Interrupt::name),
        "functions": Vec::from_iter(source.stacks.functions.iter().map(|own| &own.name)),
        "has_ros2": source.survey.ros2_graph().is_some(),
        "cpus": cpus.collect::<Vec<_>>(),
        "labels": entities.labels,
        "classes": classes,
        "by_name": by_name.into_iter().collect::<Vec<_>>(),
        "has_calls": calls,
        "has_syscalls": syscalls,
        "pairs": Vec::from_iter(pairs.iter().map(|(pair, _)| pair)),
    });
    Outline { rest, threads: threads.collect() }
}
