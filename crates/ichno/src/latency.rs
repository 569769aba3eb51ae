//! `ichno latency`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use ichno_analysis::distribution::{Case, Summary};
use ichno_analysis::latency::{self, Group, Measure, Options, Report};
use ichno_export::{TimeFormat, format_time};

use crate::report::{self, Notes, Outcome, counted, grouped, printable};
use crate::select::Selection;
use crate::table::table;

const BAR: u128 = 40;
/// With more groups, only the slowest gets its histogram without being asked.
const FEW: usize = 3;
/// A footnote names this many functions.
const NAMED: usize = 8;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("measure").required(true)))]
pub struct Arguments {
    /// From each EVENT (a glob) to the next of --to on the same thread, nested properly
    #[arg(long, value_name = "EVENT", group = "measure", requires = "to")]
    from: Option<String>,
    /// The event that ends an interval
    #[arg(long, value_name = "EVENT", requires = "from", conflicts_with_all = ["period", "calls", "syscalls"])]
    to: Option<String>,
    /// Pair only events in which these fields are equal; FROM=TO where their names differ
    #[arg(long = "match", value_name = "FIELD,...", value_delimiter = ',', requires = "to", conflicts_with_all = ["period", "calls", "syscalls"])]
    matching: Vec<String>,
    /// Pair on the matched fields alone
    #[arg(long, requires = "to", conflicts_with_all = ["period", "calls", "syscalls"])]
    across_threads: bool,
    /// The time between occurrences of EVENT
    #[arg(long, value_name = "EVENT", group = "measure")]
    period: Option<String>,
    /// Total and self time of each span and function
    #[arg(long, group = "measure")]
    calls: bool,
    /// A program or library that names the functions in the trace (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "period", "syscalls"])]
    binary: Vec<PathBuf>,
    /// The time in each system call, from a kernel trace
    #[arg(long, group = "measure")]
    syscalls: bool,
    /// A result for each value of these fields, or for each `thread`
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    by: Vec<String>,
    /// How many of each group's slowest cases to list
    #[arg(long, value_name = "COUNT", default_value = "5")]
    slowest: u16,
    /// Show every group's histogram and slowest cases
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { matching, across_threads, .. } = arguments;
    let measure = match (arguments.from.clone().zip(arguments.to.clone()), &arguments.period) {
        (Some((from, to)), _) => {
            Measure::Pairs { from, to, matching: matching.clone(), across_threads: *across_threads }
        }
        (_, Some(event)) => Measure::Period(event.clone()),
        _ if arguments.syscalls => Measure::Syscalls,
        _ => Measure::Calls { binaries: arguments.binary.clone() },
    };
    let options = Options {
        measure,
        by: arguments.by.clone(),
        slowest: arguments.slowest.into(),
        bucket_cases: false,
    };
    let (reader, mut notes) = (arguments.selection.open_with_progress()?, Notes::default());
    let found = latency::run(&reader, &options, &mut |item| notes.tally(&item))?;
    report::result(&found, arguments.json, |found| text(found, arguments))?;
    notes.finish()
}

pub const STATISTICS: [&str; 8] = ["count", "min", "mean", "p50", "p90", "p99", "p99.9", "max"];

pub fn statistics(s: &Summary) -> [String; 8] {
    let near = if s.percentiles_are_exact { "" } else { "~" };
    let show = |mark: &str, value: Option<u64>| {
        value.map_or("-".to_owned(), |value| format!("{mark}{}", grouped(value)))
    };
    let [p50, p90, p99, p999] =
        [s.p50_ns, s.p90_ns, s.p99_ns, s.p999_ns].map(|value| show(near, value));
    [
        grouped(s.count),
        show("", s.min_ns),
        show("", s.mean_ns),
        p50,
        p90,
        p99,
        p999,
        show("", s.max_ns),
    ]
}

/// What the reader of `summaries` must know.
pub fn caveats<'a>(summaries: impl Iterator<Item = &'a Summary> + Clone) -> String {
    let line = |count: fn(&Summary) -> u64, noun, text| {
        let total: u64 = summaries.clone().map(count).sum();
        (total > 0).then(|| format!("{} {text}\n", counted(total, noun)))
    };
    let is_near = summaries.clone().any(|summary| !summary.percentiles_are_exact);
    let lines = [
        Some(format!(
            "times are in nanoseconds{}\n",
            if is_near { "; those with ~ are within 0.1%" } else { "" }
        )),
        line(|s| s.across_loss, "interval", "set aside, for overlapping a likely loss"),
        line(|s| s.without_beginning, "end", "set aside, for having no beginning"),
        line(|s| s.without_end, "beginning", "without an end"),
        line(|s| s.in_possible_loss, "interval", "kept, though overlapping a possible loss"),
        line(|s| s.by_exception, "call", "left by an exception, and timed up to there"),
        line(|s| s.by_tail_call, "call", "left by a tail call, whose time stops at the jump"),
    ];
    lines.into_iter().flatten().collect()
}

