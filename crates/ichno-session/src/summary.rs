//! What became of the events.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::Control;
use ichno_ring::layout::{RECORD_HEADER, TOTALS_BYTES};
use ichno_symbols::code::Obstacle;

use crate::{Error, Remark};

#[derive(Debug, Default)]
pub struct Summary {
    /// Of the command, if it has ended.
    pub status: Option<ExitStatus>,
    pub lost: Lost,
    /// Those that had any event or loss.
    pub threads: u64,
    /// Programs that had tracepoints.
    pub attached: u32,
    /// The names of events that were hit but not selected.
    pub disabled: Vec<String>,
    pub buffer_bytes: u64,
    pub largest_event: u64,
    /// Those that were loaded and have a site that was asked for.
    pub files: Vec<FileReport>,
    /// What the costliest call that was timed cost the program.
    pub call_cost_ns: Option<u64>,
    pub remarks: Vec<Remark>,
    /// What stopped the session before its target ended.
    pub failure: Option<Error>,
}

impl Summary {
    pub(crate) fn note_memory(&mut self, control: &Control) {
        self.attached = control.header.attached.load(Relaxed);
        self.buffer_bytes =
            u64::from(control.settings.chunk_bytes) * u64::from(control.settings.chunk_count);
        self.largest_event =
            u64::from(control.settings.chunk_bytes) - (TOTALS_BYTES + RECORD_HEADER) as u64;
    }
}

#[derive(Clone, Debug)]
pub struct FileReport {
    pub path: PathBuf,
    pub is_by_kernel: bool,
    /// How many of each were asked for, and how many of those are probed.
    pub functions: (usize, usize),
    pub marks: (usize, usize),
    pub skipped: Vec<(Obstacle, Vec<String>)>,
}

/// Events, by why they did not reach the sink.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    /// The ring was full.
    pub discarded: u64,
    /// The kernel's ring was full.
    pub dropped_by_kernel: u64,
    /// The kernel's own events, for which its ring was full.
    pub kernel_events: u64,
    /// The kernel's own events, for which it ran no program.
    pub skipped_by_kernel: u64,
    /// Samples and other stacks, for which perf's buffer was full.
    pub stacks: u64,
    pub overwritten: u64,
    pub oversized: u64,
    /// Past the limit of threads or classes, or without memory for a ring.
    pub without_memory: u64,
    /// The program wrote over its ring, or changed a string while it was recorded.
    pub malformed: u64,
}

impl Lost {
    pub fn total(&self) -> u64 {
        let Self {
            discarded,
            dropped_by_kernel,
            kernel_events,
            skipped_by_kernel,
            stacks,
            overwritten,
            oversized,
            without_memory,
            malformed,
        } = *self;
        let all = [
            discarded,
            dropped_by_kernel,
            kernel_events,
            skipped_by_kernel,
            stacks,
            overwritten,
            oversized,
            without_memory,
            malformed,
        ];
        all.into_iter().fold(0, u64::saturating_add)
    }
}

/// Counts come from the program's memory, and may be anything.
pub(crate) fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}
