//! What a session takes from its target, and how.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{FilePlan, Selector};

pub struct Options {
    pub target: Target,
    /// A command runs as this user, by name or number.
    pub user: Option<String>,
    /// `None` if no tracepoint is wanted.
    pub tracepoints: Option<Tracepoints>,
    pub probes: Probes,
    pub kernel: KernelSources,
    /// A script's probes in the kernel, which the sink switches on.
    pub hooks: Option<ichno_bpf::hooks::Hits>,
    pub mode: Mode,
    /// Of each thread's ring, and of the kernel's; `None` for the default.
    pub buffer_bytes: Option<u64>,
    /// Whether to stamp with the processor's counter where the kernel trusts it.
    pub allows_counter: bool,
    /// A signal to ichno goes to the command, and the session lasts until that ends. Otherwise the
    /// signal ends the session, and the target runs on.
    pub forwards_signals: bool,
    /// The session ends after this long, and the target runs on.
    pub duration: Option<Duration>,
    /// It holds only for a target that is running already.
    pub budget: Option<Budget>,
}

impl Options {
    /// It records nothing.
    pub fn new(target: Target) -> Self {
        Self {
            forwards_signals: matches!(target, Target::Command(_)),
            target,
            user: None,
            tracepoints: None,
            probes: Probes::None,
            kernel: KernelSources::default(),
            hooks: None,
            mode: Mode::Discard,
            buffer_bytes: None,
            allows_counter: true,
            duration: None,
            budget: None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A program and its arguments, with all its descendants.
    Command(Vec<OsString>),
    /// Running processes, with all their descendants.
    Running(Vec<Selector>),
    /// Each of the user's programs that has a tracer, now or later.
    Programs,
    /// Every process that runs the probed files.
    All,
}

/// What probes may cost the target, before the hottest of them is switched off.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub time_per_second: Duration,
    pub covers_tracepoints: bool,
}

/// Enables the tracepoints whose name and level fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub glob: String,
    pub exceptions: Vec<String>,
    pub levels: RangeInclusive<u8>,
}

#[derive(Clone, Debug)]
pub struct Tracepoints {
    /// Globs of event names; none means all. It is `None` where a [`Controller`](crate::Controller) gives rules.
    pub include: Option<Vec<String>>,
    pub exclude: Vec<String>,
    /// Events of a higher level are disabled.
    pub log_level: u8,
    pub includes_lttng: bool,
    /// Globs of the events that are recorded in any case, and that a command retains for later recorders.
    pub keep: Vec<String>,
    /// Each process tells of its files, in the events of LTTng's state dump.
    pub dumps_state: bool,
}

impl Tracepoints {
    /// Whether a command that is started now retains events, whatever its recorder asks for.
    pub fn are_kept_by_environment() -> bool {
        ichno_ring::sys::variable(ichno_ring::layout::KEEP_VARIABLE)
            .is_some_and(|globs| !globs.is_empty())
    }
}

impl Default for Tracepoints {
    fn default() -> Self {
        Self {
            include: Some(Vec::new()),
            exclude: Vec::new(),
            log_level: u8::MAX,
            includes_lttng: true,
            keep: Vec::new(),
            dumps_state: false,
        }
    }
}

/// What is taken from the kernel, besides the hits of probes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelSources {
    pub sched: bool,
    /// Globs of system calls, of events, and of the events that get a stack.
    pub syscalls: Vec<String>,
    pub events: Vec<String>,
    pub stacks: Vec<String>,
    /// Samples in each second that a thread runs.
    pub sample_hz: Option<u32>,
    /// Of the whole machine, whatever the target is.
    pub is_machine_wide: bool,
}

impl KernelSources {
    pub fn is_empty(&self) -> bool {
        !self.sched && self.sample_hz.is_none() && !self.needs_programs()
    }

    /// Whether it asks for something that perf events cannot give.
    pub(crate) fn needs_programs(&self) -> bool {
        self.is_machine_wide
            || [&self.syscalls, &self.events, &self.stacks].iter().any(|globs| !globs.is_empty())
    }
}

pub enum Probes {
    None,
    /// These sites, which are known before anything runs. They are numbered in this order.
    Planned {
        files: Vec<FilePlan>,
        backend: Backend,
    },
    /// Whatever matches, in each file as it is loaded.
    Matching(Functions),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Patches, if those serve every site.
    Automatic,
    Patch,
    Kernel {
        allows_multi: bool,
    },
}

/// Each glob may be written `GLOB@FILE`, for the files that match that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Functions {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Of USDT marks, as `NAME` or `PROVIDER:NAME`.
    pub marks: Vec<String>,
    /// Arguments and results, as `NAME` or `FUNCTION:NAME`.
    pub values: Vec<String>,
    pub limits: CallLimits,
}

impl Functions {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.marks.is_empty()
    }
}

impl From<Functions> for Probes {
    fn from(functions: Functions) -> Self {
        if functions.is_empty() { Self::None } else { Self::Matching(functions) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallLimits {
    /// Calls inside this many recorded ones are left out.
    pub depth: Option<u32>,
    /// Calls that are shorter are left out.
    pub min_time: Option<Duration>,
}

/// What a thread does when its ring is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Discard,
    Block,
    Overwrite,
}

impl Mode {
    /// The size of a thread's buffer, unless the user chooses one.
    pub fn usual_buffer_bytes(self) -> u64 {
        if self == Self::Overwrite { 8 << 20 } else { 32 << 20 }
    }
}
