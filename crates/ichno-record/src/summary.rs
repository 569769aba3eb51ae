//! What became of the events.

use std::process::ExitStatus;

use crate::Error;

#[derive(Debug)]
pub struct Summary {
    /// Of the command.
    pub status: ExitStatus,
    /// Events in the trace.
    pub kept: u64,
    pub lost: Lost,
    pub threads: u64,
    /// Programs that had tracepoints.
    pub attached: u32,
    /// The names of events that were hit but not selected.
    pub disabled: Vec<String>,
    pub buffer_bytes: u64,
    pub largest_event: u64,
    /// What stopped the recording before the command ended.
    pub failure: Option<Error>,
    /// If functions were to be recorded.
    pub patches: Option<crate::patch::Report>,
}

/// Events, by why they are not in the trace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    /// The ring was full.
    pub discarded: u64,
    pub overwritten: u64,
    pub oversized: u64,
    /// Past the limit of threads or classes, or without memory for a ring.
    pub unprovided: u64,
    /// The program wrote over its ring, or changed a string while it was recorded.
    pub malformed: u64,
    /// Deleted to keep the trace within its size.
    pub rotated: u64,
}

impl Lost {
    pub fn total(&self) -> u64 {
        let Self { discarded, overwritten, oversized, unprovided, malformed, rotated } = *self;
        [discarded, overwritten, oversized, unprovided, malformed, rotated]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

/// Counts come from the program's memory, and may be anything.
pub(crate) fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}
