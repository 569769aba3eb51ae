//! The runs, threads, CPUs and names of calls that the model has met. Steps refer to them by index.

use std::hash::{Hash, Hasher};
use std::iter::successors;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::runs::Run;

/// A thread that is renamed more often keeps its first names and its last.
const NAMES: usize = 32;

/// The element at an entity's index, which is made if need be.
#[inline]
pub fn grown<T: Default>(all: &mut Vec<T>, index: u32) -> &mut T {
    if all.len() <= index as usize {
        all.resize_with(index as usize + 1, T::default);
    }
    &mut all[index as usize]
}

/// What tells a thread from the others that are alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    Tid {
        run: u32,
        tid: u32,
    },
    /// A thread whose id another process's thread has too, as in two containers.
    Namesake {
        run: u32,
        tid: u32,
        pid: u32,
    },
    /// A thread as its own events show it, where the kernel's events know it as `scheduled`, by an id
    /// of an outer pid namespace.
    Contained {
        scheduled: u32,
        tid: u32,
    },
    /// A thread of a real-time operating system. Its id can be 0, and is often an address.
    Task {
        run: u32,
        id: u32,
    },
    /// Of a CPU.
    Idle(u32),
    /// Whoever runs on a CPU that never switches, or from a lost switch to the next one.
    Unknown(u32),
    /// All threads of a trace that names none.
    Unnamed(u32),
    /// The goroutines that have had this address, one after another, in a Go process.
    Goroutine {
        run: u32,
        pid: Option<u32>,
        address: u64,
    },
}

/// One word, since every context switch looks two threads up.
impl Hash for Identity {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(match *self {
            Self::Tid { run, tid } | Self::Task { run, id: tid } => {
                u64::from(run) << 32 | u64::from(tid)
            }
            Self::Namesake { run, tid, pid } => u64::from(run ^ pid << 8) << 32 | u64::from(tid),
            Self::Contained { scheduled, tid } => u64::from(!scheduled) << 32 | u64::from(tid),
            Self::Idle(index) | Self::Unknown(index) | Self::Unnamed(index) => !u64::from(index),
            Self::Goroutine { pid, address, .. } => address ^ u64::from(pid.unwrap_or(0)) << 40,
        });
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub identity: Identity,
    pub run: u32,
    /// The trace in which it was first met.
    pub trace: u32,
    pub pid: Option<u32>,
    /// Each name, with the time from which it is known to have had it.
    pub names: Vec<(i64, String)>,
    /// `None` where it began before the trace, or the trace does not tell.
    pub begin: Option<i64>,
    pub end: Option<i64>,
    /// The thread that had its identity before.
    pub(crate) predecessor: Option<u32>,
    /// The thread whose id was its process's when that became known, if one had been met.
    pub(crate) main: Option<u32>,
    /// Its id in its own pid namespace, where that is not the one in the kernel's events.
    pub inner_tid: Option<u32>,
}

impl Thread {
    #[inline]
    pub fn tid(&self) -> Option<u32> {
        match self.identity {
            Identity::Tid { tid, .. }
            | Identity::Namesake { tid, .. }
            | Identity::Task { id: tid, .. }
            | Identity::Contained { tid, .. } => Some(tid),
            Identity::Idle(_) => Some(0),
            _ => None,
        }
    }

