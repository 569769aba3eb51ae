//! `ichno probe`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{ArgGroup, Args, ValueEnum};
use ichno_probe::{Caveats, Files, Live, Planned};
use ichno_reader::internal::Cast;
use ichno_record::patch::Images;
use ichno_record::probe::{Backend, Settings, Subject, missing_privilege};
use ichno_script::{Program, SOURCE_BYTES, Source};

use crate::report::{self, Failure, Notes, Outcome, counted, printable, say};
use crate::select::Selection;
use crate::{patches, preload, progress};

#[derive(Args)]
#[command(args_override_self = true, group(ArgGroup::new("subject")))]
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
    /// Probe this running process and its children
    #[arg(short = 'x', long, group = "subject", value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pid: Option<u32>,
    /// Run the script over a recorded trace (repeatable)
    #[arg(long, value_name = "DIR", group = "subject")]
    trace: Vec<PathBuf>,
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
    #[arg(long, value_name = "SIZE", value_parser = crate::record::size, conflicts_with = "trace")]
    buffer_size: Option<u64>,
    /// When a patched thread's buffer is full: drop new hits, or wait
    #[arg(long, default_value = "discard", conflicts_with = "trace")]
    mode: ModeName,
    /// A program and its arguments, as for `record`; the same as -c
    #[arg(last = true, value_name = "COMMAND", group = "subject")]
    program: Vec<OsString>,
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

