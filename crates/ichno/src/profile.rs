//! `ichno profile`.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use ichno_analysis::profile::{self, FunctionTime, Node, Options, Report};
use ichno_session::trace::{Settings, Writer};
use ichno_session::{KernelSources, Selector, Summary, Target, printable};

use crate::record::{self, DEFAULT_HZ, Messages};
use crate::report::{self, Failure, Notes, Outcome, say};
use crate::select::Selection;
use crate::table::{Order, Table, remark};
use crate::units::{counted, duration, grouped};

const FUNCTIONS: usize = 25;
const THREADS: usize = 10;
/// Unless `--top` says, a tree leaves out the calls with less than this part of the time.
const TREE_SHARE: u128 = 200;
const INDENTED: usize = 40;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("live").args(["command", "targets"])))]
#[command(mut_arg("traces", |traces| traces.required(false).required_unless_present("live")))]
// A changed argument moves to the end, where this one must be.
#[command(mut_arg("command", |command| command.last(true)))]
pub struct Arguments {
    /// Where threads waited, blocked or for a CPU, instead of where they ran
    #[arg(long)]
    off_cpu: bool,
    /// Show who called whom
    #[arg(long)]
    tree: bool,
    /// A profile for each thread
    #[arg(long, value_name = "thread", value_parser = ["thread"], hide_possible_values = true)]
    by: Option<String>,
    /// Sample a running process and its children: a pid, a name, a program's path, a cgroup or a unit (repeatable)
    #[arg(short = 'x', long = "attach", value_name = "TARGET", conflicts_with = "traces")]
    targets: Vec<Selector>,
    /// Stop sampling after this long, such as 10s; the program runs on
    #[arg(long = "for", value_name = "TIME", value_parser = record::values::duration, requires = "live")]
    duration: Option<Duration>,
    /// For a command or -x: the samples in each second on a CPU
    #[arg(long, value_name = "HZ", default_value = DEFAULT_HZ, value_parser = record::rate(), requires = "live")]
    sample: u32,
    /// For a command or -x: keep the trace in this folder, which must be new or empty
    #[arg(short, long, value_name = "DIR", requires = "live")]
    output: Option<PathBuf>,
    /// For a command: run it as this user, by name or number
    #[arg(long, value_name = "USER", requires = "command")]
    user: Option<String>,
    /// Write one JSON object; a command's own output then goes to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    order: Order<Key>,
    #[command(flatten)]
    selection: Selection,
    /// The program to run and sample, and its arguments
    #[arg( conflicts_with = "traces", help_heading = None)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Key {
    #[value(name = "self")]
    Own,
    Total,
    Name,
}

pub fn run(mut arguments: Arguments) -> Outcome {
    if arguments.command.is_empty() && arguments.targets.is_empty() {
        return show(&arguments);
    }
    let temporary = tempfile::Builder::new().prefix("ichno-profile-").tempdir()?;
    let folder = arguments.output.clone().unwrap_or_else(|| temporary.path().to_owned());
    let summary = sample(&arguments, &folder)?;
    for remark in &summary.remarks {
        say(format_args!("ichno: {remark}"));
    }
    if let Some(error) = summary.failure.as_ref().filter(|_| arguments.command.is_empty()) {
        say(format_args!("error: {error}"));
    }
    arguments.selection.traces = vec![folder];
    show(&arguments)?;
    record::outcome(&summary)
}

fn sample(arguments: &Arguments, folder: &Path) -> Result<Summary, Failure> {
    let target = if arguments.targets.is_empty() {
        Target::Command(arguments.command.clone())
    } else {
        Target::Running(arguments.targets.clone())
    };
    let options = ichno_session::Options {
        user: arguments.user.clone(),
        kernel: KernelSources {
            sched: arguments.off_cpu,
            sample_hz: Some(arguments.sample),
            ..KernelSources::default()
        },
        allows_counter: false,
        duration: arguments.duration,
        ..ichno_session::Options::new(target)
    };
    let mut writer =
        Writer::create(Settings { has_kernel: true, ..Settings::new(folder.to_owned()) })?;
    let own_output = std::io::stdout().as_fd().try_clone_to_owned()?;
    if arguments.json {
        rustix::stdio::dup2_stdout(std::io::stderr()).map_err(std::io::Error::from)?;
    }
    let summary = ichno_session::run(options, &mut writer, &mut Messages);
    rustix::stdio::dup2_stdout(own_output).map_err(std::io::Error::from)?;
    Ok(summary?)
}

