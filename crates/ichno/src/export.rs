//! `ichno export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use ichno_export::files::{self, Written};
use serde_json::json;

use crate::report::{self, Failure, Notes, Outcome, grouped, printable};
use crate::select::Selection;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// A folder that is new or empty
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// List what was written as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A file for each event name, and one of the losses
    Parquet,
    /// The same, as text
    Csv,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let reader = arguments.selection.open(false)?;
    let mut notes = Notes::default();
    let format = match arguments.to {
        Format::Parquet => files::Format::Parquet,
        Format::Csv => files::Format::Csv,
    };
    make_folder(&arguments.output)?;
    let written =
        files::write(&reader, format, &arguments.output, &mut |item| notes.report(&item))?;
    let text = if arguments.json {
        let file = |Written { path, event, rows }| json!({"path": path.to_string_lossy(), "event": event, "rows": rows});
        format!("{:#}\n", json!({"files": written.into_iter().map(file).collect::<Vec<_>>()}))
    } else {
        let line = |Written { path, rows, .. }| {
            format!("{:>13}  {}\n", grouped(rows), printable(&path.to_string_lossy()))
        };
        written.into_iter().map(line).collect()
    };
    report::stdout()?.write_all(text.as_bytes())?;
    notes.finish()
}

fn make_folder(path: &Path) -> Outcome {
    let is_empty =
        std::fs::create_dir_all(path).and_then(|()| Ok(path.read_dir()?.next().is_none()));
    match is_empty {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(Failure::Error(format!("{} is not empty\n  give a new folder", path.display())))
        }
        Err(error) => Err(Failure::Error(format!("cannot make {}: {error}", path.display()))),
    }
}
