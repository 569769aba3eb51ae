//! Lets the timelines of causes hear what an observer of intervals hears.

use ichno_model::{
    Change, Facts, Frame, Happening, Observer, Seen, Slice, SliceKind, Step, Timelines,
};

use super::explainer::Explainer;

pub(crate) trait Measurer: Observer {
    fn explainer(&mut self) -> Option<&mut Explainer>;
}

/// The measurer has an explainer.
pub(crate) struct Explained<'a, M>(pub &'a mut M);

impl<M: Measurer> Explained<'_, M> {
    #[inline]
    fn timelines(&mut self) -> &mut Timelines {
        &mut self.0.explainer().expect("causes were asked for").timelines
    }
}

impl<M: Measurer> Observer for Explained<'_, M> {
    type Taken = M::Taken;
    type Open = M::Open;
    const FOLLOWS_CAUSES: bool = true;

    #[inline]
    fn begin(
        &mut self,
        seen: &Seen<'_, M::Taken>,
        kind: SliceKind,
        label: u32,
        depth: usize,
        facts: &Facts,
    ) -> M::Open {
        self.timelines().mark(seen.step.thread, seen.step.time, facts);
        self.0.begin(seen, kind, label, depth, facts)
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, M::Open>,
        callers: &mut [Frame<M::Open>],
        seen: Option<&Seen<'_, M::Taken>>,
        facts: &Facts,
    ) {
        let &Frame { thread, begin, .. } = slice.open;
        self.0.end(slice, callers, seen, facts);
        self.timelines().release(thread, begin, facts);
    }

    fn suspend(
        &mut self,
        stack: u32,
        call: &Frame<M::Open>,
        callers: &mut [Frame<M::Open>],
        facts: &Facts,
    ) {
        self.0.suspend(stack, call, callers, facts);
    }

    fn unmatched(&mut self, seen: &Seen<'_, M::Taken>, kind: SliceKind, label: u32, facts: &Facts) {
        self.0.unmatched(seen, kind, label, facts);
    }

    #[inline]
    fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        self.timelines().happen(happening, step, facts);
    }

    #[inline]
    fn change(&mut self, change: Change, facts: &Facts) {
        self.timelines().change(change, facts);
    }

    #[inline]
    fn step(&mut self, seen: &Seen<'_, M::Taken>, facts: &Facts) {
        self.timelines().step(&seen.step, facts);
        self.0.step(seen, facts);
    }

    fn is_done(&self) -> bool {
        self.0.is_done()
    }
}
