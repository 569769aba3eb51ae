//! The `ichno` command. Each subcommand is one file: arguments in, one library call out.
//!
//! This library is internal to ichno and has no stable API.

mod babeltrace;
mod check;
mod export;
mod info;
mod latency;
mod manual;
mod print;
mod probe;
mod profile;
mod progress;
mod record;
mod repairs;
mod report;
mod sched;
mod sdk;
mod select;
mod style;
mod summaries;
mod table;
mod view;
mod why;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand};
use ichno_analysis::units;

/// Records programs and reads CTF traces. Every number is exact, or says why it is not.
#[derive(Parser)]
#[command(name = "ichno", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and record its tracepoints, its functions and the kernel's events
    Record(record::Arguments),
    /// Run a SystemTap script on a program, or on a trace
    Probe(probe::Arguments),
    /// Print events as Babeltrace 2 does, or as JSON
    Print(print::Arguments),
    /// Show time range, streams, clocks, event counts and loss
    Info(info::Arguments),
    /// Say whether a trace can be trusted, and where not
    Check(check::Arguments),
    /// Measure the time between events, or in calls
    Latency(latency::Arguments),
    /// Show where time went, by function: of a trace, or of a command that it runs
    Profile(profile::Arguments),
    /// Show CPU time and wake-up latency, from a kernel trace
    Sched(sched::Arguments),
    /// Look at a trace in the browser
    View(view::Arguments),
    /// Write the events in another format
    Export(export::Arguments),
    /// Install the header and library for tracepoints in C and C++
    Sdk(sdk::Arguments),
    /// Print the script that completes this command in a shell
    Completions(manual::Completions),
    /// Install man pages
    Man(manual::Pages),
}

/// Runs a command line, which begins with the program's name, and returns the exit status.
pub fn run(words: Vec<OsString>) -> u8 {
    let is_stand_in = words.first().is_some_and(|name| Path::new(name).ends_with("babeltrace2"));
    report::exit(if is_stand_in {
        babeltrace::run(words)
    } else {
        match Cli::parse_from(words).command {
            Command::Check(arguments) => check::run(&arguments),
            Command::Latency(arguments) => latency::run(&arguments),
            Command::Profile(arguments) => profile::run(arguments),
            Command::Sched(arguments) => sched::run(&arguments),
            Command::View(arguments) => view::run(&arguments),
            Command::Export(arguments) => export::run(&arguments),
            Command::Record(arguments) => record::run(&arguments),
            Command::Probe(arguments) => probe::run(&arguments),
            Command::Sdk(arguments) => sdk::run(&arguments),
            Command::Completions(arguments) => manual::completions(&arguments, Cli::command()),
            Command::Man(arguments) => manual::pages(&arguments, Cli::command()),
            Command::Print(arguments) => print::run(&arguments),
            Command::Info(arguments) => info::run(&arguments),
        }
    })
}
