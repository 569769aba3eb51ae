//! Runs a model over all of a trace, or over some of its segments again. Every scan cuts at the
//! same steps.

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use ichno_ctf::model::Scope;
use ichno_model::{CallStacks, History, Input, Model, Observer, Options, Process, Record, Survey};
use ichno_stream::{Decoded, Notes, Reader, Slice, Watch, slices};
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// A segment ends at either.
const STEPS: u64 = 1 << 15;
const BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    /// Of its first and its last step.
    pub begin: i64,
    pub end: i64,
    /// The number of its first step.
    pub first: u64,
    pub steps: u64,
    /// The steps before it that have its first time; `None` if time runs backwards in it.
    ties: Option<u64>,
}

/// A sketch's runs last at most this long.
pub fn grain(segment: &Segment, resolution: u64) -> u64 {
    segment.end.abs_diff(segment.begin) / resolution
}

/// The time of a step that it observes is never before that of the one before.
pub trait Pass: Observer<Open = ()> + Sized {
    const PAIRS_CALLS: bool = false;

    /// Before the first step.
    fn start(&mut self, _: &mut Model<'_, Self>) {}

    /// After the last step of each segment.
    fn cut(&mut self, _: Segment, _: &mut Model<'_, Self>) {}
}

pub enum Part<'a> {
    All,
    /// Some consecutive segments among all. The history has a save before each.
    Again {
        all: &'a [Segment],
        wanted: Range<usize>,
        history: &'a History<()>,
    },
}

pub struct Source {
    pub reader: Reader,
    /// It pairs no events of the user's.
    pub survey: Survey,
    /// It has the functions that samples can name.
    pub stacks: CallStacks,
    /// The numbers of ROS 2's callbacks, by their labels and processes.
    pub callbacks: HashMap<(u32, Process), u32>,
    slices: OnceLock<Vec<Slice>>,
}

impl Source {
    pub fn new(reader: &Reader, binaries: &[PathBuf], notes: Notes<'_>) -> Result<Self, Error> {
        let mut survey = Survey::new(reader)?;
        survey.name_functions(binaries, notes)?;
        let stacks = CallStacks::new(&survey);
        let keys = survey.ros2_callbacks().map(|(callback, label)| (label, callback.process));
        let callbacks = keys.zip(0..).collect();
        Ok(Self { reader: reader.clone(), survey, stacks, callbacks, slices: OnceLock::new() })
    }

    /// Lets later scans skip to a segment, also in a trace without index files.
    pub fn find_packets(&self) {
        let bytes = self.reader.catalog().bytes();
        self.slices.get_or_init(|| slices(&self.reader, BYTES.max(bytes / 256)));
    }

    fn reader_from(&self, begin: i64) -> Reader {
        let reader = self.reader.clone();
        let Some(slices) = self.slices.get() else { return reader.within((begin, i64::MAX)) };
        let slice =
            &slices[slices.partition_point(|slice| slice.range.1 < begin).min(slices.len() - 1)];
        let range = (begin, slices[slices.len() - 1].range.1);
        reader.sliced(Slice { range, starts: slice.starts.clone() })
    }

    /// `take` may read the scopes up to `depth`, and has bytes that are empty at each new batch.
    /// Returns the model as the last step left it.
    pub fn scan<'a, P: Pass>(
        &self,
        (survey, part): (&'a Survey, Part<'a>),
        watch: Arc<Watch>,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> P::Taken + Sync,
        pass: &mut P,
    ) -> Model<'a, P> {
        let mut reader = self.reader.clone();
        let mut cutter = Cutter {
            number: 0,
            wanted: 0..u64::MAX,
            latest: i64::MIN,
            ties: 0,
            bytes: 0,
            open: None,
        };
        let mut model = match part {
            Part::All => {
                Model::start(survey, Options { keeps_threads: true, pairs_calls: P::PAIRS_CALLS })
            }
            Part::Again { all, wanted, history } => {
                let model = Model::resume(survey, history, wanted.start as u32);
                let segments @ [first, ..] = &all[wanted] else { return model };
                let steps: u64 = segments.iter().map(|segment| segment.steps).sum();
                cutter.wanted = first.first..first.first + steps;
                // Where time runs backwards, only counting from the start finds the same steps.
                if let Some(ties) = first.ties.filter(|_| segments.iter().all(|s| s.ties.is_some()))
                {
                    reader = self.reader_from(first.begin);
                    cutter.number = first.first - ties;
                }
                model
            }
        };
        pass.start(&mut model);
        let _ = survey.read(
            &reader.watched(watch),
            |_| true,
            depth,
            take,
            #[inline(always)]
            |input| {
                match input {
                    Input::Note(item) => model.note(&item, pass),
                    Input::Event { record, record_bytes, taken, bytes } => {
                        if let Some(time) = cutter.admit(record) {
                            let moved;
                            let record = if time == record.time {
                                record
                            } else {
                                moved = record.at(time);
                                &moved
                            };
                            model.apply(record, record_bytes, taken, bytes, pass);
                        }
                        if let Some(segment) = cutter.take_if_full() {
                            pass.cut(segment, &mut model);
                        }
                    }
                }
                if cutter.number == cutter.wanted.end || pass.is_done() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        );
        if let Some(segment) = cutter.open {
            pass.cut(segment, &mut model);
        }
        model
    }
}

struct Cutter {
    /// Of the next step.
    number: u64,
    wanted: Range<u64>,
    latest: i64,
    /// The steps so far whose own time is the latest.
    ties: u64,
    /// Of the open segment.
    bytes: u64,
    open: Option<Segment>,
}

impl Cutter {
    /// The time at which a record is drawn, if it is wanted.
    #[inline]
    fn admit(&mut self, record: &Record) -> Option<i64> {
        let number = self.number;
        let time = record.time.max(self.latest);
        let ties = if time == self.latest { self.ties } else { 0 };
        self.number += 1;
        self.latest = time;
        self.ties = ties + u64::from(record.time == time);
        if number < self.wanted.start {
            return None;
        }
        let first = Segment { begin: time, end: time, first: number, steps: 0, ties: Some(ties) };
        let segment = self.open.get_or_insert(first);
        segment.end = time;
        segment.steps += 1;
        if record.time != time {
            segment.ties = None;
        }
        self.bytes += u64::from(record.bytes);
        Some(time)
    }

    #[inline]
    fn take_if_full(&mut self) -> Option<Segment> {
        let segment = self.open.take_if(|segment| segment.steps == STEPS || self.bytes >= BYTES)?;
        self.bytes = 0;
        Some(segment)
    }
}
