//! What the stand-in for `liblttng-ctl` asks for: rows of values, one after the other.

use ichno_control::{Domain, Error, EventRule, Plan, Request, State, Status, lttng};
use ichno_session::Mode;

use super::arguments::{Place, Subject};
use super::commands::{ask, own_sessions};

/// LTTng's numbers for a domain, and for who shares its buffers.
const KERNEL: [u8; 2] = [1, 2];
const PROGRAMS: [u8; 2] = [2, 1];

fn flag(is_set: bool) -> String {
    u8::from(is_set).to_string()
}

pub fn kernel_names(of_syscalls: bool) -> Result<Vec<String>, Error> {
    match ichno_session::missing_privilege() {
        Some(missing) => Err(Error::Privilege(missing.to_string())),
        None if of_syscalls => Ok(ichno_session::syscall_names()),
        None => {
            ichno_session::kernel_event_names().map_err(|error| Error::Other(error.to_string()))
        }
    }
}

pub fn of(subject: Subject, place: &Place) -> Result<Vec<String>, Error> {
    let plan = || ask(place.session.as_ref(), Request::Status).map(|reply| reply.status.plan);
    let of_kernel =
        |names: Vec<String>| names.into_iter().flat_map(|name| [name, "0".into()]).collect();
    Ok(match subject {
        Subject::Daemon => Vec::from_iter(lttng::daemon::is_stand_in_alive().then(|| flag(true))),
        Subject::Sessions => own_sessions()?.into_iter().flat_map(session).collect(),
        Subject::Domains => {
            let Plan { channels, .. } = plan()?;
            let is_used = |(is_kernel, _): &(bool, _)| {
                channels.iter().any(|channel| channel.is_kernel == *is_kernel)
            };
            let used = [(true, KERNEL), (false, PROGRAMS)].into_iter().filter(is_used);
            used.flat_map(|(_, numbers)| numbers.map(|number| number.to_string())).collect()
        }
        Subject::Channels => {
            let channels =
                plan()?.channels.into_iter().filter(|channel| channel.is_kernel == place.kernel);
            channels.flat_map(|channel| [channel.name, flag(channel.is_enabled)]).collect()
        }
        Subject::Rules => {
            let is_meant = |rule: &EventRule| {
                rule.domain.is_kernel() == place.kernel && rule.channel == place.channel
            };
            plan()?.rules.into_iter().filter(is_meant).flat_map(rule).collect()
        }
        Subject::Tracepoints if place.kernel => of_kernel(kernel_names(false)?),
        Subject::Syscalls => of_kernel(kernel_names(true)?),
        Subject::Tracepoints => {
            let rows = |program: ichno_session::Program| {
                program
                    .tracepoints
                    .into_iter()
                    .flat_map(move |name| [name, program.pid.to_string()])
            };
            ichno_session::programs()?.into_iter().flat_map(rows).collect()
        }
    })
}

fn session(Status { plan, state, .. }: Status) -> [String; 5] {
    let is_for_snapshots = plan.storage.mode == Mode::Overwrite;
    let path = if is_for_snapshots { String::new() } else { plan.folder.display().to_string() };
    [
        plan.name,
        path,
        flag(state == State::Recording),
        flag(is_for_snapshots),
        plan.live_timer_us.to_string(),
    ]
}

fn rule(EventRule { domain, rule, is_enabled, .. }: EventRule) -> [String; 5] {
    let [least, most] = [rule.levels.start(), rule.levels.end()].map(ToString::to_string);
    [rule.glob, flag(domain == Domain::Syscalls), flag(is_enabled), least, most]
}
