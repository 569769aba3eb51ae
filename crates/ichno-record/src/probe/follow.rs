//! Follows a process and its descendants, and gives each the probes before it runs.
//!
//! A uprobe is for one process or for all, and only `ptrace` stops a child in time. If ichno dies,
//! the kernel lets every one of them go on.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use ichno_symbols::search::{Mapping, mappings};

use crate::Error;
use crate::kernel::{Attachment, Probes};

#[derive(Default)]
pub struct News {
    /// Every process has ended.
    pub is_over: bool,
    pub status: Option<ExitStatus>,
    pub warnings: Vec<String>,
    /// Of processes as they ended, if symbols are needed.
    pub mappings: HashMap<u32, Vec<Mapping>>,
    attachments: HashMap<u32, Attachment>,
    is_detached: bool,
}

#[derive(Clone, Default)]
pub struct Follower(Arc<Mutex<News>>);

impl Follower {
    pub fn news(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// `pid` 0 is every process. Without `probes`, it only waits for the end.
    pub fn start(pid: u32, probes: Option<Probes>, needs_symbols: bool) -> Result<Self, Error> {
        let (follower, (ready, started)) = (Self::default(), mpsc::channel());
        let mut work = Work {
            follower: follower.clone(),
            probes,
            needs_symbols,
            seen: HashSet::new(),
            waiting: HashSet::new(),
        };
        // Only the thread that seized a process may restart it.
        std::thread::spawn(move || {
            let began = work.begin(pid);
            let goes_on = began.is_ok() && pid != 0;
            let _ = ready.send(began);
            if goes_on {
                work.follow(pid);
            }
        });
        started.recv().unwrap_or(Ok(())).map(|()| follower)
    }

    pub fn detach(&self) {
        let attachments = {
            let mut news = self.news();
            news.is_detached = true;
            std::mem::take(&mut news.attachments)
        };
        std::thread::scope(|scope| {
            attachments.into_values().for_each(|one| _ = scope.spawn(|| drop(one)))
        });
    }
}

struct Work {
    follower: Follower,
    probes: Option<Probes>,
    needs_symbols: bool,
    /// Threads.
    seen: HashSet<u32>,
    /// Processes that get their probes at `exec`.
    waiting: HashSet<u32>,
}

fn ptrace(request: libc::c_uint, tid: u32, data: c_int) -> io::Result<()> {
    // SAFETY: none of the requests here takes a pointer.
    let result = unsafe { libc::ptrace(request as _, tid, 0_usize, data as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn status(tid: u32, key: &str) -> Option<u32> {
    let text = std::fs::read_to_string(format!("/proc/{tid}/status")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

fn threads(pid: u32) -> Vec<u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn is_running(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z')) || threads(pid).len() > 1
}

impl Work {
    fn attach(&self, pid: u32) -> Result<(), Error> {
        if let Some(probes) = &self.probes {
            let attachment = probes.attach(pid)?;
            let mut news = self.follower.news();
            let kept = (!news.is_detached).then_some((pid, attachment));
            news.attachments.extend(kept);
        }
        Ok(())
    }

    fn begin(&mut self, pid: u32) -> Result<(), Error> {
        self.attach(pid)?;
        if pid == 0 || self.probes.is_none() {
            return Ok(());
        }
        let options = libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEEXEC;
        let options = options | if self.needs_symbols { libc::PTRACE_O_TRACEEXIT } else { 0 };
        // Threads that are not yet seized may start more.
        while let fresh =
            threads(pid).into_iter().filter(|tid| self.seen.insert(*tid)).collect::<Vec<_>>()
            && !fresh.is_empty()
        {
            for tid in fresh {
                if let Err(error) = ptrace(libc::PTRACE_SEIZE as _, tid, options)
                    && tid == pid
                {
                    let warning = format!(
                        "children that process {pid} starts are not probed, since ptrace fails: {error}"
                    );
                    self.follower.news().warnings.push(warning);
                }
                let children = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"))
                    .unwrap_or_default();
                for child in children.split_whitespace().filter_map(|child| child.parse().ok()) {
                    // It may end meanwhile.
                    let _ = (child != std::process::id() && !self.seen.contains(&child))
                        .then(|| self.begin(child));
                }
            }
        }
        Ok(())
    }

    fn follow(&mut self, target: u32) {
        let mut raw = 0;
        loop {
            // SAFETY: the pointer is to a local.
            match unsafe { libc::waitpid(-1, &raw mut raw, libc::__WALL) } {
                tid @ 1.. if libc::WIFSTOPPED(raw) => {
                    self.restart(tid as u32, libc::WSTOPSIG(raw), raw >> 16)
                }
                tid @ 1.. => {
                    let (tid, mut news) = (tid as u32, self.follower.news());
                    self.seen.remove(&tid);
                    news.status =
                        news.status.or((tid == target).then(|| ExitStatus::from_raw(raw)));
                    // Nothing need wait for the kernel to take the probes out.
                    news.attachments.remove(&tid).map(|ended| std::thread::spawn(|| drop(ended)));
                }
                _ if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                _ if self.follower.news().status.is_none() && is_running(target) => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                _ => return self.follower.news().is_over = true,
            }
        }
    }

    fn restart(&mut self, tid: u32, signal: c_int, event: c_int) {
        let is_new = self.seen.insert(tid) && status(tid, "Tgid:") == Some(tid);
        if is_new
            && self.probes.as_ref().is_some_and(|probes| !probes.is_multi)
            && shares_memory(tid)
        {
            // Its parent's perf events go by the memory, and see it until then.
            self.waiting.insert(tid);
        } else if (is_new || (event == libc::PTRACE_EVENT_EXEC && self.waiting.remove(&tid)))
            && let Err(error) = self.attach(tid)
            && is_running(tid)
        {
            self.follower.news().warnings.push(format!("process {tid} is not probed: {error}"));
        }
        if event == libc::PTRACE_EVENT_EXIT && status(tid, "Tgid:") == Some(tid) {
            self.follower.news().mappings.insert(tid, mappings(tid));
        }
        let is_job_stop =
            [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal);
        // It may have been killed meanwhile.
        let _ = match event {
            0 => ptrace(libc::PTRACE_CONT as _, tid, signal),
            libc::PTRACE_EVENT_STOP if is_job_stop => ptrace(libc::PTRACE_LISTEN as _, tid, 0),
            _ => ptrace(libc::PTRACE_CONT as _, tid, 0),
        };
    }
}

/// With its parent, as after `vfork`.
fn shares_memory(pid: u32) -> bool {
    const MEMORY: c_int = 1;
    // SAFETY: it takes no pointer.
    status(pid, "PPid:").is_some_and(
        |parent| unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, MEMORY, 0, 0) } == 0,
    )
}
