//! `ichno record`.

mod filter;
mod follow;
mod kernel;
mod summary;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use ichno_ctf::model::{LOG_LEVELS, Version};
use ichno_session::trace::{Context, Settings, Writer};
use ichno_session::{
    CallLimits, Error, Functions, Mode, Observer, Options, Probes, Remark, Summary, Target,
    Tracepoints,
};

pub use self::kernel::{DEFAULT_HZ, rate};
use crate::report::{self, Failure, Outcome, say};
use crate::view;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("probes").multiple(true).requires("command")))]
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
    #[arg(short, long = "function", value_name = "GLOB", value_delimiter = ',', group = "probes")]
    functions: Vec<String>,
    /// Leave out the functions that match, in any file or as GLOB@FILE (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',', requires = "functions")]
    exclude_function: Vec<String>,
    /// Also record the USDT marks that match, as NAME or PROVIDER:NAME, with their arguments (repeatable)
    #[arg(long = "mark", value_name = "GLOB", value_delimiter = ',', group = "probes")]
    marks: Vec<String>,
    /// Record this argument of the functions: size, request->size, arg1, return or * (repeatable)
    #[arg(
        long = "arg",
        value_name = "[FUNCTION:]NAME",
        value_delimiter = ',',
        requires = "probes"
    )]
    values: Vec<String>,
    /// Only the outermost N levels of the recorded calls
    #[arg(long, value_name = "N", requires = "functions", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Only calls that take at least this long, such as 50us
    #[arg(long, value_name = "TIME", requires = "functions", value_parser = duration)]
    min_time: Option<Duration>,
    #[command(flatten)]
    kernel: kernel::KernelArguments,
    /// Only events for which EXPRESSION is true; a call or a span is kept or left out as a whole
    #[arg(long = "where", value_name = "EXPRESSION", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Name every function that could not be probed
    #[arg(short = 'v', long, alias = "verbose", requires = "probes")]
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
    /// Run the command as this user, by name or number
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// The program to record, and its arguments
    #[arg(required_unless_present = "all", trailing_var_arg = true)]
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

fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.ok_or_else(|| "write a number and its unit: ns, us, ms or s".into())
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
    fn has_probes(&self) -> bool {
        !self.functions.is_empty() || !self.marks.is_empty()
    }

    fn options(&self) -> Options {
        let functions = Functions {
            include: self.functions.clone(),
            exclude: self.exclude_function.clone(),
            marks: self.marks.clone(),
            values: self.values.clone(),
            limits: CallLimits { depth: self.depth, min_time: self.min_time },
        };
        Options {
            target: if self.command.is_empty() {
                Target::All
            } else {
                Target::Command(self.command.clone())
            },
            user: self.user.clone(),
            tracepoints: Some(Tracepoints {
                include: self.events.clone(),
                exclude: self.exclude.clone(),
                log_level: self.loglevel,
                includes_lttng: !self.no_lttng,
            }),
            probes: if self.has_probes() { Probes::Matching(functions) } else { Probes::None },
            kernel: self.kernel.sources(),
            mode: [Mode::Discard, Mode::Block, Mode::Overwrite][self.mode as usize],
            buffer_bytes: self.buffer_size,
            allows_tsc: !self.no_tsc,
            forwards_signals: !self.command.is_empty(),
        }
    }

    fn trace_settings(&self) -> Result<Settings, Failure> {
        let mut contexts = Vec::new();
        for name in &self.context {
            let context =
                [Context::Vpid, Context::Vtid, Context::Procname, Context::CpuId][*name as usize];
            if !contexts.contains(&context) {
                contexts.push(context);
            }
        }
        Ok(Settings {
            folder: self.output.clone(),
            max_bytes: self.max_size,
            version: [Version::Ctf1, Version::Ctf2][self.ctf as usize],
            contexts,
            has_kernel: !self.kernel.sources().is_empty(),
            filter: self.filter.as_deref().map(filter::compile).transpose()?,
            on_packets: self.print.then(follow::printer).transpose()?,
        })
    }
}

pub struct Messages;

impl Observer for Messages {
    fn remark(&mut self, remark: &Remark) {
        say(format_args!("ichno: {remark}"));
    }

    fn failed(&mut self, error: &Error) {
        say(format_args!(
            "error: {error}\n  recording has stopped; what was written is sound, and the command is unharmed"
        ));
    }
}

pub fn run(arguments: &Arguments) -> Outcome {
    let mut writer = Writer::create(arguments.trace_settings()?)?;
    let summary = ichno_session::run(arguments.options(), &mut writer, &mut Messages)?;
    let written = writer.written();
    say(summary::describe(&summary, &written, arguments).join("\n  "));
    if let Some(complaint) = &written.complaint {
        say(format_args!("warning: {complaint}"));
    }
    if arguments.view && written.kept > 0 {
        // The status is the command's, whatever becomes of the page.
        report::exit(view::recorded(&arguments.output));
    }
    outcome(&summary)
}

/// The command's own status, unless that is 0 and the recording has failed.
pub fn outcome(summary: &Summary) -> Outcome {
    match summary
        .status
        .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
    {
        Some(0) | None if summary.failure.is_none() => Ok(()),
        Some(0) | None => Err(Failure::Status(1)),
        Some(status) => Err(Failure::Status(status as u8)),
    }
}
