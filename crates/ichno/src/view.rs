//! `ichno view`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use ichno_export::TimeFormat;
use ichno_stream::Reader;
use ichno_view::{Options, Pair, Screen, Server};
use jiff::tz::TimeZone;

use crate::follow::Followed;
use crate::report::{self, Failure, Notes, Outcome, say};
use crate::select::Selection;

/// A growing trace is shown anew at most this often, and for at most one part in so many of the time.
const REFRESH: Duration = Duration::from_millis(500);
const BUSY_SHARE: u32 = 4;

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
    /// Go on reading while the trace grows, until its recording ends
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { from, to, matching, selection, .. } = arguments;
    let pair = from.clone().zip(to.clone());
    let options = Options {
        names: selection.traces.clone(),
        pair: pair.map(|(from, to)| Pair {
            from,
            to,
            matching: matching.join(","),
            ..Pair::default()
        }),
        selection: selection.fingerprint(),
        binaries: arguments.binary.clone(),
        time: selection.time_format(),
        port: arguments.port.unwrap_or(0),
    };
    if !selection.is_followed(arguments.follow) {
        return serve(server(&selection.open(false, None)?, options)?, !arguments.no_open);
    }
    let mut followed = Followed::open(selection, false)?;
    let mut notes = Notes::default();
    while !followed.poll(&mut notes)? && !followed.is_over() {}
    let server = server(&followed.history(i64::MIN)?, options)?;
    let screen = server.screen();
    // After an error, the page keeps what it has.
    thread::spawn(move || report::exit(keep_showing(followed, &screen, notes)));
    serve(server, !arguments.no_open)
}

fn keep_showing(mut followed: Followed, screen: &Screen, mut notes: Notes) -> Outcome {
    let mut due = Instant::now() + REFRESH;
    while !followed.is_over() {
        let has_news = followed.poll(&mut notes)?;
        if followed.is_behind() {
            followed.history(i64::MIN)?;
        } else if has_news && Instant::now() >= due && screen.is_watched() {
            let start = Instant::now();
            screen.show(&followed.history(i64::MIN)?, false, &mut |item| notes.report(&item))?;
            due = start + REFRESH.max(BUSY_SHARE * start.elapsed());
        }
    }
    Ok(screen.show(&followed.history(i64::MIN)?, true, &mut |item| notes.report(&item))?)
}

pub fn recorded(folder: &Path) -> Outcome {
    let names = vec![folder.to_owned()];
    let time = TimeFormat::TimeOfDay(TimeZone::system());
    let options = Options {
        names,
        pair: None,
        selection: String::new(),
        binaries: Vec::new(),
        time,
        port: 0,
    };
    serve(server(&Reader::open([folder])?, options)?, true)
}

fn server(reader: &Reader, options: Options) -> Result<Server, Failure> {
    let mut notes = Notes::default();
    Ok(Server::new(reader, options, &mut |item| notes.report(&item))?)
}

fn serve(server: Server, opens: bool) -> Outcome {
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
