//! The sketch of every segment, and what a replay of any segment starts from.

use std::ops::Range;

use foldhash::HashSet;
use ichno_model::{Entities, History, OpenInterrupts, SliceKind, Survey};
use serde::{Deserialize, Serialize};

use crate::lanes::SavedLanes;
use crate::missing::LossWindows;
use crate::rows::Rows;
use crate::scan::{Part, Segment};

/// A sketch's runs last at most this part of their segment, until there are too many runs.
const RESOLUTION: u64 = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    pub events: u64,
    pub cpu_ns: u64,
    /// The ranks of the streams that tell of the thread, one for each trace.
    pub streams: Vec<u32>,
    pub is_unpublished: bool,
}

/// The intervals of one kind, and the longest of them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Longest {
    pub count: u64,
    pub total_ns: u128,
    pub times: (i64, i64),
    pub thread: u32,
}

impl Longest {
    /// Where the slices with a label are counted. A function can have the name of a system call.
    #[inline]
    pub fn place(kind: SliceKind, label: u32) -> u32 {
        match kind {
            SliceKind::Pair => 0,
            _ => 2 * label + u32::from(kind == SliceKind::Syscall),
        }
    }

    pub fn duration(&self) -> u64 {
        self.times.1.abs_diff(self.times.0)
    }

    #[inline]
    pub fn add(&mut self, thread: u32, (begin, end): (i64, i64)) {
        if end.abs_diff(begin) > self.duration() || self.count == 0 {
            self.times = (begin, end);
            self.thread = thread;
        }
        self.count += 1;
        self.total_ns += u128::from(end.abs_diff(begin));
    }
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub segments: Vec<Segment>,
    /// By segment: the selected events up to its end.
    pub counts: Vec<u64>,
    pub rows: Rows,
    pub resolution: u64,
    /// Once the resolution is 1, a run can have the parts of so many segments.
    pub joined_segments: u32,
    pub history: History<()>,
    pub lanes: SavedLanes,
    /// At the start of each segment.
    pub interrupts: Vec<OpenInterrupts>,
    /// The first steps of the slices that outlast their segment, and then prove to have no length
    /// that counts.
    pub uncounted: HashSet<u64>,
    /// By thread.
    pub activity: Vec<Activity>,
    /// By stream.
    pub stream_cpus: Vec<Option<u32>>,
    /// By event class.
    pub by_class: Vec<u64>,
    pub losses: LossWindows,
    pub too_deep: u64,
    /// By [`Longest::place`], once all is read.
    pub slices: Vec<Longest>,
    /// The threads' waits for a CPU.
    pub waits: Longest,
}

impl Index {
    pub fn new(survey: &Survey) -> Self {
        Self {
            segments: Vec::new(),
            counts: Vec::new(),
            rows: Rows::default(),
            resolution: RESOLUTION,
            joined_segments: 1,
            history: survey.history(),
            lanes: SavedLanes::default(),
            interrupts: vec![OpenInterrupts::default()],
            uncounted: HashSet::default(),
            activity: Vec::new(),
            stream_cpus: Vec::new(),
            by_class: Vec::new(),
            losses: LossWindows::default(),
            too_deep: 0,
            slices: Vec::new(),
            waits: Longest::default(),
        }
    }

    pub fn entities(&self) -> &Entities {
        &self.history.facts().entities
    }

    /// The segments that hold these times.
    pub fn holding(&self, (begin, end): (i64, i64)) -> Range<usize> {
        let first = self.segments.partition_point(|segment| segment.end < begin);
        first..self.segments.partition_point(|segment| segment.begin <= end).max(first)
    }

    /// The segment that holds a step.
    pub fn segment_of(&self, step: u64) -> usize {
        self.segments.partition_point(|segment| segment.first + segment.steps <= step)
    }

    /// Whether a host's run lasts into this segment.
    pub fn goes_on(&self, run: u32, segment: usize) -> bool {
        self.segments.get(segment).is_some_and(|own| own.begin <= self.history.run_end(run))
    }

    pub fn again(&self, wanted: Range<usize>) -> Part<'_> {
        Part::Again { all: &self.segments, wanted, history: &self.history }
    }
}
