//! `ichno print --tree`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ichno_export::TimeFormat;
use ichno_export::tree::{self, Options};
use ichno_stream::Reader;

use crate::record::values::duration;
use crate::report::{Notes, Outcome};

#[derive(Args, Default)]
#[command(next_help_heading = "Calls")]
pub struct TreeArguments {
    /// Nest the calls and spans of each thread, with their durations and the events inside them
    #[arg(long, conflicts_with = "follow")]
    pub tree: bool,
    /// Only the calls that took longer than TIME
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "tree")]
    slower_than: Option<Duration>,
    /// Only the outermost COUNT levels of calls
    #[arg(long, value_name = "COUNT", requires = "tree")]
    depth: Option<usize>,
    /// Only the thread with this id
    #[arg(long, value_name = "TID", requires = "tree")]
    thread: Option<u32>,
    /// A program or library that names the functions in the trace (repeatable)
    #[arg(long, value_name = "FILE", requires = "tree")]
    binary: Vec<PathBuf>,
    /// Say how long each call ran, waited for a CPU and was blocked; it needs `record --sched`
    #[arg(long, requires = "tree")]
    why: bool,
}

impl TreeArguments {
    /// Without a format of times, it writes JSON.
    pub fn write(&self, reader: &Reader, time: Option<TimeFormat>, out: File) -> Outcome {
        let options = Options {
            slower_than_ns: self
                .slower_than
                .map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX)),
            depth: self.depth,
            tid: self.thread,
            binaries: self.binary.clone(),
            why: self.why,
            time,
        };
        let mut notes = Notes::default();
        let mut out = BufWriter::new(out);
        tree::write(reader, &options, &mut out, &mut |item| notes.tally(&item))??;
        out.flush()?;
        notes.finish()
    }
}
