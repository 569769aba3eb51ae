//! The time from one event to another.

use ichno_model::{Facts, Frame, Observer, Seen, Slice, SliceKind};
use ichno_stream::{Item, Notes, Reader};
use smallvec::SmallVec;

use super::by::{Values, values};
use super::explained::Measurer;
use super::groups::Groups;
use crate::distribution::Interval;

pub(super) struct Pairs<'a> {
    groups: &'a mut Groups,
    reader: &'a Reader,
    unmatched: u64,
    /// The intervals between two clocks that nothing bounds the error of.
    unbounded: u64,
    /// The greatest bound among the others.
    clock_error_ns: Option<u64>,
}

impl<'a> Pairs<'a> {
    pub fn new(groups: &'a mut Groups, reader: &'a Reader) -> Self {
        Self { groups, reader, unmatched: 0, unbounded: 0, clock_error_ns: None }
    }

    /// Returns the bound of the error of the intervals between two clocks.
    pub fn finish(self, has_several_clocks: bool, notes: Notes<'_>) -> Option<u64> {
        let is_synchronized = self.reader.synchronization().is_some();
        let advice = if is_synchronized {
            "--sync needs messages in both directions to bound it"
        } else {
            "--sync estimates it from messages in both directions"
        };
        if self.unbounded > 0 {
            notes(Item::warning(format!(
                "{} of the intervals begin and end by the clocks of different hosts, and are off by \
                 the difference between those\n  {advice}",
                self.unbounded
            )));
            return None;
        }
        if self.unmatched > 0 && has_several_clocks && !is_synchronized {
            notes(Item::warning(format!(
                "an end may seem to come before its beginning, by the difference between the clocks \
                 of two hosts\n  {advice}"
            )));
        }
        self.clock_error_ns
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
        let group = self.groups.find(0, slice.stack, first, seen.map_or(first, values));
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
            let ends = [(host(slice.stack), slice.open.begin), (host(slice.thread), slice.end)];
            // Nothing relates two clocks of one host.
            let sync = self.reader.synchronization().filter(|_| ends[0].0 != ends[1].0);
            let bound = sync.and_then(|sync| sync.error_between(ends));
            self.unbounded += u64::from(bound.is_none());
            self.clock_error_ns = self.clock_error_ns.max(bound);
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
    fn groups(&mut self) -> &mut Groups {
        self.groups
    }
}
