//! What a session has to tell the user besides events: above all, what it could not record and why.

use crate::wording::listed;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ichno_symbols::code::Obstacle;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Remark {
    #[error("patching the program's functions in its own process")]
    Patching,
    #[error("using the kernel's probes, since {0}")]
    UsingKernel(Unpatchable),
    #[error("not probed, because {obstacle}: {}", listed(names))]
    Skipped { obstacle: Obstacle, names: Vec<String> },
    #[error("a loop begins at the first instruction of these, so each of its turns counts as a call: {}", listed(.0))]
    Looping(Vec<String>),
    #[error("the kernel missed {0} hits, which came while their probe was running on that CPU")]
    HooksMissed(u64),
    #[error("the command has ended; recording the processes that it left, until Ctrl-C")]
    Lingering,
    #[error("{} is not recorded: {reason}", shown(program))]
    Unreached { program: PathBuf, reason: Unreached },
    #[error("not patched in some process, because {reason}: {}", listed(files))]
    FilesUnreached { files: Vec<String>, reason: Unreached },
    #[error("LTTng tracepoints are not recorded: {0}")]
    NoStandIn(String),
    #[error(
        "LTTng tracepoints are not recorded: {} wants {library}, which is not installed, and ichno \
         serves only liblttng-ust.so.1 (LTTng-UST 2.13 and later)",
        shown(program)
    )]
    OldLttng { program: PathBuf, library: String },
    /// A traced program has put it in its own words.
    #[error("{}", .0.escape_debug())]
    FromProgram(String),
    #[error(
        "a process's limit on address space (ulimit -v) is {} MiB, so its threads got smaller buffers or \
         none; ichno's memory counts against that limit",
        .0 >> 20
    )]
    AddressLimit(u64),
    #[error(
        "a seccomp filter forbids mapping a buffer for a new thread, so that thread's events are lost"
    )]
    SandboxedBuffer,
    #[error(
        "a seccomp filter forbids every safe way of reading the program's memory, so such values are unreadable"
    )]
    SandboxedRead,
    #[error(
        "a process could not get the recorder's memory, because ichno was stopped or too slow, and is not recorded"
    )]
    MemoryStalled,
    #[error("a process is not patched: its shadow stack guards its return addresses")]
    ShadowStack,
    #[error(
        "libraries that were loaded later are not patched: this dynamic loader cannot be watched"
    )]
    LoaderUnwatched,
    #[error("a process has loaded more than {0} files, and the rest are not patched")]
    TooManyFiles(u64),
    #[error(
        "a process has used up its {0} return stubs, so tail calls from new places end at the jump"
    )]
    TooManyStubs(u64),
    #[error("not patched in some process, whose code there is not the file's, as under a breakpoint: {}", listed(.0))]
    CodeDiffers(Vec<String>),
    #[error("these show no return when generated code calls them, since its runtime reads the return address: {}", listed(.0))]
    GeneratedCaller(Vec<String>),
    #[error(
        "{} left by a tail call whose return cannot be followed safely, and ended at that jump; \
         to time the rest, probe the function that is jumped to: {}",
        counted(*count, "call"),
        listed(names)
    )]
    TailCalls { count: u64, names: Vec<String> },
    #[error(
        "{}, for at most {longest_ns} ns, a new process or thread ran before its probes were attached, \
         since processes outside the target map the same file; hits in those windows are missing",
        counted(*count, "time")
    )]
    Unprobed { count: u64, longest_ns: u64 },
    #[error(
        "{0} new threads or processes were past the limit of those that the kernel's probes can follow"
    )]
    MissedTasks(u64),
    #[error("process {pid} is not probed: {reason}")]
    ProcessUnprobed { pid: u32, reason: String },
    #[error("{} was rewritten or replaced during the session, and its new content is not probed", shown(.0))]
    FileChanged(PathBuf),
    #[error("{} had no probes while it was open for writing, and may have been modified meanwhile", shown(.0))]
    FileYielded(PathBuf),
    #[error(
        "calls that leave by an exception have no end, since no unwinder with symbols was found"
    )]
    NoUnwinder,
    #[error("no process loaded {}", shown(.0))]
    NeverLoaded(PathBuf),
    #[error("{option} `{}` matches {absent}", pattern.escape_debug())]
    Unmatched { option: &'static str, pattern: String, absent: Absent },
    /// Each value is `FUNCTION:NAME`.
    #[error("not captured, because {reason}: {}", listed(values))]
    ValuesSkipped { values: Vec<String>, reason: String },
    #[error("the libraries of {} are not recorded: {}", shown(.0), Unreached::Musl)]
    MuslLibraries(PathBuf),
    #[error("the kernel's probes cannot overwrite, so their hits were all written")]
    KernelCannotOverwrite,
    #[error("the tracepoints of process {pid} ({}) are not recorded: {reason}", name.escape_debug())]
    Detached { pid: u32, name: String, reason: Detached },
    #[error("a new process is not recorded: {0}")]
    NotInvited(String),
    #[error(
        "the target has more than {0} processes, and the tracepoints of the rest may not be recorded"
    )]
    TooManyMembers(usize),
    #[error(
        "to switch one of the kernel's probes off, its file's others were attached anew; \
         `ichno check` lists the moments in which their hits are missing"
    )]
    Reattached,
    #[error("the time is up; the trace is finished, and the command runs on")]
    TimeIsUp,
    #[error(
        "`{}` was switched off after {after:.1?}: the probes had cost more than the {allowed:.0?} a second that \
         --budget allows, and its {hits} hits cost the most, about {cost:.0?}",
        name.escape_debug()
    )]
    SwitchedOff { name: String, after: Duration, hits: u64, cost: Duration, allowed: Duration },
    #[error(
        "not recorded in {}, because {cause}: {}\n    a program that is started under `eval \"$(ichno env -f GLOB)\"` \
         has its functions within reach, as has one that ichno starts",
        shown(path),
        listed(names)
    )]
    NeedsKernel { path: PathBuf, names: Vec<String>, cause: String },
    #[error(
        "dormant patches capture no values and know no limits, so --arg, --depth and --min-time do not hold for them"
    )]
    DormantIsPlain,
    #[error(
        "more than {0} functions with dormant patches were asked for, and the rest are not recorded"
    )]
    TooManyDormant(u32),
    #[error("{} was loaded during the recording, and its first calls may be missing", shown(.0))]
    LateFile(PathBuf),
    #[error("{} that a program was to retain found no room, and may be missing", counted((*.0).into(), "event"))]
    NotKept(u32),
    #[error(
        "{0} messages from the programs found no room, so more may be missing than is said here"
    )]
    NoticesLost(u32),
    #[error(
        "--sched uses perf events, because {}; unknown are wake-ups and their wakers, interrupts, who else \
         had the CPU, and the stacks at which threads block",
        .0.lines().next().unwrap_or_default()
    )]
    SchedByPerf(String),
    #[error(
        "without privilege, no sample is taken while a thread is in the kernel, as in a page fault"
    )]
    NoKernelSamples,
    #[error("this kernel has no BTF, so events lack some fields, and a CPU quota cannot be seen")]
    NoBtf,
    #[error("{} had a path that was not in memory when the call began, and is given as empty", counted(*.0, "system call"))]
    UnreadPaths(u64),
    #[error("the kernel has paused the samples {}, and missed some uncounted; lower --sample", counted(*.0, "time"))]
    SamplesThrottled(u64),
    #[error("{cut} of {} could not be followed to the thread's start, and end in `[cut short]`", counted(*all, "stack"))]
    StacksCutShort { cut: u64, all: u64 },
}

