//! `ichno sched`.

use clap::Args;
use ichno_analysis::sched::{self, Report};

use crate::latency::{STATISTICS, caveats, histogram, slowest, statistics};
use crate::report::{self, Notes, Outcome, grouped};
use crate::select::Selection;
use crate::table::table;

const THREADS_SHOWN: usize = 20;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// How many of the slowest wake-ups to list
    #[arg(long, value_name = "COUNT", default_value = "5")]
    slowest: u16,
    /// List every thread, not only the busiest
    #[arg(short = 'v', long, alias = "verbose")]
    details: bool,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (reader, mut notes) = (arguments.selection.open_with_progress()?, Notes::default());
    let found = sched::run(&reader, arguments.slowest.into(), &mut |item| notes.tally(&item))?;
    report::result(&found, arguments.json, |found| text(found, arguments))?;
    notes.finish()
}

fn text(Report { cpus, threads, wakeup }: &Report, arguments: &Arguments) -> String {
    let has_hosts = cpus.iter().any(|cpu| cpu.host != cpus[0].host);
    let on = |host: &str, name: String| if has_hosts { format!("{host}: {name}") } else { name };
    let rows = cpus.iter().map(|cpu| {
        let numbers =
            [cpu.busy_ns, cpu.idle_ns, cpu.set_aside_ns, cpu.in_possible_loss_ns, cpu.switches]
                .map(grouped);
        [on(&cpu.host, cpu.cpu.to_string())].into_iter().chain(numbers)
    });
    let mut sections = Vec::from_iter(table(
        ["CPU", "busy", "idle", "set aside", "in possible loss", "switches"],
        1,
        rows,
    ));

    let shown = if arguments.details { threads.len() } else { THREADS_SHOWN.min(threads.len()) };
    let rows = threads[..shown].iter().map(|thread| {
        let cpus: Vec<_> = thread.by_cpu.iter().map(|share| share.cpu.to_string()).collect();
        let [count, _, _, p50, _, p99, _, max] = statistics(&thread.wakeup);
        let name = on(&thread.host, thread.name.clone());
        [
            name,
            cpus.join(","),
            thread.tid.to_string(),
            grouped(thread.cpu_ns),
            grouped(thread.runs),
            count,
            p50,
            p99,
            max,
        ]
    });
    let more = (shown < threads.len())
        .then(|| format!("and {} more, which --details lists\n", threads.len() - shown));
    let header = ["thread", "CPUs", "tid", "CPU time", "runs", "wake-ups", "p50", "p99", "max"];
    sections.extend(table(header, 2, rows).map(|table| table + &more.unwrap_or_default()));

    let summary = table(STATISTICS, 0, [statistics(wakeup)]).unwrap_or_default();
    sections.push(format!("from wake-up to running\n{summary}{}", caveats([wakeup].into_iter())));
    sections.extend((wakeup.count > 0).then(|| histogram(wakeup)));
    sections.extend(slowest(wakeup, &arguments.selection.time_format()));
    sections.join("\n")
}
