//! What a session takes from its target, and how.

use std::ffi::OsString;
use std::time::Duration;

use crate::FilePlan;

pub struct Options {
    pub target: Target,
    /// A command runs as this user, by name or number.
    pub user: Option<String>,
    /// `None` if no tracepoint is wanted.
    pub tracepoints: Option<Tracepoints>,
    pub probes: Probes,
    pub kernel: KernelSources,
    pub mode: Mode,
    /// Of each thread's ring, and of the kernel's; `None` for the default.
    pub buffer_bytes: Option<u64>,
    /// Whether to stamp with the TSC where the kernel trusts it.
    pub allows_tsc: bool,
    /// A signal to ichno goes to the command, and the session lasts until that ends. Otherwise the
    /// signal ends the session, and the target runs on.
    pub forwards_signals: bool,
}

#[derive(Clone, Debug)]
pub enum Target {
    /// A program and its arguments, with all its descendants.
    Command(Vec<OsString>),
    /// A running process, with all its descendants.
    Process(u32),
    /// Every process that runs the probed files.
    All,
}

#[derive(Clone, Debug)]
pub struct Tracepoints {
    /// Globs of event names; none means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Events of a higher level are disabled.
    pub log_level: u8,
    pub includes_lttng: bool,
}

impl Default for Tracepoints {
    fn default() -> Self {
        Self { include: Vec::new(), exclude: Vec::new(), log_level: u8::MAX, includes_lttng: true }
    }
}

/// What is taken from the kernel, besides the hits of probes.
#[derive(Clone, Debug, Default)]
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
#[derive(Clone, Debug, Default)]
pub struct Functions {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Of USDT marks, as `NAME` or `PROVIDER:NAME`.
    pub marks: Vec<String>,
    /// Arguments and results, as `NAME` or `FUNCTION:NAME`.
    pub values: Vec<String>,
    pub limits: CallLimits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallLimits {
    /// Calls inside this many recorded ones are left out.
    pub depth: Option<u32>,
    /// Calls that are shorter are left out.
    pub min_time: Option<Duration>,
}

/// What a thread does when its ring is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Discard,
    Block,
    Overwrite,
}
