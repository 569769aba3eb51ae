//! Which thread a case is on, and how a thread has spent a range of time.

use std::collections::BTreeMap;
use std::sync::Arc;

use ichno_model::{Facts, Observer, State, StateSpan};
use serde_json::{Value, json};

use crate::cache::Work;
use crate::index::Index;
use crate::indexer::Indexer;
use crate::scan::Pass;

/// The thread that had this id at that time. Without a `host`, there is only one.
pub fn find(index: &Index, tid: Option<u32>, host: Option<&str>, time: i64) -> Option<u32> {
    let entities = index.entities();
    let candidates = entities.threads.iter().zip(0..).filter(|(thread, _)| {
        thread.tid() == tid && host.is_none_or(|host| entities.run(thread.run).host_label == host)
    });
    let best = candidates.min_by_key(|(thread, number)| {
        let is_over = index.history.run_end(thread.run) < time;
        let is_absent = thread.begin.is_some_and(|begin| begin > time);
        let has_ended = thread.end.is_some_and(|end| end < time);
        let is_silent = index.activity.get(*number as usize).is_none_or(|own| own.events == 0);
        (is_over, thread.run, is_absent, has_ended, is_silent)
    });
    best.map(|(_, number)| number)
}

struct Sums {
    thread: u32,
    range: (i64, i64),
    /// The replay has stopped before the run's end, so a state that is open goes on.
    goes_on: bool,
    /// By [`State`].
    states: [u64; 5],
    cpus: BTreeMap<u32, u64>,
}

impl Pass for Sums {}

impl Observer for Sums {
    type Taken = ();
    type Open = ();

    fn state(&mut self, span: StateSpan, facts: &Facts) {
        // A thread that is still blocked at the end may as well have exited.
        let is_unsure = span.state == State::Blocked && !span.is_finished && !self.goes_on;
        if span.thread != self.thread || span.doubt.sets_aside() || is_unsure {
            return;
        }
        let end = if self.goes_on { self.range.1 } else { span.end.min(self.range.1) };
        let ns = end.saturating_sub(span.begin.max(self.range.0)).max(0) as u64;
        self.states[span.state as usize] += ns;
        if let Some(cpu) = span.cpu.filter(|_| span.state.is_on_cpu() && ns > 0) {
            *self.cpus.entry(facts.entities.cpus[cpu as usize].number).or_default() += ns;
        }
    }
}

/// The index must be complete, and have the thread.
pub fn prepare(indexer: &Arc<Indexer>, thread: u32, range: (i64, i64)) -> Work<Value> {
    let indexer = indexer.clone();
    Box::new(move |watch| {
        let index = indexer.read();
        let run = index.entities().thread(thread).run;
        let thread = index.entities().scheduled(thread);
        let held = index.holding(range);
        let is_early = index.goes_on(run, held.end);
        let mut sums =
            Sums { thread, range, goes_on: false, states: [0; 5], cpus: BTreeMap::new() };
        let mut model = indexer.replay(&index, held, watch, &mut sums);
        sums.goes_on = is_early;
        model.finish(&mut sums);
        let unknown = range.1.abs_diff(range.0).saturating_sub(sums.states.iter().sum());
        let cpus = sums.cpus.into_iter().map(|(cpu, ns)| (cpu, ns.to_string()));
        Ok(json!({
            "states": sums.states.map(|ns| ns.to_string()),
            "unknown": unknown.to_string(),
            "cpus": Vec::from_iter(cpus),
        }))
    })
}
