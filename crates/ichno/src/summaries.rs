//! A distribution of durations, as `latency` and `sched` show it.

use ichno_analysis::distribution::Summary;
use ichno_session::listed;

use crate::table::{Table, remark};
use crate::units::{counted, duration, grouped};

const BAR: u128 = 40;

pub const STATISTICS: [&str; 8] = ["count", "min", "mean", "p50", "p90", "p99", "p99.9", "max"];
/// Those that a narrow table can do without.
pub const LESSER_STATISTICS: &[&str] = &["p90", "p99.9", "min", "mean"];

pub fn statistics(summary: &Summary) -> [String; 8] {
    let exact = |value: Option<u64>| value.map_or("-".to_owned(), duration);
    let mark = if summary.percentiles_are_exact { "" } else { "~" };
    let percentile = |value| format!("{mark}{}", exact(value));
    [
        grouped(summary.count),
        exact(summary.min_ns),
        exact(summary.mean_ns),
        percentile(summary.p50_ns),
        percentile(summary.p90_ns),
        percentile(summary.p99_ns),
        percentile(summary.p999_ns),
        exact(summary.max_ns),
    ]
}

/// What the reader of a table must know. Each summary comes with the name of its row.
pub fn caveats(rows: &[(String, &Summary)]) -> String {
    let line = |count: fn(&Summary) -> u64, noun, text| {
        let mut concerned: Vec<_> = rows.iter().filter(|(_, summary)| count(summary) > 0).collect();
        concerned.sort_by_key(|(_, summary)| std::cmp::Reverse(count(summary)));
        let total: u64 = concerned.iter().map(|(_, summary)| count(summary)).sum();
        let named = concerned.iter().filter(|(name, _)| !name.is_empty());
        let names: Vec<_> =
            named.map(|(name, summary)| format!("{name} ({})", grouped(count(summary)))).collect();
        let which = if names.is_empty() { String::new() } else { format!(": {}", listed(&names)) };
        (total > 0).then(|| remark(&format!("{} {text}{which}", counted(total, noun))))
    };
    let is_near = rows.iter().any(|(_, summary)| !summary.percentiles_are_exact);
    let lines = [
        is_near.then(|| remark("percentiles with ~ are within 0.1%")),
        line(|s| s.across_loss, "interval", "set aside, for overlapping a likely loss"),
        line(|s| s.without_thread, "interval", "set aside, since the ends may be two threads'"),
        line(|s| s.without_beginning, "end", "set aside, for having no beginning"),
        line(|s| s.without_end, "beginning", "without an end"),
        line(|s| s.in_possible_loss, "interval", "kept, though overlapping a possible loss"),
        line(|s| s.across_clocks, "interval", "kept, though timed by two different clocks"),
        line(|s| s.by_exception, "call", "left by an exception, and timed up to there"),
        line(|s| s.by_tail_call, "call", "left by a tail call, whose time stops at the jump"),
    ];
    lines.into_iter().flatten().collect()
}

pub fn histogram(summary: &Summary) -> String {
    let most = summary.histogram.iter().map(|bucket| bucket.count).max().unwrap_or(0).max(1);
    let buckets = summary.histogram.iter();
    let rows = buckets.clone().map(|b| [duration(b.from_ns), duration(b.to_ns), grouped(b.count)]);
    let bars =
        buckets.map(|b| "#".repeat((BAR * u128::from(b.count)).div_ceil(most.into()) as usize));
    let table = Table::new(["from", "to", "count"], 0, rows).text().unwrap_or_default();
    let lines = table.lines().zip(std::iter::once(String::new()).chain(bars));
    lines.map(|(line, bar)| format!("{line}  {bar}").trim_end().to_owned() + "\n").collect()
}
