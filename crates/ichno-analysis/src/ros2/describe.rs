//! Turns the totals into the report, in the graph's names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ichno_model::ros2::{CallbackKind, Endpoint, Flows, Graph, Miss, Stage, Work};
use ichno_model::{Entities, Process};
use serde_json::json;

use super::report::*;
use super::totals::*;
use crate::clocks::Clocks;
use crate::distribution::Summary;
use crate::why::Explainer;

struct Describer<'a> {
    flows: &'a Flows,
    graph: &'a Graph,
    entities: &'a Entities,
    explainer: Option<Explainer>,
}

/// Without `has_takes`, nothing is known of the subscribers.
pub(super) fn describe<'a>(
    totals: Totals<'a>,
    flows: &Flows,
    entities: &Entities,
    has_takes: bool,
) -> (Report, Clocks<'a>) {
    let Totals { callbacks, publishers, mut routes, chains, threads, explainer, clocks, .. } =
        totals;
    let mut describer = Describer { flows, graph: &flows.graph, entities, explainer };
    let callbacks = callbacks
        .into_iter()
        .enumerate()
        .filter_map(|(number, own)| describer.callback(number, own));
    let mut callbacks = Vec::from_iter(callbacks);
    callbacks.sort_by_key(|callback| Reverse(callback.duration.summary.max_ns));

    routes.resize_with(if has_takes { flows.routes().len() } else { 0 }, RouteTotals::default);
    let messages = describer.messages(publishers, routes);

    let mut chains =
        Vec::from_iter(chains.into_iter().filter(|(path, _)| flows.chains.is_whole(*path)));
    chains.sort_by_key(|(path, _)| *path);
    let mut chains =
        Vec::from_iter(chains.into_iter().map(|(path, own)| describer.chain(path, own)));
    chains.sort_by_key(|chain| Reverse(chain.latency.summary.max_ns));

    let executors = describer.executors(&threads);
    (Report { callbacks, messages, chains, executors, ..Report::default() }, clocks)
}

fn standard_deviation(summary: &Summary, squares: u128) -> Option<u64> {
    let count = Some(u128::from(summary.count)).filter(|&count| count > 1)?;
    // The square of the sum, over the count, without a product that could overflow.
    let mean = summary.total_ns / count;
    let rest = summary.total_ns % count;
    let even = mean.checked_mul(summary.total_ns + rest)? + rest * rest / count;
    Some((squares.saturating_sub(even) / count).isqrt() as u64)
}