fn show(arguments: &Arguments) -> Outcome {
    let options = Options {
        is_off_cpu: arguments.off_cpu,
        has_tree: arguments.tree,
        is_by_thread: arguments.by.is_some(),
    };
    let reader = arguments.selection.open_with_progress(None)?;
    let mut notes = Notes::default();
    let mut found = profile::run(&reader, options, &mut |item| notes.tally(&item))?;
    let threads = found.threads.iter_mut().flatten().map(|thread| &mut thread.table);
    for table in std::iter::once(&mut found.whole).chain(threads) {
        match arguments.order.sort {
            None | Some(Key::Own) => {}
            Some(Key::Total) => table.functions.sort_by_key(|function| Reverse(function.total_ns)),
            Some(Key::Name) => table.functions.sort_by(|a, b| a.name.cmp(&b.name)),
        }
        if arguments.json {
            arguments.order.limit(&mut table.functions, usize::MAX);
        }
    }
    report::result(&found, arguments.json, |found| text(found, arguments))?;
    notes.finish()
}

fn text(report: &Report, arguments: &Arguments) -> String {
    let mut sections = Vec::new();
    match &report.threads {
        None => sections.push(table(&report.whole, arguments)),
        Some(threads) => {
            let shown = if arguments.order.top.is_some() { threads.len() } else { THREADS };
            for thread in threads.iter().take(shown) {
                let tid = thread.tid.map(|tid| format!(" {tid}")).unwrap_or_default();
                let title =
                    remark(&format!("{}{tid}: {}", thread.name, duration(thread.table.total_ns)));
                sections.push(title + &table(&thread.table, arguments));
            }
            if threads.len() > shown {
                sections.push(format!(
                    "and {} more threads, which --top shows\n",
                    threads.len() - shown
                ));
            }
        }
    }
    sections.push(remarks(report));
    sections.join("\n")
}

fn table(table: &profile::Table, arguments: &Arguments) -> String {
    let mut rows = Vec::new();
    match &table.tree {
        Some(tree) => {
            let least = if arguments.order.top.is_some() { 0 } else { table.total_ns / TREE_SHARE };
            flatten(tree, 0, least, &mut rows);
        }
        None => rows.extend(table.functions.iter().map(|function| (0, function))),
    }
    let more =
        arguments.order.limit(&mut rows, if table.tree.is_some() { usize::MAX } else { FUNCTIONS });
    let share = |ns: u128| {
        let permille = (1000 * ns + table.total_ns / 2) / table.total_ns.max(1);
        format!("{}.{}%", permille / 10, permille % 10)
    };
    let row = |(depth, function): &(usize, &FunctionTime)| {
        let file = function.file.rsplit('/').next().unwrap_or_default();
        let mut cells =
            vec![" ".repeat(INDENTED.min(*depth)) + &printable(&function.name), file.to_owned()];
        for (ns, error) in [
            (function.self_ns, function.self_error_ns),
            (function.total_ns, function.total_error_ns),
        ] {
            cells.extend([duration(ns), share(ns)]);
            cells.extend(error.map(share));
        }
        cells
    };
    let error = (!arguments.off_cpu).then_some("±");
    let header = ["function", "file", "self", "share"]
        .into_iter()
        .chain(error)
        .chain(["total", "share"])
        .chain(error);
    Table::new(header, 2, rows.iter().map(row)).text().unwrap_or_default() + &more
}

fn flatten<'a>(
    nodes: &'a [Node],
    depth: usize,
    least_ns: u128,
    rows: &mut Vec<(usize, &'a FunctionTime)>,
) {
    for node in nodes.iter().filter(|node| node.function.total_ns >= least_ns) {
        rows.push((depth, &node.function));
        flatten(&node.calls, depth + 1, least_ns, rows);
    }
}

fn remarks(report: &Report) -> String {
    let profile::Table { samples, total_ns, .. } = report.whole;
    let mut lines = vec![match report.set_aside_ns {
        Some(_) => format!(
            "{} of all threads together took {} off the CPU",
            counted(samples, "wait"),
            duration(total_ns)
        ),
        None if samples == 0 => {
            "no sample was taken, since no thread ran for a whole period".to_owned()
        }
        None => format!(
            "{} stand for {} on a CPU; 19 times out of 20, the true share is within ± of the one shown",
            counted(samples, "sample"),
            duration(total_ns)
        ),
    }];
    if let Some(ns @ 1..) = report.set_aside_ns {
        lines.push(format!(
            "{} is set aside, for overlapping a likely loss or having no end",
            duration(ns)
        ));
    }
    if report.includes_kernel == Some(false) {
        lines.push(
            "time in the kernel is not among them, since it was recorded without privilege"
                .to_owned(),
        );
    }
    if report.lost > 0 {
        lines.push(format!("{} lost by the recorder", counted(report.lost, "stack")));
    }
    if report.cut_short > 0 {
        lines.push(format!(
            "{} of the stacks end in [cut short], so their outer callers' totals are too small",
            grouped(report.cut_short)
        ));
    }
    lines.iter().map(|line| remark(line)).collect()
}
