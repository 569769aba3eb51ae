//! The saved states of a model, from any of which another model can go on.

use serde::{Deserialize, Serialize};

use crate::observer::Facts;
use crate::scheduler::CpuState;
use crate::task_event::RtosState;
use crate::tasks::SavedTasks;
use crate::waiting::Carried;

/// A save holds only what has changed since the one before it.
#[derive(Serialize, Deserialize)]
pub struct History<T> {
    /// As they were at the last save, which is all that any replay can meet.
    pub(crate) facts: Facts,
    pub(crate) saves: Vec<Save>,
    pub(crate) tasks: SavedTasks<T>,
    pub(crate) pairs: Carried<T>,
    pub(crate) suspended: Carried<T>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Save {
    pub steps: u64,
    pub threads: usize,
    pub cpus: Vec<Option<CpuState>>,
    pub run_ends: Vec<i64>,
    pub rtos: RtosState,
}

impl<T> History<T> {
    pub(crate) fn new(facts: Facts) -> Self {
        let run_ends = vec![i64::MIN; facts.entities.runs.len()];
        Self {
            facts,
            saves: vec![Save { run_ends, ..Save::default() }],
            tasks: Vec::new(),
            pairs: Carried::default(),
            suspended: Carried::default(),
        }
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The time of the run's last event so far.
    pub fn run_end(&self, run: u32) -> i64 {
        self.saves.last().map_or(i64::MIN, |save| save.run_ends[run as usize])
    }
}
