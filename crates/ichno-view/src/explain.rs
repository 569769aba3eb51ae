//! All that is known of the selected slice or interval: its events, its callers and its causes.

use std::sync::Arc;

use ichno_analysis::why::{Explanation, explain};
use ichno_export::TimeFormat;
use ichno_model::{
    Change, Ending, Facts, Frame, Happening, Model, Observer, Seen, Slice, SliceKind, Step,
    Timelines,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Longest;
use crate::indexer::Indexer;
use crate::scan::Pass;
use crate::spell::spelled;

/// Of the innermost callers, and of the last steps of a path.
const CALLERS: usize = 256;
const PATH: usize = 20_000;

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub thread: u32,
    pub times: (i64, i64),
    /// Otherwise it is any time of that thread's.
    pub is_slice: bool,
    /// Tells apart nested calls with the same times.
    pub label: Option<u32>,
}

#[derive(Serialize)]
struct Found {
    /// `None` for a pair.
    name: Option<String>,
    /// For [`rank`](crate::rank).
    place: u32,
    /// The thread or goroutine that it is drawn on, and the thread that ended it.
    stack: u32,
    thread: u32,
    /// The steps at its two ends.
    first: u64,
    last: Option<u64>,
    /// The innermost comes first.
    callers: Vec<String>,
    more_callers: usize,
    is_timed: bool,
    remarks: Vec<&'static str>,
}

struct Explainer {
    wanted: Wanted,
    /// A pairing's index is asked for pairs, and the trace's own for calls.
    of_pairs: bool,
    /// Only where the trace has context switches.
    timelines: Option<Timelines>,
    found: Option<Found>,
    why: Option<Explanation>,
    is_done: bool,
}

fn remarks(slice: &Slice<'_, ()>) -> Vec<&'static str> {
    let all = [
        (!slice.ending.has_time(), "Its end is not in the trace."),
        (slice.doubt.sets_aside(), "Events may be missing from it, so it is set aside."),
        (slice.ending == Ending::Exception, "An exception left it."),
        (slice.ending == Ending::TailCall, "It left by a tail call, and is timed up to the jump."),
        (slice.was_suspended, "It was suspended for a part of its time."),
        (slice.is_across_clocks, "Two clocks timed its ends."),
    ];
    all.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

impl Explainer {
    fn explain(&mut self, thread: u32, facts: &Facts) {
        let times = self.wanted.times;
        self.why = self.timelines.as_mut().map(|own| explain(own, thread, times, facts));
    }
}

impl Pass for Explainer {
    fn start(&mut self, model: &mut Model<'_, Self>) {
        if let Some(timelines) = &mut self.timelines {
            timelines.resume(model);
            timelines.mark(self.wanted.thread, self.wanted.times.0, model.facts());
        }
    }
}

impl Observer for Explainer {
    type Taken = ();
    type Open = ();
    const FOLLOWS_CAUSES: bool = true;

    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        callers: &mut [Frame<()>],
        seen: Option<&Seen<'_, ()>>,
        facts: &Facts,
    ) {
        let Wanted { thread, times, is_slice, label } = self.wanted;
        let open = slice.open;
        let is_pair = open.kind == SliceKind::Pair;
        let is_wanted = is_slice
            && is_pair == self.of_pairs
            && (open.begin, slice.end) == times
            && [slice.stack, slice.thread].contains(&thread)
            && label.is_none_or(|label| label == open.label);
        if !is_wanted || self.is_done {
            return;
        }
        let name = |call: &Frame<()>| facts.entities.labels[call.label as usize].clone();
        self.found = Some(Found {
            name: (!is_pair).then(|| name(open)),
            place: Longest::place(open.kind, open.label),
            stack: slice.stack,
            thread: slice.thread,
            first: open.step,
            last: seen.filter(|_| slice.is_own_exit).map(|seen| seen.step.number),
            callers: callers.iter().rev().take(CALLERS).map(name).collect(),
            more_callers: callers.len().saturating_sub(CALLERS),
            is_timed: slice.is_timed(),
            remarks: remarks(&slice),
        });
        if slice.ending.has_time() && !slice.was_suspended {
            self.explain(slice.thread, facts);
        }
        self.is_done = true;
    }

    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.happen(happening, step, facts);
        }
    }

    fn change(&mut self, change: Change, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.change(change, facts);
        }
    }

    fn step(&mut self, seen: &Seen<'_, ()>, facts: &Facts) {
        if let Some(timelines) = &mut self.timelines {
            timelines.step(&seen.step, facts);
        }
        if !self.wanted.is_slice && seen.step.time > self.wanted.times.1 {
            self.explain(self.wanted.thread, facts);
            self.is_done = true;
        }
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

/// The index must be complete.
pub fn prepare(indexer: &Arc<Indexer>, wanted: Wanted, time: &TimeFormat) -> Work<Value> {
    let indexer = indexer.clone();
    let time = time.clone();
    Box::new(move |watch| {
        let index = indexer.read();
        let survey = &indexer.survey;
        let has_switches = survey.meanings.iter().any(|meaning| meaning.has_switches());
        let timelines = has_switches.then(|| Timelines::new(survey));
        // The segment before it tells at which stacks the threads blocked, and who has each CPU.
        let held = index.holding(wanted.times);
        let first = held.start.saturating_sub(has_switches.into());
        // A call without an end is only known to be one when its caller or the trace ends.
        let segments = first..index.segments.len();
        let of_pairs = survey.has_pairs();
        let mut explainer =
            Explainer { wanted, of_pairs, timelines, found: None, why: None, is_done: false };
        let mut model = indexer.replay(&index, segments, watch, &mut explainer);
        if !explainer.is_done && explainer.wanted.is_slice {
            model.finish(&mut explainer);
        } else if !explainer.is_done {
            explainer.explain(explainer.wanted.thread, model.facts());
        }
        let Explainer { found, mut why, .. } = explainer;
        let mut unlit = 0;
        if let Some(Explanation { path, .. }) = &mut why {
            unlit = path.len().saturating_sub(PATH);
            path.drain(..unlit);
        }
        Ok(json!({ "slice": found, "why": spelled(&why, &time)?, "unlit": unlit }))
    })
}
