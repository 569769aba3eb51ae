//! `ichno completions` and `ichno man`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;

use crate::report::{self, Failure, Outcome, say};

#[derive(Args)]
pub struct Completions {
    /// The shell; in bash, try `source <(ichno completions bash)`
    shell: Shell,
}

#[derive(Args)]
pub struct Pages {
    /// Install into DIR/share/man/man1
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

pub fn completions(arguments: &Completions, mut command: Command) -> Outcome {
    // clap_complete panics if a write fails, so it writes to memory first.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "ichno", &mut script);
    Ok(report::stdout()?.write_all(&script)?)
}

pub fn pages(arguments: &Pages, command: Command) -> Outcome {
    let folder = arguments.prefix.join("share/man/man1");
    fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder)).map_err(
        |error| Failure::Error(format!("cannot install in {}: {error}", folder.display())),
    )?;
    say(format_args!("installed the pages in {}; try `man ichno-record`", folder.display()));
    Ok(())
}
