//! Each topic's recent messages, and which of its subscriptions have taken them.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::chains::Hops;
use super::finding::{Finding, Miss};
use super::graph::Graph;
use crate::entities::grown;
use crate::losses::{Doubt, Topic};
use crate::meaning::Process;
use crate::observer::Facts;

/// A topic keeps between these numbers of messages, and the fewer once all topics keep many.
const FEW: usize = 64;
const MANY: usize = 1 << 12;
const ALL: usize = 1 << 18;
/// A trace's clock agrees this well with the one that stamps its host's messages.
const SLACK_NS: i64 = 20_000;

/// A topic's way to one subscription.
#[derive(Clone, Debug)]
pub struct Route {
    pub topic: u32,
    pub subscription: u32,
    /// Among its topic's routes.
    position: usize,
    /// The number of the message after the latest that it has taken.
    next: u64,
    /// The timestamps of its latest takes of no known message.
    unmatched: VecDeque<i64>,
    /// Messages that it has not taken, the last published then, and its process has had no event since.
    unheard: (u64, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    NotExpected,
    Expected,
    /// It is in the subscription's queue within the process.
    Queued,
    /// A later one has been taken.
    Passed(Miss),
    Taken,
}

pub(super) struct Message {
    pub publisher: u32,
    pub time: i64,
    pub thread: u32,
    pub selected: Option<bool>,
    pub hops: Hops,
    /// By its own host's clock: from when to when it was being published.
    pub sending: (i64, i64),
    stamp: Option<i64>,
    /// It went through the middleware.
    is_sent: bool,
    /// By route.
    fates: SmallVec<[Fate; 16]>,
}

impl Message {
    pub fn new(
        publisher: u32,
        (time, own_time): (i64, i64),
        thread: u32,
        selected: Option<bool>,
        hops: Hops,
    ) -> Self {
        let sending = (own_time, i64::MAX);
        Self {
            publisher,
            time,
            thread,
            selected,
            hops,
            sending,
            stamp: None,
            is_sent: false,
            fates: SmallVec::new(),
        }
    }

    pub fn awaits_stamp(&self) -> bool {
        self.is_sent && self.stamp.is_none()
    }

    /// Whether it can be the message with this timestamp.
    fn fits(&self, stamp: i64) -> bool {
        let (begin, end) = self.sending;
        let was_sending =
            (begin.saturating_sub(SLACK_NS)..=end.saturating_add(SLACK_NS)).contains(&stamp);
        self.is_sent && self.stamp.map_or(was_sending, |own| own == stamp)
    }

    fn fate(&mut self, position: usize) -> &mut Fate {
        self.fates.resize(self.fates.len().max(position + 1), Fate::NotExpected);
        &mut self.fates[position]
    }
}

/// A topic, and a number that counts its messages.
pub(super) type MessageId = (u32, u64);

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    /// The number of the first of them.
    first: u64,
    routes: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Queues {
    pub routes: Vec<Route>,
    /// By topic.
    queues: Vec<Queue>,
    count: usize,
    route_numbers: HashMap<(u32, u32), u32>,
    by_stamp: HashMap<i64, SmallVec<[MessageId; 1]>>,
    /// The time of each one's last event, which the caller keeps up to date for [`add`](Self::add).
    pub last_events: HashMap<Process, i64>,
}

pub(super) type Tell<'a> = &'a mut dyn FnMut(Finding);

impl Queues {
    pub fn new(graph: &Graph) -> Self {
        let mut queues = Self::default();
        for (subscription, number) in graph.subscriptions.iter().zip(0..) {
            if let Some(topic) = subscription.topic {
                queues.route(topic, number);
            }
        }
        queues
    }

    fn queue(&mut self, topic: u32) -> &mut Queue {
        grown(&mut self.queues, topic)
    }

    pub fn route(&mut self, topic: u32, subscription: u32) -> u32 {
        if let Some(&route) = self.route_numbers.get(&(topic, subscription)) {
            return route;
        }
        let route = self.routes.len() as u32;
        let queue = self.queue(topic);
        let position = queue.routes.len();
        queue.routes.push(route);
        self.routes.push(Route {
            topic,
            subscription,
            position,
            next: 0,
            unmatched: VecDeque::new(),
            unheard: (0, 0),
        });
        self.route_numbers.insert((topic, subscription), route);
        route
    }

    pub fn has_routes(&mut self, topic: u32) -> bool {
        !self.queue(topic).routes.is_empty()
    }

    pub fn get(&mut self, (topic, number): MessageId) -> Option<&mut Message> {
        let queue = &mut self.queues[topic as usize];
        queue.messages.get_mut(number.checked_sub(queue.first)? as usize)
    }

