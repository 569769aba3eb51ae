//! What changed between the runs before and the runs after.

mod causes;
mod measure;
pub mod report;
mod runs;
mod statistics;

use std::collections::HashMap;

use ichno_stream::{Item, Notes, Reader};
pub use measure::Subject;
use measure::{Measured, measure};
use report::{Group, Report, Side, Verdict};
pub use runs::runs_in;
use statistics::{Estimate, Sides};

use crate::Error;

/// Each reader has one run.
pub fn run(sides: [&[Reader]; 2], subject: &Subject, notes: Notes<'_>) -> Result<Report, Error> {
    let mut groups: Vec<[Vec<Measured>; 2]> = Vec::new();
    let mut indexes = HashMap::new();
    let mut columns = Vec::new();
    for (side, readers) in sides.into_iter().enumerate() {
        for reader in readers {
            let found;
            (columns, found) = measure(reader, subject, notes)?;
            for own in found {
                let index = *indexes.entry(own.key.clone()).or_insert(groups.len());
                groups.resize_with(groups.len().max(index + 1), Default::default);
                groups[index][side].push(own);
            }
        }
    }
    let runs = sides.map(<[Reader]>::len);
    if let Subject::Profile = subject {
        measure::add_unsampled(&mut groups, runs);
    }
    if groups.is_empty() {
        notes(Item::warning("there is nothing to compare on either side"));
    }
    let estimates: Vec<Sides> = groups
        .iter()
        .map(|sides| sides.each_ref().map(|runs| runs.iter().map(|run| run.estimates).collect()))
        .collect();
    let mut groups: Vec<_> = groups
        .iter()
        .zip(statistics::compare(&estimates))
        .map(|(sides, compared)| {
            let first = sides.iter().flatten().next().expect("some run has it");
            let is_profile = matches!(subject, Subject::Profile);
            let [before, after] = sides.each_ref().map(|runs| side(runs, is_profile));
            let changes = compared.changes(is_profile);
            Group {
                key: first.key.clone(),
                shown: first.shown.clone(),
                verdict: match (&before, &after) {
                    (None, _) => Verdict::New,
                    (_, None) => Verdict::Gone,
                    _ => compared.verdict(),
                },
                before,
                after,
                changes,
                why: causes::compare(sides),
            }
        })
        .collect();
    let weight = |group: &Group| {
        group.changes.iter().map(|change| change.low.max(-change.high)).fold(f64::MIN, f64::max)
    };
    groups.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(weight(b).total_cmp(&weight(a))));
    let caveat = runs.contains(&1).then(|| statistics::caveat(runs));
    Ok(Report { before_runs: runs[0], after_runs: runs[1], caveat, groups, columns })
}

fn side(runs: &[Measured], is_profile: bool) -> Option<Side> {
    let count: u64 = runs.iter().map(|run| run.count).sum();
    let total_ns: u128 = runs.iter().map(|run| run.total_ns).sum();
    let mut side = Side {
        runs: Some(runs.len()).filter(|&runs| runs > 0)?,
        count,
        set_aside: runs.iter().map(|run| run.set_aside).sum(),
        ..Side::default()
    };
    let located = |index: usize| {
        statistics::locate(
            &runs.iter().filter_map(|run| run.estimates[index]).collect::<Vec<Estimate>>(),
        )
    };
    if is_profile {
        side.self_ns = Some((total_ns / runs.len() as u128) as u64);
        side.self_interval_ns = located(0).and_then(|(_, interval)| interval);
        return Some(side);
    }
    side.mean_ns = total_ns.checked_div(count.into()).map(|ns| ns as u64);
    side.max_ns = runs.iter().filter_map(|run| run.max_ns).max();
    let percentiles = [
        (&mut side.p50_ns, &mut side.p50_interval_ns),
        (&mut side.p90_ns, &mut side.p90_interval_ns),
        (&mut side.p99_ns, &mut side.p99_interval_ns),
    ];
    for (index, (value, interval)) in percentiles.into_iter().enumerate() {
        *value = located(index).map(|(ns, _)| ns);
        *interval = located(index).and_then(|(_, interval)| interval);
    }
    Some(side)
}
