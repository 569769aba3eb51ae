//! The kernel's own events, from raw tracepoints, with the names and fields of lttng-modules.
//!
//! **The caller** makes [`Events`] for a [`Selection`], starts its command inside
//! [`adopt`](Events::adopt), and drains the [`Reader`].
//!
//! **The library** emits a program for each tracepoint. A program only copies what a class names, and
//! the fields are worked out here. Members are found by BTF or, without it, by measuring a task.
//!
//! **It is fast** for the rest of the machine because whether a process is the target's is one byte.

mod block;
mod class;
mod emitter;
mod generic;
mod ids;
mod interrupts;
mod layouts;
mod network;
mod own_task;
mod plan;
mod pointees;
mod programs;
mod reader;
mod scheduler;
mod state;
pub(crate) mod syscalls;
mod tracepoint;

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

pub use class::{Description, I32, I64, Integer, U8, U32, U64, text};
use emitter::{Namespace, Setting};
pub(crate) use ids::OUTSIDE;
use layouts::Layouts;
pub use own_task::OwnTask;
use plan::Plan;
pub use plan::Selection;
pub use reader::{Event, EventNames, Reader};
use state::State;
pub use syscalls::Syscall;
use tracepoint::Stacks;
pub(crate) use tracepoint::fires_in_locks;

use crate::btf::Btf;
use crate::maps::own_namespace;
use crate::ring::Ring;
use crate::sys::{Program, ProgramKind};
use crate::{Error, missing_privilege, perf};

pub struct Events {
    state: State,
    pub reader: Reader,
    /// As the machine numbers it.
    own_pid: u32,
    /// `None` in the machine's pid namespace.
    outer_pids: Option<OuterPids>,
    programs: Vec<Program>,
    links: Vec<OwnedFd>,
    /// The globs that match nothing, each with its option.
    pub unmatched: Vec<(&'static str, String)>,
    pub has_stacks: bool,
    pub has_btf: bool,
}

struct OuterPids {
    own_task: OwnTask,
    /// They are not known without BTF.
    offsets: Option<(usize, (usize, usize))>,
}

/// The names of the events that `--kernel` can select, besides those of system calls.
pub fn event_names() -> Result<Vec<String>, Error> {
    if let Some(missing) = missing_privilege() {
        return Err(missing);
    }
    let btf = Btf::read("vmlinux", None);
    let layouts =
        btf.map_or(Layouts::Measured(Default::default()), |btf| Layouts::Described(Arc::new(btf)));
    let plan = Plan::new(
        &Selection { events: vec!["*".into()], ..Selection::default() },
        &layouts,
        false,
    )?;
    let recorded = plan.tracepoints.into_iter().filter(|tracepoint| tracepoint.is_recorded);
    Ok(recorded.map(|tracepoint| tracepoint.class.description.name).collect())
}

/// As lttng-modules has them.
pub fn syscall_names() -> Vec<String> {
    let names = syscalls::all().into_iter().map(|call| call.event_name(false));
    names.filter_map(|name| Some(name.strip_prefix("syscall_entry_")?.to_owned())).collect()
}

impl Events {
    /// Without `has_target`, the whole machine is recorded from now on.
    #[allow(unsafe_code)]
    pub fn new(selection: &Selection, buffer_bytes: u64, has_target: bool) -> Result<Self, Error> {
        if !ichno_capture::machine::IS_KNOWN {
            return Err(Error::OtherMachine);
        } else if let Some(missing) = missing_privilege() {
            return Err(missing);
        }
        let own_task = OwnTask::new()?;
        let layouts = match Btf::read("vmlinux", None) {
            Some(btf) => Layouts::Described(Arc::new(btf)),
            None => Layouts::Measured(own_task.measure().ok_or(Error::UnknownTasks)?),
        };
        let namespace = own_namespace().map(|(device, inode)| {
            let found =
                layouts.thread_pid_offsets().and_then(|offsets| own_task.namespace(offsets));
            found
                .map(|(level, address)| Namespace { device, inode, level, address })
                .ok_or(Error::UnknownTasks)
        });
        let namespace = namespace.transpose()?;
        let plan = Plan::new(selection, &layouts, has_target)?;
        let ring_bytes = buffer_bytes.clamp(64 << 10, 1 << 30).next_power_of_two();
        let state = State::new(ring_bytes as u32, perf::cpu_limit(), has_target)?;
        let guards_ring = plan.tracepoints.iter().any(|tracepoint| tracepoint.fires_in_locks());
        let setting = Setting { state: &state, layouts: &layouts, namespace, guards_ring };

        let mut attacher = Attacher::default();
        let mut classes = Vec::new();
        let mut has_stacks = false;
        for tracepoint in plan.tracepoints {
            let code = programs::of_tracepoint(setting, classes.len() as u16, &tracepoint);
            if attacher.attach(&tracepoint.name, &code)? && tracepoint.is_recorded {
                has_stacks |= tracepoint.stacks != Stacks::Never;
                classes.push(tracepoint.class);
            }
        }
        let bits = plan.syscalls.iter().fold(0, |all, (_, bits)| all | bits);
        for (slot, (call, bits)) in plan.syscalls.iter().enumerate() {
            state.set_syscall(slot, call.entry(*bits));
        }
        for (name, is_exit) in
            [("sys_exit", true), ("sys_enter", false)].into_iter().filter(|_| bits != 0)
        {
            let wants_stacks = bits != syscalls::IS_RECORDED;
            has_stacks |= wants_stacks;
            let code = |is_typed| programs::of_syscalls(setting, is_exit, wants_stacks, is_typed);
            // With types, it reads the registers without a helper, which saves a tenth of a call's time.
            let id = layouts.btf().and_then(|btf| btf.tracepoint(name));
            if id.and_then(|id| attacher.attach_typed(id, &code(true))).is_none() {
                attacher.attach(name, &code(false))?;
            }
        }

        // SAFETY: the ring was just made with this size, and gets this one reader.
        let ring = unsafe { Ring::new(&state.ring, ring_bytes as usize)? };
        let syscalls = plan.syscalls.into_iter().map(|(call, _)| call).collect();
        let level = namespace.map_or(0, |namespace| namespace.level);
        Ok(Self {
            reader: Reader::new(ring, classes, syscalls, state.cpus, level),
            state,
            own_pid: own_task.pid()?,
            outer_pids: namespace.map(|_| OuterPids {
                offsets: layouts.task_list_offset().zip(layouts.thread_pid_offsets()),
                own_task,
            }),
            programs: attacher.programs,
            links: attacher.links,
            unmatched: plan.unmatched,
            has_stacks,
            has_btf: layouts.btf().is_some(),
        })
    }