/// How many of a function's calls did not simply return, to stand beside its name.
fn endings(summary: &Summary) -> String {
    let counts = [
        (summary.by_exception, "by exception"),
        (summary.by_tail_call, "by tail call"),
        (summary.without_end, "without an end"),
    ];
    let present = counts.into_iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = present.map(|(count, how)| format!("{} {how}", grouped(count))).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

/// The first few of `names`, and how many more there are.
fn listed(names: &[String]) -> String {
    let shown = printable(&names[..names.len().min(NAMED)].join(", "));
    match names.len().saturating_sub(NAMED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The footnotes on what the probes cost. `fallback` is for functions without a cost of their own.
fn probe_costs(groups: &[Group], fallback: Option<u64>) -> String {
    let mut text = String::new();
    let own_costs = || groups.iter().filter_map(|group| group.call_cost_ns);
    let range = own_costs().min().zip(own_costs().max());
    if let Some((least, most)) = range.or(fallback.zip(fallback)) {
        let cost = if least == most { most.to_string() } else { format!("{least} to {most}") };
        text += &format!(
            "timing a call cost the program {cost} ns, part of which is in each duration\n"
        );
    }
    let mut too_short = Vec::new();
    let mut inflated = Vec::new();
    for group in groups {
        if group.too_short {
            too_short.push(group.shown[0].clone());
        }
        if group.mostly_probe_cost {
            let [cost, total] = [group.probe_cost_ns, group.summary.total_ns].map(grouped);
            inflated.push(format!("{} (about {cost} of {total} ns)", group.shown[0]));
        }
    }
    if !too_short.is_empty() {
        let names = listed(&too_short);
        text +=
            &format!("too short to time, since most calls took less than twice that: {names}\n");
    }
    if !inflated.is_empty() {
        text += &format!("mostly the cost of the probes inside them: {}\n", listed(&inflated));
    }
    text
}

fn text(Report { groups, columns, call_cost_ns }: &Report, arguments: &Arguments) -> String {
    let sums: &[&str] = if arguments.calls {
        &["total", "self"]
    } else if arguments.syscalls {
        &["total"]
    } else {
        &[]
    };
    let any_aside = groups.iter().any(|group| group.summary.set_aside > 0);
    let header = columns
        .iter()
        .map(|name| &**name)
        .chain(sums.iter().copied())
        .chain(STATISTICS)
        .chain(any_aside.then_some("set aside"));
    let rows = groups.iter().map(|Group { shown, summary, self_ns, .. }| {
        let totals =
            [summary.total_ns, self_ns.unwrap_or(0)].map(grouped).into_iter().take(sums.len());
        let mut key = shown.clone();
        if arguments.calls {
            key[0] += &endings(summary);
        }
        key.into_iter()
            .chain(totals)
            .chain(statistics(summary))
            .chain(any_aside.then(|| grouped(summary.set_aside)))
    });
    let Some(table) = table(header, columns.len(), rows) else {
        return "no intervals\n".to_owned();
    };
    let mut sections = vec![table + &caveats(groups.iter().map(|group| &group.summary))];
    sections[0] += &probe_costs(groups, *call_cost_ns);
    let shown = if arguments.details || groups.len() <= FEW { groups.len() } else { 1 };
    for Group { shown, summary, .. } in
        groups[..shown].iter().filter(|group| group.summary.count > 0)
    {
        let title: Vec<_> =
            columns.iter().zip(shown).map(|(name, value)| format!("{name} = {value}")).collect();
        let title =
            if title.is_empty() { String::new() } else { printable(&title.join(", ")) + "\n" };
        sections.push(title + &histogram(summary));
        sections.extend(slowest(summary, &arguments.selection.time_format()));
    }
    sections.extend(
        (shown < groups.len()).then(|| "--details shows these for every group\n".to_owned()),
    );
    sections.join("\n")
}

pub fn histogram(summary: &Summary) -> String {
    let most = summary.histogram.iter().map(|bucket| bucket.count).max().unwrap_or(0).max(1);
    let rows = summary
        .histogram
        .iter()
        .map(|bucket| [bucket.from_ns, bucket.to_ns, bucket.count].map(grouped));
    let bars = summary
        .histogram
        .iter()
        .map(|bucket| "#".repeat((BAR * u128::from(bucket.count)).div_ceil(most.into()) as usize));
    let table = table(["from", "to", "count"], 0, rows).unwrap_or_default();
    let lines = table.lines().zip(std::iter::once(String::new()).chain(bars));
    lines.map(|(line, bar)| format!("{line}  {bar}").trim_end().to_owned() + "\n").collect()
}

fn left_by(case: &Case) -> &'static str {
    if case.by_exception {
        "exception"
    } else if case.by_tail_call {
        "tail call"
    } else {
        ""
    }
}

pub fn slowest(summary: &Summary, format: &TimeFormat) -> Option<String> {
    let has_threads = summary.slowest.iter().any(|case| case.tid.is_some());
    let has_endings = summary.slowest.iter().any(|case| !left_by(case).is_empty());
    let rows = summary.slowest.iter().map(|case| {
        let mut row = vec![grouped(case.duration_ns)];
        row.extend([case.begin_ns, case.end_ns].map(|time| format_time(time, format)));
        row.extend(has_threads.then(|| case.tid.map(|tid| tid.to_string()).unwrap_or_default()));
        row.extend(has_endings.then(|| left_by(case).to_owned()));
        row
    });
    let optional = [has_threads.then_some("thread"), has_endings.then_some("left by")];
    table(["slowest", "from", "to"].into_iter().chain(optional.into_iter().flatten()), 0, rows)
}