/// Why a running process cannot be attached to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Detached {
    #[error("it has LTTng's own library; start it under `eval \"$(ichno env)\"`")]
    RealLttng,
    #[error(
        "its tracer is too old for that, or could not open its file in /dev/shm; it is recorded when ichno starts it"
    )]
    NoRendezvous,
    #[error("it is another user's, or hides its memory; only root can attach to it")]
    Hidden,
    #[error(
        "it is not the same user's as the first, and could read that one's events; record it by itself"
    )]
    OtherUser,
    #[error(
        "it has a seccomp filter that might kill it for joining; start it under `eval \"$(ichno env)\"`"
    )]
    Sandboxed,
}

/// Why a program or a file is out of reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unreached {
    #[error("it is set-uid, set-gid or has capabilities")]
    Privileged,
    #[error("it was started without ichno's environment variables")]
    EnvironmentLost,
    #[error("it uses the musl C library, which cannot load ichno's libraries")]
    Musl,
    #[error("it is no 64-bit program for this machine")]
    OtherMachine,
    #[error("{0}")]
    Obstacle(Obstacle),
    #[error("{patches}, and {kernel}")]
    Neither { patches: Box<Unreached>, kernel: String },
    #[error("a debugger controls the process, and would put breakpoints inside the patches")]
    Debugger,
    #[error("ichno cannot read the file that the process has mapped")]
    Unreadable,
    #[error("a seccomp filter forbids the system calls that patching needs")]
    Sandbox,
    #[error(
        "the process cannot reach ichno's socket from its namespaces, or has no descriptor left"
    )]
    SocketUnreachable,
    #[error(
        "ichno was stopped or too slow, and the process did not wait; with --mode block it would"
    )]
    Stalled,
    #[error("no memory near the file is free")]
    NoRoom,
    #[error("this system does not let a process change its code")]
    Sealed,
    #[error("{0}")]
    NoLibraries(String),
}

