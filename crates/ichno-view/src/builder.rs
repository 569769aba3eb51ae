//! Makes the index in one pass, so that it can be read while it grows.

use std::sync::{Arc, RwLock};

use ichno_ctf::model::Scope;
use ichno_model::{Act, Model, Slice, SliceKind, State, StateSpan, Step, Survey, grown};
use ichno_stream::{Item, Watch};

use crate::cache::UNPOISONED;
use crate::index::{Activity, Index, Longest};
use crate::missing::leaders;
use crate::rows::{ALL, Merge, Run, WIDE};
use crate::scan::{Part, Segment, Source, grain};
use crate::tracker::{Keeper, Tracker};

/// With more runs than this, all sketches are made coarser.
const RUNS: usize = 5 << 19;
const JOINED_SEGMENTS: u32 = 64;

pub fn build(source: &Source, survey: &Survey, index: &RwLock<Index>, watch: Arc<Watch>) {
    let leaders = leaders(&source.reader);
    let builder = Builder {
        index,
        stream_cpus: vec![None; leaders.len()],
        leaders,
        activity: Vec::new(),
        active: Vec::new(),
        by_class: vec![0; survey.meanings.len()],
        segment_start: 0,
        uncounted: Vec::new(),
        runs: 0,
        most_runs: RUNS,
        slices: Vec::new(),
        waits: Longest::default(),
    };
    let mut tracker = Tracker::new(builder, source, survey.has_pairs());
    let is_paired = |class: usize| {
        survey.meanings[class].call_kind().is_some() || survey.meanings[class].is_pair_end()
    };
    for warning in [survey.unnamed_threads(is_paired), survey.separate_runs()].into_iter().flatten()
    {
        tracker.keeper.note(&warning);
    }
    let depth = |_| Scope::PacketContext;
    let mut model = source.scan((survey, Part::All), watch, depth, |_, _| (), &mut tracker);
    model.finish(&mut tracker);
    tracker.finish();
    let index = &mut *index.write().expect(UNPOISONED);
    publish(&mut tracker, index, 0);
    index.activity = std::mem::take(&mut tracker.keeper.activity);
    index.slices = std::mem::take(&mut tracker.keeper.slices);
    index.waits = tracker.keeper.waits;
    index.rows.each(|_, row| row.shrink_to_fit());
    model.save(&mut index.history);
}

struct Builder<'a> {
    index: &'a RwLock<Index>,
    /// By stream: its trace's first stream.
    leaders: Vec<u32>,
    activity: Vec<Activity>,
    /// The threads whose activity the index does not have yet.
    active: Vec<usize>,
    stream_cpus: Vec<Option<u32>>,
    by_class: Vec<u64>,
    /// The number of the current segment's first step.
    segment_start: u64,
    uncounted: Vec<u64>,
    /// How many runs the index holds.
    runs: usize,
    most_runs: usize,
    slices: Vec<Longest>,
    waits: Longest,
}

impl Builder<'_> {
    #[inline(always)]
    fn meet(&mut self, thread: u32, stream: u32) -> &mut Activity {
        let activity = grown(&mut self.activity, thread);
        let leader = self.leaders[stream as usize];
        if !std::mem::replace(&mut activity.is_unpublished, true) {
            self.active.push(thread as usize);
        }
        if !activity.streams.contains(&leader) {
            activity.streams.push(leader);
        }
        activity
    }

    fn make_room(&mut self, index: &mut Index) {
        let has_room = |builder: &Self| builder.runs <= RUNS / 4 * 3;
        // With thousands of threads, a row has few runs in each segment, and no resolution merges those.
        while !has_room(self) && index.resolution > 1 {
            self.coarsen(index);
        }
        if !has_room(self) && index.joined_segments > 1 {
            self.join(index);
        }
        if !has_room(self) && index.joined_segments < JOINED_SEGMENTS {
            index.joined_segments *= 2;
            self.join(index);
        }
        // What cannot be merged must not be tried again at every segment.
        self.most_runs = RUNS.max(self.runs / 4 * 5);
    }

    fn join(&mut self, Index { rows, segments, joined_segments, .. }: &mut Index) {
        let is_inner =
            |run: &Run| run.flags & WIDE != 0 || run.begin >= segments[run.segment as usize].begin;
        self.runs = 0;
        rows.each(|id, row| {
            row.dedup_by(|later, earlier| {
                let is_joined = id.track != ALL
                    && later.segment / *joined_segments == earlier.segment / *joined_segments
                    && is_inner(earlier)
                    && is_inner(later)
                    && earlier.absorb(later);
                if is_joined && earlier.segment != later.segment {
                    earlier.segment = later.segment;
                    earlier.flags |= WIDE;
                }
                is_joined
            });
            shorten(row, row.len());
            self.runs += row.len();
        });
    }

    fn coarsen(&mut self, Index { rows, segments, resolution, .. }: &mut Index) {
        *resolution /= 2;
        self.runs = 0;
        let mut merged = Vec::new();
        rows.each(|_, row| {
            // In place, since thousands of new rows would leave as many holes in the heap.
            let mut kept = 0;
            let mut next = 0;
            while let Some(runs) = row[next..].chunk_by(|a, b| a.segment == b.segment).next() {
                next += runs.len();
                sketch(runs, &mut merged, grain(&segments[runs[0].segment as usize], *resolution));
                row[kept..kept + merged.len()].copy_from_slice(&merged);
                kept += merged.len();
                merged.clear();
            }
            shorten(row, kept);
            self.runs += kept;
        });
    }
}

