//! `ichno diff`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use ichno_analysis::diff::report::{Change, Group, Report, Side, Verdict};
use ichno_analysis::diff::{self, Subject, runs_in};
use ichno_session::listed;
use ichno_stream::Reader;

use crate::measure::MeasureArguments;
use crate::report::{self, Failure, Notes, Outcome, say};
use crate::select::Selection;
use crate::table::{Table, remark};
use crate::units::{counted, duration, grouped, signed_duration};

/// Without `--details`, so many groups are listed beside those that have changed, and so many causes.
const UNCHANGED: usize = 10;
const CAUSES: usize = 5;
/// The exit status under `--fail-slower-than`.
const SLOWER: u8 = 1;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("measure")))]
#[command(
    override_usage = "ichno diff [OPTIONS] BEFORE AFTER\n       ichno diff [OPTIONS] BEFORE... --against AFTER..."
)]
pub struct Arguments {
    /// The runs after the change, where several paths name those before it
    #[arg(long, value_name = "AFTER", num_args = 1..)]
    against: Vec<PathBuf>,
    #[command(flatten)]
    what: MeasureArguments,
    /// The durations of ROS 2's callbacks
    #[arg(long, alias = "callbacks", group = "measure", conflicts_with_all = ["by", "lookup", "binary"])]
    ros2: bool,
    /// Each function's own time, from samples
    #[arg(long, group = "measure", conflicts_with_all = ["by", "lookup", "binary", "why"])]
    profile: bool,
    /// Exit with 1 if a group is surely slower, and by more than SHARE, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = share)]
    fail_slower_than: Option<f64>,
    /// List every group, and every percentile with its interval
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Debug, thiserror::Error)]
#[error("write a percentage with its sign, such as 10%")]
struct NoPercentage;

fn share(text: &str) -> Result<f64, NoPercentage> {
    let percent =
        text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..f64::INFINITY).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or(NoPercentage)
}

pub fn run(arguments: &Arguments) -> Outcome {
    let sides = match (&arguments.selection.traces[..], &arguments.against[..]) {
        ([before, after], []) => [before, after].map(std::slice::from_ref),
        (before, after @ [_, ..]) => [before, after],
        _ => {
            return Err(Failure::Usage(
                "give two paths, each a trace or a folder of several runs, or write BEFORE... --against AFTER...".into(),
            ));
        }
    };
    let open = |traces| {
        Selection { traces, ..arguments.selection.clone() }.open(false, arguments.what.messages())
    };
    let [before, after] = sides.map(|paths| {
        paths.iter().flat_map(|path| runs_in(path)).map(open).collect::<Result<Vec<Reader>, _>>()
    });
    let [before, after] = [before?, after?];
    let options = arguments.what.options();
    let subject = if arguments.ros2 {
        Subject::Callbacks { why: options.why }
    } else if arguments.profile {
        Subject::Profile
    } else if arguments.what.is_given() {
        Subject::Latency(options)
    } else {
        Subject::usual(&before[0], options)?
    };
    let mut notes = Notes::default();
    let found = diff::run([&before, &after], &subject, &mut |item| notes.tally(&item))?;
    match report::result(&found, arguments.json, |found| text(found, arguments.details)) {
        // The gate's verdict counts even if nobody reads the report.
        Ok(()) | Err(Failure::OutputClosed) => {}
        Err(failure) => return Err(failure),
    }
    notes.finish()?;
    arguments.fail_slower_than.map_or(Ok(()), |share| gate(&found, share))
}

fn gate(report: &Report, share: f64) -> Outcome {
    if report.groups.iter().all(|group| group.changes.is_empty()) {
        return Err(Failure::Error(
            "no group has enough values on both sides, so nothing was checked".into(),
        ));
    }
    let slower = report.groups.iter().filter(|group| group.is_slower_than(share));
    let names = Vec::from_iter(slower.map(name));
    if names.is_empty() {
        return Ok(());
    }
    say(format_args!(
        "ichno: more than {}% slower: {}",
        (share * 1e6).round() / 1e4,
        listed(&names)
    ));
    Err(Failure::Status(SLOWER))
}

fn name(group: &Group) -> String {
    if group.shown.is_empty() { "the intervals".to_owned() } else { group.shown.join(" ") }
}

fn percent(share: f64) -> String {
    if share < 9.995 {
        format!("{:+.0}%", 100.0 * share)
    } else {
        format!("x{:.0}", (share + 1.0).min(1e6))
    }
}

