//! Follows what each of ROS 2's threads is doing: publishing, taking, or running a callback.

use foldhash::HashMap;

use super::chains::{Chains, Hop, Hops, Link};
use super::events::{Event, Kind};
use super::executors::Executor;
use super::finding::{Arrival, Finding, Work};
use super::graph::{CallbackKind, Graph, Handle};
use super::queues::{Message, MessageId, Queues, Route, Tell};
use super::timers::{Firing, Schedule};
use crate::entities::grown;
use crate::error::Error;
use crate::losses::{Doubt, Topic};
use crate::meaning::Process;
use crate::observer::Facts;
use crate::step::{Step, both};

#[derive(Default)]
struct Thread {
    /// When `rclcpp` began the publishing that is under way: by the trace's clock, and by the host's.
    publish_began: Option<(i64, i64)>,
    sending: Option<(MessageId, i64)>,
    /// The message whose callback comes next, and when it was taken.
    taken: Option<(Arrival, Hops, i64)>,
    /// Of the message whose callback is running.
    running: Hops,
    executor: Executor,
    /// Its process and the time of its last event.
    last: Option<(Process, i64)>,
    /// That event is not yet among the queues' last ones.
    is_active: bool,
}

/// The model must keep its threads.
pub struct Flows {
    /// It gains an entry for each handle that no start-up event explains.
    pub graph: Graph,
    pub chains: Chains,
    queues: Queues,
    threads: Vec<Thread>,
    active: Vec<u32>,
    /// By callback.
    schedules: HashMap<u32, Option<Schedule>>,
    /// By subscription, and by index in its queue within the process.
    slots: HashMap<(u32, u64), MessageId>,
}

/// What lost events mean for the step's thread, from an earlier time to the step.
#[inline]
fn doubt_since(begin: i64, step: &Step, facts: &Facts) -> Doubt {
    facts.doubt(Topic::Own, step.thread, begin, step.time)
}

impl Flows {
    /// Each of `chains` is a list of topics. Without any, chains are found.
    pub fn new(graph: &Graph, chains: &[Vec<String>]) -> Result<Self, Error> {
        Ok(Self {
            chains: Chains::new(graph, chains)?,
            queues: Queues::new(graph),
            graph: graph.clone(),
            threads: Vec::new(),
            active: Vec::new(),
            schedules: HashMap::default(),
            slots: HashMap::default(),
        })
    }

    pub fn routes(&self) -> &[Route] {
        &self.queues.routes
    }

    /// The callback that the event begins or ends.
    #[inline]
    pub fn callback(&mut self, event: &Event, time: i64) -> Option<u32> {
        matches!(event.kind, Kind::CallbackStart | Kind::CallbackEnd)
            .then(|| self.graph.meet(Handle::Callback, event.process, event.handle, time))
    }

    #[inline]
    pub fn step(&mut self, event: &Event, step: &Step, facts: &Facts, tell: Tell<'_>) {
        let kind = event.kind;
        if kind == Kind::Other {
            return;
        }
        let thread = grown(&mut self.threads, step.thread);
        thread.last = Some((event.process, step.time));
        if !std::mem::replace(&mut thread.is_active, true) {
            self.active.push(step.thread);
        }
        if let Some((work, since)) = thread.executor.pass(kind, step.time) {
            let is_lost = doubt_since(since, step, facts).sets_aside();
            tell(Finding::Executor { work: if is_lost { Work::Unknown } else { work }, since });
        }
        match kind {
            Kind::PublishBegins => thread.publish_began = Some((step.time, event.own_time)),
            Kind::Publish => {
                if thread.publish_began.is_none() {
                    self.graph.meet_logger(event.process, event.handle, step.time);
                }
                self.publish(Handle::Publisher, event, step, facts, tell);
            }
            Kind::IntraPublish => self.begin_message(Handle::Publisher, event, step, facts, tell),
            Kind::RmwPublish | Kind::Write => self.write(event, step, facts, tell),
            Kind::Enqueue => self.enqueue(event, step, facts),
            _ => {
                thread.publish_began = None;
                let taken = thread.taken.take();
                self.end_message(event, step, tell);
                match kind {
                    Kind::Take | Kind::Dequeue => self.take(event, step, facts, tell),
                    Kind::CallbackStart => self.begin_callback(event, taken, step, facts, tell),
                    Kind::CallbackEnd => self.end_callback(step, facts, tell),
                    _ => self.threads[step.thread as usize].running.clear(),
                }
            }
        }
    }

    /// The message that the thread is publishing, unless events may have been lost since it began.
    fn sending(&self, step: &Step, facts: &Facts) -> Option<MessageId> {
        let (id, since) = self.threads[step.thread as usize].sending?;
        (!doubt_since(since, step, facts).sets_aside()).then_some(id)
    }

