//! Where the added time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::measure::Measured;
use super::report::{Cause, Why};
use crate::units::{duration, signed_duration};

/// A sentence names at most so many causes, each of at least a tenth of the change.
const NAMED: usize = 3;

pub(super) fn compare(sides: &[Vec<Measured>; 2]) -> Option<Why> {
    let counts =
        sides.each_ref().map(|runs| runs.iter().map(|run| u128::from(run.count)).sum::<u128>());
    // By the start of each cause's words: all of its words on the later side, and each side's total.
    let mut totals = BTreeMap::<&str, (&str, [u128; 2])>::new();
    for (side, runs) in sides.iter().enumerate() {
        for (row, count) in runs.iter().flat_map(|run| &run.causes) {
            let (text, sums) = totals.entry(&row.cause).or_default();
            *text = &row.text;
            sums[side] += row.mean_ns * u128::from(*count);
        }
    }
    if totals.is_empty() || counts.contains(&0) {
        return None;
    }
    let cause = |(text, [before, after]): (&str, [u128; 2])| Cause {
        cause: text.to_owned(),
        before_ns: before / counts[0],
        after_ns: after / counts[1],
    };
    let mut causes = Vec::from_iter(totals.into_values().map(cause));
    let added = |cause: &Cause| cause.after_ns as i128 - cause.before_ns as i128;
    let added_ns: i128 = causes.iter().map(added).sum();
    let sign = if added_ns < 0 { -1 } else { 1 };
    causes.sort_by_key(|cause| Reverse(sign * added(cause)));
    let named =
        causes.iter().take(NAMED).filter(|cause| 10 * sign * added(cause) >= added_ns.abs());
    let parts: Vec<_> =
        named.map(|cause| format!("{} {}", signed_duration(added(cause)), cause.cause)).collect();
    let summary = format!(
        "on average each takes {} {}: {}",
        duration(added_ns.unsigned_abs()),
        if added_ns < 0 { "less" } else { "more" },
        parts.join("; ")
    );
    Some(Why { added_ns, summary, causes })
}
