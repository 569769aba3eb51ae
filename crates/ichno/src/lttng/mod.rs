//! LTTng's own command lines, for when the program is started as `lttng` or `lttng-sessiond`.

mod arguments;
mod changes;
mod commands;
mod daemon;
mod values;

use std::ffi::{OsString, c_int};
use std::io::Write;

use arguments::{Cli, Command, Control};
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
pub use daemon::run as run_daemon;
use ichno_control::{Error, lttng};
use ichno_lttng_ctl::codes;

use crate::report::{self, Failure, Outcome, say};

pub fn run(words: Vec<OsString>, own_command: &[OsString]) -> Outcome {
    let Cli { quiet, for_library, command, .. } = parse(words)?;
    let command = match command {
        Command::Control(command) => command,
        Command::View { name, trace_path } => {
            lttng::daemon::require_no_real_one()?;
            return commands::view(name, trace_path, own_command);
        }
    };
    let is_question = matches!(command, Control::Values { .. });
    let outcome =
        lttng::daemon::require_no_real_one().and_then(|()| commands::run(command, own_command));
    let text = match outcome {
        Ok(values) if for_library => {
            for_the_library(codes::OK, if is_question { &values } else { &[] })
        }
        Err(error) if for_library => {
            let (code, says_all) = code(&error);
            if !says_all {
                say(format_args!("ichno: {error}"));
            }
            for_the_library(code, &[])
        }
        Ok(lines) => {
            lines.iter().filter(|_| !quiet).map(|line| format!("{}\n", line.trim_end())).collect()
        }
        Err(error @ (Error::AlreadyStarted | Error::AlreadyStopped)) => {
            say(format_args!("warning: {error}"));
            String::new()
        }
        Err(error) => return Err(error.into()),
    };
    Ok(report::stdout()?.write_all(text.as_bytes())?)
}

fn parse(words: Vec<OsString>) -> Result<Cli, Failure> {
    Cli::try_parse_from(words).map_err(|error| {
        let word = error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand));
        match (error.kind(), word) {
            (ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand, Some(word)) => {
                Failure::Usage(format!(
                    "`{word}` is not supported\n  this lttng is ichno; --help lists what it takes"
                ))
            }
            _ => error.exit(),
        }
    })
}

fn for_the_library(code: c_int, values: &[String]) -> String {
    [code.to_string()].iter().chain(values).map(|word| format!("{word}\0")).collect()
}

/// With whether the code says all that there is to say.
fn code(error: &Error) -> (c_int, bool) {
    match error {
        Error::NoSession(_) => (codes::NO_SESSION, true),
        Error::Exists(_) => (codes::SESSION_EXISTS, true),
        Error::BadName => (codes::BAD_NAME, true),
        Error::AlreadyStarted => (codes::ALREADY_STARTED, true),
        Error::AlreadyStopped => (codes::ALREADY_STOPPED, true),
        Error::NeverStarted => (codes::NEVER_STARTED, true),
        Error::AlreadyEnabled(_) => (codes::EVENT_ENABLED, true),
        Error::NotEnabled(_) => (codes::NO_EVENT, true),
        Error::NoChannel(_) => (codes::NO_CHANNEL, true),
        Error::NoSnapshots => (codes::NO_SNAPSHOTS, true),
        Error::NoRotation => (codes::NO_ROTATION, true),
        Error::Privilege(_) => (codes::NEEDS_ROOT, true),
        Error::BadFilter(_) => (codes::BAD_FILTER, false),
        Error::Folder(_) => (codes::NO_FOLDER, false),
        Error::NoContext(_) => (codes::NO_CONTEXT, false),
        Error::Unsupported(_) | Error::TooLate(_) => (codes::NOT_SUPPORTED, false),
        Error::RealDaemon(_) => (codes::NO_DAEMON, false),
        Error::Ended(_) | Error::Other(_) => (codes::UNKNOWN, false),
    }
}
