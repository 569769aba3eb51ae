//! `ichno check`.

use std::cmp::Reverse;

use clap::{Args, ValueEnum};
use ichno_analysis::check::{self, Finding, Report};
use ichno_export::{TimeFormat, format_time};

use crate::repairs::Messages;
use crate::report::{self, Failure, Notes, Outcome};
use crate::select::Selection;
use crate::table::{Order, WIDTH, remark};
use crate::units::{counted, signed_duration};

/// So few findings are listed without being asked for.
const FEW: usize = 3;
/// The kinds that make events wrong or hide an unknown number come before those that are counted.
const GRAVEST_FIRST: [&str; 9] = [
    "damage",
    "time-backwards",
    "wrapped-clock",
    "wrong-clock",
    "unfinished",
    "unprobed",
    "counter-reset",
    "lost-packets",
    "discarded-events",
];

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Compare each event's time with this field, in which the program put nanoseconds
    #[arg(long, value_name = "FIELD")]
    clock_field: Option<String>,
    /// List every finding
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    order: Order<Key>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    messages: Messages,
}

#[derive(Clone, Copy, ValueEnum)]
enum Key {
    /// How much is missing
    Count,
    /// The earliest first
    Time,
    /// The stream's
    Name,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open_with_progress(arguments.messages.pairing())?;
    let mut notes = Notes::default();
    let mut found =
        check::run(&reader, arguments.clock_field.as_deref(), &mut |item| notes.report(&item))?;
    let is_sound = found.findings.is_empty();
    match arguments.order.sort {
        None if arguments.json => {}
        None | Some(Key::Count) => found.findings.sort_by_key(|finding| Reverse(finding.count)),
        Some(Key::Time) => found.findings.sort_by_key(|finding| finding.possible),
        Some(Key::Name) => found.findings.sort_by(|a, b| a.stream.cmp(&b.stream)),
    }
    if arguments.json {
        arguments.order.limit(&mut found.findings, usize::MAX);
    }
    match report::result(&found, arguments.json, |found| text(found, arguments)) {
        Ok(()) | Err(Failure::OutputClosed) if !is_sound => Err(Failure::Status(1)),
        outcome => outcome,
    }
}

fn text(report: &Report, arguments: &Arguments) -> String {
    let Report { events, findings, advice, clock_field } = report;
    let mut lines = vec![match findings.len() {
        0 => format!("{}, and nothing is missing or damaged", counted(*events, "event")),
        _ => format!(
            "{}, with {}",
            counted(*events, "event"),
            counted(findings.len() as u64, "finding")
        ),
    }];
    let mut kinds: Vec<_> = findings.iter().map(|finding| finding.kind).collect();
    let gravity = |kind: &str| GRAVEST_FIRST.iter().position(|grave| *grave == kind);
    kinds.sort_by_key(|&kind| (gravity(kind).unwrap_or(usize::MAX), kind));
    kinds.dedup();
    let format = arguments.selection.time_format();
    let mut has_more = false;
    for kind in kinds {
        let all: Vec<_> = findings.iter().filter(|finding| finding.kind == kind).collect();
        lines.push(headline(kind, &all));
        let shown = if let Some(top) = arguments.order.top {
            top
        } else if arguments.details || arguments.order.sort.is_some() {
            all.len()
        } else if all.len() <= FEW {
            FEW
        } else {
            0
        };
        has_more |= shown < all.len()
            || all.iter().any(|finding| finding.events.len() > FEW && !arguments.details);
        lines.extend(
            all.iter().take(shown).flat_map(|finding| details(finding, arguments.details, &format)),
        );
    }
    if let Some(clock) = clock_field {
        let range = clock.min_ns.zip(clock.max_ns).map(|(min, max)| {
            format!(", which they follow by {} to {}", signed_duration(min), signed_duration(max))
        });
        lines.push(format!(
            "the times of {} agree with the field{}",
            counted(clock.agreeing, "event"),
            range.unwrap_or_default()
        ));
    }
    lines.extend(advice.iter().map(|advice| format!("hint: {advice}")));
    lines.extend(has_more.then(|| "--details lists each finding".to_owned()));
    lines.iter().map(|line| remark(line)).collect()
}

fn headline(kind: &str, all: &[&Finding]) -> String {
    let total: u128 = all.iter().map(|finding| u128::from(finding.count.unwrap_or(0))).sum();
    let events = counted(total, "event");
    let packets = counted(total, "packet");
    let places = counted(all.len() as u64, "place");
    match kind {
        "discarded-events"
            if all.iter().all(|finding| finding.message.ends_with("overwritten")) =>
        {
            format!("{events} overwritten, at {places}")
        }
        "discarded-events" => format!("{events} discarded, at {places}"),
        "lost-packets" => format!("{packets} overwritten or lost, at {places}"),
        "late-start" => format!(
            "a late start: {packets} missing before the first of {}",
            counted(all.len() as u64, "stream")
        ),
        "unfinished" => format!("{} that did not finish", counted(all.len() as u64, "recording")),
        "unprobed" => format!("a process ran without its probes, at {places}"),
        "earlier-events" => {
            format!("{events} discarded before the trace begins, or in its first packets")
        }
        "overlapping-packets" => {
            format!("{} overlapping the one before; ichno orders their events by time", packets)
        }
        "time-backwards" => format!("time runs backwards, at {places}"),
        "counter-reset" => format!("a counter of losses starts again, at {places}"),
        "wrapped-clock" => format!("{events} off by whole wraps of the short timestamp"),
        "wrong-clock" => format!("{events} far from the field's time"),
        _ => format!("damage, at {places}"),
    }
}

fn details(finding: &Finding, is_whole: bool, format: &TimeFormat) -> Vec<String> {
    let window = |(begin, end): (Option<i64>, Option<i64>)| {
        let time = |time: Option<i64>, open: &str| {
            time.map_or(open.to_owned(), |time| format!("[{}]", format_time(time, format)))
        };
        format!("from {} to {}", time(begin, "the start"), time(end, "the end"))
    };
    let mut lines: Vec<_> = finding.message.lines().map(|line| format!("  {line}")).collect();
    // A long path gets a line of its own.
    if let Some((path, rest)) =
        finding.message.lines().next().and_then(|line| line.split_once(": "))
        && lines[0].len() > WIDTH
    {
        lines.splice(..1, [format!("  {path}:"), format!("    {rest}")]);
    }
    let Finding { possible, likely, events, .. } = finding;
    if possible != likely {
        lines.push(format!("    possibly {}", window(*possible)));
        lines.push(format!("    likely   {}", window(*likely)));
    } else if *possible != (None, None) {
        lines.push(format!("    {}", window(*possible)));
    }
    lines.extend(events.iter().take(if is_whole { events.len() } else { FEW }).map(|event| {
        let time = format_time(event.time_ns, format);
        format!("    [{time}] {}: {}", event.name, signed_duration(event.off_by_ns))
    }));
    lines
}
