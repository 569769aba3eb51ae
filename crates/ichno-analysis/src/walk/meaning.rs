//! What each event class means, by the conventions of ichno, LTTng and perf.

use std::collections::HashSet;

use ichno_ctf::model::{EventRecordClass, Scope};
use ichno_reader::Reader;
use ichno_reader::internal::{Place, Trace, catalog, ichno_format};

use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    Span,
    Function,
    Syscall,
}

/// What the frames of a class's calls tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameMeaning {
    /// A function that is entered again in the same frame has been left. This is format 1's rule.
    Exclusive,
    /// A stack address, which a call shares with its tail calls.
    Shared,
    /// A number that tail calls share, and whose order means nothing, as in Go.
    Opaque,
}

/// How an event names what it enters or leaves.
#[derive(Clone, Debug)]
pub(super) enum Naming {
    Fixed(u32),
    Address(Place),
    /// An index into these labels, and the call's frame.
    Listed {
        labels: Vec<u32>,
        index: Place,
        frame: Place,
        meaning: FrameMeaning,
    },
    /// The innermost call of its kind.
    Innermost,
}

/// The fields that name a thread.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Who {
    pub tid: Option<Place>,
    pub pid: Option<Place>,
    pub name: Option<Place>,
}

#[derive(Clone, Debug)]
pub(super) enum Role {
    Plain,
    Call {
        kind: CallKind,
        naming: Naming,
        is_entry: bool,
    },
    /// `target_recorded` is the field that says whether the jump can lead to a recorded function.
    Jump {
        naming: Naming,
        target_recorded: Option<Place>,
    },
    Unwind {
        frame: Place,
        landing: Place,
    },
    Switch {
        from: Who,
        to: Who,
        state: Option<Place>,
    },
    Wake {
        who: Who,
        success: Option<Place>,
    },
    Describe(Who),
}

#[derive(Clone, Debug)]
pub struct Meaning {
    pub(super) role: Role,
    pub(super) who: Who,
    pub(super) cpu: Option<Place>,
    pub(super) goroutine: Option<Place>,
    pub(super) host: u32,
    /// Its trace's index.
    pub(super) trace: u32,
    /// Its trace has context switches, which tell who runs on each CPU.
    pub(super) is_kernel: bool,
}

impl Meaning {
    /// The kind of the calls that its events begin or end.
    pub fn call_kind(&self) -> Option<CallKind> {
        match self.role {
            Role::Call { kind, .. } => Some(kind),
            Role::Jump { .. } | Role::Unwind { .. } => Some(CallKind::Function),
            _ => None,
        }
    }

    /// Whether it is one end of the calls of functions that ichno has probed.
    pub fn is_probed_call(&self) -> bool {
        matches!(self.role, Role::Call { naming: Naming::Listed { .. }, .. } | Role::Jump { .. })
    }

    /// For a span or function: whether it is the entry, and the labels that it can have.
    /// `None` for those stands for any that an address is given.
    pub fn callees(&self) -> Option<(bool, Option<&[u32]>)> {
        let Role::Call { kind: CallKind::Span | CallKind::Function, naming, is_entry } = &self.role
        else {
            return None;
        };
        Some((
            *is_entry,
            match naming {
                Naming::Fixed(label) => Some(std::slice::from_ref(label)),
                Naming::Listed { labels, .. } => Some(labels),
                Naming::Address(_) | Naming::Innermost => None,
            },
        ))
    }

    /// The field that gives the CPU.
    pub fn cpu(&self) -> Option<Place> {
        self.cpu
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.role, Role::Switch { .. })
    }

    pub fn is_wake(&self) -> bool {
        matches!(self.role, Role::Wake { .. })
    }

    pub fn is_kernel(&self) -> bool {
        self.is_kernel
    }

    /// The context that has the thread's name at the event.
    pub fn thread_name(&self) -> Option<Place> {
        self.who.name
    }

    pub fn names_thread(&self) -> bool {
        self.who.tid.is_some() || self.is_kernel
    }

    /// The last scope that must be decoded.
    pub(super) fn depth(&self) -> Scope {
        match self.role {
            _ if self.goroutine.is_some() => Scope::Payload,
            Role::Plain | Role::Call { naming: Naming::Fixed(_) | Naming::Innermost, .. } => {
                Place::depth(
                    [self.who.tid, self.who.pid, self.who.name, self.cpu].into_iter().flatten(),
                )
            }
            _ => Scope::Payload,
        }
    }
}

/// By class number.
pub(super) fn meanings(reader: &Reader, world: &mut World) -> Vec<Meaning> {
    let mut all = Vec::new();
    for (trace, index) in catalog(reader).traces.iter().zip(0..) {
        let events = &trace.class().events;
        let names: HashSet<_> = events.iter().map(short_name).collect();
        let host = world.add_trace(trace);
        for class in events {
            let context = |names: &[&str]| {
                let is_context = |(place, _): &(Place, _)| place.scope() != Scope::Payload;
                names.iter().find_map(|name| match name.starts_with("perf_") {
                    true => Place::find(trace, class, name),
                    // In a payload, these names mostly mean another thread.
                    false => Place::all(trace, class, name).find(is_context),
                })
            };
            let [tid, pid, name, cpu] = [
                &["tid", "vtid", "perf_tid"][..],
                &["pid", "vpid", "perf_pid"],
                &["procname"],
                &["cpu_id", "perf_cpu"],
            ]
            .map(|names| context(names).map(|(place, _)| place));
            let role = role(trace, class, &names, world);
            let is_kernel = names.contains("sched_switch") && cpu.is_some();
            all.push(Meaning {
                role,
                who: Who { tid, pid, name },
                cpu,
                goroutine: goroutine(trace, class),
                host,
                trace: index,
                is_kernel,
            });
        }
    }
    all
}

