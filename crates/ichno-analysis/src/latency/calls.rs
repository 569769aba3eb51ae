//! Time in calls: with the calls inside them, and without.

use foldhash::HashMap;
use ichno_model::{Act, Facts, Frame, Observer, Seen, Slice, SliceKind, key};

use super::by::{Values, values};
use super::costs::HitCost;
use super::groups::Groups;
use crate::distribution::Interval;
use crate::why::{Explainer, Measurer, Recursion};

#[derive(Clone, Default)]
pub(super) struct Call {
    group: usize,
    /// The entry's values to group by, where the exit has some of the fields.
    by: Option<Box<[u8]>>,
    /// The class of its entry.
    class: u32,
    /// The time in the calls directly inside it.
    inner: u64,
    /// What its group had counted on this stack when it began.
    counted: Counted,
    /// What its stack's probes had cost when it began, with its own entry.
    probe_cost: u64,
}

/// What one stack has added to one group. A call adds only what the calls inside it have not, so
/// recursion counts once. The sums wrap, since only their differences are used.
#[derive(Clone, Copy, Default)]
struct Counted {
    time: u64,
    probe_cost: u64,
}

/// What all probes on one stack have cost. The sums wrap.
#[derive(Clone, Copy, Default)]
struct ProbeCost {
    so_far: u64,
    /// Before the last jump. Only a later step tells whether a call ended there.
    at_jump: u64,
}

pub(super) struct Calls<'a> {
    groups: &'a mut Groups,
    /// By class number.
    hit_costs: &'a [HitCost],
    /// By stack.
    probe_costs: Vec<ProbeCost>,
    /// By stack and group.
    counted: HashMap<(u32, usize), Counted>,
}

impl<'a> Calls<'a> {
    pub fn new(groups: &'a mut Groups, hit_costs: &'a [HitCost]) -> Self {
        Self { groups, hit_costs, probe_costs: Vec::new(), counted: HashMap::default() }
    }

    #[inline]
    fn probe_cost(&self, stack: u32) -> ProbeCost {
        self.probe_costs.get(stack as usize).copied().unwrap_or_default()
    }

    /// The group of a call whose own exit is `seen`.
    #[inline]
    fn group_at_exit(&mut self, open: &Frame<Call>, seen: &Seen<'_, Values>) -> usize {
        let group = match &open.data.by {
            Some(first) => self.groups.find(open.label, seen.step.thread, first, values(seen)),
            None => open.data.group,
        };
        let [entry, exit] =
            [open.data.class, seen.step.class].map(|n| self.hit_costs[n as usize].own);
        if let Some((entry, exit)) = entry.zip(exit) {
            let known = &mut self.groups.states[group].call_cost;
            *known = Some(entry.saturating_add(exit)).max(*known);
        }
        group
    }
}

fn recursion(slice: &Slice<'_, Call>, callers: &[Frame<Call>]) -> Recursion {
    let outer = callers.iter().rfind(|caller| caller.data.group == slice.open.data.group);
    Recursion {
        own: slice.open.step,
        outer: outer.map(|outer| outer.step),
        group: slice.open.data.group,
    }
}

#[inline]
fn add_inner(callers: &mut [Frame<Call>], time: u64) {
    if let Some(caller) = callers.last_mut() {
        caller.data.inner = caller.data.inner.saturating_add(time);
    }
}

/// Adds to `sum` the part of `amount` that it has not gained since it was `before`, and returns that.
#[inline]
fn count_once(amount: u64, sum: &mut u64, before: u64) -> u128 {
    let new = amount.saturating_sub(sum.wrapping_sub(before));
    *sum = sum.wrapping_add(new);
    new.into()
}

