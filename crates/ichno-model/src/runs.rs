//! Sorts the open traces into runs: the traces that one host recorded together.
//!
//! A thread's id means something only within its run.

use std::collections::HashSet;

use ichno_stream::{Producer, Reader, Trace};
use serde::{Deserialize, Serialize};

/// The traces of one session begin and end at slightly different times.
const SLACK_NS: i64 = 1_000_000_000;
/// The clocks of hosts that were traced together may differ by this much.
const SKEW_NS: i64 = 60_000_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub host: usize,
    /// Empty where the traces give none.
    pub host_name: String,
    /// That name, or else its first trace's path.
    pub host_label: String,
    /// The numbers of its traces.
    pub traces: Vec<usize>,
    /// Known only where several traces are open.
    extent: Option<(i64, i64)>,
}

pub(crate) fn find(reader: &Reader) -> Vec<Run> {
    let catalog = reader.catalog();
    let mut extents = vec![None; catalog.traces.len()];
    for stream in catalog.streams.iter().filter(|_| catalog.traces.len() > 1) {
        let extent = &mut extents[stream.trace.number];
        *extent = hull(*extent, reader.extent(stream));
    }
    let mut traces: Vec<&Trace> = catalog.traces.iter().map(|trace| &**trace).collect();
    // A trace without events comes last on its host, and joins the run before it.
    traces.sort_by_key(|trace| (trace.host, extents[trace.number].map_or(i64::MAX, |e| e.0)));

    let mut runs: Vec<Run> = Vec::new();
    let mut previous: Option<&Trace> = None;
    for trace in traces {
        let extent = extents[trace.number];
        match runs.last_mut().zip(previous) {
            Some((run, previous)) if continues(run, previous, trace, extent) => {
                run.traces.push(trace.number);
                run.extent = hull(run.extent, extent);
            }
            _ => runs.push(Run::of(trace, extent)),
        }
        previous = Some(trace);
    }
    runs
}

/// For traces that are being recorded now. A run keeps its number when more traces appear.
pub(crate) fn by_host(reader: &Reader) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for trace in &reader.catalog().traces {
        match runs.iter_mut().find(|run| run.host == trace.host) {
            Some(run) => run.traces.push(trace.number),
            None => runs.push(Run::of(trace, None)),
        }
    }
    runs
}

impl Run {
    fn of(trace: &Trace, extent: Option<(i64, i64)>) -> Self {
        Self {
            host: trace.host,
            host_name: trace.host_name().unwrap_or_default().to_owned(),
            host_label: trace.host_label(),
            traces: vec![trace.number],
            extent,
        }
    }
}

fn hull(a: Option<(i64, i64)>, b: Option<(i64, i64)>) -> Option<(i64, i64)> {
    a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).or(a).or(b)
}

fn continues(run: &Run, previous: &Trace, trace: &Trace, extent: Option<(i64, i64)>) -> bool {
    if run.host != trace.host {
        return false;
    }
    let Some(((_, end), (begin, _))) = run.extent.zip(extent) else { return true };
    if session(trace).is_some() && session(trace) == session(previous) {
        return true;
    }
    // The reader would have joined them if they were chunks, so the producer has started again.
    let uid = &trace.class().identity.uid;
    if uid.is_some() && *uid == previous.class().identity.uid {
        return false;
    }
    let are_recordings = [previous, trace].iter().all(|trace| trace.producer == Producer::Ichno);
    begin <= end.saturating_add(if are_recordings { 0 } else { SLACK_NS })
}

/// LTTng's name for the session, and the time at which it was created, or ichno's id for it.
fn session(trace: &Trace) -> Option<(&str, &str)> {
    let entry = |key| trace.class().environment_text(key);
    let of_lttng = entry("trace_name").zip(entry("trace_creation_datetime"));
    of_lttng.or(entry("ichno_recording").zip(Some("")))
}

/// Two runs that are not simply different hosts which were traced together.
pub(crate) fn separate(runs: &[Run]) -> Option<[&Run; 2]> {
    let mut by_time: Vec<_> = runs.iter().filter_map(|run| Some((run.extent?, run))).collect();
    by_time.sort_by_key(|(extent, _)| *extent);
    let &((_, mut latest), first) = by_time.first()?;
    let mut names = HashSet::from([&first.host_name]);
    let mut hosts = HashSet::from([first.host]);
    for &((begin, end), run) in &by_time[1..] {
        let is_other_host = names.insert(&run.host_name) && hosts.insert(run.host);
        if !is_other_host || begin > latest.saturating_add(SKEW_NS) {
            return Some([first, run]);
        }
        latest = latest.max(end);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(host: usize, name: &str, begin_s: i64) -> Run {
        let extent = Some((begin_s * SLACK_NS, (begin_s + 5) * SLACK_NS));
        Run {
            host,
            host_name: name.to_owned(),
            host_label: String::new(),
            traces: Vec::new(),
            extent,
        }
    }

    #[test]
    fn only_different_hosts_at_one_time_are_no_separate_runs() {
        assert!(separate(&[run(0, "a", 0), run(1, "b", 30)]).is_none());
        assert!(separate(&[run(0, "a", 0), run(1, "b", 3_600)]).is_some());
        assert!(separate(&[run(0, "a", 0), run(0, "a", 10)]).is_some());
        assert!(separate(&[run(0, "", 0), run(1, "", 0)]).is_some());
    }
}
