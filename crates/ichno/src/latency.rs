//! `ichno latency`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use ichno_analysis::distribution::Summary;
use ichno_analysis::latency::{self, Group, Measure, Options, Report};
use ichno_export::{TimeFormat, format_time};

use crate::report::{self, Notes, Outcome, counted, grouped, printable};
use crate::select::Selection;
use crate::table::table;

const BAR: u128 = 40;
/// With more groups, only the slowest gets its histogram without being asked.
const FEW: usize = 3;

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
    ];
    lines.into_iter().flatten().collect()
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
        shown
            .iter()
            .cloned()
            .chain(totals)
            .chain(statistics(summary))
            .chain(any_aside.then(|| grouped(summary.set_aside)))
    });
    let Some(table) = table(header, columns.len(), rows) else {
        return "no intervals\n".to_owned();
    };
    let mut sections = vec![table + &caveats(groups.iter().map(|group| &group.summary))];
    if let Some(cost) = call_cost_ns {
        let names: Vec<_> =
            groups.iter().filter(|group| group.too_short).map(|group| &*group.shown[0]).collect();
        sections[0] += &(crate::patches::cost(*cost, &names) + "\n");
    }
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

pub fn slowest(summary: &Summary, format: &TimeFormat) -> Option<String> {
    let has_threads = summary.slowest.iter().any(|case| case.tid.is_some());
    let rows = summary.slowest.iter().map(|case| {
        let times = [case.begin_ns, case.end_ns].map(|time| format_time(time, format));
        [grouped(case.duration_ns)]
            .into_iter()
            .chain(times)
            .chain(case.tid.map(|tid| tid.to_string()))
    });
    table(["slowest", "from", "to"].into_iter().chain(has_threads.then_some("thread")), 0, rows)
}
