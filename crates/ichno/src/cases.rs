//! The slowest cases of a report, each with the command that shows it.

use std::path::PathBuf;

use ichno_analysis::distribution::{Case, Summary};
use ichno_export::{TimeFormat, format_time};
use ichno_model::Pairing;
use ichno_session::printable;

use crate::select::Selection;
use crate::table::{Table, WIDTH};
use crate::units::duration;

pub struct Cases {
    time: TimeFormat,
    /// Those that each command ends with.
    words: Vec<String>,
    /// An interval's ends can be on two threads, so its command shows all.
    pub is_across_threads: bool,
}

impl Cases {
    /// `messages` are those that the report's own options have described to `--sync`.
    pub fn new(selection: &Selection, binaries: &[PathBuf], messages: Option<Pairing>) -> Self {
        let mut words =
            Vec::from_iter(binaries.iter().map(|path| format!("--binary={}", path.display())));
        if let Some(Pairing { from, to, matching, .. }) =
            messages.filter(|_| selection.repairs.is_synchronized())
        {
            words.extend([
                format!("--from={from}"),
                format!("--to={to}"),
                format!("--match={}", matching.join(",")),
            ]);
        }
        words.extend(selection.words());
        Self { time: selection.time_format(), words, is_across_threads: false }
    }

    pub fn text(&self, summary: &Summary) -> Option<String> {
        let commands: String = summary.slowest.iter().map(|case| self.command(case)).collect();
        Some(format!("{}these show them:\n{commands}", self.table(summary)?))
    }

    fn table(&self, summary: &Summary) -> Option<String> {
        let has_hosts = summary.slowest.iter().any(|case| case.host.is_some());
        let has_threads = summary.slowest.iter().any(|case| case.tid.is_some());
        let has_endings = summary.slowest.iter().any(|case| !left_by(case).is_empty());
        let rows = summary.slowest.iter().map(|case| {
            let mut row = Vec::from_iter(case.host.clone());
            row.push(duration(case.duration_ns));
            row.extend([case.begin_ns, case.end_ns].map(|time| format_time(time, &self.time)));
            row.extend(
                has_threads.then(|| case.tid.map(|tid| tid.to_string()).unwrap_or_default()),
            );
            row.extend(has_endings.then(|| left_by(case).to_owned()));
            row
        });
        let mut header = Vec::from_iter(has_hosts.then_some("host"));
        header.extend(["slowest", "from", "to"]);
        header.extend(has_threads.then_some("thread"));
        header.extend(has_endings.then_some("left by"));
        Table::new(header, has_hosts.into(), rows).text()
    }

    fn command(&self, case: &Case) -> String {
        // Seconds mean the same in every time zone and on every day.
        let seconds = |time: i64| {
            let size = time.unsigned_abs();
            format!(
                "{}{}.{:09}",
                if time < 0 { "-" } else { "" },
                size / 1_000_000_000,
                size % 1_000_000_000
            )
        };
        let mut line = "  ichno print --tree".to_owned();
        if let Some(tid) = case.tid.filter(|_| !self.is_across_threads) {
            line += &format!(" --thread {tid}");
        }
        line += &format!(" -t {},{}", seconds(case.begin_ns), seconds(case.end_ns));
        let mut text = String::new();
        for word in &self.words {
            let word = printable(&shlex::try_quote(word).unwrap_or_default());
            if line.chars().count() + word.chars().count() + 3 > WIDTH {
                text += &std::mem::replace(&mut line, "   ".to_owned());
                text += " \\\n";
            }
            line += &format!(" {word}");
        }
        text + &line + "\n"
    }
}

fn left_by(case: &Case) -> &'static str {
    if case.by_exception {
        "exception"
    } else if case.by_tail_call {
        "tail call"
    } else {
        ""
    }
}
