//! What the page needs to lay a trace out: its extent, tracks and names.

use std::collections::BTreeMap;
use std::fmt::Display;

use ichno_analysis::walk::{CallKind, Identity};
use ichno_export::format_time;
use ichno_reader::internal::catalog;
use serde::Serializer;
use serde_json::{Value, json};

use crate::index::Index;
use crate::rows::{cpu_track, thread_track};
use crate::scan::Source;
use crate::{Options, Pair};

/// For a number that the page's numbers may not hold.
pub fn as_text<S: Serializer>(number: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(number)
}

pub fn outline(
    source: &Source,
    index: &Index,
    options: &Options,
    pair: &Option<Pair>,
    progress: Option<f64>,
) -> Value {
    let Index { world, segments, holes, .. } = index;
    let extent = segments.first().zip(segments.last()).map(|(first, last)| [first.begin, last.end]);
    let threads = world.threads.iter().zip(0..).map(|(thread, number)| {
        let activity = index.activity.get(number as usize).cloned().unwrap_or_default();
        json!({
            "track": thread_track(number),
            "depths": index.rows.depths(thread_track(number)),
            "name": thread.name,
            "host": thread.host,
            "tid": thread.tid().filter(|_| !matches!(thread.identity, Identity::Idle(_))),
            "pid": thread.pid,
            "events": activity.events,
            "traces": activity.streams,
        })
    });
    let cpus = world.cpus.iter().zip(0..).map(|(cpu, number)| {
        let streams = index.stream_cpus.iter().enumerate().filter(|(_, cpu)| **cpu == Some(number));
        json!({
            "track": cpu_track(number),
            "host": cpu.host,
            "number": cpu.number,
            "streams": streams.map(|(rank, _)| rank).collect::<Vec<_>>(),
        })
    });
    let classes: Vec<_> =
        catalog(&source.reader).classes().map(|(_, class)| class.name()).collect();
    let (mut by_name, mut calls, mut syscalls) = (BTreeMap::<_, u64>::new(), false, false);
    for ((name, count), meaning) in classes.iter().zip(&index.by_class).zip(&*source.walk.meanings)
    {
        if *count > 0 {
            *by_name.entry(name).or_default() += count;
            calls |= meaning.call_kind().is_some_and(|kind| kind != CallKind::Syscall);
            syscalls |= meaning.call_kind() == Some(CallKind::Syscall);
        }
    }
    let too_deep = (index.too_deep > 0).then(|| {
        (false, format!("{} calls lie deeper than 256, and are not drawn", index.too_deep))
    });
    let more = (holes.more_notes > 0)
        .then(|| (false, format!("and {} more; `ichno check` lists them", holes.more_notes)));
    json!({
        "progress": progress,
        "names": options.names.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "extent": extent.map(|extent| extent.map(|time| time.to_string())),
        "time": extent.map(|extent| format_time(extent[0], &options.time)),
        "events": index.counts.last().unwrap_or(&0),
        "missing": holes.total,
        "notes": holes.notes.iter().cloned().chain(more).chain(too_deep).collect::<Vec<_>>(),
        "hosts": world.hosts,
        "threads": threads.collect::<Vec<_>>(),
        "cpus": cpus.collect::<Vec<_>>(),
        "labels": world.labels,
        "classes": classes,
        "by_name": by_name.into_iter().collect::<Vec<_>>(),
        "has_calls": calls,
        "has_syscalls": syscalls,
        "pair": pair,
    })
}
