//! Which processes and threads exist, from `/proc`.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use procfs::process::{Process, Stat, StatFlags};

/// The target's living processes, as far as the kernel's events have told of them.
#[derive(Clone, Default)]
pub(crate) struct KnownProcesses(Arc<Mutex<BTreeSet<u32>>>);

impl KnownProcesses {
    pub fn lock(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }
}

fn is_alive(stat: &Stat) -> bool {
    // A thread whose process is exiting has SIGKILL pending.
    let is_doomed = stat.signal & 1 << (libc::SIGKILL - 1) != 0;
    !"ZX".contains(stat.state) && stat.flags & StatFlags::PF_EXITING.bits() == 0 && !is_doomed
}

pub(crate) fn is_running(pid: u32, tid: u32) -> bool {
    let thread = Process::new(pid as i32).and_then(|process| process.task_from_tid(tid as i32));
    thread.and_then(|thread| thread.stat()).is_ok_and(|stat| is_alive(&stat))
}

/// The process that has this id, or a thread with it.
pub(crate) fn process_of(id: u32) -> Option<u32> {
    Some(Process::new(id as i32).ok()?.status().ok()?.tgid as u32)
}

/// The first thread, unless that has ended before the others.
pub(crate) fn living_thread(pid: u32) -> Option<u32> {
    let process = Process::new(pid as i32).ok()?;
    if process.stat().is_ok_and(|stat| is_alive(&stat)) {
        return Some(pid);
    }
    let mut threads = process.tasks().ok()?.flatten();
    threads
        .find(|thread| thread.stat().is_ok_and(|stat| is_alive(&stat)))
        .map(|thread| thread.tid as u32)
}

/// The process's entry in `/proc`, by way of a thread that still has its memory.
pub(crate) fn living_process(pid: u32) -> Option<Process> {
    Process::new(living_thread(pid)? as i32).ok()
}

fn children(pid: u32) -> Vec<u32> {
    let threads = Process::new(pid as i32)
        .and_then(|process| process.tasks())
        .into_iter()
        .flatten()
        .flatten();
    let lists: Result<Vec<_>, _> = threads.map(|thread| thread.children()).collect();
    // A thread may have ended meanwhile, and not every kernel keeps these lists.
    lists.map(|lists| lists.concat()).unwrap_or_else(|_| {
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        all.filter(|process| process.stat().is_ok_and(|stat| stat.ppid as u32 == pid))
            .map(|process| process.pid as u32)
            .collect()
    })
}

/// The process that ichno has started for its own needs, or 0.
static HELPER: AtomicU32 = AtomicU32::new(0);

pub(crate) fn note_helper(pid: u32) {
    HELPER.store(pid, Relaxed);
}

pub(crate) fn is_ichno(pid: u32) -> bool {
    pid == std::process::id() || pid == HELPER.load(Relaxed)
}

/// Without the process itself, and without ichno. Those for which `is_known` holds are not searched.
pub(crate) fn descendants(pid: u32, is_known: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut found = vec![pid];
    let mut done = 0;
    while let Some(&parent) = found.get(done) {
        found.extend(
            children(parent).into_iter().filter(|&child| !is_ichno(child) && !is_known(child)),
        );
        done += 1;
    }
    found.split_off(1)
}

pub(crate) fn all() -> Vec<u32> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.map(|process| process.pid as u32).collect()
}

pub(crate) fn threads(pid: u32) -> Vec<u32> {
    let threads = Process::new(pid as i32).and_then(|process| process.tasks());
    threads.into_iter().flatten().flatten().map(|thread| thread.tid as u32).collect()
}

/// Whether a debugger, which sets breakpoints, controls the process. A tracer of system calls is none.
pub(crate) fn is_debugged(status: &procfs::process::Status) -> bool {
    let tracer = (status.tracerpid != 0)
        .then(|| Process::new(status.tracerpid).and_then(|tracer| tracer.stat()));
    tracer
        .and_then(Result::ok)
        .is_some_and(|tracer| ["gdb", "lldb"].iter().any(|name| tracer.comm.contains(name)))
}