    #[inline]
    fn end_message(&mut self, event: &Event, step: &Step, tell: Tell<'_>) {
        if let Some((id, _)) = self.threads[step.thread as usize].sending.take() {
            self.queues.close(id, event.own_time, tell);
        }
    }

    fn note_last_events(&mut self) {
        for thread in self.active.drain(..) {
            let thread = &mut self.threads[thread as usize];
            thread.is_active = false;
            if let Some((process, time)) = thread.last {
                let last = self.queues.last_events.entry(process).or_insert(time);
                *last = time.max(*last);
            }
        }
    }

    fn begin_message(
        &mut self,
        handle: Handle,
        event: &Event,
        step: &Step,
        facts: &Facts,
        tell: Tell<'_>,
    ) {
        self.end_message(event, step, tell);
        self.note_last_events();
        let publisher = self.graph.meet(handle, event.process, event.handle, step.time);
        let topic = self.graph.publishers[publisher as usize].topic.unwrap_or_default();
        let thread = &mut self.threads[step.thread as usize];
        let began = thread
            .publish_began
            .take()
            .filter(|(time, _)| !doubt_since(*time, step, facts).sets_aside());
        let times @ (time, _) = began.unwrap_or((step.time, event.own_time));
        let link = Link { time, thread: step.thread, is_guess: false, doubt: Doubt::None };
        let since =
            |hop: &Hop| facts.losses.of_process(Topic::Own, event.process, hop.time, step.time);
        let hops = self.chains.publish(&self.graph, publisher, &thread.running, link, since);
        if !self.queues.has_routes(topic) {
            self.tell_chains(&hops, tell);
        }
        tell(Finding::Published { publisher, time });
        let message = Message::new(publisher, times, step.thread, step.selected, hops);
        let id = self.queues.add(topic, message, (&self.graph, facts), tell);
        self.threads[step.thread as usize].sending = Some((id, step.time));
    }

    /// One call can publish within the process first, and then through the middleware.
    fn publish(
        &mut self,
        handle: Handle,
        event: &Event,
        step: &Step,
        facts: &Facts,
        tell: Tell<'_>,
    ) {
        let publisher = self.graph.meet(handle, event.process, event.handle, step.time);
        if let Some(id) = self.sending(step, facts)
            && self.queues.get(id).is_some_and(|message| message.publisher == publisher)
            && self.queues.send(id, &self.graph)
        {
            self.threads[step.thread as usize].publish_began = None;
            return;
        }
        self.begin_message(handle, event, step, facts, tell);
        if let Some((id, _)) = self.threads[step.thread as usize].sending {
            self.queues.send(id, &self.graph);
        }
    }

    fn write(&mut self, event: &Event, step: &Step, facts: &Facts, tell: Tell<'_>) {
        let open = self.sending(step, facts).and_then(|id| self.queues.get(id));
        let announced =
            open.filter(|message| message.awaits_stamp()).map(|message| message.publisher);
        // Not every message passes `rcl_publish`, and the middleware also has publishers of its own.
        if event.handle != 0 {
            let own = self.graph.find(Handle::RmwPublisher, event.process, event.handle, step.time);
            let topic = |publisher: Option<u32>| self.graph.publishers[publisher? as usize].topic;
            let is_unnamed = topic(announced).is_some_and(|topic| !self.graph.is_named(topic));
            if own.is_some() && topic(own) != topic(announced) && !is_unnamed {
                self.publish(Handle::RmwPublisher, event, step, facts, tell);
            } else if announced.is_none() {
                return;
            }
        }
        if let Some(id) = self.sending(step, facts).filter(|_| event.value != 0) {
            self.queues.stamp(id, event.value as i64);
        }
    }

    fn enqueue(&mut self, event: &Event, step: &Step, facts: &Facts) {
        let subscription = self.graph.meet(Handle::Buffer, event.process, event.handle, step.time);
        self.slots.remove(&(subscription, event.value));
        if let Some(id @ (topic, _)) = self.sending(step, facts) {
            let route = self.queues.route(topic, subscription);
            self.queues.enqueue(id, route);
            self.slots.insert((subscription, event.value), id);
        }
    }

