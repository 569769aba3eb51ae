//! Turns what the model tells into runs in rows, from the trace's start or from any segment's.

use ichno_model::{
    CpuRun, Facts, Frame, Happening, Model, Observer, OpenInterrupts, Process, Seen, Slice,
    SliceKind, State, StateSpan, Step,
};
use ichno_stream::Item;

use crate::lanes::{AllLanes, OpenPair, PAIR_LANES, fit};
use crate::rows::{
    ALL, DISPLACED, Kind, RowId, Rows, Run, SET_ASIDE, UNFINISHED, cpu_track, is_cpu, thread_track,
};
use crate::scan::{Pass, Segment, Source};

/// Is told what the tracker does not draw, and takes its rows at the end of each segment.
#[expect(unused_variables)]
pub trait Keeper: Send + Sized {
    fn step(&mut self, step: &Step) {}
    fn slice(&mut self, slice: &Slice<'_, ()>) {}
    fn state(&mut self, span: &StateSpan) {}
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
    source: &'a Source,
    /// Each pairing has an index of its own, with no other rows.
    draws_pairs: bool,
    /// None of their runs are merged.
    pub rows: Rows,
    /// The slices that found no row.
    pub too_deep: u64,
    pub segment: u32,
    pub lanes: AllLanes<'a>,
    pub interrupts: OpenInterrupts,
    /// A slice shows the current step, which then needs no mark on its thread's track.
    is_shown: bool,
}

fn flags(is_finished: bool, is_set_aside: bool) -> u8 {
    (if is_finished { 0 } else { UNFINISHED }) | if is_set_aside { SET_ASIDE } else { 0 }
}

#[inline(always)]
fn times(kind: Kind, label: u32, is_unknown: bool, ns: f32) -> [f32; 3] {
    const RUNNING: u32 = State::Running as u32;
    const SYSCALL: u32 = State::Syscall as u32;
    const BLOCKED: u32 = State::Blocked as u32;
    match (kind, label) {
        (Kind::State, BLOCKED) => [0.0; 3],
        (Kind::State, SYSCALL) => [0.0, ns, 0.0],
        (Kind::State, state) if state != RUNNING => [0.0, 0.0, ns],
        _ if is_unknown => [0.0, ns, 0.0],
        _ => [ns, 0.0, 0.0],
    }
}

impl<K: Keeper> Pass for Tracker<'_, K> {
    const PAIRS_CALLS: bool = true;

    fn cut(&mut self, segment: Segment, model: &mut Model<'_, Self>) {
        K::cut(self, segment, model);
        self.segment += 1;
    }
}

impl<'a, K> Tracker<'a, K> {
    /// At the start of the trace.
    pub fn new(keeper: K, source: &'a Source, draws_pairs: bool) -> Self {
        Self {
            keeper,
            source,
            draws_pairs,
            rows: Rows::default(),
            too_deep: 0,
            segment: 0,
            lanes: AllLanes::default(),
            interrupts: OpenInterrupts::default(),
            is_shown: false,
        }
    }

    #[inline(always)]
    fn add(
        &mut self,
        (track, kind, depth): (u32, Kind, Option<usize>),
        (begin, end): (i64, i64),
        label: u32,
        flags: u8,
    ) {
        if (kind == Kind::Pairs) != self.draws_pairs {
            return;
        }
        match depth.and_then(|depth| u8::try_from(depth).ok()) {
            Some(depth) => {
                let is_unknown = flags & SET_ASIDE != 0 && kind == Kind::Calls && is_cpu(track);
                let times = times(kind, label, is_unknown, end.abs_diff(begin) as f32);
                let run = Run { begin, end, label, count: 1, segment: self.segment, flags, times };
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
        facts: &Facts,
    ) {
        let Slice { open, stack, end, .. } = slice;
        let is_pair = open.kind == SliceKind::Pair;
        if is_pair == self.draws_pairs {
            self.keeper.slice(&slice);
        }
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
        if open.kind == SliceKind::Span && !self.source.callbacks.is_empty() {
            let thread = facts.entities.thread(stack);
            let process = Process { run: thread.run, pid: thread.pid };
            if let Some(&callback) = self.source.callbacks.get(&(open.label, process)) {
                self.add((callback, Kind::Callbacks, Some(0)), (open.begin, end), stack, flags);
            }
        }
    }

    #[inline]
    fn happen(&mut self, happening: Happening<'_>, step: &Step, _: &Facts) {
        let ended = self.interrupts.follow(happening, step);
        if step.selected != Some(true) {
            return;
        }
        if let Some(interrupt) = ended {
            let row = (cpu_track(interrupt.cpu), Kind::Interrupts, Some(interrupt.is_soft.into()));
            self.add(row, (interrupt.begin, step.time), interrupt.source as u32, 0);
        } else if let Happening::Stack { trace, functions, period_ns: Some(_) } = happening {
            let function = self.source.stacks.innermost(trace, functions).unwrap_or(u32::MAX);
            let row = (thread_track(step.thread), Kind::Samples, Some(0));
            self.add(row, (step.time, step.time), function, 0);
            self.is_shown = true;
        }
    }

    #[inline]
    fn state(&mut self, span: StateSpan, _: &Facts) {
        self.keeper.state(&span);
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
        let is_idle = facts.entities.thread(run.thread).is_idle() && !run.doubt.sets_aside();
        if run.begin != run.end && !is_idle {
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
