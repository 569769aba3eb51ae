//! Keeps the list of the target's processes, and their probes, up to date with the kernel's events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ichno_bpf::{TaskEvent, TaskEvents};

use super::SharedNews;
use super::attached::Attached;
use super::keeper::Keeper;
use crate::Mappings;
use crate::clock::namespace_offset_ns;
use crate::target::processes::{self, KnownProcesses};
use crate::target::{Aim, maps};

/// The longest wait for the end of a thread, or for a writer of a probed file.
const NAP: Duration = Duration::from_millis(10);
const SHORT_NAP: Duration = Duration::from_millis(1);

/// Gives a process that has started a program the probes for it. Returns whether it had none before.
pub(super) type OnExec = Arc<dyn Fn(u32) -> bool + Send + Sync>;

/// The files that have probes. It is `None` once the session has stopped.
#[derive(Clone)]
pub(super) struct Files(Arc<Mutex<Option<Vec<Attached>>>>);

impl Files {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::new()))))
    }

    pub fn lock(&self) -> MutexGuard<'_, Option<Vec<Attached>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Follower {
    pub aim: Aim,
    /// The processes that join a running target.
    pub newcomers: Option<Receiver<u32>>,
    /// The sites that the budget has switched off.
    pub switched_off: Arc<Mutex<Vec<u32>>>,
    /// `None` where the target is every process.
    pub tasks: Option<TaskEvents>,
    pub known: KnownProcesses,
    pub files: Files,
    pub news: SharedNews,
    /// `None` if nobody needs them.
    pub mappings: Option<Mappings>,
    pub on_exec: OnExec,
    /// The events so far are the last that matter.
    pub is_stopping: Arc<AtomicBool>,
    /// How many processes were found before the event of their start was read.
    pub found_early: usize,
    /// The processes whose first thread has ended.
    pub headless: BTreeSet<u32>,
    /// The threads that are about to end along with their process.
    pub killed: BTreeSet<u32>,
    /// By pid: since when a process that has ended had been without its probes, if it ran on at all.
    pub undone_since: BTreeMap<u32, u64>,
}

impl Follower {
    /// Makes every process that is in the target now known to the kernel's programs.
    pub fn take_stock(&self) {
        let Some(tasks) = &self.tasks else { return };
        let mut known = self.known.lock();
        // A process that is not yet added can start another unseen.
        loop {
            let mut new = if let Aim::Running(roster) = &self.aim {
                roster.add_descendants();
                roster.pids()
            } else {
                processes::descendants(std::process::id(), |_| false)
            };
            new.retain(|&pid| processes::living_thread(pid).is_some() && known.insert(pid));
            if new.is_empty() {
                return;
            }
            for pid in new {
                tasks.add_process(pid);
                self.note_mappings(pid);
            }
        }
    }

    /// For processes that have joined the target without being started by it.
    fn add_newcomers(&self, files: &mut [Attached]) {
        for pid in self.newcomers.iter().flat_map(Receiver::try_iter) {
            let Some(tasks) = &self.tasks else { return };
            if processes::living_thread(pid).is_some() && self.known.lock().insert(pid) {
                tasks.add_process(pid);
                self.note_mappings(pid);
                for file in files.iter_mut().filter(|file| file.follows_processes()) {
                    file.add_process(pid);
                }
            }
        }
    }

    fn switch_off(&self, files: &mut [Attached]) {
        let sites =
            std::mem::take(&mut *self.switched_off.lock().unwrap_or_else(PoisonError::into_inner));
        for file in files {
            let own: Vec<_> =
                sites.iter().copied().filter(|&site| file.plan.has_site(site)).collect();
            if !own.is_empty() {
                let members = self.known.lock().clone();
                file.switch_off(&own, &members, &self.news);
            }
        }
    }

    fn note_mappings(&self, pid: u32) {
        if let Some(mappings) = &self.mappings {
            mappings.remember(pid, maps::of_process(pid));
        }
    }

    /// Returns when the session has stopped.
    pub fn run(mut self) {
        // Where it cannot start, only a stopped ichno is the worse for it.
        let _keeper = Keeper::start();
        let mut nap = SHORT_NAP;
        let offset = namespace_offset_ns();
        let mut is_last = false;
        while !is_last {
            is_last = self.is_stopping.load(Acquire);
            let events = match &mut self.tasks {
                Some(tasks) => tasks.wait(if is_last { Duration::ZERO } else { nap }),
                None => {
                    std::thread::sleep(nap);
                    Vec::new()
                }
            };
            let files = self.files.clone();
            let mut guard = files.lock();
            let Some(files) = &mut *guard else { return };
            let mut forks = Vec::new();
            let mut execs = Vec::new();
            let mut exits = Vec::new();
            for event in events {
                match event {
                    TaskEvent::Fork { time, pid, .. } => {
                        forks.push((time.wrapping_add_signed(offset), pid))
                    }
                    TaskEvent::Exec { time, pid } => {
                        execs.push((time.wrapping_add_signed(offset), pid))
                    }
                    TaskEvent::Kill { tid } => {
                        self.killed.insert(tid);
                    }
                    TaskEvent::Exit { time, pid, tid } => {
                        exits.push((time.wrapping_add_signed(offset), pid, tid))
                    }
                }
            }
            self.handle_forks(&forks, files);
            self.add_newcomers(files);
            self.handle_exits(&exits, files);
            self.switch_off(files);
            for &(time, pid) in &execs {
                self.handle_exec(time, pid, files);
            }
            for file in files.iter_mut() {
                file.guard(&self.known.lock(), &self.news);
            }
            nap = if files.iter().any(Attached::has_anchors) { SHORT_NAP } else { NAP };
            drop(guard);
            for (time, pid) in execs {
                if (self.on_exec)(pid) {
                    self.news.add_window(pid, time);
                }
            }
        }
    }

