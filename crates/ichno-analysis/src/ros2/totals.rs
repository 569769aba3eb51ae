//! Counts what the model finds in ROS 2's events.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use foldhash::HashMap;
use ichno_model::ros2::{Arrival, Event, Finding, Flows, Hop};
use ichno_model::{
    Doubt, Ending, Facts, Frame, Observer, Seen, Slice, SliceKind, Step, Topic, grown,
};
use ichno_stream::Reader;

use super::report::Reach;
use crate::clocks::Clocks;
use crate::distribution::{Budget, Distribution, Interval};
use crate::why::{Explainer, Measurer};

/// A distribution that can have causes.
#[derive(Default)]
pub(super) struct Series {
    pub distribution: Distribution,
    /// Among the explainer's.
    pub group: Option<usize>,
}

#[derive(Default)]
pub(super) struct CallbackTotals {
    pub duration: Series,
    pub period: Distribution,
    /// Of the periods.
    pub squares: u128,
    last: Option<i64>,
    pub lateness: Series,
    pub missed_periods: u64,
    pub early: u64,
}

#[derive(Default)]
pub(super) struct PublisherTotals {
    pub count: u64,
    /// The times of its first message and its last.
    pub extent: Option<(i64, i64)>,
}

#[derive(Default)]
pub(super) struct RouteTotals {
    pub reach: Option<Reach>,
    pub taken: u64,
    pub guessed: u64,
    /// By [`Miss`](ichno_model::ros2::Miss).
    pub missed: [u64; 3],
    pub unmatched: u64,
    pub early: u64,
    pub to_take: Distribution,
    pub to_callback: Series,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LinkTotals {
    pub ns: u128,
    pub max_ns: u64,
    pub guessed: u64,
}

#[derive(Default)]
pub(super) struct ChainTotals {
    pub latency: Series,
    pub guessed: u64,
    /// From the last to the first. Each begins at a stage.
    pub links: Vec<LinkTotals>,
}

#[derive(Default)]
pub(super) struct ThreadTotals {
    /// By [`Work`](ichno_model::ros2::Work).
    pub work: [u64; 5],
    pub callbacks: BTreeSet<u32>,
}

pub(super) struct Totals<'a> {
    pub callbacks: Vec<CallbackTotals>,
    pub publishers: Vec<PublisherTotals>,
    pub routes: Vec<RouteTotals>,
    /// By path.
    pub chains: HashMap<u32, ChainTotals>,
    pub threads: BTreeMap<u32, ThreadTotals>,
    pub unnamed_takes: u64,
    pub explainer: Option<Explainer>,
    pub clocks: Clocks<'a>,
    budget: Budget,
    groups: usize,
}

fn host(thread: u32, facts: &Facts) -> usize {
    facts.entities.run(facts.entities.thread(thread).run).host
}

impl<'a> Totals<'a> {
    pub fn new(reader: &'a Reader, budget: Budget) -> Self {
        Self {
            callbacks: Vec::new(),
            publishers: Vec::new(),
            routes: Vec::new(),
            chains: HashMap::default(),
            threads: BTreeMap::new(),
            unnamed_takes: 0,
            explainer: None,
            clocks: Clocks::new(reader),
            budget,
            groups: 0,
        }
    }

    /// Adds an interval that ends on `thread` to the series that `choose` finds. Returns whether it is kept.
    #[inline]
    fn add(
        &mut self,
        choose: impl Fn(&mut Self) -> &mut Series,
        (begin, end): (i64, i64),
        (thread, doubt): (u32, Doubt),
        facts: &Facts,
    ) -> bool {
        let interval = Interval::new(begin, end, facts.entities.thread(thread), Ending::Return);
        let mut budget = self.budget;
        let next = self.groups;
        let series = choose(self);
        let is_kept = series.distribution.add(interval, doubt, &mut budget).is_some();
        let group = *series.group.get_or_insert(next);
        self.budget = budget;
        self.groups = next.max(group + 1);
        if let Some(explainer) = self.explainer.as_mut().filter(|_| is_kept) {
            explainer.end(Some((group, interval)), Some(thread), None, facts);
        }
        is_kept
    }

    pub fn settle(&mut self, finding: &Finding) {
        if let &Finding::Missed { route, miss, count } = finding {
            grown(&mut self.routes, route).missed[miss as usize] += count;
        }
    }

    #[inline]
    fn count(&mut self, finding: Finding, step: &Step, facts: &Facts) {
        let is_selected = step.selected != Some(false);
        match finding {
            Finding::Missed { .. } => self.settle(&finding),
            Finding::Taken(arrival) if arrival.is_selected => self.take(arrival, step, facts),
            Finding::Delivered(arrival) if arrival.is_selected => {
                self.deliver(arrival, step, facts)
            }
            _ if !is_selected => {}
            Finding::Taken(_) | Finding::Delivered(_) => {}
            Finding::Executor { work, since } => {
                let sum = &mut self.threads.entry(step.thread).or_default().work[work as usize];
                *sum = sum.saturating_add(step.time.saturating_sub(since).max(0) as u64);
            }
            Finding::Published { publisher, time } => {
                let totals = grown(&mut self.publishers, publisher);
                totals.count += 1;
                totals.extent = Some((totals.extent.map_or(time, |(first, _)| first), time));
            }
            Finding::Unmatched { route: None } => self.unnamed_takes += 1,
            Finding::Unmatched { route: Some(route) } => {
                grown(&mut self.routes, route).unmatched += 1
            }
            Finding::Early { route } => grown(&mut self.routes, route).early += 1,
            Finding::Fired { callback, due, missed, doubt } => {
                if self.add(
                    |all| &mut grown(&mut all.callbacks, callback).lateness,
                    (due, step.time),
                    (step.thread, doubt),
                    facts,
                ) {
                    let sum = &mut self.callbacks[callback as usize].missed_periods;
                    *sum = sum.saturating_add(missed);
                }
            }
            Finding::FiredEarly { callback } => grown(&mut self.callbacks, callback).early += 1,
            Finding::Chain { hop, end, doubt } => self.chain(&hop, (end, doubt), facts),
        }
    }

