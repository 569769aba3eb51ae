//! The processes of a target that ichno has not started.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use procfs::process::Process;

use super::processes::{self, living_thread};

/// For this long after a process is found, or has changed its name, it may still be loading its tracer.
const YOUTH: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(crate) struct Roster(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    by_pid: BTreeMap<u32, Member>,
    subscribers: Vec<Sender<u32>>,
}

struct Member {
    /// It tells the process from a later one with its pid.
    start_ticks: u64,
    name: String,
    since: Instant,
}

fn look_at(pid: u32) -> Option<Member> {
    living_thread(pid)?;
    let stat = Process::new(pid as i32).ok()?.stat().ok()?;
    Some(Member { start_ticks: stat.starttime, name: stat.comm, since: Instant::now() })
}

impl Roster {
    fn lock(&self) -> MutexGuard<'_, Members> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives each process that is in the target now, and then each that joins it.
    pub fn subscribe(&self) -> Receiver<u32> {
        let (sender, receiver) = channel();
        let mut members = self.lock();
        for &pid in members.by_pid.keys() {
            let _ = sender.send(pid);
        }
        members.subscribers.push(sender);
        receiver
    }

    pub fn pids(&self) -> Vec<u32> {
        self.lock().by_pid.keys().copied().collect()
    }

    pub fn young_pids(&self) -> Vec<u32> {
        let members = self.lock();
        members
            .by_pid
            .iter()
            .filter(|(_, member)| member.since.elapsed() < YOUTH)
            .map(|(pid, _)| *pid)
            .collect()
    }

    pub fn has(&self, pid: u32) -> bool {
        self.lock().by_pid.contains_key(&pid)
    }

    pub fn has_living(&self) -> bool {
        self.pids().into_iter().any(|pid| living_thread(pid).is_some())
    }

    pub fn add(&self, pid: u32) {
        let Some(member) = (!self.has(pid)).then(|| look_at(pid)).flatten() else { return };
        let mut members = self.lock();
        members.by_pid.insert(pid, member);
        members.subscribers.retain(|subscriber| subscriber.send(pid).is_ok());
    }

    pub fn add_descendants(&self) {
        for pid in self.pids() {
            for descendant in processes::descendants(pid, |child| self.has(child)) {
                self.add(descendant);
            }
        }
    }

    pub fn forget_ended(&self) {
        for pid in self.pids() {
            let now = look_at(pid);
            let mut members = self.lock();
            match (members.by_pid.get_mut(&pid), now) {
                (Some(known), Some(now)) if known.start_ticks == now.start_ticks => {
                    if known.name != now.name {
                        *known = now;
                    }
                }
                _ => drop(members.by_pid.remove(&pid)),
            }
        }
    }
}
