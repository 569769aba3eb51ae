//! `ichno export`.

use std::cmp::Reverse;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ichno_ctf::model::Version;
use ichno_export::{Format, Written, export};
use ichno_session::printable;
use serde_json::json;

use crate::report::{self, Failure, Notes, Outcome};
use crate::select::Selection;
use crate::table::Order;
use crate::units::grouped;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: To,
    /// A folder that is new or empty; for perfetto, folded and pprof, a new file
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// For CTF: the version to write, if not the trace's own
    #[arg(long, value_name = "VERSION", value_parser = ["1.8", "2"])]
    ctf: Option<String>,
    /// For Perfetto: a program or library that names the functions in the trace (repeatable)
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// For folded and pprof: where threads waited, instead of where they ran
    #[arg(long)]
    off_cpu: bool,
    /// List what was written as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    order: Order<Key>,
    #[command(flatten)]
    selection: Selection,
}

/// For the list of what was written.
#[derive(Clone, Copy, ValueEnum)]
enum Key {
    #[value(alias = "count")]
    Rows,
    Name,
}

#[derive(Clone, Copy, ValueEnum)]
enum To {
    /// A file for each event name, and one of the losses
    Parquet,
    /// The same, as text
    Csv,
    /// One file for Perfetto's viewer
    Perfetto,
    /// A sound trace of the selected events
    Ctf,
    /// A line for each stack, as flame graphs take them
    Folded,
    /// A profile for `go tool pprof` and its kin
    Pprof,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let version =
        arguments.ctf.as_ref().map(|text| if text == "2" { Version::Ctf2 } else { Version::Ctf1 });
    let format = match (arguments.to, version, &arguments.binary[..]) {
        (To::Folded, None, []) => Format::Folded { is_off_cpu: arguments.off_cpu },
        (To::Pprof, None, []) => Format::Pprof { is_off_cpu: arguments.off_cpu },
        _ if arguments.off_cpu => {
            return Err(Failure::Usage("--off-cpu goes with --to folded or pprof".into()));
        }
        (To::Parquet, None, []) => Format::Parquet,
        (To::Csv, None, []) => Format::Csv,
        (To::Perfetto, None, binaries) => Format::Perfetto(binaries.into()),
        (To::Ctf, version, []) => Format::Ctf(version),
        _ => {
            return Err(Failure::Usage(
                "--ctf goes with --to ctf, and --binary with --to perfetto".into(),
            ));
        }
    };
    let reader = arguments.selection.open_with_progress(None)?;
    let mut notes = Notes::default();
    let mut files = export(&reader, &format, &arguments.output, &mut |item| notes.tally(&item))?;
    match arguments.order.sort {
        None if arguments.json => {}
        None | Some(Key::Rows) => files.sort_by_key(|file| Reverse(file.rows)),
        Some(Key::Name) => files.sort_by(|a, b| a.path.cmp(&b.path)),
    }
    let more = arguments.order.limit(&mut files, usize::MAX);
    let unit = match arguments.to {
        To::Parquet | To::Csv => "rows",
        To::Perfetto | To::Ctf => "events",
        To::Folded | To::Pprof => "stacks",
    };
    let line = |Written { path, rows, .. }: &_| {
        format!("{:>13} {unit}  {}\n", grouped(*rows), printable(&path.to_string_lossy()))
    };
    report::result(&json!({"files": files}), arguments.json, |_| {
        files.iter().map(line).chain([more]).collect()
    })?;
    notes.finish()
}
