//! `ichno session`.

pub mod list;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use ichno_control::{
    Change, Complaints, Domain, Error, EventRule, Output, Plan, Reply, Request, Status, ask,
};
use ichno_session::trace::Written;
use ichno_session::{Rule, Summary};

use crate::record::{
    Account, AttachArguments, FunctionArguments, KernelArguments, StorageArguments, values,
};
use crate::report::{self, Failure, Outcome, say};

#[derive(Subcommand)]
pub enum Action {
    /// Make a session, which records nothing until it is started
    Create(Box<Create>),
    /// Add to what a session records; without options, all tracepoints
    Enable(Box<Enable>),
    /// Take events or the kernel's sources out of a session
    Disable(Disable),
    /// Begin to record, or go on; all tracepoints, if nothing was enabled
    Start(Named),
    /// Pause, and write all that has been recorded
    Stop(Named),
    /// Write what a session in overwrite mode holds into a new folder, and print its path
    Snapshot(Snapshot),
    /// Move the finished trace to the session's archives, print its path, and begin a new one
    Rotate(Named),
    /// Show the sessions, or what one of them records and has lost
    List(list::List),
    /// End a session; its traces stay
    Destroy(Named),
    #[command(hide = true)]
    Serve,
}

#[derive(Args)]
pub struct Named {
    /// The session [default: the only one]
    name: Option<String>,
}

#[derive(Args)]
pub struct Create {
    /// The session's name
    name: String,
    /// The folder for its traces; those that an earlier session has left there are archived
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    attach: AttachArguments,
    #[command(flatten)]
    storage: StorageArguments,
}

#[derive(Args)]
pub struct Enable {
    #[command(flatten)]
    session: Named,
    /// The events whose name matches; `*` is any text, `?` any character (repeatable)
    #[arg(short, long = "event", value_name = "GLOB", value_delimiter = ',')]
    events: Vec<String>,
    /// But not those whose name matches (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Only those for which EXPRESSION is true
    #[arg(long = "where", value_name = "EXPRESSION", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Only those at least this severe
    #[arg(long, value_name = "LEVEL", value_parser = values::log_level)]
    loglevel: Option<u8>,
    #[command(flatten)]
    functions: FunctionArguments,
    #[command(flatten)]
    kernel: KernelArguments,
}

#[derive(Args)]
#[command(mut_args(|option| if option.get_long().is_some_and(|name| name != "event") { option.help("Take back this option of `enable`") } else { option }))]
pub struct Disable {
    #[command(flatten)]
    session: Named,
    /// The events whose name matches (repeatable) [default: all, without other options]
    #[arg(short, long = "event", value_name = "GLOB", value_delimiter = ',')]
    events: Vec<String>,
    #[command(flatten)]
    kernel: KernelArguments,
}

#[derive(Args)]
pub struct Snapshot {
    #[command(flatten)]
    session: Named,
    /// Make the new folder in DIR, not in the session's own
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

impl Named {
    fn name(&self) -> Result<String, Error> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        match &ichno_control::sessions()?[..] {
            [only] => Ok(only.plan.name.clone()),
            [] => {
                Err(Error::Other("there is no session\n  `ichno session create` makes one".into()))
            }
            _ => Err(Error::Other(
                "there are several sessions, so name one\n  `ichno session list` shows them".into(),
            )),
        }
    }

    fn ask(&self, request: Request) -> Result<Reply, Error> {
        ask(&self.name()?, &request)
    }
}

