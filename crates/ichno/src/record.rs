//! `ichno record`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use clap::{Args, ValueEnum};
use ichno_ctf::model::{LOG_LEVELS, Version};
use ichno_record::{Context, Mode, Options, Summary};

use crate::follow::Follower;
use crate::report::{self, Failure, Outcome, grouped, printable, say};
use crate::{patches, preload, view};

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The folder for the trace, which must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Only events whose name matches; `*` is any text, `?` any character (repeatable)
    #[arg(short, long = "event", value_name = "GLOB", value_delimiter = ',')]
    events: Vec<String>,
    /// Leave out events whose name matches (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Also record the calls of the functions that match, in any file or as GLOB@FILE (repeatable)
    #[arg(short, long = "function", value_name = "GLOB", value_delimiter = ',')]
    functions: Vec<String>,
    /// Name every function that could not be patched
    #[arg(short = 'v', long, alias = "verbose", requires = "functions")]
    details: bool,
    /// Only events at least this severe: emergency, alert, critical, error, warning, notice, info, debug
    #[arg(long, value_name = "LEVEL", default_value = "debug", value_parser = log_level)]
    loglevel: u8,
    /// When a thread's buffer is full: drop new events, wait, or keep only the newest
    #[arg(long, default_value = "discard")]
    mode: ModeName,
    /// Each thread's buffer, such as 512K or 8M [default: 32M, or 8M to overwrite]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    buffer_size: Option<u64>,
    /// Add these to every event
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    context: Vec<ContextName>,
    /// Delete the oldest events to keep the trace within SIZE
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Also print events as they come
    #[arg(long)]
    print: bool,
    /// Open the trace in the browser when the command ends
    #[arg(long)]
    view: bool,
    /// The version of CTF to write
    #[arg(long, value_name = "VERSION", default_value = "1.8")]
    ctf: VersionName,
    /// Stamp events with clock_gettime, even where the TSC could serve
    #[arg(long)]
    no_tsc: bool,
    /// Leave LTTng-UST alone: preload nothing, and record none of its tracepoints
    #[arg(long)]
    no_lttng: bool,
    /// The program to record, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Discard,
    Block,
    Overwrite,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum ContextName {
    Vpid,
    Vtid,
    Procname,
    CpuId,
}

#[derive(Clone, Copy, ValueEnum)]
enum VersionName {
    #[value(name = "1.8", alias = "1")]
    One,
    #[value(name = "2")]
    Two,
}

pub fn size(text: &str) -> Result<u64, parse_size::Error> {
    // As in LTTng, K is 1,024.
    parse_size::Config::new().with_binary().parse_size(text)
}

/// Takes LTTng's spellings and numbers too.
fn log_level(text: &str) -> Result<u8, String> {
    let name = text.to_ascii_lowercase();
    let name = name
        .trim_start_matches("lttng_ust_tracepoint_loglevel_")
        .trim_start_matches("trace_")
        .replace('_', ":");
    let name = match &*name {
        "emerg" => "emergency",
        "crit" => "critical",
        "err" => "error",
        "warn" => "warning",
        name => name,
    };
    let level = LOG_LEVELS.iter().position(|known| *known == name).or(name.parse().ok());
    let level = level.filter(|&level| level < LOG_LEVELS.len());
    level
        .map(|level| level as u8)
        .ok_or_else(|| format!("the levels are {}", LOG_LEVELS.join(", ")))
}

impl Arguments {
    fn options(&self) -> Options {
        let mut contexts = Vec::new();
        for name in &self.context {
            let context =
                [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId][*name as usize];
            if !contexts.contains(&context) {
                contexts.push(context);
            }
        }
        Options {
            output: self.output.clone(),
            include: self.events.clone(),
            exclude: self.exclude.clone(),
            log_level: self.loglevel,
            mode: [Mode::Discard, Mode::Block, Mode::Overwrite][self.mode as usize],
            buffer_bytes: self.buffer_size,
            contexts,
            max_bytes: self.max_size,
            version: [Version::Ctf1, Version::Ctf2][self.ctf as usize],
            allows_tsc: !self.no_tsc,
            functions: self.functions.clone(),
        }
    }
}

