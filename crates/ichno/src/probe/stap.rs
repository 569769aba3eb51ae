//! The stand-in for `stap`: its options, as those of `ichno probe`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use clap::{ArgAction, Args, Command, FromArgMatches, Parser};
use ichno_script::SYSTEMTAP_VERSION;

use super::console::Manner;
use super::script::ScriptArguments;
use super::{Arguments, run_as};
use crate::report::{self, Failure, Outcome};

const NO_MODULE: &str = "ichno builds no kernel module";
const ONLY_HERE: &str = "ichno probes only the machine that it runs on";
const REFUSED: [(&str, &str); 16] = [
    ("-a", ONLY_HERE),
    ("-r", ONLY_HERE),
    ("--remote", ONLY_HERE),
    ("--sysroot", ONLY_HERE),
    ("-B", NO_MODULE),
    ("-R", NO_MODULE),
    ("--use-server", NO_MODULE),
    ("--save-uprobes", NO_MODULE),
    ("-b", "the output is one stream, in time order"),
    ("-F", "a script ends with ichno; for a flight recorder, use `ichno session`"),
    ("-S", "the output is not rotated by size; a script can call switch_file()"),
    ("-t", "handlers run outside the probed code, so their time is not measured"),
    ("-W", "warnings never end a script"),
    ("-i", "there is no interactive mode"),
    ("--interactive", "there is no interactive mode"),
    ("--monitor", "there is no monitor"),
];

/// Runs a SystemTap script with ichno, which needs no compiler or kernel module.
#[derive(Parser)]
#[command(name = "stap", args_override_self = true, max_term_width = 100)]
struct Stap {
    /// The script's file (`-` for standard input), and the arguments that it has as $1 and @1
    #[arg(value_name = "SCRIPT [ARG]", required_unless_present_any = ["text", "names", "variables", "version"], allow_negative_numbers = true)]
    words: Vec<String>,
    /// The script itself, instead of its file
    #[arg(short = 'e', value_name = "TEXT")]
    text: Option<String>,
    /// Run COMMAND, and end with it
    #[arg(short, conflicts_with = "pid")]
    command: Option<String>,
    /// Make this process the target
    #[arg(short = 'x')]
    pid: Option<u32>,
    /// Print to FILE
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// End after so many seconds
    #[arg(short = 'T')]
    seconds: Option<u64>,
    /// List what POINT matches
    #[arg(short = 'l', value_name = "POINT")]
    names: Option<String>,
    /// The same, with the variables there
    #[arg(short = 'L', value_name = "POINT")]
    variables: Option<String>,
    /// Below 5: only check the script
    #[arg(short, default_value = "5", value_parser = clap::value_parser!(u8).range(1..=5))]
    pass: u8,
    /// The buffer's size
    #[arg(short = 's')]
    megabytes: Option<u32>,
    /// Say how the programs are probed
    #[arg(short, action = ArgAction::Count)]
    verbose: u8,
    /// Say nothing of the script's faults that do not end it
    #[arg(short = 'w')]
    hides_warnings: bool,
    #[command(flatten)]
    script: ScriptArguments,
    /// Print the version
    #[arg(short = 'V', long)]
    version: bool,
    /// No effect, since every file's symbols are read when they are needed; also --ldd and --all-modules
    #[arg(short = 'd', short_alias = 'm', long = "vp", aliases = ["compatible", "privilege", "runtime"], value_name = "FILE")]
    _with_values: Vec<String>,
    /// No effect; embedded C and writes are refused in any case
    #[arg(short = 'g', short_aliases = ['k', 'u', 'P'], long = "ldd", action = ArgAction::Count,
        aliases = ["all-modules", "disable-cache", "poison-cache", "suppress-time-limits", "unprivileged", "bpf", "dyninst"])]
    _without_values: u8,
}

/// The kernel passes all options of a `#!` line as one word.
fn split_first_line(words: &mut Vec<OsString>) {
    let Some((options, script)) = words.get(1).and_then(|word| word.to_str()).zip(words.get(2))
    else {
        return;
    };
    let line = std::fs::metadata(script)
        .is_ok_and(|file| file.is_file())
        .then(|| BufReader::new(std::fs::File::open(script).ok()?).lines().next()?.ok());
    if line
        .flatten()
        .is_some_and(|line| line.starts_with("#!") && line.trim_end().ends_with(options.trim_end()))
    {
        let options: Vec<_> = options.split_whitespace().map(OsString::from).collect();
        words.splice(1..2, options);
    }
}

pub fn run(mut words: Vec<OsString>) -> Outcome {
    split_first_line(&mut words);
    let stap = Stap::try_parse_from(words).or_else(|error| {
        let unknown = error.get(clap::error::ContextKind::InvalidArg).map(ToString::to_string);
        match REFUSED.iter().find(|(option, _)| unknown.as_deref() == Some(option)) {
            Some((option, reason)) => {
                Err(Failure::Usage(format!("{option} is not supported: {reason}")))
            }
            None => error.exit(),
        }
    })?;
    if stap.version {
        // Scripts look for the version in these words.
        let own = env!("CARGO_PKG_VERSION");
        return Ok(writeln!(
            report::stdout()?,
            "Systemtap translator/driver (version {SYSTEMTAP_VERSION}, as ichno {own})"
        )?);
    }
    let options = [
        ("script", stap.text),
        ("command", stap.command),
        ("attach", stap.pid.map(|pid| pid.to_string())),
        ("for", stap.seconds.map(|seconds| format!("{seconds}s"))),
        ("buffer-size", stap.megabytes.map(|size| format!("{size}M"))),
        ("list", stap.variables.or(stap.names.clone())),
    ];
    let mut own = vec!["stap".to_owned()];
    own.extend(
        options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))),
    );
    own.extend(stap.words.first().map(|_| "SCRIPT".to_owned()));
    let matches = Arguments::augment_args(Command::new("stap")).get_matches_from(own);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let manner = Manner {
        output: stap.output,
        is_quiet: stap.verbose == 0,
        hides_warnings: stap.hides_warnings,
        lists_names_only: stap.names.is_some(),
        only_checks: stap.pass < 5,
    };
    run_as(&Arguments { words: stap.words, script: stap.script, ..arguments }, &manner)
}
