//! Reduces one run to a few numbers for each of its groups.

use std::collections::HashMap;

use ichno_model::causes::Recorded;
use ichno_model::{Meaning, SliceKind, Survey};
use ichno_stream::{Notes, Reader};
use serde_json::{Map, Value};

use super::statistics::{Estimate, Estimates, of_durations, of_samples};
use crate::distribution::Summary;
use crate::latency::{self, Measure};
use crate::thinned::Thinned;
use crate::why::GroupWhy;
use crate::why::report::Row;
use crate::{Error, profile, ros2};

/// A function with fewer samples than this in every run is left out of a profile's comparison.
const FEWEST_SAMPLES: u64 = 5;

#[derive(Clone, Debug)]
pub enum Subject {
    Latency(latency::Options),
    Callbacks { why: bool },
    Profile,
}

impl Subject {
    /// What a trace is compared by when the user does not say. `calls` has the options for latency.
    pub fn usual(reader: &Reader, calls: latency::Options) -> Result<Self, Error> {
        let survey = Survey::new(reader)?;
        let has_kind =
            |kind| survey.meanings.iter().any(|meaning| meaning.call_kind() == Some(kind));
        let is_grouped = !calls.by.is_empty() || !calls.lookups.is_empty();
        Ok(if survey.meanings.iter().any(Meaning::is_callback) && !is_grouped {
            Self::Callbacks { why: calls.why }
        } else if has_kind(SliceKind::Span) || has_kind(SliceKind::Function) {
            Self::Latency(calls)
        } else if Recorded::new(&survey).samples && !is_grouped && !calls.why {
            Self::Profile
        } else if has_kind(SliceKind::Syscall) {
            Self::Latency(latency::Options { measure: Measure::Syscalls, ..calls })
        } else {
            Self::Latency(calls)
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Measured {
    pub key: Map<String, Value>,
    pub shown: Vec<String>,
    pub count: u64,
    pub set_aside: u64,
    pub total_ns: u128,
    pub max_ns: Option<u64>,
    pub estimates: Estimates,
    /// Each with the count of intervals that its means are of.
    pub causes: Vec<(Row, u64)>,
    /// For a profile: the time that one sample stands for.
    period_ns: u128,
}

/// A group of a report: its key, that key for people, its durations and their causes.
type Found = (Map<String, Value>, Vec<String>, Summary, Option<GroupWhy>);

/// Also returns what the parts of the keys are called.
pub(super) fn measure(
    reader: &Reader,
    subject: &Subject,
    notes: Notes<'_>,
) -> Result<(Vec<String>, Vec<Measured>), Error> {
    match subject {
        Subject::Latency(options) => {
            let options = latency::Options { keeps_order: true, slowest: 0, ..options.clone() };
            let report = latency::run(reader, &options, notes)?;
            let column = report.columns.iter().position(|name| name == "thread");
            let groups = report.groups.into_iter().map(|mut group| {
                // A thread has another id in each run.
                if let Some((name, column)) = group.thread_name.zip(column) {
                    group.key["thread"] = name.clone().into();
                    group.shown[column] = name;
                }
                (group.key, group.shown, group.summary, group.why)
            });
            Ok((report.columns, merged(groups)))
        }
        &Subject::Callbacks { why } => {
            let options = ros2::Options { why, keeps_order: true, ..Default::default() };
            let groups = ros2::run(reader, &options, notes)?.callbacks.into_iter().map(|own| {
                let shown = vec![own.owner.node.unwrap_or_else(|| "-".to_owned()), own.trigger];
                (own.key, shown, own.duration.summary, own.duration.why)
            });
            Ok((vec!["node".to_owned(), "callback".to_owned()], merged(groups)))
        }
        Subject::Profile => Ok((vec!["function".to_owned()], functions(reader, notes)?)),
    }
}

/// Groups with one key, such as the threads of a pool, become one.
fn merged(groups: impl Iterator<Item = Found>) -> Vec<Measured> {
    let mut indexes = HashMap::new();
    let mut all: Vec<(Measured, Vec<Summary>)> = Vec::new();
    for (key, shown, summary, why) in groups.filter(|(_, _, summary, _)| summary.count > 0) {
        let index = *indexes.entry(key.clone()).or_insert_with(|| {
            all.push((Measured { key, shown, ..Measured::default() }, Vec::new()));
            all.len() - 1
        });
        let (own, summaries) = &mut all[index];
        own.count += summary.count;
        own.set_aside += summary.set_aside;
        own.total_ns += summary.sum_ns;
        own.max_ns = own.max_ns.max(summary.max_ns);
        own.causes.extend(why.into_iter().flat_map(|why| why.rows).map(|row| (row, summary.count)));
        summaries.push(summary);
    }
    let estimate = |(own, summaries): (Measured, Vec<Summary>)| {
        let durations = Thinned::pooled(summaries.iter().map(|summary| &summary.ordered));
        let mut estimates = of_durations(&durations);
        if let [Summary { p50_ns, p90_ns, p99_ns, .. }] = summaries[..] {
            for (estimate, exact) in estimates.iter_mut().zip([p50_ns, p90_ns, p99_ns]) {
                *estimate = estimate.zip(exact).map(|(estimate, ns)| Estimate { ns, ..estimate });
            }
        }
        Measured { estimates, ..own }
    };
    all.into_iter().map(estimate).collect()
}

fn functions(reader: &Reader, notes: Notes<'_>) -> Result<Vec<Measured>, Error> {
    let table = profile::run(reader, profile::Options::default(), notes)?.whole;
    let period_ns = table.total_ns.checked_div(table.samples.into()).unwrap_or(0).max(1);
    // The two builds may lie in different files, so a function goes by its name alone.
    let mut times = std::collections::BTreeMap::<String, u128>::new();
    for function in table.functions.into_iter().filter(|function| function.self_ns > 0) {
        *times.entry(function.name).or_default() += function.self_ns;
    }
    let function = |(name, total_ns): (String, u128)| {
        let count = ((total_ns + period_ns / 2) / period_ns) as u64;
        Measured {
            key: Map::from_iter([("function".to_owned(), name.clone().into())]),
            shown: vec![name],
            count,
            total_ns,
            estimates: of_samples(count, period_ns as u64),
            period_ns,
            ..Measured::default()
        }
    };
    Ok(times.into_iter().map(function).collect())
}

/// A function that no sample of a run has hit may still have run there, for a short time.
pub(super) fn add_unsampled(groups: &mut Vec<[Vec<Measured>; 2]>, runs: [usize; 2]) {
    groups.retain(|sides| sides.iter().flatten().any(|run| run.count >= FEWEST_SAMPLES));
    for sides in groups {
        for (side, runs) in sides.iter_mut().zip(runs) {
            if let Some(first) = side.first() {
                let estimates = of_samples(0, first.period_ns as u64);
                side.resize(runs, Measured { count: 0, total_ns: 0, estimates, ..first.clone() });
            }
        }
    }
}