    pub fn add(
        &mut self,
        topic: u32,
        message: Message,
        (graph, facts): (&Graph, &Facts),
        tell: Tell<'_>,
    ) -> MessageId {
        let now = message.time;
        loop {
            let most = if self.count < ALL { MANY } else { FEW };
            let messages = &self.queue(topic).messages;
            let is_settled = |fate: &Fate| matches!(fate, Fate::NotExpected | Fate::Taken);
            if messages.len() < FEW
                || (messages.len() < most && !messages[0].fates.iter().all(is_settled))
            {
                break;
            }
            self.retire(topic, Some(now), (graph, facts), tell);
        }
        self.count += 1;
        let queue = self.queue(topic);
        queue.messages.push_back(message);
        (topic, queue.first + queue.messages.len() as u64 - 1)
    }

    /// The message goes through the middleware, so every subscription should get it. Returns whether that is news.
    pub fn send(&mut self, id @ (topic, number): MessageId, graph: &Graph) -> bool {
        if self.get(id).is_none_or(|message| std::mem::replace(&mut message.is_sent, true)) {
            return false;
        }
        let Queue { messages, first, routes } = &mut self.queues[topic as usize];
        let message = &mut messages[(number - *first) as usize];
        for route in routes.iter().map(|&route| &self.routes[route as usize]) {
            let subscription = &graph.subscriptions[route.subscription as usize];
            if (subscription.since..subscription.until).contains(&message.time)
                && let fate @ Fate::NotExpected = message.fate(route.position)
            {
                *fate = Fate::Expected;
            }
        }
        true
    }

    pub fn stamp(&mut self, id: MessageId, stamp: i64) {
        if let Some(message) = self.get(id).filter(|message| message.stamp.is_none()) {
            message.stamp = Some(stamp);
            self.by_stamp.entry(stamp).or_default().push(id);
        }
    }

    /// Its thread has gone on to other work. A take may already have been seen, by a clock that is behind.
    pub fn close(&mut self, (topic, number): MessageId, own_time: i64, tell: Tell<'_>) {
        let Queue { messages, first, routes } = &mut self.queues[topic as usize];
        let Some(message) =
            number.checked_sub(*first).and_then(|index| messages.get_mut(index as usize))
        else {
            return;
        };
        message.sending.1 = own_time;
        for &number in routes.iter() {
            let route = &mut self.routes[number as usize];
            let earliest = message.stamp.unwrap_or(message.sending.0).saturating_sub(SLACK_NS);
            while route.unmatched.pop_front_if(|stamp| *stamp < earliest).is_some() {}
            if route.unmatched.pop_front_if(|stamp| message.fits(*stamp)).is_some() {
                *message.fate(route.position) = Fate::Taken;
                tell(Finding::Early { route: number });
            }
        }
    }

    /// The message that a subscription has taken, and whether that is a guess.
    pub fn find(
        &mut self,
        graph: &Graph,
        subscription: u32,
        stamp: i64,
    ) -> Option<(MessageId, bool)> {
        let own = graph.subscriptions[subscription as usize].topic;
        let stamped = self.by_stamp.get(&stamp).map_or(&[][..], |ids| ids);
        let is_possible = |(topic, _): &&MessageId| own.is_none() || !graph.is_named(*topic);
        let exact = stamped.iter().find(|(topic, _)| Some(*topic) == own);
        if let Some(&id) = exact.or_else(|| stamped.iter().find(is_possible)) {
            return Some((id, false));
        }
        let topic = own?;
        let route = self.route(topic, subscription);
        let Route { next, .. } = self.routes[route as usize];
        let Queue { messages, first, .. } = &self.queues[topic as usize];
        // Messages mostly arrive in order, so those before the last one taken hardly need a search.
        let from = (next.saturating_sub(*first) as usize).saturating_sub(FEW).min(messages.len());
        let index = if stamp == 0 {
            let depth = graph.subscriptions[subscription as usize].depth as usize;
            let kept = if depth == 0 { 0 } else { messages.len().saturating_sub(depth) };
            Some(kept.max(next.saturating_sub(*first) as usize))
                .filter(|&index| index < messages.len())
        } else {
            let end = messages
                .partition_point(|message| message.sending.0 <= stamp.saturating_add(SLACK_NS));
            // The times of several hosts are not in order.
            let near = (from.max(end.saturating_sub(FEW))..end)
                .chain(messages.len().saturating_sub(FEW)..messages.len());
            let distance = |index: &usize| {
                let (begin, end) = messages[*index].sending;
                (stamp.abs_diff(stamp.clamp(begin, end.max(begin))), stamp.abs_diff(begin))
            };
            near.filter(|&index| messages[index].fits(stamp)).min_by_key(distance)
        };
        Some(((topic, first + index? as u64), true))
    }

