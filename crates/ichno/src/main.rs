//! The `ichno` command. Each subcommand is one file: arguments in, one library call out.

mod babeltrace;
mod follow;
mod info;
mod print;
mod record;
mod report;
mod sdk;
mod select;
mod stand_in;
mod style;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Records programs and reads CTF traces. Every number is exact, or says why it is not.
#[derive(Parser)]
#[command(name = "ichno", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and record its tracepoints
    Record(record::Arguments),
    /// Print events as Babeltrace 2 does, or as JSON
    Print(print::Arguments),
    /// Show time range, streams, clocks, event counts and loss
    Info(info::Arguments),
    /// Install the header and library for tracepoints in C and C++
    Sdk(sdk::Arguments),
}

fn main() -> ExitCode {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    report::exit(if program.ends_with("babeltrace2") {
        babeltrace::run()
    } else {
        match Cli::parse().command {
            Command::Record(arguments) => record::run(&arguments),
            Command::Sdk(arguments) => sdk::run(&arguments),
            Command::Print(arguments) => print::run(&arguments),
            Command::Info(arguments) => info::run(&arguments),
        }
    })
}
