//! What the page needs to lay a trace out: its extent, tracks and names.

use std::collections::BTreeMap;

use ichno_export::format_time;
use ichno_model::SliceKind;
use serde::Serialize;
use serde_json::{Value, json};

use crate::index::Index;
use crate::options::{Options, Pair};
use crate::rows::{cpu_track, thread_track};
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
    depths: [usize; 5],
    name: &'a str,
    host: u32,
    tid: Option<u32>,
    pid: Option<u32>,
    events: u64,
    traces: &'a [u32],
}

pub fn outline<'a>(
    source: &Source,
    index: &'a Index,
    options: &Options,
    pair: &Option<Pair>,
    progress: Option<f64>,
) -> Outline<'a> {
    let Index { segments, losses, .. } = index;
    let entities = index.entities();
    let extent = segments.first().zip(segments.last()).map(|(first, last)| [first.begin, last.end]);
    let threads = entities.threads.iter().zip(0..).map(|(thread, number)| {
        let activity = index.activity.get(number as usize);
        ThreadTrack {
            track: thread_track(number),
            depths: index.rows.depths(thread_track(number)),
            name: thread.name(),
            host: thread.run,
            tid: thread.tid().filter(|_| !thread.is_idle()),
            pid: thread.pid,
            events: activity.map_or(0, |activity| activity.events),
            traces: activity.map_or(&[], |activity| &activity.streams),
        }
    });
    let cpus = entities.cpus.iter().zip(0..).map(|(cpu, number)| {
        let streams = index.stream_cpus.iter().enumerate().filter(|(_, cpu)| **cpu == Some(number));
        json!({
            "track": cpu_track(number),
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
    let too_deep = (index.too_deep > 0).then(|| {
        (
            false,
            format!(
                "{} slices lie deeper than 256, or overlap too many others, and are not drawn",
                index.too_deep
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
        "missing": losses.total,
        "notes": losses.notes.iter().cloned().chain(more).chain(too_deep).collect::<Vec<_>>(),
        "hosts": entities.runs.iter().map(|run| &run.host_label).collect::<Vec<_>>(),
        "cpus": cpus.collect::<Vec<_>>(),
        "labels": entities.labels,
        "classes": classes,
        "by_name": by_name.into_iter().collect::<Vec<_>>(),
        "has_calls": calls,
        "has_syscalls": syscalls,
        "pair": pair,
    });
    Outline { rest, threads: threads.collect() }
}