    pub fn note_unmatched(&mut self, route: u32, stamp: i64) {
        let unmatched = &mut self.routes[route as usize].unmatched;
        if unmatched.len() == MANY {
            unmatched.pop_front();
        }
        unmatched.push_back(stamp);
    }

    pub fn enqueue(&mut self, id: MessageId, route: u32) {
        let position = self.routes[route as usize].position;
        if let Some(message) = self.get(id) {
            *message.fate(position) = Fate::Queued;
        }
    }

    /// Returns whether it is the first copy that the subscription gets.
    pub fn take(
        &mut self,
        (_, number): MessageId,
        route: u32,
        is_queued: bool,
        now: i64,
        (graph, facts): (&Graph, &Facts),
    ) -> bool {
        let route = &mut self.routes[route as usize];
        let Queue { messages, first, .. } = &mut self.queues[route.topic as usize];
        let Some(index) = number.checked_sub(*first).map(|index| index as usize) else {
            return false;
        };
        let fate = messages[index].fate(route.position);
        if *fate == Fate::Taken || (*fate == Fate::Queued && !is_queued) {
            return false;
        }
        *fate = Fate::Taken;
        let process = graph.subscriptions[route.subscription as usize].process;
        for passed in
            messages.range_mut((route.next.saturating_sub(*first) as usize).min(index)..index)
        {
            let time = passed.time;
            if let fate @ (Fate::Expected | Fate::Queued) = passed.fate(route.position) {
                *fate = Fate::Passed(miss(process, time, now, facts));
            }
        }
        route.next = route.next.max(number + 1);
        true
    }

    /// Drops a topic's oldest message. `now` is `None` at the end of the trace.
    fn retire(
        &mut self,
        topic: u32,
        now: Option<i64>,
        (graph, facts): (&Graph, &Facts),
        tell: Tell<'_>,
    ) {
        let Queue { messages, first, routes } = &mut self.queues[topic as usize];
        let Some(message) = messages.pop_front() else { return };
        if let Some(stamp) = message.stamp
            && let Some(mut others) = self.by_stamp.remove(&stamp)
        {
            others.retain(|other| *other != (topic, *first));
            self.by_stamp.extend((!others.is_empty()).then_some((stamp, others)));
        }
        *first += 1;
        self.count -= 1;
        if message.selected == Some(false) {
            return;
        }
        for (&number, fate) in routes.iter().zip(message.fates) {
            let route = &mut self.routes[number as usize];
            let subscription = &graph.subscriptions[route.subscription as usize];
            let last_event =
                self.last_events.get(&subscription.process).copied().unwrap_or(i64::MIN);
            let may_be_queued =
                subscription.depth == 0 || (messages.len() as u64) < subscription.depth;
            let miss = match fate {
                Fate::NotExpected | Fate::Taken => continue,
                Fate::Passed(miss) => miss,
                _ => match miss(subscription.process, message.time, now.unwrap_or(i64::MAX), facts)
                {
                    Miss::NeverTaken if now.is_none() && may_be_queued => Miss::Pending,
                    Miss::NeverTaken if last_event < message.time => {
                        route.settle_unheard(number, last_event, tell);
                        route.unheard = (route.unheard.0 + 1, message.time);
                        continue;
                    }
                    miss => miss,
                },
            };
            tell(Finding::Missed { route: number, miss, count: 1 });
        }
    }

    pub fn finish(&mut self, graph: &Graph, facts: &Facts, tell: Tell<'_>) {
        for topic in 0..self.queues.len() {
            while !self.queues[topic].messages.is_empty() {
                self.retire(topic as u32, None, (graph, facts), tell);
            }
        }
        for (route, number) in self.routes.iter_mut().zip(0..) {
            let process = graph.subscriptions[route.subscription as usize].process;
            route.settle_unheard(
                number,
                self.last_events.get(&process).copied().unwrap_or(i64::MIN),
                tell,
            );
            tell(Finding::Missed { route: number, miss: Miss::Pending, count: route.unheard.0 });
        }
    }
}

impl Route {
    /// A process that has had an event since has not ended, and so has really left those messages.
    fn settle_unheard(&mut self, route: u32, last_event: i64, tell: Tell<'_>) {
        if self.unheard.0 > 0 && last_event >= self.unheard.1 {
            tell(Finding::Missed {
                route,
                miss: Miss::NeverTaken,
                count: std::mem::take(&mut self.unheard.0),
            });
        }
    }
}

fn miss(process: Process, published: i64, now: i64, facts: &Facts) -> Miss {
    match facts.losses.of_process(Topic::Own, process, published, now.max(published)) {
        Doubt::None => Miss::NeverTaken,
        _ => Miss::LostInTrace,
    }
}