    fn take(&mut self, arrival: Arrival, step: &Step, facts: &Facts) {
        let [sender, receiver] =
            [arrival.sender, step.thread].map(|thread| facts.entities.thread(thread));
        let hosts = [arrival.sender, step.thread].map(|thread| host(thread, facts));
        let reach = if hosts[0] != hosts[1] {
            Reach::BetweenHosts
        } else if sender.pid == receiver.pid {
            Reach::WithinProcess
        } else {
            Reach::BetweenProcesses
        };
        let route = grown(&mut self.routes, arrival.route);
        route.reach = route.reach.max(Some(reach));
        route.taken += 1;
        route.guessed += u64::from(arrival.is_guess);
        let interval = Interval::new(arrival.published, step.time, receiver, Ending::Return);
        if route.to_take.add(interval, arrival.doubt, &mut self.budget).is_some()
            && reach == Reach::BetweenHosts
        {
            route.to_take.across_clocks();
            self.clocks.add([(hosts[0], arrival.published), (hosts[1], step.time)]);
        }
    }

    fn deliver(&mut self, arrival: Arrival, step: &Step, facts: &Facts) {
        let times = (arrival.published, step.time);
        if self.add(
            |all| &mut grown(&mut all.routes, arrival.route).to_callback,
            times,
            (step.thread, arrival.doubt),
            facts,
        ) && host(arrival.sender, facts) != host(step.thread, facts)
        {
            self.routes[arrival.route as usize].to_callback.distribution.across_clocks();
        }
    }

    fn chain(&mut self, last: &Hop, (mut end, doubt): (i64, Doubt), facts: &Facts) {
        let hops = || successors(Some(last), |hop| hop.before.as_deref());
        let first = hops().last().unwrap_or(last);
        if !self.add(
            |all| &mut all.chains.entry(last.path).or_default().latency,
            (first.time, end),
            (last.thread, doubt),
            facts,
        ) {
            return;
        }
        let chain = self.chains.entry(last.path).or_default();
        if host(first.thread, facts) != host(last.thread, facts) {
            chain.latency.distribution.across_clocks();
        }
        chain.guessed += u64::from(hops().any(|hop| hop.is_guess));
        let mut is_guess = false;
        for (hop, index) in hops().zip(0..) {
            let link = grown(&mut chain.links, index);
            let ns = end.saturating_sub(hop.time).max(0) as u64;
            link.ns += u128::from(ns);
            link.max_ns = link.max_ns.max(ns);
            link.guessed += u64::from(is_guess);
            end = hop.time;
            is_guess = hop.is_guess;
        }
    }
}

pub(super) struct Observed<'a> {
    pub flows: Flows,
    pub totals: Totals<'a>,
}

impl Observer for Observed<'_> {
    type Taken = Event;
    /// The callback.
    type Open = Option<u32>;

    #[inline]
    fn begin(
        &mut self,
        seen: &Seen<'_, Event>,
        _: SliceKind,
        _: u32,
        _: usize,
        facts: &Facts,
    ) -> Option<u32> {
        let step = &seen.step;
        let callback = self.flows.callback(seen.taken, step.time)?;
        if step.selected == Some(false) {
            return Some(callback);
        }
        self.totals.threads.entry(step.thread).or_default().callbacks.insert(callback);
        let totals = grown(&mut self.totals.callbacks, callback);
        if let Some(last) = totals.last.replace(step.time) {
            let process = self.flows.graph.callbacks[callback as usize].process;
            let doubt = facts.losses.of_process(Topic::Own, process, last, step.time);
            let interval =
                Interval::new(last, step.time, facts.entities.thread(step.thread), Ending::Return);
            let period = totals.period.add(interval, doubt, &mut self.totals.budget).unwrap_or(0);
            totals.squares = totals.squares.saturating_add(u128::from(period).pow(2));
        }
        Some(callback)
    }

    #[inline]
    fn end(
        &mut self,
        slice: Slice<'_, Option<u32>>,
        _: &mut [Frame<Option<u32>>],
        _: Option<&Seen<'_, Event>>,
        facts: &Facts,
    ) {
        let Some(callback) = slice.open.data.filter(|_| slice.is_selected) else { return };
        if !slice.ending.has_time() {
            return grown(&mut self.totals.callbacks, callback).duration.distribution.without_end();
        }
        let times = (slice.open.begin, slice.end);
        self.totals.add(
            |all| &mut grown(&mut all.callbacks, callback).duration,
            times,
            (slice.thread, slice.doubt),
            facts,
        );
    }

    fn unmatched(&mut self, seen: &Seen<'_, Event>, _: SliceKind, _: u32, _: &Facts) {
        if seen.step.selected == Some(true)
            && let Some(callback) = self.flows.callback(seen.taken, seen.step.time)
        {
            grown(&mut self.totals.callbacks, callback).duration.distribution.without_beginning();
        }
    }

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Event>, facts: &Facts) {
        let step = &seen.step;
        self.flows
            .step(seen.taken, step, facts, &mut |finding| self.totals.count(finding, step, facts));
    }
}

impl Measurer for Observed<'_> {
    fn explainer(&mut self) -> Option<&mut Explainer> {
        self.totals.explainer.as_mut()
    }
}