impl Observer for Calls<'_> {
    type Taken = Values;
    type Open = Call;

    #[inline(always)]
    fn begin(
        &mut self,
        seen: &Seen<'_, Values>,
        kind: SliceKind,
        label: u32,
        _: usize,
        _: &Facts,
    ) -> Call {
        let step = &seen.step;
        let by = values(seen);
        let group = self.groups.find(label, step.thread, by, by);
        let counted = (kind != SliceKind::Syscall).then(|| self.counted.get(&(step.stack, group)));
        let entry_cost = self.hit_costs[step.class as usize].estimate;
        Call {
            group,
            by: key::split(by).any(key::is_absent).then(|| by.into()),
            class: step.class,
            inner: 0,
            counted: counted.flatten().copied().unwrap_or_default(),
            probe_cost: self.probe_cost(step.stack).so_far.wrapping_add(entry_cost),
        }
    }

    /// Its own time is unknown so far, and so counts as its caller's.
    fn suspend(&mut self, _: u32, call: &Frame<Call>, callers: &mut [Frame<Call>], _: &Facts) {
        add_inner(callers, call.data.inner);
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, Call>,
        callers: &mut [Frame<Call>],
        seen: Option<&Seen<'_, Values>>,
        facts: &Facts,
    ) {
        let Slice { open, stack, end, ending, .. } = &slice;
        let call = &open.data;
        let is_selected = slice.is_selected && *end >= self.groups.since;
        if let Some(explainer) =
            self.groups.explainer.as_mut().filter(|_| !slice.is_timed() || !is_selected)
        {
            explainer.end(None, None, Some(recursion(&slice, callers)), facts);
        }
        if !ending.has_time() {
            add_inner(callers, call.inner);
            if is_selected {
                self.groups.states[call.group].distribution.without_end();
            }
            return;
        }
        add_inner(callers, end.saturating_sub(open.begin).max(0) as u64);
        if !is_selected {
            return;
        }
        let exit = seen.filter(|_| slice.is_own_exit);
        let group = exit.map_or(call.group, |seen| self.group_at_exit(open, seen));
        let ProbeCost { so_far, at_jump } = self.probe_cost(*stack);
        let state = &mut self.groups.states[group];
        let interval =
            Interval::new(open.begin, *end, facts.entities.thread(slice.thread), *ending);
        let kept = state.distribution.add(interval, slice.doubt, &mut self.groups.budget);
        if let Some(explainer) = self.groups.explainer.as_mut().filter(|_| kept.is_some()) {
            // A coroutine has not had any one thread for all of its time.
            let has_own_thread = slice.thread == open.thread
                && (!slice.was_suspended || open.kind == SliceKind::Syscall);
            explainer.end(
                Some((group, interval)),
                has_own_thread.then_some(slice.thread),
                Some(recursion(&slice, callers)),
                facts,
            );
        }
        let Some(duration) = kept.filter(|_| open.kind != SliceKind::Syscall) else { return };
        state.own += u128::from(duration.saturating_sub(call.inner));
        if slice.was_suspended {
            // The calls that ran meanwhile were those of other coroutines, and no recursion.
            state.total += u128::from(duration);
            return;
        }
        let counted = self.counted.entry((*stack, call.group)).or_default();
        let probe_cost = if slice.is_at_earlier_jump { at_jump } else { so_far };
        let probe_cost = probe_cost.wrapping_sub(call.probe_cost);
        state.total += count_once(duration, &mut counted.time, call.counted.time);
        state.probe_cost +=
            count_once(probe_cost, &mut counted.probe_cost, call.counted.probe_cost);
    }

    fn unmatched(&mut self, seen: &Seen<'_, Values>, _: SliceKind, label: u32, _: &Facts) {
        if seen.step.selected == Some(true) && seen.step.time >= self.groups.since {
            let group = self.groups.find(label, seen.step.thread, values(seen), values(seen));
            self.groups.states[group].distribution.without_beginning();
        }
    }

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Values>, _: &Facts) {
        let step = &seen.step;
        let hit_cost = self.hit_costs[step.class as usize].estimate;
        if hit_cost == 0 {
            return;
        }
        if self.probe_costs.len() <= step.stack as usize {
            self.probe_costs.resize(step.stack as usize + 1, ProbeCost::default());
        }
        let cost = &mut self.probe_costs[step.stack as usize];
        if let Act::Jump(..) = step.act {
            cost.at_jump = cost.so_far;
        }
        cost.so_far = cost.so_far.wrapping_add(hit_cost);
    }

    fn is_done(&self) -> bool {
        self.groups.is_full
    }
}

impl Measurer for Calls<'_> {
    fn explainer(&mut self) -> Option<&mut Explainer> {
        self.groups.explainer.as_deref_mut()
    }
}