    fn take(&mut self, event: &Event, step: &Step, facts: &Facts, tell: Tell<'_>) {
        let is_queued = event.kind == Kind::Dequeue;
        let handle = if is_queued { Handle::Buffer } else { Handle::RmwSubscription };
        let subscription = self.graph.meet(handle, event.process, event.handle, step.time);
        let found = if is_queued {
            self.slots.remove(&(subscription, event.value)).map(|id| (id, false))
        } else {
            self.queues.find(&self.graph, subscription, event.value as i64)
        };
        let own = &self.graph.subscriptions[subscription as usize];
        // A subscription can get a message that was kept from before its time, and that is no latency.
        let found = found.filter(|(id, _)| {
            self.queues.get(*id).is_some_and(|message| message.time >= own.since)
        });
        let Some((id, is_guess)) = found else {
            let route = own.topic.map(|topic| self.queues.route(topic, subscription));
            if let Some(route) = route.filter(|_| !is_queued) {
                self.queues.note_unmatched(route, event.value as i64);
            }
            return tell(Finding::Unmatched { route });
        };
        let route = self.queues.route(id.0, subscription);
        if !self.queues.take(id, route, is_queued, step.time, (&self.graph, facts)) {
            return;
        }
        let Some(message) = self.queues.get(id) else { return };
        // A timestamp names its message whatever was lost, but a guess or a queue's index does not.
        let doubt = if is_guess || is_queued {
            facts.losses.of_anyone(Topic::Own, message.time, step.time)
        } else {
            Doubt::None
        };
        let arrival = Arrival {
            route,
            published: message.time,
            sender: message.thread,
            is_guess,
            is_selected: both(message.selected, step.selected),
            doubt,
        };
        let hops = message.hops.clone();
        tell(Finding::Taken(arrival));
        if own.callback.is_none() && own.topic.is_some() {
            let link = Link { time: step.time, thread: step.thread, is_guess, doubt };
            let hops = self.chains.receive(&self.graph, subscription, hops, link);
            self.tell_chains(&hops, tell);
            self.threads[step.thread as usize].taken = Some((arrival, Hops::new(), step.time));
        } else {
            self.threads[step.thread as usize].taken = Some((arrival, hops, step.time));
        }
    }

    fn begin_callback(
        &mut self,
        event: &Event,
        taken: Option<(Arrival, Hops, i64)>,
        step: &Step,
        facts: &Facts,
        tell: Tell<'_>,
    ) {
        let callback = self.graph.meet(Handle::Callback, event.process, event.handle, step.time);
        self.threads[step.thread as usize].running.clear();
        let own = match self.graph.callbacks[callback as usize].kind {
            CallbackKind::Timer { period_ns, created } => {
                return self.fire(callback, (created, period_ns), event, step, facts, tell);
            }
            CallbackKind::Service => return,
            CallbackKind::Subscription(own) => Some(own),
            CallbackKind::Unknown => None,
        };
        let Some((mut arrival, hops, time)) = taken else {
            // Humble has no events for messages within a process.
            if let Some(own) = own.filter(|_| event.value != 0)
                && !self.graph.subscriptions[own as usize].has_buffer
            {
                let topic = self.graph.subscriptions[own as usize].topic;
                tell(Finding::Unmatched {
                    route: topic.map(|topic| self.queues.route(topic, own)),
                });
            }
            return;
        };
        let subscription = self.queues.routes[arrival.route as usize].subscription;
        if own.is_some_and(|own| own != subscription) {
            return;
        }
        arrival.doubt = arrival.doubt.max(doubt_since(time, step, facts));
        tell(Finding::Delivered(arrival));
        let link = Link {
            time: step.time,
            thread: step.thread,
            is_guess: arrival.is_guess,
            doubt: arrival.doubt,
        };
        self.threads[step.thread as usize].running =
            self.chains.receive(&self.graph, subscription, hops, link);
    }

    fn fire(
        &mut self,
        callback: u32,
        (created, period): (i64, i64),
        event: &Event,
        step: &Step,
        facts: &Facts,
        tell: Tell<'_>,
    ) {
        let Some(schedule) =
            self.schedules.entry(callback).or_insert_with(|| Schedule::new(created, period))
        else {
            return;
        };
        let last = schedule.last.map_or(created, |(time, _)| time);
        match schedule.fire(step.time) {
            Firing::Due { time: due, missed } => {
                let doubt = facts.losses.of_process(Topic::Own, event.process, last, step.time);
                tell(Finding::Fired { callback, due, missed, doubt });
            }
            Firing::Early => tell(Finding::FiredEarly { callback }),
            Firing::Unknown => {}
        }
    }

    fn end_callback(&mut self, step: &Step, facts: &Facts, tell: Tell<'_>) {
        for hop in std::mem::take(&mut self.threads[step.thread as usize].running) {
            if self.chains.is_whole(hop.path) {
                let doubt = hop.doubt.max(doubt_since(hop.time, step, facts));
                tell(Finding::Chain { hop, end: step.time, doubt });
            }
        }
    }

    /// For the chains that end at these hops themselves, with no callback after them.
    fn tell_chains(&self, hops: &Hops, tell: Tell<'_>) {
        for hop in hops.iter().filter(|hop| self.chains.is_whole(hop.path)) {
            tell(Finding::Chain { hop: hop.clone(), end: hop.time, doubt: hop.doubt });
        }
    }

    /// Settles the messages that have not been taken.
    pub fn finish(&mut self, facts: &Facts, tell: Tell<'_>) {
        self.note_last_events();
        self.queues.finish(&self.graph, facts, tell);
    }
}
