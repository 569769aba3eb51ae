//! `ichno probe`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use ichno_probe::{Caveats, Files, Live, LiveError, Planned, Replay};
use ichno_script::{Program, SOURCE_BYTES, Source};
use ichno_session::{Backend, Mode, Observer, Remark, Target, listed};
use ichno_stream::Cast;

use crate::follow::Followed;
use crate::progress;
use crate::record::{AttachArguments, values};
use crate::repairs::Repairs;
use crate::report::{self, Failure, Notes, Outcome, printable, say};
use crate::select::Selection;
use crate::units::counted;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("subject").arg("targets")))]
pub struct Arguments {
    /// The script's file (`-` for standard input), and the arguments that it has as $1 and @1
    #[arg(value_name = "SCRIPT [ARG]", required_unless_present_any = ["text", "list"], allow_negative_numbers = true)]
    words: Vec<String>,
    /// The script itself, instead of its file
    #[arg(short = 'e', long = "script", value_name = "TEXT")]
    text: Option<String>,
    /// Run COMMAND, and probe it and its children
    #[arg(short, long, group = "subject")]
    command: Option<String>,
    #[command(flatten)]
    attach: AttachArguments,
    /// Stop after this long, such as 10s; the program runs on
    #[arg(long = "for", value_name = "TIME", value_parser = values::duration, conflicts_with = "trace")]
    duration: Option<Duration>,
    /// Run the script over a recorded trace (repeatable)
    #[arg(long, value_name = "DIR", group = "subject")]
    trace: Vec<PathBuf>,
    /// With --trace: go on while it grows, until its recording ends
    #[arg(long, requires = "trace")]
    follow: bool,
    /// With --trace: start at TIME, as printed, in RFC 3339, or in seconds
    #[arg(short, long, value_name = "TIME", requires = "trace", allow_negative_numbers = true)]
    begin: Option<String>,
    /// With --trace: stop after TIME
    #[arg(long, value_name = "TIME", requires = "trace", allow_negative_numbers = true)]
    end: Option<String>,
    /// With --trace: read an array of integers or bytes as numbers of TYPE, such as f64
    #[arg(long, value_name = "FIELD=TYPE", requires = "trace", value_delimiter = ',')]
    cast: Vec<Cast>,
    /// Also save the hits as a trace in DIR, which must be new or empty
    #[arg(short, long, value_name = "DIR", conflicts_with = "trace")]
    output: Option<PathBuf>,
    /// List what POINT matches, with the variables there
    #[arg(short = 'L', long, short_alias = 'l', value_name = "POINT", conflicts_with_all = ["words", "text", "output"])]
    list: Option<String>,
    /// Patch functions inside the process, or use the kernel's uprobes [default: patch, if that serves the whole script]
    #[arg(long, conflicts_with = "trace")]
    backend: Option<BackendName>,
    /// The kernel's buffer, or each patched thread's [default: room for a million hits]
    #[arg(long, value_name = "SIZE", value_parser = values::size, conflicts_with = "trace")]
    buffer_size: Option<u64>,
    /// When a patched thread's buffer is full: drop new hits, or wait
    #[arg(long, default_value = "discard", conflicts_with = "trace")]
    mode: ModeName,
    /// Run the command as this user, by name or number
    #[arg(long, value_name = "USER", conflicts_with_all = ["trace", "targets"], requires = "subject")]
    user: Option<String>,
    /// A program and its arguments, as for `record`; the same as -c
    #[arg(last = true, value_name = "COMMAND", group = "subject")]
    program: Vec<OsString>,
    #[command(flatten)]
    repairs: Repairs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BackendName {
    Patch,
    Kernel,
    /// As on kernels before Linux 6.10.
    #[value(hide = true)]
    KernelPerf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ModeName {
    Discard,
    Block,
}

struct Console {
    output: File,
    failure: Option<io::Error>,
}

impl ichno_probe::Console for Console {
    fn write(&mut self, output: &[u8]) -> bool {
        progress::aside(|| {
            self.failure = self.failure.take().or_else(|| self.output.write_all(output).err())
        });
        self.failure.is_none()
    }

    fn warn(&mut self, text: &str) {
        say(format_args!("warning: {text}"));
    }
}

struct Messages;

impl Observer for Messages {
    fn remark(&mut self, remark: &Remark) {
        let is_warning =
            !matches!(remark, Remark::Patching | Remark::UsingKernel(_) | Remark::Lingering);
        say(format_args!("{}: {remark}", if is_warning { "warning" } else { "ichno" }));
    }

    /// The session ends at once, and its error is the command's.
    fn failed(&mut self, _: &ichno_session::Error) {}
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (target, files) = target(arguments)?;
    if arguments.trace.is_empty() && arguments.repairs != Repairs::default() {
        let message = "--sync, --trace-offset, --time-field and --resync go with --trace";
        return Err(Failure::Usage(message.to_owned()));
    }
    let selection = Selection {
        traces: arguments.trace.clone(),
        begin: arguments.begin.clone(),
        end: arguments.end.clone(),
        cast: arguments.cast.clone(),
        repairs: arguments.repairs.clone(),
        ..Selection::default()
    };
    let is_followed = selection.is_followed(arguments.follow) && arguments.list.is_none();
    let reader = (!arguments.trace.is_empty() && !is_followed)
        .then(|| selection.open(false, None))
        .transpose()?;
    if let Some(point) = &arguments.list {
        let lines = reader.map_or_else(
            || ichno_probe::list(point, files),
            |reader| ichno_probe::list_trace(point, &reader),
        );
        let text: String =
            lines.map_err(Failure::Error)?.iter().map(|line| printable(line) + "\n").collect();
        return Ok(report::stdout()?.write_all(text.as_bytes())?);
    }
    let program = compile(arguments)?;
    for warning in &program.warnings {
        say(format_args!("warning: {}", program.source.render(warning)));
    }
    let mut console = Console { output: report::stdout()?, failure: None };
    let mut notes = Notes::default();
    let caveats = match reader {
        Some(reader) => {
            // Through a pipe, the text may well end on the same terminal as a bar.
            let is_piped = console.output.metadata()?.file_type().is_fifo();
            let reader = if is_piped { reader } else { progress::follow(reader) };
            let mut replay = Replay::new(&program, &mut console);
            replay.play(&reader, &mut |item| notes.tally(&item)).map_err(Failure::Error)?;
            replay.finish().map_err(Failure::Error)?
        }
        None if is_followed => follow(Replay::new(&program, &mut console), &selection, &mut notes)?,
        None => run_live(arguments, &program, target, files, &mut console)?,
    };
    progress::end();
    console.failure.map_or(Ok(()), Err)?;
    describe(&caveats);
    notes.finish()
}

fn follow(
    mut replay: Replay<'_>,
    selection: &Selection,
    notes: &mut Notes,
) -> Result<Caveats, Failure> {
    let mut followed = Followed::open(selection, false)?;
    // After Ctrl-C, the `end` probes still run.
    ichno_session::catch_signals();
    while !followed.is_over() && !replay.is_over() {
        if followed.poll(notes)? {
            replay
                .play(&followed.round()?, &mut |item| notes.tally(&item))
                .map_err(Failure::Error)?;
        }
        replay.advance(followed.time_ns());
    }
    replay.finish().map_err(Failure::Error)
}

fn compile(arguments: &Arguments) -> Result<Program, Failure> {
    let (source, words) = match (&arguments.text, &arguments.words[..]) {
        (None, [name, words @ ..]) => {
            // One byte more shows that it is too long.
            let read = |from: &mut dyn Read| io::read_to_string(from.take(SOURCE_BYTES as u64 + 1));
            let text = match &**name {
                "-" => read(&mut io::stdin()),
                _ => File::open(name).and_then(|mut file| read(&mut file)),
            };
            let text =
                text.map_err(|error| Failure::Error(format!("cannot read {name}: {error}")))?;
            (Source { name: name.clone(), text }, words)
        }
        (text, words) => {
            (Source { name: "-e".into(), text: text.clone().unwrap_or_default() }, words)
        }
    };
    Program::compile(source, words).map_err(Failure::Error)
}

/// As in SystemTap, a command goes through the shell only if it needs one.
fn target(arguments: &Arguments) -> Result<(Target, Files), Failure> {
    if let [program, ..] = &arguments.program[..] {
        return Ok((Target::Command(arguments.program.clone()), Files::of_command(program)));
    }
    let Some(text) = &arguments.command else {
        let selectors = arguments.attach.selectors();
        let Some(first) = selectors.first() else { return Ok((Target::All, Files::default())) };
        // `process` without a path stands for the program of the first.
        let files = Files::of_process(first.require()?[0]);
        return Ok((Target::Running(selectors), files));
    };
    let words = shlex::split(text).filter(|words| !words.is_empty());
    let words = words
        .ok_or_else(|| Failure::Usage(format!("`{text}` is no command: is a quote missing?")))?;
    let program = words.iter().find(|word| !word.contains('=')).unwrap_or(&words[0]);
    let files = Files::of_command(program.as_ref());
    let needs_shell = text.contains(['|', '&', ';', '<', '>', '(', '$', '`', '*', '?', '~', '\n'])
        || words[0].contains('=');
    let words = if needs_shell { vec!["sh".into(), "-c".into(), text.clone()] } else { words };
    Ok((Target::Command(words.into_iter().map(OsString::from).collect()), files))
}

fn run_live(
    arguments: &Arguments,
    program: &Program,
    target: Target,
    files: Files,
    console: &mut Console,
) -> Result<Caveats, Failure> {
    let planned =
        Planned::new(program, files, arguments.output.is_some()).map_err(Failure::Error)?;
    for warning in &planned.warnings {
        say(format_args!("warning: {warning}"));
    }
    if planned.wants_tracepoints() && matches!(target, Target::All) {
        return Err(Failure::Usage(
            "event(...) needs a program, with -c or -x, or a trace, with --trace".into(),
        ));
    }
    let live = Live {
        target,
        user: arguments.user.clone(),
        backend: match arguments.backend {
            None => Backend::Automatic,
            Some(BackendName::Patch) => Backend::Patch,
            Some(name) => Backend::Kernel { allows_multi: name == BackendName::Kernel },
        },
        mode: if arguments.mode == ModeName::Block { Mode::Block } else { Mode::Discard },
        buffer_bytes: arguments.buffer_size,
        duration: arguments.duration,
        budget: arguments.attach.given_budget(),
        output: arguments.output.clone(),
    };
    live.run(planned, console, &mut Messages).map_err(|error| match error {
        LiveError::Session(error) => error.into(),
        LiveError::Script(message) => Failure::Error(message),
    })
}

fn describe(Caveats { unmatched, dropped, cut_strings, cost_ns, too_short }: &Caveats) {
    let lines = [
        (
            *dropped,
            "hit",
            "dropped from a full buffer; raise --buffer-size or, with patches, use --mode block",
        ),
        (
            unmatched.without_return,
            "call",
            "gave no sample, for having no return: left by longjmp or an exception, still open, or lost",
        ),
        (
            unmatched.without_entry,
            "return",
            "gave no sample, for having no entry: begun before the probe or a fork, or lost",
        ),
        (unmatched.across_loss, "call", "gave no sample, for overlapping lost hits"),
    ];
    for (count, noun, text) in lines {
        if count > 0 {
            say(format_args!("warning: {} {text}", counted(count, noun)));
        }
    }
    if *cut_strings > 0 {
        say(format_args!(
            "ichno: the saved trace has {} cut at the limit of 511 bytes",
            counted(*cut_strings, "string")
        ));
    }
    if let Some(cost) = cost_ns {
        say(format_args!(
            "ichno: timing a call cost the program {cost} ns, part of which is in each duration"
        ));
    }
    if !too_short.is_empty() {
        say(format_args!(
            "  too short to time, since most calls took less than twice that: {}",
            listed(too_short)
        ));
    }
}
