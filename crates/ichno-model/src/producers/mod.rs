//! What each producer's events mean, and which of its settings avoid a loss.
//!
//! Classes are recognized by their names and fields, since converted traces lose the tracer's name.

mod class;
mod ichno;
mod lttng_modules;
mod lttng_ust;
mod perf;
mod spans;

use std::collections::HashSet;

use class::Class;
pub use class::Shortage;
use ichno_ctf::model::Scope;
use ichno_stream::{Place, Producer, Trace};
pub use lttng_modules::syscall_of;

use crate::entities::Entities;
use crate::meaning::{Meaning, Role, Who};

/// The meanings of the trace's event classes, in order.
pub(crate) fn meanings(trace: &Trace, run: u32, entities: &mut Entities) -> Vec<Meaning> {
    let events = &trace.class().events;
    let siblings: HashSet<_> = events.iter().map(|class| class.name()).collect();
    let producers = [ichno::role, lttng_ust::role, lttng_modules::role, perf::role, spans::role];
    let mut meanings = Vec::new();
    for class in events {
        let class = Class { trace, class, siblings: &siblings };
        let (sampled, sampled_cpu) = perf::actor(&class);
        let context = |names: &[&str]| names.iter().find_map(|name| class.context(name));
        let who = Who {
            tid: context(&["tid", "vtid"]).or(sampled.tid),
            pid: context(&["pid", "vpid"]).or(sampled.pid),
            name: context(&["procname"]),
        };
        let depth = Place::depth([who.tid, who.pid, who.name].into_iter().flatten());
        let role = producers.iter().find_map(|role| role(&class, entities)).unwrap_or(Role::Plain);
        meanings.push(Meaning {
            circumstances: class.circumstances(&role),
            role,
            who,
            has_actor_in_context: depth <= Scope::CommonContext,
            cpu: context(&["cpu_id"]).or(sampled_cpu),
            goroutine: ichno::goroutine(&class),
            pair_ends: [None, None],
            trace: trace.number as u32,
            run,
            has_switches: false,
        });
    }
    meanings
}

/// The setting that would have avoided a loss.
pub fn shortage_hint(producer: Producer, shortage: Shortage) -> String {
    match (producer, shortage) {
        (Producer::Ichno, _) => ichno::hint(shortage).to_owned(),
        (Producer::LttngUst, _) => lttng_ust::hint(shortage),
        (Producer::LttngModules, _) => lttng_modules::hint(shortage),
        (Producer::Perf, _) => perf::HINT.to_owned(),
        (_, Shortage::LateStart) => "the capture began after the tracer did, or the tracer \
                                     overwrote its first packets"
            .to_owned(),
        (_, Shortage::Overwritten { .. }) => "packets were overwritten, or lost on the way from \
                                              the target: check its buffer and the link"
            .to_owned(),
        _ => "give the tracer a larger buffer, or empty it sooner".to_owned(),
    }
}

/// How to record a trace that names its threads.
pub fn thread_hint(producer: Producer) -> &'static str {
    match producer {
        Producer::LttngUst => lttng_ust::THREAD_HINT,
        Producer::LttngModules => lttng_modules::THREAD_HINT,
        Producer::Perf => perf::THREAD_HINT,
        _ => "give each event a context field named `tid`",
    }
}

/// Whether the kernel reports a dead thread with the state 64, which later came to mean parked.
pub(crate) fn has_old_task_states(trace: &Trace) -> bool {
    let class = trace.class();
    let release = class.environment_text("kernel_release").or(class.environment_text("release"));
    let numbers = release.unwrap_or_default().split(['.', '-']).map(|part| part.parse().ok());
    let version: Vec<u32> = numbers.take(2).flatten().collect();
    version.len() == 2 && version < vec![4, 14]
}
