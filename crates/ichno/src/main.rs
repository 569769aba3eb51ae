//! The `ichno` command. Each subcommand is one file: arguments in, one library call out.

mod babeltrace;
mod info;
mod print;
mod report;
mod select;
mod style;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Reads CTF traces. Every number is exact, or says why it is not.
#[derive(Parser)]
#[command(name = "ichno", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print events as Babeltrace 2 does, or as JSON
    Print(print::Arguments),
    /// Show time range, streams, clocks, event counts and loss
    Info(info::Arguments),
}

fn main() -> ExitCode {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    report::exit(if program.ends_with("babeltrace2") {
        babeltrace::run()
    } else {
        match Cli::parse().command {
            Command::Print(arguments) => print::run(&arguments),
            Command::Info(arguments) => info::run(&arguments),
        }
    })
}