    /// An event names only the parent. Each has its time and that pid.
    fn handle_forks(&mut self, forks: &[(u64, u32)], files: &mut [Attached]) {
        let Some(&(begin, _)) = forks.iter().min() else { return };
        let parents: BTreeSet<_> = forks.iter().map(|(_, parent)| *parent).collect();
        let mut known = self.known.lock();
        let mut new = Vec::new();
        // The orphans of a command become ichno's own children.
        for &parent in
            parents.iter().chain(&matches!(self.aim, Aim::Held(_)).then(std::process::id))
        {
            let found = processes::descendants(parent, |pid| known.contains(&pid));
            new.extend(
                found
                    .into_iter()
                    .filter(|&pid| processes::living_thread(pid).is_some() && known.insert(pid)),
            );
        }
        drop(known);
        let mut files: Vec<_> = files.iter_mut().filter(|file| file.follows_processes()).collect();
        for &pid in &new {
            for file in &mut files {
                file.add_process(pid);
            }
        }
        // A child begins with the files of its parent.
        let is_inherited =
            files.iter().any(|file| parents.iter().any(|&parent| file.concerns(parent)));
        for &pid in &new {
            if is_inherited || files.iter().any(|file| file.concerns(pid)) {
                self.news.add_window(pid, begin);
            }
            self.note_mappings(pid);
        }
        let found = self.found_early + new.len();
        self.found_early = found.saturating_sub(forks.len());
        // These have ended already, or have been adopted by a process outside the target.
        if found < forks.len() && files.iter().any(|file| file.plan.plan.is_asked_for()) {
            self.news.add_window(0, begin);
        }
    }

    fn handle_exits(&mut self, exits: &[(u64, u32, u32)], files: &mut [Attached]) {
        self.news.lock().exits.extend(exits);
        let pids: BTreeSet<_> = exits.iter().map(|(_, pid, _)| *pid).collect();
        let ended: BTreeSet<_> =
            pids.into_iter().filter(|&pid| processes::living_thread(pid).is_none()).collect();
        for &(time, pid, tid) in exits.iter().filter(|(_, pid, _)| !ended.contains(pid)) {
            if pid == tid {
                self.headless.insert(pid);
            }
            for file in files.iter_mut().filter(|file| file.is_undone_by_exit(pid, tid)) {
                self.attach_again(file, pid, time);
            }
        }
        for &(time, pid, tid) in exits {
            if !self.killed.remove(&tid) && ended.contains(&pid) {
                self.note_late_exit(time, pid, tid, files);
            }
        }
        let mut attachments = Vec::new();
        for pid in ended {
            self.known.lock().remove(&pid);
            self.headless.remove(&pid);
            if let Some(tasks) = &self.tasks {
                tasks.remove_process(pid);
            }
            attachments.extend(files.iter_mut().filter_map(|file| file.remove_process(pid)));
        }
        if !attachments.is_empty() {
            // The kernel takes tens of milliseconds for this, in which new processes would go unprobed.
            let _ = std::thread::Builder::new().spawn(|| drop(attachments));
        }
    }

    /// The thread has ended by itself, and its whole process has ended before that was seen.
    fn note_late_exit(&mut self, time: u64, pid: u32, tid: u32, files: &[Attached]) {
        /// The other threads of a process that ends take no longer than this to follow.
        const STRAGGLING_NS: u64 = 1_000_000_000;
        if let Some(since) = self.undone_since.remove(&pid) {
            self.news.add_window(pid, since);
        } else if files
            .iter()
            .any(|file| file.plan.plan.is_asked_for() && file.anchor(pid) == Some(tid))
        {
            self.undone_since.retain(|_, since| *since + STRAGGLING_NS > time);
            self.undone_since.insert(pid, time);
        }
    }

    fn handle_exec(&mut self, time: u64, pid: u32, files: &mut [Attached]) {
        self.note_mappings(pid);
        // The thread that has made the call takes the first one's place.
        if self.headless.remove(&pid) {
            for file in files.iter_mut().filter(|file| file.follows_processes()) {
                self.attach_again(file, pid, time);
            }
        }
    }

    fn attach_again(&self, file: &mut Attached, pid: u32, since: u64) {
        file.add_process(pid);
        if file.concerns(pid) {
            self.news.add_window(pid, since);
        }
    }
}
