//! Carries out `lttng`'s subcommands. Each gives the lines that it has to say.

use std::ffi::OsString;
use std::path::PathBuf;

use ichno_control::{Change, Error, Output, Plan, Reply, Request, Status, Storage, lttng};
use ichno_session::{Mode, printable};

use super::arguments::{Control, Create, Place, Snapshot, SnapshotAction};
use super::values;
use crate::report::{Failure, Outcome, say};
use crate::session::{self, list};

type Lines = Result<Vec<String>, Error>;

pub fn ask(name: Option<&String>, request: Request) -> Result<Reply, Error> {
    ichno_control::ask(&name.cloned().map_or_else(lttng::current_session, Ok)?, &request)
}

fn change(place: &Place, changes: Vec<Change>, what: &str) -> Lines {
    let status = ask(place.session.as_ref(), Request::Change(changes))?.status;
    Ok(vec![format!("{what} in session {}", status.plan.name)])
}

/// With the account of the recording.
fn done(what: &str, Reply { status, .. }: Reply) -> Lines {
    status.failure.map_or(Ok(()), |failure| Err(Error::Other(failure)))?;
    Ok([format!("Session {} {what}", status.plan.name)].into_iter().chain(status.lines).collect())
}

/// Those of `ichno session` are left alone, since scripts for LTTng often destroy all that they find.
pub fn own_sessions() -> Result<Vec<Status>, Error> {
    Ok(ichno_control::sessions()?
        .into_iter()
        .filter(|status| status.plan.lttng_home.is_some())
        .collect())
}

/// `view` is not among them, since its output is a trace's.
pub fn run(command: Control, own_command: &[OsString]) -> Lines {
    match command {
        Control::Create(arguments) => create(arguments, own_command),
        Control::SetSession { name } => {
            ask(Some(&name), Request::Status)?;
            lttng::set_current_session(&name).map(|()| vec![format!("Session set to {name}")])
        }
        Control::EnableChannel(channels) => change(
            &channels.place,
            channels.changes()?,
            &format!("Channel {} enabled", channels.names.join(",")),
        ),
        Control::DisableChannel { names, place } => change(
            &place,
            place.channels(&names, false)?,
            &format!("Channel {} disabled", names.join(",")),
        ),
        Control::EnableEvent(enable) => {
            change(&enable.events.place, enable.changes()?, "Events enabled")
        }
        Control::DisableEvent(events) => {
            change(&events.place, events.disabling()?, "Events disabled")
        }
        Control::AddContext { kinds, place } => {
            change(&place, place.contexts(&kinds)?, &format!("Context {} added", kinds.join(",")))
        }
        Control::Track(track) => change(&track.place, track.changes(true)?, "Processes tracked"),
        Control::Untrack(track) => {
            change(&track.place, track.changes(false)?, "Processes untracked")
        }
        Control::Start { name } => Ok(vec![format!(
            "Tracing started for session {}",
            ask(name.as_ref(), Request::Start)?.status.plan.name
        )]),
        Control::Stop(ending) => done("stopped", ask(ending.name.as_ref(), Request::Stop)?),
        Control::Rotate(ending) => {
            let folders = ask(ending.name.as_ref(), Request::Rotate)?.folders;
            Ok(folders
                .iter()
                .map(|folder| {
                    format!("Trace chunk archive is now readable at {}", folder.display())
                })
                .collect())
        }
        Control::Clear { name } => Ok(vec![format!(
            "Session {} cleared",
            ask(name.as_ref(), Request::Clear)?.status.plan.name
        )]),
        Control::Destroy { all: true, .. } => {
            let destroy = |status: &Status| {
                done("destroyed", ask(Some(&status.plan.name), Request::Destroy)?)
            };
            // One that fails must not keep the others alive.
            let outcomes: Vec<_> = own_sessions()?.iter().map(destroy).collect();
            Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
        }
        Control::Destroy { ending, .. } => {
            done("destroyed", ask(ending.name.as_ref(), Request::Destroy)?)
        }
        Control::Snapshot(arguments) => snapshot(arguments),
        Control::List { name: None, kernel: true, syscall, .. } => values::kernel_names(syscall),
        Control::List { name: None, userspace: true, .. } => programs(),
        Control::List { name: None, .. } => Ok(vec![list::overview(&own_sessions()?)]),
        Control::List { name, .. } => {
            Ok(vec![list::details(&ask(name.as_ref(), Request::Status)?.status)])
        }
        Control::Status => Ok(vec![list::details(&ask(None, Request::Status)?.status)]),
        Control::Version => Ok(vec![format!("lttng (ichno) {}", env!("CARGO_PKG_VERSION"))]),
        Control::Values { subject, place } => values::of(subject, &place),
    }
}