    /// Whether an earlier thread had its id.
    pub fn has_predecessor(&self) -> bool {
        self.predecessor.is_some()
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.identity, Identity::Idle(_))
    }

    /// The last that it had; empty if the trace gives none.
    #[inline]
    pub fn name(&self) -> &str {
        self.names.last().map_or("", |(_, name)| name)
    }

    pub fn name_at(&self, time: i64) -> &str {
        let known = self.names.partition_point(|(since, _)| *since <= time);
        self.names.get(known.saturating_sub(1)).map_or("", |(_, name)| name)
    }

    pub(crate) fn rename(&mut self, time: i64, name: String) {
        if self.names.len() == NAMES || self.names.last().is_some_and(|last| last.0 >= time) {
            self.names.pop();
        }
        if self.name() != name {
            self.names.push((time, name));
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cpu {
    pub run: u32,
    /// The trace in which it was first met.
    pub trace: u32,
    pub number: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entities {
    pub runs: Vec<Run>,
    /// Each is shared with the copies that a history holds.
    pub threads: Vec<Arc<Thread>>,
    pub cpus: Vec<Cpu>,
    pub labels: Vec<String>,
    /// The last thread to have each identity.
    pub(crate) latest: HashMap<Identity, u32>,
    /// By run and pid, for the processes that make calls with frames.
    pub(crate) callers: HashMap<(u32, u32), Vec<u32>>,
    /// By run and by the id in their own pid namespace.
    pub(crate) inner_ids: HashMap<(u32, u32), SmallVec<[u32; 2]>>,
    pub(crate) cpu_indexes: HashMap<(u32, u32), u32>,
    label_indexes: HashMap<String, u32>,
    /// Labels, by address space and address.
    pub(crate) functions: HashMap<(u64, u64), u32>,
}

impl Entities {
    /// The label of a call whose event does not name it.
    pub const UNKNOWN: u32 = 0;

    pub(crate) fn new(runs: Vec<Run>) -> Self {
        let mut entities = Self { runs, ..Self::default() };
        entities.label("(unknown)");
        entities
    }

    pub(crate) fn known_label(&self, name: &str) -> Option<u32> {
        self.label_indexes.get(name).copied()
    }

    pub(crate) fn label(&mut self, name: &str) -> u32 {
        if let Some(label) = self.known_label(name) {
            return label;
        }
        let label = self.labels.len() as u32;
        self.labels.push(name.to_owned());
        self.label_indexes.insert(name.to_owned(), label);
        label
    }

    #[inline]
    pub fn thread(&self, thread: u32) -> &Thread {
        &self.threads[thread as usize]
    }

    /// The thread as the scheduler's events know it.
    #[inline]
    pub fn scheduled(&self, thread: u32) -> u32 {
        match self.thread(thread).identity {
            Identity::Contained { scheduled, .. } => scheduled,
            _ => thread,
        }
    }

    /// The process of the latest thread that has had this id.
    pub fn pid_of(&self, run: u32, tid: u32) -> Option<u32> {
        self.thread(*self.latest.get(&Identity::Tid { run, tid })?).pid
    }

    pub fn run(&self, run: u32) -> &Run {
        &self.runs[run as usize]
    }

    pub fn has_several_hosts(&self) -> bool {
        // Runs are sorted by host.
        self.runs.first().zip(self.runs.last()).is_some_and(|(a, b)| a.host != b.host)
    }

    /// The host of a run, where it must be named because there are several.
    pub fn distinct_host(&self, run: u32) -> Option<String> {
        self.has_several_hosts().then(|| self.run(run).host_label.clone())
    }

    /// The first thread of `thread`'s process, whose name is the process's.
    pub fn main_thread(&self, thread: u32) -> Option<u32> {
        let own = self.thread(thread);
        let run = own.run;
        let pid = own.pid?;
        if own.tid() == Some(pid) {
            return Some(thread);
        }
        if let Identity::Contained { .. } = own.identity {
            return None;
        }
        // Otherwise it is the first to have been met with that id.
        let main = own.main.or_else(|| {
            let last = self.latest.get(&Identity::Tid { run, tid: pid }).copied();
            successors(last, |&later| self.thread(later).predecessor).last()
        })?;
        self.thread(main).pid.is_none_or(|own| own == pid).then_some(main)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hold_from_their_time_and_stay_bounded() {
        let mut thread = Thread {
            identity: Identity::Tid { run: 0, tid: 1 },
            run: 0,
            trace: 0,
            pid: None,
            names: Vec::new(),
            begin: None,
            end: None,
            predecessor: None,
            main: None,
            inner_tid: None,
        };
        thread.rename(10, "bash".into());
        thread.rename(20, "ls".into());
        assert_eq!([0, 19, 20].map(|time| thread.name_at(time)), ["bash", "bash", "ls"]);
        for time in 21..1_000 {
            thread.rename(time, format!("job {time}"));
        }
        assert_eq!(
            (thread.names.len(), thread.name_at(0), thread.name()),
            (NAMES, "bash", "job 999")
        );
    }
}
