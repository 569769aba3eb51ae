//! `lttng-sessiond`.

use std::ffi::OsString;

use clap::Parser;
use ichno_control::detach;
use ichno_control::lttng::daemon::StandIn;

use crate::report::{Failure, Outcome};

/// ichno, standing in for LTTng's session daemon; it only gives tools the process that they look for
#[derive(Parser)]
#[command(name = "lttng-sessiond", version = concat!("(ichno) ", env!("CARGO_PKG_VERSION")))]
struct Arguments {
    /// Run in the background
    #[arg(short, long, short_alias = 'b', alias = "background")]
    daemonize: bool,
    /// Accepted: the kernel is traced only by the sessions that ask for it
    #[arg(long)]
    no_kernel: bool,
    /// Accepted: it prints only errors
    #[arg(short, long)]
    quiet: bool,
    /// Accepted: sessions belong to one user
    #[arg(short, long)]
    group: Option<String>,
    #[arg(long, hide = true)]
    detached: bool,
}

/// What the detached process says if all is well. Anything else is its error.
const READY: &[u8] = b"\n";

pub fn run(words: Vec<OsString>, own_command: &[OsString]) -> Outcome {
    let Arguments { daemonize, detached, .. } = Arguments::parse_from(words);
    if daemonize {
        return match detach::spawn(own_command, &["lttng-sessiond", "--detached"], &[]) {
            Ok(answer) if answer == READY => Ok(()),
            Ok(answer) => Err(Failure::Error(String::from_utf8_lossy(&answer).into_owned())),
            Err(error) => Err(Failure::Error(format!("cannot start the daemon: {error}"))),
        };
    } else if !detached {
        return Ok(StandIn::new()?.wait()?);
    }
    detach::begin();
    let daemon = StandIn::new();
    detach::answer(
        &daemon.as_ref().map_or_else(|error| error.to_string().into_bytes(), |_| READY.into()),
    )?;
    Ok(daemon?.wait()?)
}
