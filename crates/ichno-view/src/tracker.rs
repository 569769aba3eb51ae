//! Turns what the model tells into runs in rows, from the trace's start or from any segment's.

use ichno_model::{
    CpuRun, Facts, Frame, Model, Observer, Seen, Slice, SliceKind, State, StateSpan, Step,
};
use ichno_stream::Item;

use crate::lanes::{AllLanes, OpenPair, PAIR_LANES, fit};
use crate::rows::{
    ALL, DISPLACED, Kind, RowId, Rows, Run, SET_ASIDE, UNFINISHED, cpu_track, thread_track,
};
use crate::scan::{Pass, Segment};

/// Is told what the tracker does not draw, and takes its rows at the end of each segment.
#[expect(unused_variables)]
pub trait Keeper: Send + Sized {
    fn step(&mut self, step: &Step) {}
    fn slice(&mut self, slice: &Slice<'_, ()>) {}
    fn note(&mut self, item: &Item) {}
    fn cut(
        tracker: &mut Tracker<'_, Self>,
        segment: Segment,
        model: &mut Model<'_, Tracker<'_, Self>>,
    );
}

pub struct Tracker<'a, K> {
    /// What the caller keeps beside the rows.
    pub keeper: K,
    /// None of their runs are merged.
    pub rows: Rows,
    /// The slices that found no row.
    pub too_deep: u64,
    pub segment: u32,
    pub lanes: AllLanes<'a>,
    /// A slice shows the current step, which then needs no mark on its thread's track.
    is_shown: bool,
}

fn flags(is_finished: bool, is_set_aside: bool) -> u8 {
    (if is_finished { 0 } else { UNFINISHED }) | if is_set_aside { SET_ASIDE } else { 0 }
}

impl<K: Keeper> Pass for Tracker<'_, K> {
    const PAIRS_CALLS: bool = true;

    fn cut(&mut self, segment: Segment, model: &mut Model<'_, Self>) {
        K::cut(self, segment, model);
        self.segment += 1;
    }
}

impl<'a, K> Tracker<'a, K> {
    pub fn new(keeper: K, lanes: AllLanes<'a>, segment: u32) -> Self {
        Self { keeper, rows: Rows::default(), too_deep: 0, segment, lanes, is_shown: false }
    }

    #[inline(always)]
    fn add(
        &mut self,
        (track, kind, depth): (u32, Kind, Option<usize>),
        (begin, end): (i64, i64),
        label: u32,
        flags: u8,
    ) {
        match depth.and_then(|depth| u8::try_from(depth).ok()) {
            Some(depth) => {
                let run = Run { begin, end, label, count: 1, segment: self.segment, flags };
                self.rows.grow(RowId { track, kind, depth }).push(run);
            }
            None => self.too_deep += 1,
        }
    }

    /// Marks the beginnings of the pairs that never ended.
    pub fn finish(&mut self) {
        for (thread, lanes) in std::mem::take(&mut self.lanes.by_thread) {
            for (lane, open) in lanes.pairs.into_iter().enumerate() {
                if let Some(OpenPair { begin, class, .. }) = open {
                    self.add(
                        (thread_track(thread), Kind::Pairs, Some(lane)),
                        (begin, begin),
                        class,
                        UNFINISHED,
                    );
                }
            }
        }
    }
}

impl<K: Keeper> Observer for Tracker<'_, K> {
    type Taken = ();
    type Open = ();

    #[inline]
    fn begin(&mut self, seen: &Seen<'_, ()>, kind: SliceKind, class: u32, _: usize, _: &Facts) {
        let step = &seen.step;
        self.is_shown = true;
        if kind != SliceKind::Pair || step.selected == Some(false) {
            return;
        }
        let pair = OpenPair { step: step.number, begin: step.time, class };
        if let Some((lane, OpenPair { begin, class, .. })) = self.lanes.of(step.thread).open(pair) {
            let row = (thread_track(step.thread), Kind::Pairs, Some(lane));
            self.add(row, (begin, begin), class, UNFINISHED | DISPLACED);
        }
    }

    fn suspend(&mut self, stack: u32, call: &Frame<()>, callers: &mut [Frame<()>], _: &Facts) {
        if call.selected == Some(true) {
            let row = (thread_track(stack), Kind::Calls, Some(callers.len()));
            self.add(row, (call.begin, call.last_seen), call.label, UNFINISHED | DISPLACED);
        }
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, ()>,
        callers: &mut [Frame<()>],
        _: Option<&Seen<'_, ()>>,
        _: &Facts,
    ) {
        self.keeper.slice(&slice);
        let Slice { open, stack, end, .. } = slice;
        let is_pair = open.kind == SliceKind::Pair;
        let has_time = slice.ending.has_time();
        // A replay does not meet these, so they stay as they were drawn when they left their rows.
        if !has_time && (is_pair || slice.was_suspended) {
            return;
        }
        let own_lane = is_pair.then(|| self.lanes.of(stack).close(open.step)).flatten();
        if !slice.is_selected {
            return;
        }
        let (kind, depth) = if is_pair {
            let late =
                || Some(PAIR_LANES + fit(&mut self.lanes.of(stack).late_pairs, open.begin, end)?);
            (Kind::Pairs, own_lane.or_else(late))
        } else if slice.was_suspended {
            (Kind::Interleaved, fit(&mut self.lanes.of(stack).calls, open.begin, end))
        } else {
            (Kind::Calls, Some(callers.len()))
        };
        self.is_shown |= slice.is_own_exit;
        let flags = flags(has_time, slice.doubt.sets_aside());
        self.add((thread_track(stack), kind, depth), (open.begin, end), open.label, flags);
    }

    #[inline]
    fn state(&mut self, span: StateSpan, _: &Facts) {
        // A thread that is still blocked at the end may as well have exited.
        if span.begin == span.end || (span.state == State::Blocked && !span.is_finished) {
            return;
        }
        let flags = flags(span.is_finished, span.doubt.sets_aside());
        for track in
            [Some(thread_track(span.thread)), span.cpu.map(cpu_track)].into_iter().flatten()
        {
            self.add(
                (track, Kind::State, Some(0)),
                (span.begin, span.end),
                span.state as u32,
                flags,
            );
        }
    }

    #[inline]
    fn run(&mut self, run: CpuRun, facts: &Facts) {
        if run.begin != run.end && !facts.entities.thread(run.thread).is_idle() {
            let flags = flags(run.is_finished, run.doubt.sets_aside());
            self.add(
                (cpu_track(run.cpu), Kind::Calls, Some(0)),
                (run.begin, run.end),
                run.thread,
                flags,
            );
        }
    }

    fn note(&mut self, item: &Item, _: &Facts) {
        self.keeper.note(item);
    }

    #[inline(always)]
    fn step(&mut self, seen: &Seen<'_, ()>, _: &Facts) {
        let step = &seen.step;
        self.keeper.step(step);
        let is_shown = std::mem::take(&mut self.is_shown);
        if step.selected == Some(true) {
            let time = (step.time, step.time);
            self.add((ALL, Kind::Marks, Some(0)), time, step.class, 0);
            if !is_shown {
                self.add((thread_track(step.thread), Kind::Marks, Some(0)), time, step.class, 0);
            }
        }
    }
}
