//! `ichno env`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use ichno_control::{detach, lttng};
use ichno_session::Reachable;
use ichno_session::libraries::CONTROL_LIBRARY;

use crate::record::Messages;
use crate::report::{self, Failure, Outcome, say};

#[derive(Args)]
pub struct Arguments {
    /// Also give the functions that match, as GLOB or GLOB@FILE, patches that sleep until a recorder wants them (repeatable)
    #[arg(short, long = "function", value_name = "GLOB", value_delimiter = ',')]
    functions: Vec<String>,
    /// Have programs retain the events that match for every later recording, such as 'ros2:*_init' (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    keep: Vec<String>,
    /// Be the process that plans patches, for as long as one of these shells lives.
    #[arg(long, hide = true, value_delimiter = ',')]
    plan_for: Vec<u32>,
    /// Run this with the variables, instead of printing them
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments, own_command: &[OsString]) -> Outcome {
    let Arguments { functions, keep, plan_for, command } = arguments;
    if !plan_for.is_empty() {
        detach::begin();
        let announce = |address: OsString| drop(detach::answer(address.as_bytes()));
        return Ok(Reachable::new(functions, keep, own_command)?.plan(
            functions.clone(),
            plan_for,
            &mut Messages,
            announce,
        )?);
    }
    let mut reachable = Reachable::new(functions, keep, own_command)?;
    for name in ["lttng", "lttng-sessiond"] {
        let words = own_command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(&b' ');
        let script =
            [b"#!/bin/sh\nexec ", &words[..], b" ", name.as_bytes(), b" \"$@\"\n"].concat();
        reachable.provide("PATH", ichno_lttng_ctl::COMMAND_FOLDER, name, &script)?;
    }
    reachable.provide("LD_LIBRARY_PATH", "control", CONTROL_LIBRARY.0, CONTROL_LIBRARY.1)?;
    if !functions.is_empty() {
        reachable.use_planner(start_planner(arguments, own_command)?);
    }
    if lttng::daemon::require_no_real_one().is_err() {
        say(
            "warning: LTTng's own session daemon is running, and will not see the programs that are started with these variables",
        );
    }
    let variables = reachable.variables();
    if let [program, words @ ..] = &command[..] {
        let source = Command::new(program).args(words).envs(variables).exec();
        return Err(ichno_session::Error::Launch {
            program: program.display().to_string(),
            source,
        }
        .into());
    }
    let line = |(name, value): (&OsString, &OsString)| {
        [b"export ", name.as_bytes(), b"=", &quoted(value), b"\n"].concat()
    };
    Ok(report::stdout()?.write_all(&variables.iter().flat_map(line).collect::<Vec<_>>())?)
}

fn quoted(word: &OsStr) -> Vec<u8> {
    // No argument or variable can hold a null byte.
    shlex::bytes::Quoter::new()
        .allow_nul(true)
        .quote(word.as_bytes())
        .unwrap_or_default()
        .into_owned()
}

/// Returns its address.
fn start_planner(arguments: &Arguments, own_command: &[OsString]) -> Result<OsString, Failure> {
    let shells =
        if arguments.command.is_empty() { Reachable::shells() } else { vec![std::process::id()] };
    let mut words = vec!["env".to_owned()];
    words.extend(shells.iter().map(|pid| format!("--plan-for={pid}")));
    words.extend(arguments.functions.iter().map(|glob| format!("--function={glob}")));
    let address = detach::spawn(own_command, &words, &[]);
    Ok(OsString::from_vec(address.map_err(|error| {
        Failure::Error(format!("cannot start the planner of patches: {error}"))
    })?))
}
