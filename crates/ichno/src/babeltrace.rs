//! Babeltrace 2's own command line, for when the program is started as `babeltrace2`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Command, FromArgMatches, ValueEnum};
use ichno_stream::{read_metadata, summarize};

use crate::print::{self, Format};
use crate::repairs::Messages;
use crate::report::{self, Failure, Notes, Outcome};
use crate::select::Selection;
use crate::style::StyleArguments;

const OTHER_COMMANDS: [&str; 4] = ["run", "query", "list-plugins", "help"];

#[derive(Args)]
struct Arguments {
    /// What to write
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output_format: Output,
    /// Write to PATH, not the standard output
    #[arg(short = 'w', long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// What to read
    #[arg(short, long, value_name = "FORMAT", value_parser = ["ctf", "lttng-live"])]
    input_format: Option<String>,
    /// Accepted: traces always merge by time
    #[arg(long)]
    clock_force_correlate: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    style: StyleArguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// The events
    Text,
    /// Nothing, after reading every event
    Dummy,
    /// The metadata of the first trace
    CtfMetadata,
}

pub fn run(words: Vec<OsString>) -> Outcome {
    let Arguments { output_format, output, selection, style, .. } = parse(words)?;
    let open_output = || match &output {
        Some(path) => File::create(path)
            .map_err(|error| Failure::Error(format!("cannot write {}: {error}", path.display()))),
        None => Ok(report::stdout()?),
    };
    match output_format {
        Output::Text => {
            let arguments = print::Arguments {
                follow: false,
                format: Format::Text,
                json: false,
                tree: Default::default(),
                selection,
                style,
                messages: Messages::default(),
            };
            if arguments.selection.is_followed(false) {
                return print::follow(&arguments, open_output()?);
            }
            let reader = arguments.selection.open(arguments.style.clock_cycles, None)?;
            print::write(&arguments, &reader, open_output()?)
        }
        Output::Dummy => {
            let mut notes = Notes::default();
            summarize(&selection.open(style.clock_cycles, None)?, |item| notes.report(&item));
            notes.finish()
        }
        Output::CtfMetadata => {
            let text = metadata_text(&selection.traces[0].join("metadata"))?;
            Ok(writeln!(open_output()?, "{text}")?)
        }
    }
}

fn parse(mut words: Vec<OsString>) -> Result<Arguments, Failure> {
    let command = Arguments::augment_args(Command::new("babeltrace2"))
        .about("ichno, taking Babeltrace 2's command line for converting CTF traces")
        .version(concat!("(ichno) ", env!("CARGO_PKG_VERSION")))
        .args_override_self(true)
        // Babeltrace's `-e` is the end.
        .mut_arg("events", |events| events.short(None))
        .mut_arg("end", |end| end.short('e'));
    match words.get(1).and_then(|word| word.to_str()) {
        Some("convert") => drop(words.remove(1)),
        Some(word) if OTHER_COMMANDS.contains(&word) => return Err(unsupported(word)),
        _ => {}
    }
    let parsed = command.try_get_matches_from(words).and_then(|m| Arguments::from_arg_matches(&m));
    parsed.map_err(|error| match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(option)) => unsupported(&option.to_string()),
        _ => error.exit(),
    })
}

fn unsupported(word: &str) -> Failure {
    let hint = "this babeltrace2 is ichno; --help lists the options that it takes";
    Failure::Usage(format!("`{word}` is not supported\n  {hint}"))
}

fn metadata_text(path: &Path) -> Result<String, Failure> {
    let fail = |error: ichno_ctf::read::MetadataError| {
        Failure::Error(error.render(&path.display().to_string()))
    };
    let bytes = read_metadata(path)?;
    let metadata = ichno_ctf::read::extract_text(&bytes).map_err(fail)?;
    if let Some(cut) = metadata.cut {
        return Err(fail(cut));
    }
    let is_marked = metadata.text.starts_with("/* CTF 1.8") || metadata.text.starts_with('\x1e');
    Ok(format!("{}{}", if is_marked { "" } else { "/* CTF 1.8 */\n" }, metadata.text))
}
