//! What each producer's events mean, and which of its settings avoid a loss.
//!
//! Classes are recognized by their names and fields, since converted traces lose the tracer's name.
//! A producer is a mapping file where that can say it all, and otherwise a function.

mod class;
mod ichno;
mod lttng_modules;
mod lttng_ust;
mod mapping;
mod perf;
mod ros2;

use std::collections::HashSet;
use std::sync::LazyLock;

use class::Class;
pub use class::Shortage;
use ichno_ctf::model::Scope;
use ichno_stream::{Place, Producer, Reader, Trace};
pub use lttng_modules::syscall_of;
use mapping::Mapping;

use crate::entities::Entities;
use crate::error::Error;
use crate::meaning::{Meaning, Role, Who};

static BUILT_IN: LazyLock<[Mapping; 4]> = LazyLock::new(|| {
    [
        include_str!("zephyr.toml"),
        include_str!("zephyr_functions.toml"),
        include_str!("cyg_profile.toml"),
        include_str!("spans.toml"),
    ]
    .map(Mapping::built_in)
});

/// The user's mapping file goes before all that is built in.
pub(crate) struct Producers(Option<Mapping>);

impl Producers {
    pub fn new(reader: &Reader) -> Result<Self, Error> {
        let own = reader.mapping().map(|(path, text)| Mapping::of_user(path, text, reader));
        Ok(Self(own.transpose()?))
    }

    fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.0.iter().chain(&*BUILT_IN)
    }

    fn role(&self, class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
        let functions = [ichno::role, ros2::role, lttng_modules::role, perf::role];
        let own = self.0.as_ref().and_then(|mapping| mapping.role(class, entities));
        own.or_else(|| functions.iter().find_map(|role| role(class, entities)))
            .or_else(|| BUILT_IN.iter().find_map(|mapping| mapping.role(class, entities)))
    }

    /// The meanings of the trace's event classes, in order.
    pub fn meanings(&self, trace: &Trace, run: u32, entities: &mut Entities) -> Vec<Meaning> {
        let events = &trace.class().events;
        let siblings: HashSet<_> = events.iter().map(|class| class.name()).collect();
        let trace_pid =
            trace.class().environment_integer("vpid").and_then(|pid| pid.try_into().ok());
        let mut meanings = Vec::new();
        for class in events {
            let class = Class { trace, class, siblings: &siblings };
            let (sampled, sampled_cpu) = perf::actor(&class);
            let context = |names: &[&str]| names.iter().find_map(|name| class.context(name));
            let who = self.mappings().find_map(|mapping| mapping.actor(&class)).unwrap_or(Who {
                tid: context(&["tid", "vtid"]).or(sampled.tid),
                pid: context(&["pid", "vpid"]).or(sampled.pid),
                name: context(&["procname"]),
            });
            let depth = Place::depth([who.tid, who.pid, who.name].into_iter().flatten());
            let role = self.role(&class, entities).unwrap_or(Role::Plain);
            let mapped_cpu = self.mappings().find_map(|mapping| mapping.cpu(&class));
            meanings.push(Meaning {
                circumstances: class.circumstances(&role),
                role,
                task: self.mappings().find_map(|mapping| mapping.task_event(&class)).map(Box::new),
                who,
                has_actor_in_context: depth <= Scope::CommonContext,
                cpu: mapped_cpu.or(context(&["cpu_id"])).or(sampled_cpu),
                goroutine: ichno::goroutine(&class),
                pair_ends: [None, None],
                trace: trace.number as u32,
                trace_pid,
                run,
                has_switches: false,
                is_of_rtos: false,
            });
        }
        let is_of_rtos =
            meanings.iter().any(|meaning| meaning.task.is_some() && meaning.is_switch());
        for meaning in &mut meanings {
            meaning.is_of_rtos = is_of_rtos;
            meaning.task.take_if(|_| !is_of_rtos);
        }
        meanings
    }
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
        _ => "give each event a context field named `tid`, or name the switches with --mapping",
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
