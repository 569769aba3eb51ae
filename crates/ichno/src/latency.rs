//! `ichno latency`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, ValueEnum};
use ichno_analysis::latency::{self, Group, Options, Report};
use ichno_export::format_time;
use ichno_session::listed;
use ichno_stream::Item;
use serde::Serialize;

use crate::cases::Cases;
use crate::follow::Followed;
use crate::measure::MeasureArguments;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;
use crate::summaries::{LESSER_STATISTICS, STATISTICS, caveats, histogram, statistics};
use crate::table::{Order, Table, remark};
use crate::units::duration;
use crate::why;

/// With more groups, only the first gets its histogram without being asked.
const FEW: usize = 3;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("measure").required(true)))]
pub struct Arguments {
    #[command(flatten)]
    what: MeasureArguments,
    /// How many of each group's slowest cases to list
    #[arg(long, value_name = "COUNT", default_value = "5")]
    slowest: u16,
    /// Show every group's histogram and slowest cases
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// While the trace grows, report each second on the intervals that have ended in the last --window
    #[arg(long)]
    follow: bool,
    /// For a trace that is followed; longer intervals may lack their beginning
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::record::values::duration)]
    window: Duration,
    /// Write one JSON object; with --follow, one line for each report
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    order: Order<Key>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Key {
    Total,
    #[value(name = "self")]
    Own,
    Count,
    Min,
    Mean,
    P50,
    P90,
    P99,
    #[value(name = "p99.9", alias = "p999")]
    P999,
    Max,
    Name,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let options = Options { slowest: arguments.slowest.into(), ..arguments.what.options() };
    if arguments.selection.is_followed(arguments.follow) {
        return follow(arguments, &options);
    }
    let reader = arguments.selection.open_with_progress(arguments.what.messages())?;
    let mut notes = Notes::default();
    let mut found = latency::run(&reader, &options, &mut |item| notes.tally(&item))?;
    let remarks = arrange(&mut found, arguments);
    report::result(&found, arguments.json, |found| text(found, &remarks, arguments))?;
    notes.finish()
}

/// Sorts and limits the groups, and returns the remarks below them.
fn arrange(found: &mut Report, arguments: &Arguments) -> String {
    if let Some(key) = arguments.order.sort {
        sort(&mut found.groups, key);
    }
    // What was set aside is told of every group, shown or not.
    let remarks = remarks(found);
    arguments.order.limit(&mut found.groups, usize::MAX) + &remarks
}

#[derive(Serialize)]
struct Rolling {
    begin_ns: i64,
    end_ns: i64,
    #[serde(flatten)]
    found: Report,
}

fn follow(arguments: &Arguments, options: &Options) -> Outcome {
    let mut followed = Followed::open(&arguments.selection, false)?;
    let window_ns = i64::try_from(arguments.window.as_nanos()).unwrap_or(i64::MAX);
    let mut notes = Notes::default();
    let mut out = report::stdout()?;
    let mut due = Instant::now();
    let mut reported_until = None;
    ichno_session::catch_signals();
    while !followed.is_over() {
        followed.poll(&mut notes)?;
        let Some(end_ns) = followed.time_ns() else { continue };
        let is_due =
            followed.is_over() || (Instant::now() >= due && reported_until != Some(end_ns));
        if !is_due && !followed.is_behind() {
            continue;
        }
        let begin_ns = end_ns.saturating_sub(window_ns);
        let reader = followed.history(begin_ns.saturating_sub(window_ns))?;
        if followed.is_behind() && !followed.is_over() {
            continue;
        }
        // Each report reads the same losses again, and accounts for them itself.
        let note = &mut |item| {
            if !matches!(item, Item::Loss(_)) {
                notes.report_once(&item)
            }
        };
        match latency::run_since(&reader, options, begin_ns, note) {
            Ok(found) => out.write_all(
                rolling_text(Rolling { begin_ns, end_ns, found }, arguments)?.as_bytes(),
            )?,
            Err(error) if followed.is_over() => return Err(error.into()),
            Err(error) => note(Item::warning(format!("so far, {error}"))),
        }
        due = Instant::now() + REPORT_INTERVAL;
        reported_until = Some(end_ns);
    }
    notes.finish()
}

fn rolling_text(mut rolling: Rolling, arguments: &Arguments) -> std::io::Result<String> {
    let remarks = arrange(&mut rolling.found, arguments);
    if arguments.json {
        return Ok(serde_json::to_string(&rolling)? + "\n");
    }
    let end = format_time(rolling.end_ns, &arguments.selection.time_format());
    let window = duration(arguments.window.as_nanos());
    Ok(format!("the {window} up to {end}\n{}\n", text(&rolling.found, &remarks, arguments)))
}

