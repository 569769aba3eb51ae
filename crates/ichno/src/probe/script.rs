//! Reads a script and its tapsets.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use ichno_script::{Options, Program, SOURCE_BYTES, Source};

use crate::report::Failure;

/// The kernel's verifier takes no longer routines.
const MOST_TURNS: usize = 1000;

#[derive(Args, Clone)]
#[group(skip)]
pub struct ScriptArguments {
    /// Also take aliases, functions and macros from the .stp and .stpm files in DIR (repeatable)
    #[arg(short = 'I', value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Give a global its first value (repeatable)
    #[arg(short = 'G', value_name = "NAME=VALUE")]
    globals: Vec<String>,
    /// Set a limit: MAXMAPENTRIES for arrays, or MAXTURNS for loops that follow pointers; others have no effect
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    limits: Vec<String>,
    /// Take a variable that cannot be read as 0
    #[arg(long)]
    skip_badvars: bool,
    /// Let an error end only that run of its handler, and count those
    #[arg(long)]
    suppress_handler_errors: bool,
}

fn read(path: &Path) -> Result<Source, Failure> {
    // One byte more shows that it is too long.
    let read = |from: &mut dyn Read| io::read_to_string(from.take(SOURCE_BYTES as u64 + 1));
    let text = if path == "-" {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let text =
        text.map_err(|error| Failure::Error(format!("cannot read {}: {error}", path.display())))?;
    Ok(Source { name: path.display().to_string(), text })
}

/// As in SystemTap, the folder of this machine's architecture is searched too.
fn tapsets(folder: &Path) -> Result<Vec<Source>, Failure> {
    let files = std::fs::read_dir(folder)
        .map_err(|error| Failure::Error(format!("cannot read {}: {error}", folder.display())))?;
    let more = ["linux", std::env::consts::ARCH]
        .into_iter()
        .flat_map(|name| std::fs::read_dir(folder.join(name)))
        .flatten();
    let mut paths: Vec<_> = files.chain(more).flatten().map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "stp" || ending == "stpm"));
    paths.sort();
    paths.iter().map(|path| read(path)).collect()
}

impl ScriptArguments {
    fn limit(&self, name: &str, most: usize) -> Result<Option<usize>, Failure> {
        let Some(text) =
            self.limits.iter().rev().find_map(|limit| limit.strip_prefix(name)?.strip_prefix('='))
        else {
            return Ok(None);
        };
        let number = text.parse().ok().filter(|number| (1..=most).contains(number));
        number
            .map(Some)
            .ok_or_else(|| Failure::Usage(format!("{name} is a number from 1 to {most}")))
    }

    pub fn options(&self, is_for_trace: bool) -> Result<Options, Failure> {
        let global = |text: &String| {
            let (name, value) = text
                .split_once('=')
                .ok_or_else(|| Failure::Usage(format!("write -G {text}=VALUE")))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let usual = Options::default();
        Ok(Options {
            globals: self.globals.iter().map(global).collect::<Result<_, Failure>>()?,
            tapsets: self
                .folders
                .iter()
                .map(|folder| tapsets(folder))
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
            is_for_trace,
            skips_bad_variables: self.skip_badvars,
            suppresses_errors: self.suppress_handler_errors,
            turns: self.limit("MAXTURNS", MOST_TURNS)?.unwrap_or(usual.turns),
            entries: self.limit("MAXMAPENTRIES", 100_000_000)?,
            ..usual
        })
    }
}

/// Without a `text`, the first word is the script's file.
pub fn compile(
    text: Option<&str>,
    words: &[String],
    mut options: Options,
) -> Result<Program, Failure> {
    let (source, arguments) = match (text, words) {
        (None, [name, arguments @ ..]) => (read(name.as_ref())?, arguments),
        _ => (Source { name: "-e".into(), text: text.unwrap_or_default().into() }, words),
    };
    // The script may lie in a folder of tapsets.
    options.tapsets.retain(|tapset| tapset.text != source.text);
    options.arguments = arguments.to_vec();
    Ok(Program::compile(source, options)?)
}
