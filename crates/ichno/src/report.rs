//! Standard output, standard error and the exit status.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use ichno_stream::{Item, LossKind};
use serde::Serialize;

use crate::progress;
use crate::units::counted;

/// Damage that is shown before the rest is only counted.
const DAMAGE_SHOWN: u64 = 20;

pub type Outcome = Result<(), Failure>;

pub enum Failure {
    Usage(String),
    Error(String),
    /// The exit status for something already reported.
    Status(u8),
    /// Whoever read the output has seen enough.
    OutputClosed,
}

macro_rules! report_as_text {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::Error(error.to_string())
            }
        }
    )*};
}

report_as_text!(
    ichno_analysis::Error,
    ichno_control::Error,
    ichno_export::Error,
    ichno_model::Error,
    ichno_probe::ReplayError,
    ichno_script::ScriptError,
    ichno_script::SelectionError,
    ichno_stream::Error,
    ichno_view::Error
);

impl From<ichno_session::Error> for Failure {
    fn from(error: ichno_session::Error) -> Self {
        let ichno_session::Error::Launch { source, .. } = &error else {
            return Self::Error(error.to_string());
        };
        say(format_args!("error: {error}"));
        // As a shell would.
        Self::Status(if source.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// An error in writing the output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Error(format!("cannot write the output: {error}")),
        }
    }
}

pub fn exit(outcome: Outcome) -> u8 {
    progress::end();
    if let Err(Failure::Usage(message) | Failure::Error(message)) = &outcome {
        say(format_args!("error: {message}"));
    }
    match outcome {
        Ok(()) | Err(Failure::OutputClosed) => 0,
        Err(Failure::Error(_)) => 1,
        Err(Failure::Status(status)) => status,
        Err(Failure::Usage(_)) => 2,
    }
}

/// Writes a line to standard error, in one piece and even if nobody listens.
pub fn say(line: impl Display) {
    progress::without_bar(|| _ = io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// Standard output without its line buffer, for writers that bring their own.
pub fn stdout() -> io::Result<File> {
    // With the default 64 KiB, a pipe's two ends take turns. Anything else refuses, harmlessly.
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Writes a command's result, as JSON or as what `text` makes of it.
pub fn result<T: Serialize>(result: &T, is_json: bool, text: impl FnOnce(&T) -> String) -> Outcome {
    progress::end();
    let json =
        || serde_json::to_string_pretty(result).map(|json| json + "\n").map_err(io::Error::from);
    Ok(stdout()?.write_all(if is_json { json()? } else { text(result) }.as_bytes())?)
}

/// Tells the user of damage, warnings and losses as they come.
#[derive(Default)]
pub struct Notes {
    pub damage: u64,
    pub skipped_bytes: u64,
    losses: u64,
    said: HashSet<String>,
}

impl Notes {
    pub fn report(&mut self, item: &Item) {
        match item {
            Item::Damage(damage) => {
                self.damage += 1;
                self.skipped_bytes += damage.skipped_bytes();
                if self.damage <= DAMAGE_SHOWN {
                    say(format_args!("error: {damage}"));
                }
            }
            Item::Warning(warning) if self.said.insert(warning.to_string()) => {
                say(format_args!("warning: {warning}"))
            }
            // Every rotated chunk and snapshot starts late; `info` counts that.
            Item::Loss(loss) if loss.kind() != LossKind::EarlierPackets => {
                say(format_args!("warning: {loss}"));
            }
            _ => {}
        }
    }

    /// For a reading that goes over the same packets as an earlier one.
    pub fn report_once(&mut self, item: &Item) {
        if let Item::Damage(damage) = item
            && !self.said.insert(damage.to_string())
        {
            return;
        }
        self.report(item);
    }

    /// For a result that accounts for losses by itself: they get one line at the end.
    pub fn tally(&mut self, item: &Item) {
        match item {
            Item::Loss(loss) => self.losses += u64::from(loss.kind() != LossKind::EarlierPackets),
            _ => self.report(item),
        }
    }

    pub fn finish(self) -> Outcome {
        if self.losses > 0 {
            let places = counted(self.losses, "place");
            say(format_args!(
                "warning: the tracer lost events at {places}; `ichno check` lists them"
            ));
        }
        if self.damage > DAMAGE_SHOWN {
            say(format_args!("error: and {} more damaged places", self.damage - DAMAGE_SHOWN));
        }
        if self.damage > 0 { Err(Failure::Status(1)) } else { Ok(()) }
    }
}
