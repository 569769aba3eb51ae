//! `ichno record`.

mod attach;
mod follow;
mod functions;
mod kernel;
mod storage;
mod summary;
pub mod values;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ichno_control::{Complaints, Storage, filter};
use ichno_session::trace::{Settings, Writer};
use ichno_session::{Error, Observer, Options, Remark, Summary, Target, Tracepoints};

pub use self::attach::AttachArguments;
pub use self::functions::FunctionArguments;
pub use self::kernel::{DEFAULT_HZ, KernelArguments, rate};
pub use self::storage::StorageArguments;
pub use self::summary::Account;
use crate::report::{self, Failure, Outcome, say};
use crate::view;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The folder for the trace, which must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    attach: AttachArguments,
    /// Stop after this long, such as 10s; the program runs on
    #[arg(long = "for", value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Only events whose name matches; `*` is any text, `?` any character (repeatable)
    #[arg(short, long = "event", value_name = "GLOB", value_delimiter = ',')]
    events: Vec<String>,
    /// Leave out events whose name matches (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    exclude: Vec<String>,
    #[command(flatten)]
    functions: FunctionArguments,
    #[command(flatten)]
    kernel: KernelArguments,
    /// Only events for which EXPRESSION is true; a call or a span is kept or left out as a whole
    #[arg(long = "where", value_name = "EXPRESSION", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Name every function that could not be probed
    #[arg(short = 'v', long, alias = "verbose", requires = "probes")]
    details: bool,
    /// Only events at least this severe: emergency, alert, critical, error, warning, notice, info, debug
    #[arg(long, value_name = "LEVEL", default_value = "debug", value_parser = values::log_level)]
    loglevel: u8,
    #[command(flatten)]
    storage: StorageArguments,
    /// Also print events as they come
    #[arg(long)]
    print: bool,
    /// Open the trace in the browser when the command ends
    #[arg(long)]
    view: bool,
    /// Stamp events with clock_gettime, even where the TSC or Arm's generic timer could serve
    #[arg(long)]
    no_tsc: bool,
    /// Leave LTTng-UST alone: preload nothing, and record none of its tracepoints
    #[arg(long)]
    no_lttng: bool,
    /// Run the command as this user, by name or number
    #[arg(long, value_name = "USER", conflicts_with = "targets")]
    user: Option<String>,
    /// The program to record, and its arguments
    #[arg(required_unless_present_any = ["all", "targets"], conflicts_with_all = ["targets", "budget"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    fn options(&self, storage: &Storage) -> Result<Options, Failure> {
        let functions = self.functions.functions();
        let target = match self.attach.target() {
            Some(target) => target,
            None if !self.command.is_empty() => Target::Command(self.command.clone()),
            None if functions.is_empty() => Target::All,
            None => return Err(Failure::Usage("functions and marks need a command, or -x".into())),
        };
        Ok(Options {
            user: self.user.clone(),
            tracepoints: Some(Tracepoints {
                include: Some(self.events.clone()),
                exclude: self.exclude.clone(),
                log_level: self.loglevel,
                includes_lttng: !self.no_lttng,
                keep: storage.keep.clone(),
                dumps_state: storage.is_like_lttng,
            }),
            probes: functions.into(),
            kernel: self.kernel.sources(),
            mode: storage.mode,
            buffer_bytes: storage.buffer_bytes,
            allows_counter: !self.no_tsc,
            duration: self.duration,
            budget: self.attach.budget(),
            ..Options::new(target)
        })
    }

    fn trace_settings(
        &self,
        storage: &Storage,
        complaints: &Complaints,
    ) -> Result<Settings, Failure> {
        // Retained events come through the rings, where nothing may overwrite them.
        let must_read = !self.attach.targets.is_empty() || Tracepoints::are_kept_by_environment();
        Ok(Settings {
            has_kernel: !self.kernel.sources().is_empty(),
            filter: self.filter.as_deref().map(filter::compile).transpose()?,
            on_packets: self.print.then(follow::printer).transpose()?,
            ..storage.settings(self.output.clone(), must_read, complaints)?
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
    let storage = arguments.storage.storage()?;
    let options = arguments.options(&storage)?;
    let complaints = Complaints::default();
    let mut writer = Writer::create(arguments.trace_settings(&storage, &complaints)?)?;
    let summary = ichno_session::run(options, &mut writer, &mut Messages)?;
    let written = writer.written();
    let is_attached = !arguments.attach.targets.is_empty();
    if let Some(error) = summary.failure.as_ref().filter(|_| arguments.command.is_empty()) {
        say(format_args!("error: {error}"));
    }
    let account = Account {
        summary: &summary,
        written: &written,
        storage: &storage,
        complaints: &complaints,
        folder: &arguments.output,
        names_all: arguments.details,
    };
    let mut lines = account.lines();
    if arguments.functions.functions().is_empty() {
        lines.extend(account.why_nothing(is_attached));
    }
    say(format_args!("ichno: {}", lines.join("\n  ")));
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