/// It keeps some of its room, which it will soon need again.
fn shorten(row: &mut Vec<Run>, length: usize) {
    row.truncate(length);
    row.shrink_to(length + length / 2);
}

/// Moves the tracker's runs to the index.
fn publish(tracker: &mut Tracker<'_, Builder<'_>>, index: &mut Index, grain: u64) {
    let builder = &mut tracker.keeper;
    tracker.rows.each(|id, runs| {
        let row = index.rows.grow(id);
        let before = row.len();
        // Doubling would leave a third of all memory unused.
        if row.capacity() < before + runs.len().min(2) {
            row.reserve_exact(2 + before / 8);
        }
        sketch(runs, row, grain);
        builder.runs += row.len() - before;
        runs.clear();
        // Each of thousands of threads may once have filled a segment.
        runs.shrink_to(if id.track < 16 { usize::MAX } else { 0 });
    });
    index.too_deep = tracker.too_deep;
    index.uncounted.extend(builder.uncounted.drain(..));
    index.activity.resize_with(builder.activity.len(), Activity::default);
    for thread in builder.active.drain(..) {
        builder.activity[thread].is_unpublished = false;
        index.activity[thread].clone_from(&builder.activity[thread]);
    }
    index.stream_cpus.clone_from(&builder.stream_cpus);
    index.by_class.clone_from(&builder.by_class);
}

/// The first run stays apart: it may begin in an earlier segment, and be drawn with that one.
fn sketch(runs: &[Run], out: &mut Vec<Run>, grain: u64) {
    let (apart, rest) = runs.split_at(runs.len().min(2));
    out.extend(apart);
    for run in rest.iter() {
        run.push_to(out, grain);
    }
}

impl Keeper for Builder<'_> {
    #[inline]
    fn step(&mut self, step: &Step) {
        let selected = u64::from(step.selected == Some(true));
        self.meet(step.thread, step.stream).events += selected;
        self.by_class[step.class as usize] += selected;
        if step.stack != step.thread {
            self.meet(step.stack, step.stream).events += selected;
        }
        if let Act::Switch(ichno_model::Switch { to: other, .. }) | Act::Wake(other) = step.act {
            self.meet(other, step.stream);
            self.stream_cpus[step.stream as usize] = step.cpu;
        }
    }

    #[inline]
    fn slice(&mut self, slice: &Slice<'_, ()>) {
        if slice.is_timed() && slice.is_selected {
            let place = Longest::place(slice.open.kind, slice.open.label);
            grown(&mut self.slices, place).add(slice.stack, (slice.open.begin, slice.end));
        }
        // The history itself forgets the pairs that never end.
        let is_forgotten = slice.open.kind == SliceKind::Pair && !slice.ending.has_time();
        if slice.open.step < self.segment_start
            && !(slice.is_timed() && slice.is_selected)
            && !is_forgotten
        {
            self.uncounted.push(slice.open.step);
        }
    }

    #[inline]
    fn state(&mut self, span: &StateSpan) {
        if span.doubt.sets_aside() || span.state == State::Blocked {
            return;
        }
        if span.state.is_on_cpu() {
            grown(&mut self.activity, span.thread).cpu_ns += span.end.abs_diff(span.begin);
        } else if span.is_finished && span.is_selected {
            self.waits.add(span.thread, (span.begin, span.end));
        }
    }

    fn note(&mut self, item: &Item) {
        self.index.write().expect(UNPOISONED).losses.add(item, &self.leaders);
    }

    fn cut(
        tracker: &mut Tracker<'_, Self>,
        segment: Segment,
        model: &mut Model<'_, Tracker<'_, Self>>,
    ) {
        let index = &mut *tracker.keeper.index.write().expect(UNPOISONED);
        publish(tracker, index, grain(&segment, index.resolution));
        model.save(&mut index.history);
        tracker.lanes.save(&mut index.lanes, tracker.segment);
        index.interrupts.push(tracker.interrupts.clone());
        let builder = &mut tracker.keeper;
        builder.segment_start = segment.first + segment.steps;
        index.segments.push(segment);
        index.counts.push(builder.by_class.iter().sum());
        if builder.runs > builder.most_runs {
            builder.make_room(index);
        }
    }
}