pub fn run(action: Action, own_command: &[OsString]) -> Outcome {
    match action {
        Action::Create(arguments) => create(&arguments.plan()?, own_command)?,
        Action::Enable(enable) => drop(enable.session.ask(Request::Change(enable.changes()))?),
        Action::Disable(disable) => drop(disable.session.ask(Request::Change(disable.changes()))?),
        Action::Start(session) => {
            if session.ask(Request::Status)?.status.plan.is_empty() {
                session.ask(Request::Change(vec![Change::Enable(EventRule::new(
                    Domain::Programs,
                    "*".into(),
                ))]))?;
            }
            let status = session.ask(Request::Start)?.status;
            say(format_args!(
                "ichno: `{}` records into {}",
                status.plan.name,
                status.plan.folder.display()
            ));
        }
        Action::Stop(session) => tell(&session.ask(Request::Stop)?.status)?,
        Action::Snapshot(Snapshot { session, output }) => {
            let output = output
                .map(absolute)
                .transpose()?
                .map(|folder| Output { name: "snapshot".into(), folder });
            print_folders(&session.ask(Request::Snapshot(output))?)?;
        }
        Action::Rotate(session) => print_folders(&session.ask(Request::Rotate)?)?,
        Action::List(list) => list.run()?,
        Action::Destroy(session) => tell(&session.ask(Request::Destroy)?.status)?,
        Action::Serve => ichno_control::serve(describe).or(Err(Failure::Status(1)))?,
    }
    Ok(())
}

/// A session has no current folder.
pub fn absolute(path: PathBuf) -> Result<PathBuf, Error> {
    std::path::absolute(&path)
        .map_err(|error| Error::Folder(format!("cannot find {}: {error}", path.display())))
}

pub fn create(plan: &Plan, own_command: &[OsString]) -> Result<(), Error> {
    ichno_control::create(&[own_command, &["session".into(), "serve".into()]].concat(), plan)
}

fn describe(
    plan: &Plan,
    summary: &Summary,
    written: &Written,
    complaints: &Complaints,
) -> Vec<String> {
    let Plan { storage, folder, .. } = plan;
    let mut lines =
        Account { summary, written, storage, complaints, folder, names_all: false }.lines();
    lines.extend(written.complaint.clone());
    lines
}

fn tell(status: &Status) -> Outcome {
    if !status.lines.is_empty() {
        say(format_args!("ichno: {}", status.lines.join("\n  ")));
    }
    status.failure.clone().map_or(Ok(()), |failure| Err(Failure::Error(failure)))
}

fn print_folders(reply: &Reply) -> Outcome {
    let text: String =
        reply.folders.iter().map(|folder| format!("{}\n", folder.display())).collect();
    Ok(report::stdout()?.write_all(text.as_bytes())?)
}

impl Create {
    fn plan(self) -> Result<Plan, Failure> {
        let resolved = |text: &String| match text.parse() {
            Ok(ichno_session::Selector::Program(path)) => path.display().to_string(),
            _ => text.clone(),
        };
        Ok(Plan {
            name: self.name,
            folder: absolute(self.output)?,
            storage: self.storage.storage()?,
            targets: self.attach.targets.iter().map(resolved).collect(),
            budget: self.attach.budget(),
            ..Plan::default()
        })
    }
}

impl Enable {
    fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        changes.extend(
            Some(self.functions.functions())
                .filter(|functions| !functions.is_empty())
                .map(Change::Probe),
        );
        changes.extend(
            Some(self.kernel.sources())
                .filter(|sources| !sources.is_empty())
                .map(Change::AddKernel),
        );
        let is_narrowed =
            !self.exclude.is_empty() || self.filter.is_some() || self.loglevel.is_some();
        let means_all = self.events.is_empty() && (is_narrowed || changes.is_empty());
        for glob in self.events.iter().cloned().chain(means_all.then(|| "*".into())) {
            let rule = Rule {
                glob,
                exceptions: self.exclude.clone(),
                levels: 0..=self.loglevel.unwrap_or(u8::MAX),
            };
            changes.push(Change::Enable(EventRule {
                rule,
                filter: self.filter.clone(),
                ..EventRule::new(Domain::Programs, String::new())
            }));
        }
        changes
    }
}

impl Disable {
    fn changes(&self) -> Vec<Change> {
        let mut changes: Vec<_> = self.events.iter().cloned().map(Change::Exclude).collect();
        changes.extend(
            Some(self.kernel.named())
                .filter(|sources| !sources.is_empty())
                .map(Change::RemoveKernel),
        );
        if changes.is_empty() { vec![Change::Exclude("*".into())] } else { changes }
    }
}