fn sort(groups: &mut [Group], key: Key) {
    groups.sort_by_cached_key(|Group { summary, self_ns, shown, .. }| {
        let number = match key {
            Key::Name => return (Reverse(None), shown.clone()),
            Key::Total => Some(summary.total_ns),
            Key::Own => self_ns.or(Some(summary.total_ns)),
            Key::Count => Some(summary.count.into()),
            Key::Min => summary.min_ns.map(u128::from),
            Key::Mean => summary.mean_ns.map(u128::from),
            Key::P50 => summary.p50_ns.map(u128::from),
            Key::P90 => summary.p90_ns.map(u128::from),
            Key::P99 => summary.p99_ns.map(u128::from),
            Key::P999 => summary.p999_ns.map(u128::from),
            Key::Max => summary.max_ns.map(u128::from),
        };
        (Reverse(number), Vec::new())
    });
}

fn remarks(Report { groups, call_cost_ns, clock_error_ns, .. }: &Report) -> String {
    let rows: Vec<_> = groups.iter().map(|group| (group.shown.join(" "), &group.summary)).collect();
    let mut text = caveats(&rows);
    if let Some(error) = clock_error_ns {
        text += &remark(&format!(
            "each interval between two clocks is right within {}",
            duration(*error)
        ));
    }
    text + &probe_costs(groups, *call_cost_ns)
}

/// The remarks on what the probes cost. `fallback` is for functions without a cost of their own.
fn probe_costs(groups: &[Group], fallback: Option<u64>) -> String {
    let mut lines = Vec::new();
    let own_costs = || groups.iter().filter_map(|group| group.call_cost_ns);
    let range = own_costs().min().zip(own_costs().max());
    if let Some((least, most)) = range.or(fallback.zip(fallback)) {
        let [least, most] = [least, most].map(duration);
        let cost = if least == most { most } else { format!("{least} to {most}") };
        lines.push(format!(
            "timing a call cost the program {cost}, part of which is in each duration"
        ));
    }
    let mut too_short = Vec::new();
    let mut inflated = Vec::new();
    for group in groups {
        if group.too_short {
            too_short.push(group.shown[0].clone());
        }
        if group.mostly_probe_cost {
            let [cost, total] = [group.probe_cost_ns, group.summary.total_ns].map(duration);
            inflated.push(format!("{} (about {cost} of {total})", group.shown[0]));
        }
    }
    if !too_short.is_empty() {
        let names = listed(&too_short);
        lines.push(format!(
            "too short to time, since most calls took less than twice that: {names}"
        ));
    }
    if !inflated.is_empty() {
        lines.push(format!("mostly the cost of the probes inside them: {}", listed(&inflated)));
    }
    lines.iter().map(|line| remark(line)).collect()
}

fn text(
    Report { groups, columns, not_recorded, .. }: &Report,
    remarks: &str,
    arguments: &Arguments,
) -> String {
    let sums: &[&str] = if arguments.what.calls {
        &["total", "self"]
    } else if arguments.what.syscalls {
        &["total"]
    } else {
        &[]
    };
    let header = columns.iter().map(|name| &**name).chain(sums.iter().copied()).chain(STATISTICS);
    let rows = groups.iter().map(|Group { shown, summary, self_ns, .. }| {
        // Calls that were never timed have no total, not one of 0.
        let sum = |ns| if summary.count == 0 { "-".to_owned() } else { duration(ns) };
        let totals = [summary.total_ns, self_ns.unwrap_or(0)].map(sum).into_iter().take(sums.len());
        shown.iter().cloned().chain(totals).chain(statistics(summary))
    });
    let table = Table::new(header, columns.len(), rows).sparing(LESSER_STATISTICS).text();
    let mut sections = vec![table.unwrap_or_else(|| "no intervals\n".to_owned()) + remarks];
    let is_rolling = arguments.selection.is_followed(arguments.follow);
    let detailed = match groups.len() {
        all if arguments.details => all,
        _ if is_rolling => 0,
        all @ ..=FEW => all,
        _ => 1,
    };
    if let Some(not_recorded) = not_recorded {
        let named = groups.iter().map(|group| (group.shown.join(" "), &group.why));
        sections.push(why::summaries(named, arguments.details) + &why::missing(not_recorded));
    }
    let mut cases =
        Cases::new(&arguments.selection, &arguments.what.binary, arguments.what.messages());
    cases.is_across_threads = arguments.what.is_across_threads();
    for Group { shown, summary, why, .. } in
        groups[..detailed].iter().filter(|g| g.summary.count > 0)
    {
        let parts = columns.iter().zip(shown).map(|(name, value)| format!("{name} = {value}"));
        let title = Vec::from_iter(parts).join(", ");
        let title = if title.is_empty() { title } else { remark(&title) };
        sections.push(title + &histogram(summary));
        sections.extend(why.as_ref().map(|why| why::causes(why, arguments.details)));
        sections.extend(cases.text(summary));
    }
    if detailed < groups.len() && !is_rolling {
        sections.push("--details shows these for every group\n".to_owned());
    }
    sections.join("\n")
}