/// A side's value of a statistic, with its interval.
fn value(side: Option<&Side>, statistic: &str) -> String {
    let (ns, interval) = side.map_or((None, None), |side| match statistic {
        "p90" => (side.p90_ns, side.p90_interval_ns),
        "p99" => (side.p99_ns, side.p99_interval_ns),
        _ => (side.p50_ns.or(side.self_ns), side.p50_interval_ns.or(side.self_interval_ns)),
    });
    let spread = ns.zip(interval).map(|(ns, [low, high])| {
        format!(" ±{:.0}%", 50.0 * high.abs_diff(low) as f64 / ns.max(1) as f64)
    });
    ns.map_or("-".to_owned(), duration) + &spread.unwrap_or_default()
}

/// The statistic that decides the verdict, or else the first.
fn deciding(group: &Group) -> Option<&Change> {
    let is_deciding = |change: &&Change| match group.verdict {
        Verdict::Slower => change.low > 0.0,
        _ => change.high < 0.0,
    };
    group.changes.iter().find(is_deciding).or(group.changes.first())
}

fn row(group: &Group, change: Option<&Change>, usual: &str) -> Vec<String> {
    let statistic = change.map_or(usual, |change| change.statistic);
    let sides = [group.before.as_ref(), group.after.as_ref()];
    let mut row = group.shown.clone();
    row.push(format!("{:?}", group.verdict).to_lowercase());
    row.push(statistic.to_owned());
    row.push(sides.map(|side| side.map_or("-".to_owned(), |side| grouped(side.count))).join(", "));
    row.extend(sides.map(|side| value(side, statistic)));
    row.push(change.map_or("-".to_owned(), |change| percent(change.change)));
    row.push(change.map_or("-".to_owned(), |change| {
        format!("{} to {}", percent(change.low), percent(change.high))
    }));
    row
}

fn text(report: &Report, shows_all: bool) -> String {
    let Report { groups, columns, .. } = report;
    let changed = groups.partition_point(|group| group.verdict < Verdict::Unclear);
    let shown = if shows_all { groups.len() } else { groups.len().min(changed + UNCHANGED) };
    let is_profile = groups
        .iter()
        .flat_map(|group| [&group.before, &group.after])
        .flatten()
        .any(|side| side.self_ns.is_some());
    let usual = if is_profile { "self" } else { "p50" };
    let mut rows = Vec::new();
    for group in &groups[..shown] {
        if shows_all && !group.changes.is_empty() {
            rows.extend(group.changes.iter().map(|change| row(group, Some(change), usual)));
        } else {
            rows.push(row(group, deciding(group), usual));
        }
    }
    let counts = if is_profile { "samples" } else { "counts" };
    let header = columns
        .iter()
        .map(String::as_str)
        .chain(["verdict", "of", counts, "before", "after", "change", "surely"]);
    let table = Table::new(header, columns.len() + 2, rows).sparing(&["counts", "samples"]).text();
    let [before, after] =
        [report.before_runs, report.after_runs].map(|runs| counted(runs as u64, "run"));
    let mut text = format!("{before} before, {after} after\n") + &table.unwrap_or_default();
    if shown < groups.len() {
        text += &format!(
            "and {} more that have not surely changed, which --details shows\n",
            groups.len() - shown
        );
    }
    let set_aside: u64 = groups
        .iter()
        .flat_map(|group| [&group.before, &group.after])
        .flatten()
        .map(|side| side.set_aside)
        .sum();
    if set_aside > 0 {
        text += &remark(&format!(
            "{} set aside, as `ichno latency` says",
            counted(set_aside, "interval")
        ));
    }
    text.extend(report.caveat.as_deref().map(remark));
    for group in &groups[..if shows_all { shown } else { changed }] {
        text.extend(causes(group, shows_all));
    }
    text
}

fn causes(group: &Group, shows_all: bool) -> Option<String> {
    let why = group.why.as_ref()?;
    let causes = why.causes.iter().take(if shows_all { usize::MAX } else { CAUSES });
    let rows = causes.clone().map(|cause| {
        let added = cause.after_ns as i128 - cause.before_ns as i128;
        [duration(cause.before_ns), duration(cause.after_ns), signed_duration(added)]
    });
    let numbers = Table::new(["before", "after", "added"], 0, rows).text()?;
    let table = crate::why::with_causes(&numbers, causes.map(|cause| &*cause.cause));
    Some(format!("\n{}{table}", remark(&format!("{}: {}", name(group), why.summary))))
}