    /// The processes that ichno starts meanwhile are the target, with all their descendants.
    pub fn adopt<T>(&self, start: impl FnOnce() -> T) -> T {
        self.state.adopt_children(self.own_pid, true);
        let started = start();
        self.state.adopt_children(self.own_pid, false);
        started
    }

    /// Makes a running process part of the target, with whatever it starts. Returns whether it could.
    pub fn add_process(&self, pid: u32) -> bool {
        let outer = match &self.outer_pids {
            None => Some(pid),
            Some(OuterPids { own_task, offsets }) => {
                offsets.and_then(|(tasks, ids)| own_task.machine_pid(pid, tasks, ids))
            }
        };
        outer.inspect(|&pid| self.state.add_member(pid)).is_some()
    }

    /// The stacks of this CPU's events go to `output`.
    pub fn send_stacks(&self, cpu: u32, output: &impl AsFd) {
        self.state.outputs.insert(&cpu, &(output.as_fd().as_raw_fd() as u32));
    }

    /// No event comes after this.
    pub fn detach(&mut self) {
        self.links.clear();
    }

    /// By CPU: the events that found the ring full after its last one.
    pub fn last_drops(&mut self) -> Vec<u32> {
        (0..self.state.cpus)
            .map(|cpu| self.reader.untold_drops(cpu, self.state.drops(cpu)))
            .collect()
    }

    /// The events so far for which the kernel ran no program, since they had interrupted that program.
    pub fn misses(&self) -> u64 {
        self.programs.iter().map(Program::misses).sum()
    }
}

#[derive(Default)]
struct Attacher {
    programs: Vec<Program>,
    links: Vec<OwnedFd>,
}

impl Attacher {
    /// Returns whether this kernel has the tracepoint.
    fn attach(&mut self, name: &str, code: &[aya_obj::generated::bpf_insn]) -> Result<bool, Error> {
        let program = Program::load(code, ProgramKind::RawTracepoint)?;
        match program.attach_to_tracepoint(&CString::new(name).unwrap_or_default()) {
            Ok(link) => self.links.push(link),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
            Err(source) => return Err(Error::Unattached { name: name.to_owned(), source }),
        }
        self.programs.push(program);
        Ok(true)
    }

    fn attach_typed(&mut self, id: u32, code: &[aya_obj::generated::bpf_insn]) -> Option<()> {
        let program = Program::load(code, ProgramKind::TypedTracepoint(id)).ok()?;
        self.links.push(program.attach_to_own_tracepoint().ok()?);
        self.programs.push(program);
        Some(())
    }
}
