//! The time from one event to another.

use ichno_model::{Facts, Frame, Observer, Seen, Slice, SliceKind};
use ichno_stream::{Notes, Reader};
use smallvec::SmallVec;

use super::by::{Values, values};
use super::groups::Groups;
use crate::clocks::Clocks;
use crate::distribution::Interval;
use crate::why::{Explainer, Measurer};

pub(super) struct Pairs<'a> {
    groups: &'a mut Groups,
    clocks: Clocks<'a>,
    /// The ends of one beginning differ, so it is their values that make the groups.
    fan_out: bool,
    unmatched: u64,
}

impl<'a> Pairs<'a> {
    pub fn new(groups: &'a mut Groups, reader: &'a Reader, fan_out: bool) -> Self {
        Self { groups, clocks: Clocks::new(reader), fan_out, unmatched: 0 }
    }

    /// Returns the bound of the error of the intervals between two clocks.
    pub fn finish(self, has_several_clocks: bool, notes: Notes<'_>) -> Option<u64> {
        self.clocks.finish(self.unmatched > 0 && has_several_clocks, notes)
    }
}

impl Observer for Pairs<'_> {
    type Taken = Values;
    /// The beginning's values to group by.
    type Open = SmallVec<[u8; 24]>;

    #[inline]
    fn begin(
        &mut self,
        seen: &Seen<'_, Values>,
        _: SliceKind,
        _: u32,
        _: usize,
        _: &Facts,
    ) -> Self::Open {
        SmallVec::from_slice(values(seen))
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, Self::Open>,
        _: &mut [Frame<Self::Open>],
        seen: Option<&Seen<'_, Values>>,
        facts: &Facts,
    ) {
        if !slice.is_selected || slice.end < self.groups.since {
            return;
        }
        let first = &slice.open.data;
        let last = seen.map_or(&first[..], values);
        let group = if self.fan_out {
            self.groups.find(0, slice.thread, last, first)
        } else {
            self.groups.find(0, slice.stack, first, last)
        };
        let distribution = &mut self.groups.states[group].distribution;
        if !slice.ending.has_time() {
            return distribution.without_end();
        }
        let interval = Interval::new(
            slice.open.begin,
            slice.end,
            facts.entities.thread(slice.thread),
            slice.ending,
        );
        let is_kept = distribution.add(interval, slice.doubt, &mut self.groups.budget).is_some();
        if let Some(explainer) = self.groups.explainer.as_mut().filter(|_| is_kept) {
            explainer.end(Some((group, interval)), Some(slice.thread), None, facts);
        }
        if is_kept && slice.is_across_clocks {
            distribution.across_clocks();
            let host = |thread| facts.entities.run(facts.entities.thread(thread).run).host;
            self.clocks
                .add([(host(slice.stack), slice.open.begin), (host(slice.thread), slice.end)]);
        }
    }

    fn unmatched(&mut self, seen: &Seen<'_, Values>, _: SliceKind, _: u32, _: &Facts) {
        if seen.step.selected == Some(true) && seen.step.time >= self.groups.since {
            self.unmatched += 1;
            let group = self.groups.find(0, seen.step.thread, values(seen), values(seen));
            self.groups.states[group].distribution.without_beginning();
        }
    }

    fn is_done(&self) -> bool {
        self.groups.is_full
    }
}

impl Measurer for Pairs<'_> {
    fn explainer(&mut self) -> Option<&mut Explainer> {
        self.groups.explainer.as_deref_mut()
    }
}