pub fn run(arguments: &Arguments) -> Outcome {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    // Past `ulimit -f`, a write is then an error and not the end of the recorder.
    ichno_record::catch_signals();
    if preload::gains_privileges(&arguments.command[0]) {
        let program = arguments.command[0].display();
        say(format_args!(
            "ichno: {program} is not recorded: it is set-uid, set-gid or has capabilities"
        ));
    } else if !arguments.no_lttng
        && let Err(reason) = preload::stand_in(&mut command)
    {
        say(format_args!("ichno: LTTng tracepoints are not recorded: {reason}"));
    }
    if !arguments.functions.is_empty() {
        match patches::obstacle(&arguments.command[0])
            .map_or_else(|| preload::patcher(&mut command), Err)
        {
            Ok(()) => {}
            Err(reason) => say(format_args!(
                "ichno: no function of {} is patched: {reason}",
                arguments.command[0].display()
            )),
        }
    }
    let mut follower = Follower::new(arguments.print)?;
    let summary = ichno_record::record(&arguments.options(), &mut command, &mut follower)
        .map_err(Failure::from)?;
    say(describe(&summary, arguments).join("\n  "));
    if arguments.view && summary.kept > 0 {
        // The status is the command's, whatever becomes of the page.
        report::exit(view::recorded(&arguments.output));
    }
    match summary.status.code().or(summary.status.signal().map(|signal| 128 + signal)) {
        Some(0) | None if summary.failure.is_none() => Ok(()),
        Some(0) | None => Err(Failure::Status(1)),
        Some(status) => Err(Failure::Status(status as u8)),
    }
}

fn describe(summary: &Summary, arguments: &Arguments) -> Vec<String> {
    let Summary { kept, lost, threads, .. } = summary;
    let count = |count: u64, unit| {
        format!("{} {unit}{}", grouped(count), if count == 1 { "" } else { "s" })
    };
    let mut lines = vec![format!(
        "ichno: {} kept, {} lost, from {}, in {}",
        count(*kept, "event"),
        grouped(lost.total()),
        count(*threads, "thread"),
        arguments.output.display()
    )];
    let (buffer, largest) = (grouped(summary.buffer_bytes >> 10), grouped(summary.largest_event));
    let causes = [
        (
            lost.discarded,
            format!(
                "found a buffer of {buffer} KiB full; raise --buffer-size, or use --mode block"
            ),
        ),
        (lost.overwritten, format!("overwritten in buffers of {buffer} KiB")),
        (lost.oversized, format!("larger than {largest} bytes; raise --buffer-size")),
        (
            lost.unprovided,
            "past the limit of threads or event classes, or without memory for a buffer".into(),
        ),
        (
            lost.malformed,
            "malformed: the program wrote over its buffer, or changed a string in mid-event".into(),
        ),
        (lost.rotated, "deleted to stay within --max-size".into()),
    ];
    lines.extend(
        causes.iter().filter(|(n, _)| *n > 0).map(|(n, cause)| format!("{} {cause}", grouped(*n))),
    );
    if let Some(report) = &summary.patches {
        lines.extend(
            report.files.iter().flat_map(|file| patches::describe(file, arguments.details)),
        );
        lines.extend(report.files.is_empty().then(|| "no function matches --function in any file that was loaded; is the program stripped?".into()));
        lines.extend(report.misses_later_files.then(|| patches::MISSES_LATER_FILES.into()));
        lines.extend(
            report.cost_ns.map(|cost| format!("recording a call cost the program {cost} ns")),
        );
    }
    if let Some(signal) = summary.status.signal() {
        lines.push(format!("the command was ended by signal {signal}"));
    }
    if summary.failure.is_some() {
        lines.push(
            "the trace stops at the error above; later events are neither kept nor counted".into(),
        );
    } else if *kept == 0 && lost.total() == 0 && summary.patches.is_none() {
        lines.push(format!("nothing was recorded: {}", why_nothing(summary)));
    }
    lines
}

fn why_nothing(summary: &Summary) -> String {
    match &summary.disabled[..] {
        [] if summary.attached == 0 => "no program that ran has tracepoints that ichno can reach; \
             a set-uid program, or one started with an empty environment, is out of its reach"
            .into(),
        [] => "the program reached none of its tracepoints".into(),
        names => format!(
            "-e, --exclude or --loglevel left out every event: {}{}",
            printable(&names[..names.len().min(8)].join(", ")),
            if names.len() > 8 { ", ..." } else { "" }
        ),
    }
}
