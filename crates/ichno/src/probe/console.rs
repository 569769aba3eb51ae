//! Where a script's output goes, and what is said beside it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ichno_probe::Caveats;
use ichno_session::{Observer, Remark, listed};

use crate::progress;
use crate::report::{self, Failure, Outcome, say};
use crate::units::counted;

/// Where `stap` differs from `ichno probe`.
#[derive(Default)]
pub struct Manner {
    /// The script prints to this file.
    pub output: Option<PathBuf>,
    /// Only what casts doubt on the output is said.
    pub is_quiet: bool,
    pub hides_warnings: bool,
    pub lists_names_only: bool,
    /// The script's probe points are found, and nothing is run.
    pub only_checks: bool,
}

pub struct Console<'a> {
    pub manner: &'a Manner,
    pub output: File,
    files: u64,
    failure: Option<io::Error>,
}

fn create(path: &Path) -> io::Result<File> {
    File::create(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

impl ichno_probe::Console for Console<'_> {
    fn write(&mut self, output: &[u8]) -> bool {
        progress::without_bar(|| {
            self.failure = self.failure.take().or_else(|| self.output.write_all(output).err())
        });
        self.failure.is_none()
    }

    fn warn(&mut self, text: &str) {
        self.advise(text);
    }

    fn tell(&mut self, text: &str) {
        say(format_args!("ichno: {text}"));
    }

    fn switch_file(&mut self) {
        let Some(first) = &self.manner.output else { return };
        self.files += 1;
        match create(&first.with_added_extension(self.files.to_string())) {
            Ok(file) => self.output = file,
            Err(error) => self.failure = Some(error),
        }
    }
}

impl<'a> Console<'a> {
    pub fn new(manner: &'a Manner) -> Result<Self, Failure> {
        let output = manner.output.as_deref().map_or_else(report::stdout, create)?;
        Ok(Self { manner, output, files: 0, failure: None })
    }

    pub fn advise(&self, warning: &str) {
        if !self.manner.hides_warnings {
            say(format_args!("warning: {warning}"));
        }
    }

    pub fn finish(self, caveats: &Caveats) -> Outcome {
        self.failure.map_or(Ok(()), Err)?;
        let Caveats { unmatched, dropped, cut_strings, cut_stacks, cost_ns, too_short } = caveats;
        let lines = [
            (
                *dropped,
                "hit",
                "dropped from a full buffer; raise --buffer-size or, with patches, use --mode block",
            ),
            (
                unmatched.without_return,
                "call",
                "gave no sample, for having no return: left by longjmp or an exception, still open, or lost",
            ),
            (
                unmatched.without_entry,
                "return",
                "gave no sample, for having no entry: begun before the probe or a fork, or lost",
            ),
            (unmatched.across_loss, "call", "gave no sample, for overlapping lost hits"),
            (unmatched.suppressed_errors, "error", "in handlers, suppressed"),
            (*cut_stacks, "stack", "cut short"),
        ];
        for (count, noun, text) in lines {
            if count > 0 {
                say(format_args!("warning: {} {text}", counted(count, noun)));
            }
        }
        if *cut_strings > 0 {
            say(format_args!(
                "ichno: the saved trace has {} cut at the limit of 511 bytes",
                counted(*cut_strings, "string")
            ));
        }
        if let Some(cost) = cost_ns.filter(|_| !self.manner.is_quiet || !too_short.is_empty()) {
            say(format_args!(
                "ichno: timing a call cost the program {cost} ns, part of which is in each duration"
            ));
        }
        if !too_short.is_empty() {
            say(format_args!(
                "  too short to time, since most calls took less than twice that: {}",
                listed(too_short)
            ));
        }
        Ok(())
    }
}

pub struct Messages<'a>(pub &'a Manner);

impl Observer for Messages<'_> {
    fn remark(&mut self, remark: &Remark) {
        let is_warning =
            !matches!(remark, Remark::Patching | Remark::UsingKernel(_) | Remark::Lingering);
        if is_warning || !self.0.is_quiet || *remark == Remark::Lingering {
            say(format_args!("{}: {remark}", if is_warning { "warning" } else { "ichno" }));
        }
    }

    /// The session ends at once, and its error is the command's.
    fn failed(&mut self, _: &ichno_session::Error) {}
}
