//! What an event class can mean. The files in `producers` say which class means what.

use std::sync::Arc;

use ichno_ctf::model::Scope;
use ichno_stream::{Decoded, Place};

use crate::circumstances::{CircumstanceFields, number};
use crate::happening::{Edge, Source};
use crate::step::{FrameMeaning, SliceKind};
use crate::task_event::{TaskEvent, Verb};

/// How an event names what it enters or leaves.
#[derive(Clone, Debug)]
pub(crate) enum Naming {
    Fixed(u32),
    Address(Place),
    /// The address of one of ROS 2's callbacks.
    Callback(Place),
    /// A field's text, or the label of its number.
    Text(Place),
    /// An index into these labels, and the call's frame.
    Listed {
        labels: Vec<u32>,
        index: Place,
        frame: Place,
        meaning: FrameMeaning,
    },
    /// A system call's number, which is an index into these labels where it is known.
    Numbered {
        labels: Arc<[Option<u32>]>,
        number: Place,
    },
    /// The innermost call of its kind.
    Innermost,
}

/// The fields that name a thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Who {
    pub tid: Option<Place>,
    pub pid: Option<Place>,
    pub name: Option<Place>,
}

/// What the kernel says of a thread, which need not be the one that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// A waker has begun to wake it. `Woken` follows a little later, if it is recorded.
    Waking,
    Woken,
    /// It is new, and ready to run.
    WokenFirst,
    /// It exists, as a state dump says.
    Exists,
    Forked,
    /// Its name field holds the path of the program.
    Executed,
    Renamed,
    /// It has begun to exit, and runs on until its last context switch.
    Exiting,
    Freed,
    Migrated,
    /// It has another id in a pid namespace of its own.
    Contained,
}

/// How an interrupt's event tells what the interrupt works for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SourceNaming {
    Fixed(Source),
    SoftirqVector(Place),
    HandlerName(Place),
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Plain,
    Call {
        kind: SliceKind,
        naming: Naming,
        is_entry: bool,
    },
    /// The end of this field's text says whether the event begins a span, ends one, or does neither.
    Named(Place),
    /// `target_recorded` is the field that says whether the jump can lead to a recorded function.
    Jump {
        naming: Naming,
        target_recorded: Option<Place>,
    },
    Unwind {
        frame: Place,
        landing: Place,
    },
    /// `priority` is that of the next thread, with what must be added to give the kernel's own.
    Switch {
        from: Who,
        to: Who,
        state: Option<Place>,
        priority: Option<(Place, u64)>,
    },
    Interrupt {
        edge: Edge,
        naming: SourceNaming,
    },
    Stack {
        functions: Place,
        period: Option<Place>,
    },
    /// `detail` is whether a wake-up succeeded, the thread's id before `exec`, or its ids in the pid
    /// namespaces down to its own.
    Thread {
        news: News,
        who: Who,
        detail: Option<Place>,
    },
}

/// One end of a pair: which of the user's pairs it belongs to, and the fields that must be equal.
#[derive(Clone, Debug)]
pub(crate) struct PairEnd {
    pub pair: u8,
    pub matching: Vec<Place>,
}

/// An address means something only within one of these. `pid` is `None` where the trace does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Process {
    pub run: u32,
    pub pid: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Meaning {
    pub(crate) role: Role,
    /// What it says of a real-time operating system's threads, besides its role.
    pub(crate) task: Option<Box<TaskEvent>>,
    /// The thread that emitted the event.
    pub(crate) who: Who,
    /// All those fields are in the packet's context or the stream's.
    pub(crate) has_actor_in_context: bool,
    pub(crate) cpu: Option<Place>,
    pub(crate) circumstances: Option<Box<CircumstanceFields>>,
    pub(crate) goroutine: Option<Place>,
    /// As a beginning, and as an end.
    pub(crate) pair_ends: [Option<PairEnd>; 2],
    pub(crate) trace: u32,
    /// Where LTTng gave a process buffers of its own.
    pub(crate) trace_pid: Option<u32>,
    pub(crate) run: u32,
    /// Its trace holds context switches, which tell who runs on each CPU.
    pub(crate) has_switches: bool,
    /// A mapping file names its trace's switches. An event that names no CPU is then on CPU 0.
    pub(crate) is_of_rtos: bool,
}

impl Meaning {
    #[inline]
    pub fn process(&self, event: &Decoded<'_>) -> Process {
        let pid = number(event, self.who.pid).map(|pid| pid as u32);
        Process { run: self.run, pid: pid.or(self.trace_pid) }
    }

    /// Whether the field only says which call its event begins or ends.
    pub fn names_call(&self, place: Place) -> bool {
        let own = match self.role {
            Role::Call { naming: Naming::Listed { index, frame, .. }, .. }
            | Role::Jump { naming: Naming::Listed { index, frame, .. }, .. } => [index, frame],
            Role::Call {
                naming: Naming::Address(own) | Naming::Callback(own) | Naming::Text(own),
                ..
            }
            | Role::Call { naming: Naming::Numbered { number: own, .. }, .. } => [own; 2],
            _ => return false,
        };
        own.contains(&place) || [self.goroutine, self.who.tid, self.who.name].contains(&Some(place))
    }

