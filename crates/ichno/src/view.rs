//! `ichno view`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use clap::Args;
use ichno_export::TimeFormat;
use ichno_stream::Reader;
use ichno_view::{Options, Pair, Server};
use jiff::tz::TimeZone;

use crate::report::{self, Notes, Outcome, say};
use crate::select::Selection;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Draw a slice from each EVENT (a glob) to the next of --to on the same thread
    #[arg(long, value_name = "EVENT", requires = "to")]
    from: Option<String>,
    /// The event that ends a slice
    #[arg(long, value_name = "EVENT", requires = "from")]
    to: Option<String>,
    /// Pair only events in which these fields are equal; FROM=TO where their names differ
    #[arg(long = "match", value_name = "FIELD,...", value_delimiter = ',', requires = "to")]
    matching: Vec<String>,
    /// A program or library that names the functions in the trace (repeatable)
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { from, to, matching, selection, .. } = arguments;
    let pair = from.clone().zip(to.clone());
    let options = Options {
        names: selection.traces.clone(),
        pair: pair.map(|(from, to)| Pair { from, to, matching: matching.join(",") }),
        binaries: arguments.binary.clone(),
        time: selection.time_format(),
        port: arguments.port.unwrap_or(0),
    };
    serve(&selection.open(false, None)?, options, !arguments.no_open)
}

pub fn recorded(folder: &Path) -> Outcome {
    let names = vec![folder.to_owned()];
    let time = TimeFormat::TimeOfDay(TimeZone::system());
    let options = Options { names, pair: None, binaries: Vec::new(), time, port: 0 };
    serve(&Reader::open([folder])?, options, true)
}

fn serve(reader: &Reader, options: Options, opens: bool) -> Outcome {
    let mut notes = Notes::default();
    let server = Server::new(reader, options, &mut |item| notes.report(&item))?;
    writeln!(report::stdout()?, "{}", server.url())?;
    say("ichno: serving until Ctrl-C");
    if opens {
        let mut browser = Command::new("xdg-open");
        browser
            .arg(server.ticket())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        thread::spawn(move || {
            if !browser.status().is_ok_and(|status| status.success()) {
                say("ichno: xdg-open found no browser; open the URL yourself");
            }
        });
    }
    Ok(server.run()?)
}
