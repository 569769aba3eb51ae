//! The kernel's events, from programs at its tracepoints or, without privilege, from perf's records.

mod made;
mod source;
mod state_dump;
mod threads;

use ichno_bpf::events::{Events, Selection};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use source::EventSource;

use crate::context::Context;
use crate::descriptors;
use crate::remark::Absent;
use crate::source::Source;
use crate::stacks::{self, Wanted};
use crate::target::{Aim, Launched};
use crate::{Error, KernelSources, Remark, Sink};

const BUFFER_BYTES: u64 = 64 << 20;

/// The kernel's sources, before the command exists.
pub(crate) struct Kernel {
    wanted: KernelSources,
    context: Context,
    /// `None` where perf events give all that there is.
    events: Option<Events>,
    /// As ichno was started with. Each tracepoint and each CPU takes some descriptors.
    descriptor_limit: Rlimit,
}

impl Kernel {
    pub fn new(wanted: KernelSources, context: Context) -> Result<Self, Error> {
        let descriptor_limit = descriptors::raise_limit();
        let selection = Selection {
            sched: wanted.sched,
            syscalls: wanted.syscalls.clone(),
            events: wanted.events.clone(),
            stacks: wanted.stacks.clone(),
            stacks_at_waits: wanted.sched && wanted.sample_hz.is_some(),
        };
        let attach = || {
            Events::new(
                &selection,
                context.buffer_bytes.unwrap_or(BUFFER_BYTES),
                !wanted.is_machine_wide,
            )
        };
        let events = if wanted.needs_programs() {
            Some(attach().map_err(Error::KernelEvents)?)
        } else if wanted.sched {
            attach()
                .inspect_err(|error| context.remarks.add(Remark::SchedByPerf(error.to_string())))
                .ok()
        } else {
            None
        };
        for (option, pattern) in events.iter().flat_map(|events| events.unmatched.clone()) {
            let absent = match option {
                "--syscalls" => Absent::Syscall,
                "--stacks" => Absent::EventForStack,
                _ => Absent::KernelEvent,
            };
            context.remarks.add(Remark::Unmatched { option, pattern, absent });
        }
        if wanted.sched && events.as_ref().is_some_and(|events| !events.has_btf) {
            context.remarks.add(Remark::NoBtf);
        }
        Ok(Self { wanted, context, events, descriptor_limit })
    }

    /// The command that `hold` starts is the target.
    pub fn adopt(&self, hold: impl FnOnce() -> Result<Launched, Error>) -> Result<Launched, Error> {
        let launched = match &self.events {
            Some(events) => events.adopt(hold),
            None => hold(),
        }?;
        if let Some(pid) = Pid::from_raw(launched.pid as i32) {
            let _ = prlimit(Some(pid), Resource::Nofile, self.descriptor_limit);
        }
        Ok(launched)
    }

    pub fn start<S: Sink>(self, aim: &Aim) -> Result<Vec<Box<dyn Source<S>>>, Error> {
        let Self { wanted, context, events, .. } = self;
        let aim = if wanted.is_machine_wide { &Aim::Machine } else { aim };
        let perf = Wanted {
            aim,
            sample_hz: wanted.sample_hz,
            events: events.as_ref().filter(|events| events.has_stacks),
            tells_of_threads: events.is_none(),
            has_switches: wanted.sched && events.is_none(),
        };
        let mut sources: Vec<Box<dyn Source<S>>> = Vec::new();
        if perf.sample_hz.is_some() || perf.events.is_some() || perf.tells_of_threads {
            let (source, records) = stacks::start(&perf, &context)?;
            sources.push(Box::new(source));
            if perf.tells_of_threads {
                sources.push(Box::new(threads::ThreadSource::new(records, perf.has_switches)));
            }
        }
        if let Some(events) = events {
            // It finishes first, so that no stack is taken after the last has been read.
            sources.insert(0, Box::new(EventSource::new(events, aim, &context.remarks)));
        }
        Ok(sources)
    }
}
