//! The time between occurrences of an event.

use ichno_model::{Ending, Facts, Observer, Seen, Topic};

use super::by::{Values, values};
use super::groups::Groups;
use crate::distribution::Interval;
use crate::why::{Explainer, Measurer};

pub(super) struct Periods<'a, F> {
    groups: &'a mut Groups,
    /// By class number.
    is_used: &'a F,
    is_by_thread: bool,
}

impl<'a, F> Periods<'a, F> {
    pub fn new(groups: &'a mut Groups, is_used: &'a F, is_by_thread: bool) -> Self {
        Self { groups, is_used, is_by_thread }
    }
}

impl<F: Fn(usize) -> bool + Sync> Observer for Periods<'_, F> {
    type Taken = Values;
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Values>, facts: &Facts) {
        let step = &seen.step;
        if step.selected != Some(true) || !(self.is_used)(step.class as usize) {
            return;
        }
        let group = self.groups.find(0, step.thread, values(seen), values(seen));
        let state = &mut self.groups.states[group];
        let thread = facts.entities.thread(step.thread);
        if let Some(explainer) = &mut self.groups.explainer {
            explainer.timelines.mark(step.thread, step.time, facts);
        }
        let now = (thread.run, step.time, step.thread);
        let Some(last) = state.last.iter_mut().rfind(|(run, ..)| *run == thread.run) else {
            return state.last.push(now);
        };
        let (_, begin, first_thread) = std::mem::replace(last, now);
        let ids = if self.is_by_thread { (thread.tid(), thread.pid) } else { (None, None) };
        let doubt = facts.losses.of_thread(Topic::Own, thread.run, ids, begin, step.time);
        let interval = Interval::new(begin, step.time, thread, Ending::Return);
        let is_recent = step.time >= self.groups.since;
        let kept = is_recent
            .then(|| state.distribution.add(interval, doubt, &mut self.groups.budget))
            .flatten();
        if let Some(explainer) = &mut self.groups.explainer {
            explainer.end(kept.map(|_| (group, interval)), Some(step.thread), None, facts);
            explainer.timelines.release(first_thread, begin, facts);
        }
    }

    fn is_done(&self) -> bool {
        self.groups.is_full
    }
}

impl<F: Fn(usize) -> bool + Sync> Measurer for Periods<'_, F> {
    fn explainer(&mut self) -> Option<&mut Explainer> {
        self.groups.explainer.as_deref_mut()
    }
}