pub fn run(arguments: &Arguments) -> Outcome {
    let (command, files) = subject(arguments)?;
    let Arguments { trace, begin, end, cast, .. } = arguments;
    let (traces, begin, end, cast) = (trace.clone(), begin.clone(), end.clone(), cast.clone());
    let selection = Selection { traces, begin, end, cast, ..Selection::default() };
    let reader = (!trace.is_empty()).then(|| selection.open(false)).transpose()?;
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
    program
        .warnings
        .iter()
        .for_each(|warning| say(format_args!("warning: {}", program.source.render(warning))));
    let (mut console, mut notes) =
        (Console { output: report::stdout()?, failure: None }, Notes::default());
    let caveats = match reader {
        Some(reader) => {
            // Through a pipe, the text may well end on the same terminal as a bar.
            let is_piped = console.output.metadata()?.file_type().is_fifo();
            let reader = if is_piped { reader } else { progress::follow(reader) };
            ichno_probe::replay(&program, &reader, &mut console, &mut |item| notes.tally(&item))
                .map_err(Failure::Error)?
        }
        None => {
            let mut planned = Planned::new(&program, files, arguments.output.is_some())
                .map_err(Failure::Error)?;
            planned.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
            let settings = settings(arguments, command, &mut planned)?;
            Live { settings, output: arguments.output.clone() }.run(planned, &mut console)?
        }
    };
    progress::end();
    console.failure.map_or(Ok(()), Err)?;
    describe(&caveats);
    notes.finish()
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
fn subject(arguments: &Arguments) -> Result<(Option<Command>, Files), Failure> {
    if let [program, words @ ..] = &arguments.program[..] {
        let mut command = Command::new(program);
        command.args(words);
        return Ok((Some(command), Files::of_command(program)));
    }
    let Some(text) = &arguments.command else {
        return match arguments.pid {
            Some(pid) if !Path::new(&format!("/proc/{pid}")).exists() => {
                Err(Failure::Error(format!("there is no process {pid}")))
            }
            pid => Ok((None, pid.map_or_else(Files::default, Files::of_process))),
        };
    };
    let words = shlex::split(text).filter(|words| !words.is_empty());
    let words = words
        .ok_or_else(|| Failure::Usage(format!("`{text}` is no command: is a quote missing?")))?;
    let needs_shell = text.contains(['|', '&', ';', '<', '>', '(', '$', '`', '*', '?', '~', '\n'])
        || words[0].contains('=');
    let mut command = Command::new(if needs_shell { "sh" } else { &words[0] });
    if needs_shell {
        command.args(["-c", text])
    } else {
        command.args(&words[1..])
    };
    let program = words.iter().find(|word| !word.contains('=')).unwrap_or(&words[0]);
    Ok((Some(command), Files::of_command(program.as_ref())))
}

fn settings(
    arguments: &Arguments,
    mut command: Option<Command>,
    planned: &mut Planned<'_>,
) -> Result<Settings, Failure> {
    if !planned.plan.events.is_empty() {
        let command = command.as_mut().ok_or(Failure::Usage(
            "event(...) needs a program that ichno starts, with -c, or a trace, with --trace"
                .into(),
        ))?;
        preload::stand_in(command).unwrap_or_else(|reason| {
            say(format_args!("warning: LTTng tracepoints are not seen: {reason}"))
        });
    }
    let images = (!planned.plan.sites.is_empty())
        .then(|| choose(arguments, command.as_mut(), planned))
        .transpose()?
        .flatten();
    if images.is_none() {
        planned.find_exceptions();
    }
    Ok(Settings {
        subject: command
            .map(|command| Subject::Command(command.into()))
            .or(arguments.pid.map(Subject::Process))
            .unwrap_or(Subject::All),
        backend: images.map_or(
            Backend::Kernel { allows_multi: arguments.backend != Some(BackendName::KernelPerf) },
            Backend::Patch,
        ),
        buffer_bytes: arguments.buffer_size,
        blocks: arguments.mode == ModeName::Block,
    })
}

/// The patches, or `None` for the kernel's probes.
fn choose(
    arguments: &Arguments,
    command: Option<&mut Command>,
    planned: &Planned<'_>,
) -> Result<Option<Images>, Failure> {
    if matches!(arguments.backend, Some(BackendName::Kernel | BackendName::KernelPerf)) {
        return Ok(None);
    }
    let (is_asked, missing) = (arguments.backend.is_some(), missing_privilege());
    let prepared = command
        .ok_or("only a program that ichno starts, with -c, can be patched".to_owned())
        .and_then(|command| {
            patches::obstacle(command.get_program()).map_or(Ok(()), Err)?;
            let images = Images::new(&planned.plan);
            let skipped: Vec<_> =
                images.reports().flat_map(|file| patches::skipped(file, false)).collect();
            // Part of the script is better than none, where the kernel's probes are out of reach.
            if !skipped.is_empty()
                && ((!is_asked && missing.is_none())
                    || images.reports().all(|file| file.patched == 0))
            {
                return Err(skipped.join("; "));
            }
            skipped
                .iter()
                .for_each(|line| say(format_args!("warning: not probed, because {line}")));
            preload::patcher(command).map(|()| images)
        });
    match (&prepared, missing) {
        (Err(reason), _) if is_asked => {
            return Err(Failure::Error(format!("cannot patch: {reason}")));
        }
        (Err(reason), Some(missing)) => {
            return Err(Failure::Error(format!(
                "{missing}\n  patching needs no privilege, but {reason}"
            )));
        }
        (Err(reason), None) => {
            say(format_args!("ichno: using the kernel's probes, since {reason}"))
        }
        (Ok(_), _) if !is_asked => {
            say("ichno: patching the program's functions in its own process")
        }
        (Ok(_), _) => {}
    }
    Ok(prepared.ok())
}

fn describe(Caveats { unmatched, dropped, cost_ns, too_short }: &Caveats) {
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
    lines.iter().filter(|line| line.0 > 0).for_each(|(count, noun, text)| {
        say(format_args!("warning: {} {text}", counted(*count, noun)))
    });
    let too_short: Vec<_> = too_short.iter().map(|name| &**name).collect();
    cost_ns.iter().for_each(|&cost| {
        say(format_args!("ichno: {}", patches::cost(cost, &too_short).replace('\n', "\n  ")))
    });
}