/// The field after `function` and `frame`, in the events of a probe in a Go function.
fn goroutine(trace: &Trace, class: &EventRecordClass) -> Option<Place> {
    if !class.name().starts_with("ichno:") || ichno_format(trace.class()) < 2 {
        return None;
    }
    let (place, name, field) = Place::every(trace, class).nth(2)?;
    (name == "goroutine" && !field.is_signed()).then_some(place)
}

/// How an event of ichno's probes names its function, if it has the fields for that.
fn listed(trace: &Trace, class: &EventRecordClass, world: &mut World) -> Option<Naming> {
    let (index, function) = Place::find(trace, class, "function")?;
    let (frame, _) =
        Place::find(trace, class, "frame").filter(|found| found.0.scope() == Scope::Payload)?;
    let names = function.mappings().map_or(&[][..], |mappings| mappings.all());
    let mut labels = vec![World::UNKNOWN; names.iter().map(|name| name.ranges.len()).sum()];
    for name in names {
        for &(value, _) in &name.ranges {
            if let Some(label) = labels.get_mut(value as usize) {
                *label = world.label(&name.label);
            }
        }
    }
    let meaning = if ichno_format(trace.class()) < 2 {
        FrameMeaning::Exclusive
    } else if goroutine(trace, class).is_some() {
        FrameMeaning::Opaque
    } else {
        FrameMeaning::Shared
    };
    Some(Naming::Listed { labels, index, frame, meaning })
}

/// Without the subsystem, which perf puts before the kernel's names.
fn short_name(class: &EventRecordClass) -> &str {
    let name = class.name();
    name.strip_prefix("sched:").unwrap_or(name)
}

fn role(trace: &Trace, class: &EventRecordClass, names: &HashSet<&str>, world: &mut World) -> Role {
    let field = |names: &[&str]| {
        let mut found = names.iter().filter_map(|name| Place::find(trace, class, name));
        found.find(|(place, _)| place.scope() == Scope::Payload).map(|(place, _)| place)
    };
    let who = |tid: &[&str], pid: &[&str], name: &[&str]| Who {
        tid: field(tid),
        pid: field(pid),
        name: field(name),
    };
    let call = |kind, naming, is_entry| Role::Call { kind, naming, is_entry };
    let name = short_name(class);
    let after = |prefixes: &[&str]| {
        let name = name.strip_prefix("compat_").unwrap_or(name);
        prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))
    };
    let old_syscall = after(&["sys_"]).filter(|_| names.contains("exit_syscall"));
    let span = |own: &str, other: &str| {
        name.strip_suffix(own).filter(|stem| names.contains(&*format!("{stem}{other}")))
    };

    match name.split_once(':').unwrap_or(("", name)) {
        ("", "sched_switch") => Role::Switch {
            from: who(&["prev_tid", "prev_pid"], &[], &["prev_comm"]),
            to: who(&["next_tid", "next_pid"], &[], &["next_comm"]),
            state: field(&["prev_state"]),
        },
        // `sched_waking` comes a little sooner, and counts only where the other is absent.
        ("", "sched_wakeup" | "sched_wakeup_new" | "sched_waking")
            if name != "sched_waking" || !names.contains("sched_wakeup") =>
        {
            Role::Wake { who: who(&["tid", "pid"], &[], &["comm"]), success: field(&["success"]) }
        }
        ("", "lttng_statedump_process_state") => Role::Describe(who(&["tid"], &["pid"], &["name"])),
        ("", "sched_process_fork") if field(&["child_tid"]).is_some() => {
            Role::Describe(who(&["child_tid"], &["child_pid"], &["child_comm"]))
        }
        (
            "lttng_ust_cyg_profile" | "lttng_ust_cyg_profile_fast",
            event @ ("func_entry" | "func_exit"),
        ) => call(
            CallKind::Function,
            field(&["addr"]).map_or(Naming::Innermost, Naming::Address),
            event == "func_entry",
        ),
        ("ichno", event @ ("call" | "return"))
            if let Some(naming) = listed(trace, class, world) =>
        {
            call(CallKind::Function, naming, event == "call")
        }
        ("ichno", "tail_call") if let Some(naming) = listed(trace, class, world) => {
            Role::Jump { naming, target_recorded: field(&["target_recorded"]) }
        }
        ("ichno", "unwind")
            if let Some((frame, landing)) = field(&["frame"]).zip(field(&["landing"])) =>
        {
            Role::Unwind { frame, landing }
        }
        ("", "exit_syscall") => call(CallKind::Syscall, Naming::Innermost, false),
        _ if let Some(name) = after(&["syscall_exit_", "syscalls:sys_exit_"]) => {
            call(CallKind::Syscall, Naming::Fixed(world.label(name)), false)
        }
        _ if let Some(name) = after(&["syscall_entry_", "syscalls:sys_enter_"]).or(old_syscall) => {
            call(CallKind::Syscall, Naming::Fixed(world.label(name)), true)
        }
        _ if let Some(stem) = span("_begin", "_end").or(span("_end", "_begin")) => {
            call(CallKind::Span, Naming::Fixed(world.label(stem)), name.ends_with("_begin"))
        }
        _ => Role::Plain,
    }
}