fn programs() -> Lines {
    let mut lines = Vec::new();
    for program in ichno_session::programs()? {
        lines.push(format!("PID: {} - Name: {}", program.pid, printable(&program.name)));
        lines.extend(
            program
                .tracepoints
                .iter()
                .map(|name| format!("      {} (type: tracepoint)", printable(name))),
        );
    }
    Ok(lines)
}

fn folder(url: &str) -> Result<PathBuf, Error> {
    match url.split_once("://") {
        Some(("file", path)) => session::absolute(path.into()),
        Some(_) => Err(Error::Unsupported(format!("sending a trace to {url}"))),
        None => session::absolute(url.into()),
    }
}

fn create(arguments: Create, own_command: &[OsString]) -> Lines {
    let Create { name, output, set_url, no_output, snapshot, live } = arguments;
    let now = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
    let stem = format!("{}-{now}", name.as_deref().unwrap_or("auto"));
    let home = session::absolute(lttng::home())?;
    // A live session's relay on this machine would only have written the trace to a folder.
    let is_local_relay = |url: &String| {
        live.is_some()
            && ["net://localhost", "net://127.0.0.1"].iter().any(|relay| url.starts_with(relay))
    };
    let folder = match output.or(set_url.filter(|url| !is_local_relay(url))) {
        Some(url) => folder(&url)?,
        None => home.join("lttng-traces").join(&stem),
    };
    let mode = if snapshot { Mode::Overwrite } else { Mode::Discard };
    let plan = Plan {
        name: name.unwrap_or(stem),
        storage: Storage { mode, is_like_lttng: true, ..Storage::default() },
        lttng_home: Some(home),
        live_timer_us: live.unwrap_or(0),
        outputs: Vec::from_iter(
            (snapshot && !no_output)
                .then(|| Output { name: "snapshot-1".into(), folder: folder.clone() }),
        ),
        folder,
        ..Plan::default()
    };
    session::create(&plan, own_command)?;
    lttng::set_current_session(&plan.name)?;
    if live.is_some() {
        say(format_args!(
            "ichno: no relay is used; `ichno print --follow {}` shows the events as they come",
            plan.folder.display()
        ));
    }
    Ok(vec![
        format!("Session {} created.", plan.name),
        format!("Traces will be output to {}", plan.folder.display()),
    ])
}

fn snapshot(Snapshot { action, operand, session, name, ctrl_url, .. }: Snapshot) -> Lines {
    let plan = ask(session.as_ref(), Request::Status)?.status.plan;
    let ask = |request| ask(Some(&plan.name), request);
    let output = |usual_name: String| -> Result<Option<Output>, Error> {
        let given = operand.as_ref().or(ctrl_url.as_ref()).map(|url| folder(url)).transpose()?;
        let known = name
            .as_ref()
            .map(|_| plan.outputs.first().map_or(&plan.folder, |output| &output.folder).clone());
        Ok(given
            .or(known)
            .map(|folder| Output { name: name.clone().unwrap_or(usual_name), folder }))
    };
    match action {
        SnapshotAction::Record => {
            let folders = ask(Request::Snapshot(output("snapshot".into())?))?.folders;
            Ok(folders
                .iter()
                .map(|folder| format!("Snapshot recorded in {}", folder.display()))
                .collect())
        }
        SnapshotAction::AddOutput => {
            let output = output(format!("snapshot-{}", plan.outputs.len() + 1))?;
            let output =
                output.ok_or_else(|| Error::Other("name a folder for the snapshots".into()))?;
            ask(Request::Change(vec![Change::AddOutput(output)]))
                .map(|_| vec!["Snapshot output added".into()])
        }
        SnapshotAction::DelOutput => {
            let text = operand.or(name).unwrap_or_default();
            let numbered = text
                .parse::<usize>()
                .ok()
                .and_then(|number| plan.outputs.get(number.checked_sub(1)?));
            let name = numbered.map_or(text, |output| output.name.clone());
            ask(Request::Change(vec![Change::RemoveOutput(name)]))
                .map(|_| vec!["Snapshot output deleted".into()])
        }
        SnapshotAction::ListOutput => {
            let line = |(output, number): (&Output, u32)| {
                format!("[{number}] {}: {}", output.name, output.folder.display())
            };
            Ok(plan.outputs.iter().zip(1..).map(line).collect())
        }
    }
}

pub fn view(name: Option<String>, trace: Option<PathBuf>, own_command: &[OsString]) -> Outcome {
    let mut words: Vec<OsString> = vec!["ichno".into(), "print".into()];
    let folder = match trace {
        Some(folder) => folder,
        None => {
            let plan = ask(name.as_ref(), Request::Status)?.status.plan;
            words.extend((plan.live_timer_us > 0).then(|| "--follow".into()));
            plan.folder
        }
    };
    words.extend(["--".into(), folder.into()]);
    Err(Failure::Status(crate::run(words, own_command.to_vec())))
}