    pub fn is_callback(&self) -> bool {
        matches!(self.role, Role::Call { naming: Naming::Callback(_), .. })
    }

    fn verb(&self) -> Option<Verb> {
        self.task.as_ref().map(|task| task.verb)
    }

    /// The kind of the calls that its events begin or end.
    pub fn call_kind(&self) -> Option<SliceKind> {
        match self.role {
            Role::Call { kind, .. } => Some(kind),
            Role::Named(_) => Some(SliceKind::Span),
            Role::Jump { .. } | Role::Unwind { .. } => Some(SliceKind::Function),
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
        let Role::Call { kind: SliceKind::Span | SliceKind::Function, naming, is_entry } =
            &self.role
        else {
            return None;
        };
        let labels = match naming {
            Naming::Fixed(label) => Some(std::slice::from_ref(label)),
            Naming::Listed { labels, .. } => Some(&labels[..]),
            Naming::Callback(_) | Naming::Text(_) => return None,
            _ => None,
        };
        Some((*is_entry, labels))
    }

    /// Whether it enters a call or leaves one, and that call's label if it is always the same.
    pub fn call_end(&self) -> Option<(bool, Option<u32>)> {
        match self.role {
            Role::Call { naming: Naming::Fixed(label), is_entry, .. } => {
                Some((is_entry, Some(label)))
            }
            Role::Call { is_entry, .. } => Some((is_entry, None)),
            _ => None,
        }
    }

    #[inline]
    pub fn is_pair_end(&self) -> bool {
        self.pair_ends.iter().any(Option::is_some)
    }

    /// Whether its events can change no call, pair or state.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.role, Role::Plain) && !self.has_switches && !self.is_pair_end()
    }

    /// The field that gives the CPU.
    pub fn cpu(&self) -> Option<Place> {
        self.cpu
    }

    /// The context that has the thread's name at the event.
    pub fn thread_name(&self) -> Option<Place> {
        self.who.name
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.role, Role::Switch { .. }) || self.verb() == Some(Verb::Switch)
    }

    #[inline]
    pub fn is_wake(&self) -> bool {
        matches!(
            self.role,
            Role::Thread { news: News::Waking | News::Woken | News::WokenFirst, .. }
        ) || matches!(self.verb(), Some(Verb::Wake | Verb::Release))
    }

    /// Whether it tells who runs, what a thread is called, or when one begins or ends.
    pub(crate) fn shapes_threads(&self) -> bool {
        match self.role {
            _ if self.task.is_some() => true,
            Role::Switch { .. } => true,
            Role::Interrupt { .. } | Role::Call { kind: SliceKind::Syscall, .. } => self.is_of_rtos,
            Role::Thread { news, .. } => {
                !matches!(news, News::Waking | News::Woken | News::Migrated)
            }
            _ => false,
        }
    }

    /// Whether it can tell why a thread has run or waited.
    pub(crate) fn tells_causes(&self) -> bool {
        let is_about_threads =
            matches!(self.role, Role::Thread { .. } | Role::Interrupt { .. } | Role::Stack { .. });
        self.has_switches && (is_about_threads || self.call_kind() == Some(SliceKind::Syscall))
    }

    pub(crate) fn is_interrupt(&self) -> bool {
        matches!(self.role, Role::Interrupt { edge: Edge::Enters { .. }, .. })
    }

    pub fn is_stack(&self) -> bool {
        matches!(self.role, Role::Stack { .. })
    }

    /// Whether it is a switch in a trace that follows only some threads.
    pub fn is_of_target_alone(&self) -> bool {
        self.circumstances.as_ref().is_some_and(|fields| fields.prev_followed.is_some())
    }

    pub fn has_switches(&self) -> bool {
        self.has_switches
    }

    #[inline]
    pub fn names_thread(&self) -> bool {
        self.who.tid.is_some() || self.has_switches
    }

    #[inline]
    pub fn trace(&self) -> usize {
        self.trace as usize
    }

    /// The last scope that must be decoded.
    pub(crate) fn depth(&self) -> Scope {
        match self.role {
            _ if self.goroutine.is_some() || self.task.is_some() => Scope::Payload,
            Role::Plain
            | Role::Call { naming: Naming::Fixed(_) | Naming::Innermost, .. }
            | Role::Interrupt { naming: SourceNaming::Fixed(_), .. } => {
                let own = [self.who.tid, self.who.pid, self.who.name, self.cpu];
                let matched = self.pair_ends.iter().flatten().flat_map(|end| &end.matching);
                Place::depth(own.into_iter().flatten().chain(matched.copied()))
            }
            _ => Scope::Payload,
        }
    }
}
