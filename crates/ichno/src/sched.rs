//! `ichno sched`.

use std::cmp::Reverse;

use clap::{Args, ValueEnum};
use ichno_analysis::distribution::Summary;
use ichno_analysis::sched::{self, CpuReport, Report, ThreadReport};

use crate::cases::Cases;
use crate::repairs::Messages;
use crate::report::{self, Notes, Outcome};
use crate::select::Selection;
use crate::summaries::{STATISTICS, caveats, histogram, statistics};
use crate::table::{Order, Table, remark};
use crate::units::{counted, duration, grouped};

const THREADS_SHOWN: usize = 20;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// How many of the longest waits to list
    #[arg(long, value_name = "COUNT", default_value = "5")]
    slowest: u16,
    /// List every thread, not only the busiest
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
    /// CPU time
    #[value(alias = "time", alias = "total")]
    Cpu,
    Runs,
    /// The longest wait after a wake-up
    Wakeup,
    /// The longest wait after pre-emption
    Preemption,
    Name,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open_with_progress(arguments.messages.pairing())?;
    let mut notes = Notes::default();
    let mut found = sched::run(&reader, arguments.slowest.into(), &mut |item| notes.tally(&item))?;
    match arguments.order.sort {
        None | Some(Key::Cpu) => {}
        Some(Key::Runs) => found.threads.sort_by_key(|thread| Reverse(thread.runs)),
        Some(Key::Wakeup) => found.threads.sort_by_key(|thread| Reverse(thread.wakeup.max_ns)),
        Some(Key::Preemption) => found.threads.sort_by_key(|t| Reverse(t.preemption.max_ns)),
        Some(Key::Name) => found.threads.sort_by(|a, b| a.name.cmp(&b.name)),
    }
    if !arguments.json {
        // The table of CPUs has their idle time.
        found.threads.retain(|thread| thread.cpu.is_none());
    }
    let usual = if arguments.json || arguments.details { usize::MAX } else { THREADS_SHOWN };
    let more = arguments.order.limit(&mut found.threads, usual);
    report::result(&found, arguments.json, |found| text(found, &more, arguments))?;
    notes.finish()
}

fn text(report: &Report, more: &str, arguments: &Arguments) -> String {
    let Report { cpus, threads, wakeup, preemption, .. } = report;
    let has_hosts = cpus.iter().any(|cpu| cpu.host != cpus[0].host);
    let has_traces = cpus.iter().any(|cpu| cpu.trace != cpus[0].trace);
    let place = |host: &str, trace: &str| match (has_hosts, has_traces) {
        (true, _) => format!("{host}: "),
        (_, true) => format!("{trace}: "),
        _ => String::new(),
    };
    let mut sections = Vec::from_iter(cpu_table(cpus, place));
    sections.extend(thread_table(threads, place).map(|table| table + more + &shortfall(threads)));
    for (title, summary) in
        [("from wake-up to running", wakeup), ("from pre-emption to running again", preemption)]
    {
        sections.extend(waits(title, summary, arguments));
    }
    sections.join("\n")
}

fn cpu_table(cpus: &[CpuReport], place: impl Fn(&str, &str) -> String) -> Option<String> {
    let mut busiest: Vec<_> = cpus.iter().collect();
    busiest.sort_by_key(|cpu| Reverse(cpu.busy_ns));
    let rows = busiest.iter().map(|cpu| {
        let name = format!("{}{}", place(&cpu.host, &cpu.trace), cpu.cpu);
        [name, duration(cpu.busy_ns), duration(cpu.idle_ns), grouped(cpu.switches)]
    });
    let mut text = Table::new(["CPU", "busy", "idle", "switches"], 1, rows).text()?;
    let sum = |part: fn(&CpuReport) -> u64| {
        Some(cpus.iter().map(|cpu| u128::from(part(cpu))).sum::<u128>()).filter(|&ns| ns > 0)
    };
    if let Some(ns) = sum(|cpu| cpu.set_aside_ns) {
        text += &remark(&format!(
            "{} set aside, for overlapping a likely loss or lying between switches that disagree",
            duration(ns)
        ));
    }
    if let Some(ns) = sum(|cpu| cpu.in_possible_loss_ns) {
        text += &remark(&format!("{} kept, though overlapping a possible loss", duration(ns)));
    }
    Some(text)
}

fn thread_table(threads: &[ThreadReport], place: impl Fn(&str, &str) -> String) -> Option<String> {
    let rows = threads.iter().map(|thread| {
        let cpus: Vec<_> = thread.by_cpu.iter().map(|share| share.cpu.to_string()).collect();
        let [wakeups, _, _, p50, .., after_wakeup] = statistics(&thread.wakeup);
        let [preemptions, .., after_preemption] = statistics(&thread.preemption);
        [
            place(&thread.host, &thread.trace) + &thread.name,
            cpus.join(","),
            thread.tid.to_string(),
            format!(
                "{}{}",
                if thread.runs_set_aside > 0 { "≥ " } else { "" },
                duration(thread.cpu_ns)
            ),
            grouped(thread.runs),
            wakeups,
            p50,
            after_wakeup,
            preemptions,
            after_preemption,
        ]
    });
    let header = [
        "thread",
        "CPUs",
        "tid",
        "CPU time",
        "runs",
        "wake-ups",
        "p50",
        "max",
        "pre-empted",
        "max",
    ];
    Table::new(header, 2, rows).sparing(&["p50", "runs"]).text()
}

/// Explains the mark on a CPU time that is too small.
fn shortfall(threads: &[ThreadReport]) -> String {
    match threads.iter().map(|thread| thread.runs_set_aside).sum::<u64>() {
        0 => String::new(),
        runs => remark(&format!(
            "a CPU time with ≥ is too small: it lacks {} that a loss or a missing switch has set aside",
            counted(runs, "run")
        )),
    }
}

fn waits(title: &str, summary: &Summary, arguments: &Arguments) -> Vec<String> {
    let table = Table::new(STATISTICS, 0, [statistics(summary)]).text().unwrap_or_default();
    let mut sections = vec![format!("{title}\n{table}{}", caveats(&[(String::new(), summary)]))];
    sections.extend((summary.count > 0).then(|| histogram(summary)));
    let mut cases = Cases::new(&arguments.selection, &[], arguments.messages.pairing());
    // What explains a wait for a CPU is what the other threads did.
    cases.is_across_threads = true;
    sections.extend(cases.text(summary));
    sections
}
