//! The `ichno` command. Each subcommand is one module, which parses its arguments, calls a library and
//! prints the result.
//!
//! This library is internal to ichno and has no stable API.

mod babeltrace;
mod cases;
mod check;
mod diff;
mod env;
mod export;
mod follow;
mod help;
mod info;
mod latency;
mod lttng;
mod manual;
mod measure;
mod print;
mod probe;
mod profile;
mod progress;
mod record;
mod repairs;
mod report;
mod ros2;
mod sched;
mod sdk;
mod select;
mod session;
mod style;
mod summaries;
mod table;
mod tree;
mod view;
mod why;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Record a program's tracepoints, its functions and the kernel's events; run it, or attach to it
    Record(record::Arguments),
    /// Control named recordings, which outlive the shell and take in programs as they appear
    #[command(subcommand)]
    Session(session::Action),
    /// Print the variables, for `eval`, under which LTTng's programs can be attached to, and `ros2 trace` uses ichno
    Env(env::Arguments),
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
    /// Say what has become slower or faster between two runs, or two sets of runs
    Diff(diff::Arguments),
    /// Show ROS 2's callbacks, messages, chains and executors, by node and topic
    Ros2(ros2::Arguments),
    /// Show where time went, by function: of a trace, a command or a running program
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

/// Runs a command line, which begins with the program's name, and returns the exit status. `own_command`
/// starts this program again.
pub fn run(mut words: Vec<OsString>, own_command: Vec<OsString>) -> u8 {
    // `ichno lttng` is the same as a link with that name.
    let name_at = |index: usize| Some(Path::new(words.get(index)?).file_name()?.to_owned());
    let is_stand_in = |name: &OsString| {
        ["babeltrace2", "lttng", "lttng-sessiond", "stap"].iter().any(|known| name == known)
    };
    let mut name = name_at(0).filter(is_stand_in);
    if name.is_none() && words.get(1).is_some_and(is_stand_in) {
        words.remove(0);
        name = words.first().cloned();
    }
    report::exit(match name.as_ref().and_then(|name| name.to_str()) {
        Some("babeltrace2") => babeltrace::run(words),
        Some("stap") => probe::stap::run(words),
        Some("lttng") => lttng::run(words, &own_command),
        Some(_) => lttng::run_daemon(words, &own_command),
        None => {
            let cli = Cli::from_arg_matches(&command().get_matches_from(words));
            run_subcommand(cli.unwrap_or_else(|error| error.exit()).command, &own_command)
        }
    })
}

fn command() -> clap::Command {
    help::arranged(Cli::command())
}

fn run_subcommand(subcommand: Command, own_command: &[OsString]) -> report::Outcome {
    match subcommand {
        Command::Check(arguments) => check::run(&arguments),
        Command::Latency(arguments) => latency::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Ros2(arguments) => ros2::run(&arguments),
        Command::Profile(arguments) => profile::run(arguments),
        Command::Sched(arguments) => sched::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Record(arguments) => record::run(&arguments),
        Command::Session(action) => session::run(action, own_command),
        Command::Env(arguments) => env::run(&arguments, own_command),
        Command::Probe(arguments) => probe::run(&arguments),
        Command::Sdk(arguments) => sdk::run(&arguments),
        Command::Completions(arguments) => manual::completions(&arguments, command()),
        Command::Man(arguments) => manual::pages(&arguments, command()),
        Command::Print(arguments) => print::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
    }
}