impl Describer<'_> {
    fn host(&self, run: u32) -> Option<String> {
        self.entities.distinct_host(run)
    }

    fn owner(&self, process: Process, node: &Option<String>) -> Owner {
        Owner { node: node.clone(), pid: process.pid, host: self.host(process.run) }
    }

    fn timed(&mut self, series: Series) -> Timed {
        let mut summary = series.distribution.finish(self.entities);
        let explainer = self.explainer.as_mut().zip(series.group);
        let why = explainer.map(|(explainer, group)| {
            explainer.describe(group, &mut summary.slowest, self.entities)
        });
        Timed { summary, why }
    }

    fn callback(&mut self, number: usize, totals: CallbackTotals) -> Option<Callback> {
        let own = &self.graph.callbacks[number];
        let duration = self.timed(totals.duration);
        let Summary { count, set_aside, without_end, .. } = duration.summary;
        if count + set_aside + without_end == 0 {
            return None;
        }
        let (kind, timer_period_ns) = match own.kind {
            CallbackKind::Timer { period_ns, .. } => ("timer", Some(period_ns)),
            CallbackKind::Subscription(_) => ("subscription", None),
            CallbackKind::Service => ("service", None),
            CallbackKind::Unknown => ("unknown", None),
        };
        let period = totals.period.finish(self.entities);
        let lateness = timer_period_ns.map(|_| Lateness {
            timed: self.timed(totals.lateness),
            missed_periods: totals.missed_periods,
            early: totals.early,
        });
        let key = [
            ("node", json!(own.node)),
            ("callback", json!(own.trigger())),
            ("symbol", json!(own.symbol)),
        ];
        Some(Callback {
            owner: self.owner(own.process, &own.node),
            kind,
            topic: own.topic.clone(),
            timer_period_ns,
            symbol: own.symbol.clone(),
            address: own.address,
            key: key.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            trigger: own.trigger(),
            duration,
            jitter_ns: standard_deviation(&period, totals.squares),
            period,
            lateness,
        })
    }

    fn messages(
        &mut self,
        publishers: Vec<PublisherTotals>,
        routes: Vec<RouteTotals>,
    ) -> Vec<Messages> {
        let empty = |topic: &String| Messages {
            topic: topic.clone(),
            published: 0,
            rate_hz: None,
            publishers: Vec::new(),
            subscribers: Vec::new(),
        };
        let mut topics: Vec<_> = self.graph.topics.iter().map(empty).collect();
        let mut extents = vec![(i64::MAX, i64::MIN); topics.len()];
        for (totals, own) in publishers.iter().zip(&self.graph.publishers) {
            let Some((topic, (first, last))) =
                own.topic.map(|topic| topic as usize).zip(totals.extent)
            else {
                continue;
            };
            let (begin, end) = &mut extents[topic];
            *begin = first.min(*begin);
            *end = last.max(*end);
            let messages = &mut topics[topic];
            messages.published += totals.count;
            messages.rate_hz = (end > begin)
                .then(|| (messages.published - 1) as f64 * 1e9 / end.abs_diff(*begin) as f64);
            messages.publishers.push(Publisher {
                owner: self.owner(own.process, &own.node),
                published: totals.count,
            });
        }
        for (totals, route) in routes.into_iter().zip(self.flows.routes()) {
            if totals.taken + totals.unmatched + totals.missed.iter().sum::<u64>() > 0 {
                let subscriber =
                    self.subscriber(&self.graph.subscriptions[route.subscription as usize], totals);
                topics[route.topic as usize].subscribers.push(subscriber);
            }
        }
        topics.retain(|topic| topic.published > 0 || !topic.subscribers.is_empty());
        topics.sort_by(|a, b| a.topic.cmp(&b.topic));
        topics
    }

    fn subscriber(&mut self, own: &Endpoint, totals: RouteTotals) -> Subscriber {
        Subscriber {
            owner: self.owner(own.process, &own.node),
            reach: totals.reach,
            taken: totals.taken,
            guessed: totals.guessed,
            never_taken: totals.missed[Miss::NeverTaken as usize],
            lost_in_trace: totals.missed[Miss::LostInTrace as usize],
            pending: totals.missed[Miss::Pending as usize],
            without_publish: totals.unmatched.saturating_sub(totals.early),
            before_publish: totals.early,
            to_take: totals.to_take.finish(self.entities),
            to_callback: self.timed(totals.to_callback),
        }
    }

    fn chain(&mut self, path: u32, mut totals: ChainTotals) -> Chain {
        let mut stages = Vec::from_iter(self.flows.chains.stages(path));
        totals.links.resize(stages.len(), LinkTotals::default());
        let mut chain = Chain {
            topics: Vec::new(),
            nodes: Vec::new(),
            guessed: totals.guessed,
            links: Vec::new(),
            latency: self.timed(totals.latency),
        };
        while let Some((stage, link)) = stages.pop().zip(totals.links.pop()) {
            let (kind, name) = match stage {
                Stage::Publisher(number) => {
                    let publisher = &self.graph.publishers[number as usize];
                    let topic =
                        self.graph.topics[publisher.topic.unwrap_or_default() as usize].clone();
                    if chain.nodes.is_empty() {
                        chain.nodes.push(publisher.node.clone());
                    }
                    chain.topics.push(topic.clone());
                    ("topic", Some(topic))
                }
                Stage::Subscription(number) => {
                    let node = &self.graph.subscriptions[number as usize].node;
                    chain.nodes.push(node.clone());
                    ("node", node.clone())
                }
            };
            // A chain ends at its last publishing where nobody takes that message.
            if !stages.is_empty() || kind == "node" {
                chain.links.push(Link {
                    kind,
                    name,
                    total_ns: link.ns,
                    max_ns: link.max_ns,
                    guessed: link.guessed,
                });
            }
        }
        chain
    }

    fn executors(&self, threads: &BTreeMap<u32, ThreadTotals>) -> Vec<Executor> {
        let working = || threads.iter().filter(|(_, totals)| totals.work != [0; 5]);
        let process =
            |thread: u32| (self.entities.thread(thread).run, self.entities.thread(thread).pid);
        let mut counts = BTreeMap::<_, usize>::new();
        for (&thread, _) in working() {
            *counts.entry(process(thread)).or_default() += 1;
        }
        let executor = |(&index, totals): (&u32, &ThreadTotals)| {
            let thread = self.entities.thread(index);
            let time = |work: Work| totals.work[work as usize];
            // Threads that share an executor take turns to choose, and no event begins the wait for a turn.
            let for_turn = if counts[&process(index)] > 1 { time(Work::Returning) } else { 0 };
            let nodes = totals
                .callbacks
                .iter()
                .filter_map(|&own| self.graph.callbacks[own as usize].node.clone());
            Executor {
                thread: thread.name().to_owned(),
                tid: thread.tid(),
                pid: thread.pid,
                host: self.host(thread.run),
                nodes: BTreeSet::from_iter(nodes).into_iter().collect(),
                waiting_ns: time(Work::Waiting).saturating_add(for_turn),
                choosing_ns: time(Work::Choosing),
                running_ns: time(Work::Running).saturating_add(time(Work::Returning) - for_turn),
                unknown_ns: time(Work::Unknown),
            }
        };
        let mut executors = Vec::from_iter(working().map(executor));
        executors.sort_by_key(|executor| Reverse(executor.running_ns));
        executors
    }
}