/// Why patches cannot serve a script.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unpatchable {
    #[error("only a program that ichno starts, with -c, can be patched")]
    NotStarted,
    #[error(
        "the script takes a stack, reads the kernel's memory, follows pointers in a loop, or captures more than a patch can"
    )]
    Routine,
    #[error("the linkage table cannot be patched")]
    LinkageTable,
    #[error("{0}")]
    Unreached(Unreached),
    #[error("{}", .0.iter().map(|(obstacle, names)| format!("{obstacle}: {}", listed(names))).collect::<Vec<_>>().join("; "))]
    Sites(Vec<(Obstacle, Vec<String>)>),
}

/// What a pattern has found none of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Absent {
    #[error("no function in any file that was loaded{}", stripped_hint(.0))]
    Function(Vec<PathBuf>),
    #[error("no mark in any file that was loaded")]
    Mark,
    #[error("no file that was loaded")]
    File,
    #[error("no function that would be recorded")]
    RecordedFunction,
    #[error("nothing in any function that was recorded{}", .0.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default())]
    Value(Option<String>),
    #[error("no tracepoint that a program reached")]
    Tracepoint,
    #[error("no system call")]
    Syscall,
    #[error("no event of this kernel")]
    KernelEvent,
    #[error("no event of this kernel, and only those can have a stack")]
    EventForStack,
}

fn stripped_hint(programs: &[PathBuf]) -> String {
    let names: Vec<_> = programs.iter().map(|path| path.display().to_string()).collect();
    if names.is_empty() {
        String::new()
    } else {
        format!("; these programs are stripped: {}", listed(&names))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

/// Names by their obstacle.
pub(crate) fn by_obstacle<'a>(
    skipped: impl Iterator<Item = (&'a str, Obstacle)>,
) -> Vec<(Obstacle, Vec<String>)> {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for (name, obstacle) in skipped {
        groups.entry(obstacle).or_default().push(name.to_owned());
    }
    for names in groups.values_mut() {
        names.dedup();
    }
    groups.into_iter().collect()
}

/// Collects remarks from any thread, each of them once.
#[derive(Clone, Default)]
pub(crate) struct Remarks(Arc<Mutex<Collected>>);

#[derive(Default)]
struct Collected {
    /// Each with its place in the order of arrival.
    remarks: BTreeMap<Remark, usize>,
    unreached_files: BTreeMap<Unreached, BTreeSet<PathBuf>>,
}

impl Remarks {
    /// Past this many remarks, the kinds that a program can cause without limit are dropped.
    const MOST: usize = 256;
    const MOST_FILES: usize = 1 << 12;

    fn lock(&self) -> MutexGuard<'_, Collected> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All the files that have one reason make one remark.
    pub fn add_unreached_file(&self, path: PathBuf, reason: Unreached) {
        let mut collected = self.lock();
        let files = collected.unreached_files.entry(reason).or_default();
        if files.len() < Self::MOST_FILES {
            files.insert(path);
        }
    }

    pub fn add(&self, remark: Remark) {
        let all = &mut self.lock().remarks;
        let position = all.len();
        let is_repetitive = matches!(
            remark,
            Remark::FromProgram(_)
                | Remark::Unreached { .. }
                | Remark::ProcessUnprobed { .. }
                | Remark::AddressLimit(_)
                | Remark::Detached { .. }
                | Remark::LateFile(_)
        );
        if position < Self::MOST || !is_repetitive {
            all.entry(remark).or_insert(position);
        }
    }

    /// For telling the user now what cannot wait for the end.
    pub fn take(&self) -> Vec<Remark> {
        std::mem::take(&mut *self.lock()).all()
    }

    pub fn all(&self) -> Vec<Remark> {
        self.lock().all()
    }
}

impl Collected {
    /// In the order in which they came.
    fn all(&self) -> Vec<Remark> {
        let mut ordered: Vec<_> = self.remarks.iter().collect();
        ordered.sort_by_key(|(_, position)| **position);
        let mut all: Vec<_> = ordered.into_iter().map(|(remark, _)| remark.clone()).collect();
        for (reason, paths) in &self.unreached_files {
            let files = paths.iter().map(|path| path.display().to_string()).collect();
            all.push(Remark::FilesUnreached { files, reason: reason.clone() });
        }
        all
    }
}
