//! `ichno probe`.

mod console;
mod script;
pub mod stap;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use console::{Console, Manner, Messages};
use ichno_probe::{Caveats, Files, Live, LiveError, Planned, Replay};
use ichno_script::Program;
use ichno_session::{Backend, Mode, Target, printable};
use ichno_stream::Cast;
use script::ScriptArguments;

use crate::follow::Followed;
use crate::progress;
use crate::record::{AttachArguments, values};
use crate::repairs::Repairs;
use crate::report::{self, Failure, Notes, Outcome};
use crate::select::Selection;

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("subject").arg("targets")))]
pub struct Arguments {
    /// The script's file (`-` for standard input), and the arguments that it has as $1 and @1
    #[arg(value_name = "SCRIPT [ARG]", required_unless_present_any = ["text", "list"], allow_negative_numbers = true)]
    words: Vec<String>,
    /// The script itself, instead of its file
    #[arg(short = 'e', long = "script", value_name = "TEXT")]
    text: Option<String>,
    #[command(flatten)]
    script: ScriptArguments,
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

pub fn run(arguments: &Arguments) -> Outcome {
    run_as(arguments, &Manner::default())
}

fn run_as(arguments: &Arguments, manner: &Manner) -> Outcome {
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
    let mut options = arguments.script.options(!arguments.trace.is_empty())?;
    // Some flags of system calls have other values on each processor.
    let mut traces = reader.iter().flat_map(|reader| &reader.catalog().traces);
    if let Some(machine) = traces.find_map(|trace| trace.class().environment_text("machine")) {
        options.machine = machine.to_owned();
    }
    if let Some(point) = &arguments.list {
        let lines = match reader {
            Some(reader) => ichno_probe::list_trace(point, options, &reader),
            None => ichno_probe::list(point, options, files),
        };
        let line = |(point, variables): (String, String)| {
            printable(&(point + if manner.lists_names_only { "" } else { &variables })) + "\n"
        };
        let text: String = lines?.into_iter().map(line).collect();
        return Ok(report::stdout()?.write_all(text.as_bytes())?);
    }
    let program = script::compile(arguments.text.as_deref(), &arguments.words, options)?;
    let mut console = Console::new(manner)?;
    for warning in &program.warnings {
        console.advise(&program.source.render(warning));
    }
    let mut notes = Notes::default();
    let caveats = match reader {
        Some(reader) => {
            // Through a pipe, the text may well end on the same terminal as a bar.
            let is_piped = console.output.metadata()?.file_type().is_fifo();
            let reader = if is_piped { reader } else { progress::follow(reader) };
            let mut replay = Replay::new(&program, &mut console);
            replay.play(&reader, &mut |item| notes.tally(&item))?;
            replay.finish()?
        }
        None if is_followed => follow(Replay::new(&program, &mut console), &selection, &mut notes)?,
        None => run_live(arguments, &program, target, files, &mut console)?,
    };
    progress::end();
    console.finish(&caveats)?;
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
            replay.play(&followed.round()?, &mut |item| notes.tally(&item))?;
        }
        replay.advance(followed.time_ns());
    }
    Ok(replay.finish()?)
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
    console: &mut Console<'_>,
) -> Result<Caveats, Failure> {
    let backend = match arguments.backend {
        None => Backend::Automatic,
        Some(BackendName::Patch) => Backend::Patch,
        Some(name) => Backend::Kernel { allows_multi: name == BackendName::Kernel },
    };
    // Only the kernel can probe a program that ichno does not start.
    let planned_for = match (backend, &target) {
        (_, Target::Command(_)) => backend,
        _ => Backend::Kernel { allows_multi: true },
    };
    let planned = Planned::new(program, files, arguments.output.is_some(), planned_for)?;
    for warning in &planned.warnings {
        console.advise(warning);
    }
    if console.manner.only_checks {
        return Ok(Caveats::default());
    }
    if planned.wants_tracepoints() && matches!(target, Target::All) {
        return Err(Failure::Usage(
            "event(...) needs a program, with -c or -x, or a trace, with --trace".into(),
        ));
    }
    let live = Live {
        target,
        user: arguments.user.clone(),
        backend,
        mode: if arguments.mode == ModeName::Block { Mode::Block } else { Mode::Discard },
        buffer_bytes: arguments.buffer_size,
        duration: arguments.duration,
        budget: arguments.attach.given_budget(),
        output: arguments.output.clone(),
    };
    let mut messages = Messages(console.manner);
    live.run(planned, console, &mut messages).map_err(|error| match error {
        LiveError::Session(error) => error.into(),
        other => Failure::Error(other.to_string()),
    })
}
