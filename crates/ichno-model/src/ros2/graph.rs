//! The nodes' publishers, subscriptions and callbacks, and what each handle stands for over time.

use foldhash::HashMap;
use ichno_stream::Reader;

use super::start_up::{Kind, Statement, Statements};
use crate::meaning::{Meaning, Process};

pub(super) const LOG: &str = "/rosout";

/// A publisher or a subscription.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub process: Process,
    /// With its namespace, and without the first slash. `None` without start-up events.
    pub node: Option<String>,
    pub topic: Option<u32>,
    /// Of its queue. It is 0 where that has no limit, or is not known.
    pub(super) depth: u64,
    pub(super) since: i64,
    /// No event ends it, so it lasts until its handle is used again.
    pub(super) until: i64,
    /// For a subscription. One of `rclpy` has none in the trace.
    pub callback: Option<u32>,
    /// The trace shows its queue within the process.
    pub(super) has_buffer: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallbackKind {
    Timer { period_ns: i64, created: i64 },
    Subscription(u32),
    Service,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Callback {
    pub process: Process,
    pub address: u64,
    pub node: Option<String>,
    pub kind: CallbackKind,
    /// Or the service's name.
    pub topic: Option<String>,
    pub symbol: Option<String>,
}

impl Callback {
    /// What starts it: a topic, a service, or a timer with its period.
    pub fn trigger(&self) -> String {
        let CallbackKind::Timer { period_ns, .. } = self.kind else {
            return self.topic.clone().unwrap_or_else(|| format!("{:#X}", self.address));
        };
        let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "µs")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| period_ns % size == 0).unwrap_or((1, "ns"));
        format!("timer {} {unit}", period_ns / size)
    }

    pub fn label(&self) -> String {
        self.node
            .as_ref()
            .map_or_else(|| self.trigger(), |node| format!("{node}: {}", self.trigger()))
    }
}

/// The kinds of handles that events at run time give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Handle {
    Callback,
    Publisher,
    RmwPublisher,
    RmwSubscription,
    /// The queue of a subscription within a process.
    Buffer,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub topics: Vec<String>,
    pub publishers: Vec<Endpoint>,
    pub subscriptions: Vec<Endpoint>,
    pub callbacks: Vec<Callback>,
    /// How many of the topics have names. The others stand for one unknown publisher each.
    pub named_topics: usize,
    /// Each index with the time from which it holds, in order.
    handles: HashMap<(Handle, Process, u64), Vec<(i64, u32)>>,
}

impl Graph {
    /// `None` unless the traces have events of ROS 2.
    pub(crate) fn read(reader: &Reader, meanings: &[Meaning]) -> Option<Self> {
        reader.catalog().classes().find(|(_, class)| class.name().starts_with("ros2:"))?;
        let statements = Statements::read(reader, meanings);
        let mut builder = Builder {
            statements: &statements,
            graph: Self::default(),
            topics: HashMap::default(),
            subscriptions: HashMap::default(),
        };
        for index in 0..statements.all.len() {
            builder.add_endpoint(index);
        }
        for index in 0..statements.all.len() {
            builder.add_callback_or_buffer(index);
        }
        Some(Self { named_topics: builder.graph.topics.len(), ..builder.graph })
    }

    #[inline]
    pub(super) fn find(
        &self,
        kind: Handle,
        process: Process,
        handle: u64,
        time: i64,
    ) -> Option<u32> {
        let uses = self.handles.get(&(kind, process, handle))?;
        Some(uses[..uses.partition_point(|(since, _)| *since <= time)].last()?.1)
    }

    #[inline]
    pub(crate) fn callback(&self, process: Process, address: u64, time: i64) -> Option<u32> {
        self.find(Handle::Callback, process, address, time)
    }

    /// As [`find`](Self::find), but a handle that no start-up event explains gets an entry without names.
    #[inline]
    pub(super) fn meet(&mut self, kind: Handle, process: Process, handle: u64, time: i64) -> u32 {
        self.find(kind, process, handle, time)
            .unwrap_or_else(|| self.add_unknown(kind, process, handle))
    }

    #[cold]
    fn add_unknown(&mut self, kind: Handle, process: Process, handle: u64) -> u32 {
        let mut endpoint = Endpoint {
            process,
            node: None,
            topic: None,
            depth: 0,
            since: i64::MIN,
            until: i64::MAX,
            callback: None,
            has_buffer: false,
        };
        let index = match kind {
            Handle::Callback => {
                let kind = CallbackKind::Unknown;
                push(
                    &mut self.callbacks,
                    Callback {
                        process,
                        address: handle,
                        node: None,
                        kind,
                        topic: None,
                        symbol: None,
                    },
                )
            }
            Handle::Publisher | Handle::RmwPublisher => {
                endpoint.topic = Some(push(&mut self.topics, format!("{handle:#X}")));
                push(&mut self.publishers, endpoint)
            }
            Handle::RmwSubscription | Handle::Buffer => push(&mut self.subscriptions, endpoint),
        };
        self.handles.entry((kind, process, handle)).or_default().insert(0, (i64::MIN, index));
        index
    }

    /// `rcl` logs through a copy of its publisher on the stack, whose address no start-up event has.
    pub(super) fn meet_logger(&mut self, process: Process, handle: u64, time: i64) {
        if self.find(Handle::Publisher, process, handle, time).is_some() {
            return;
        }
        let is_logger = |own: &&Endpoint| {
            own.process == process
                && own.topic.is_some_and(|topic| self.topics[topic as usize] == LOG)
        };
        let Some(first) = self.publishers.iter().position(|own| is_logger(&own)) else { return };
        let mut logger = first as u32;
        if self.publishers.iter().filter(is_logger).count() > 1 {
            // Nothing tells which of the process's nodes it is.
            let shared =
                self.publishers.iter().position(|own| is_logger(&own) && own.node.is_none());
            let nameless = Endpoint { node: None, ..self.publishers[first].clone() };
            logger = shared.map_or_else(|| push(&mut self.publishers, nameless), |own| own as u32);
        }
        self.handles
            .entry((Handle::Publisher, process, handle))
            .or_default()
            .insert(0, (i64::MIN, logger));
    }

    pub fn is_named(&self, topic: u32) -> bool {
        (topic as usize) < self.named_topics
    }

    /// By topic: one of its publishers, if all of them are on one host.
    pub(crate) fn sole_sources(&self, host_of: impl Fn(Process) -> usize) -> Vec<Option<Process>> {
        let mut sources = vec![None; self.topics.len()];
        for publisher in &self.publishers {
            if let Some(topic) = publisher.topic {
                let known: &mut Option<Process> =
                    sources[topic as usize].get_or_insert(Some(publisher.process));
                known.take_if(|first| host_of(*first) != host_of(publisher.process));
            }
        }
        sources.into_iter().map(Option::flatten).collect()
    }

    pub(crate) fn topic_taken(&self, process: Process, handle: u64, time: i64) -> Option<u32> {
        self.subscriptions[self.find(Handle::RmwSubscription, process, handle, time)? as usize]
            .topic
    }
}

fn push<T>(all: &mut Vec<T>, new: T) -> u32 {
    all.push(new);
    all.len() as u32 - 1
}

struct Builder<'a> {
    statements: &'a Statements,
    graph: Graph,
    topics: HashMap<&'a str, u32>,
    /// By the index of their statement.
    subscriptions: HashMap<usize, u32>,
}

impl Builder<'_> {
    fn bind(&mut self, kind: Handle, statement: &Statement, handle: u64, index: u32) {
        self.graph
            .handles
            .entry((kind, statement.process, handle))
            .or_default()
            .push((statement.time, index));
    }

    /// The name of the node whose handle is the second number of the statement at `index`.
    fn node(&self, index: usize) -> Option<String> {
        let Statement { numbers: [_, handle, ..], texts: [topic, _], .. } =
            &self.statements.all[index];
        // A node makes its log's publisher before it is announced itself.
        let found = if topic == LOG {
            self.statements.nearest(index, Kind::Node, *handle)
        } else {
            self.statements.before(index, Kind::Node, *handle)
        };
        let [name, namespace] = &self.statements.all[found?].texts;
        Some(format!("{namespace}/{name}").trim_start_matches('/').to_owned())
    }

    fn add_endpoint(&mut self, index: usize) {
        let statements = self.statements;
        let statement @ &Statement {
            kind,
            process,
            time,
            numbers: [handle, _, rmw_handle, depth],
            ..
        } = &statements.all[index];
        if !matches!(kind, Kind::Publisher | Kind::Subscription) {
            return;
        }
        let name = &statement.texts[0];
        let topic =
            *self.topics.entry(name).or_insert_with(|| push(&mut self.graph.topics, name.clone()));
        let until = statements
            .after(index, kind, handle)
            .map_or(i64::MAX, |reuse| statements.all[reuse].time);
        let endpoint = Endpoint {
            process,
            node: self.node(index),
            topic: Some(topic),
            depth,
            since: time,
            until,
            callback: None,
            has_buffer: false,
        };
        if kind == Kind::Publisher {
            let publisher = push(&mut self.graph.publishers, endpoint);
            self.bind(Handle::Publisher, statement, handle, publisher);
            self.bind(Handle::RmwPublisher, statement, rmw_handle, publisher);
        } else {
            let subscription = push(&mut self.graph.subscriptions, endpoint);
            self.bind(Handle::RmwSubscription, statement, rmw_handle, subscription);
            self.subscriptions.insert(index, subscription);
        }
    }

    /// The subscription whose C++ object is the second number of the statement at `index`.
    fn subscription(&self, index: usize) -> Option<u32> {
        let statements = self.statements;
        let object = statements.nearest(
            index,
            Kind::SubscriptionObject,
            statements.all[index].numbers[1],
        )?;
        let own =
            statements.before(object, Kind::Subscription, statements.all[object].numbers[1])?;
        self.subscriptions.get(&own).copied()
    }

    fn add_callback_or_buffer(&mut self, index: usize) {
        let statements = self.statements;
        let statement @ &Statement { process, numbers: [address, owner, ..], .. } =
            &statements.all[index];
        let symbol =
            statements.sequel(index, Kind::Symbol).map(|own| statements.all[own].texts[0].clone());
        let mut callback = Callback {
            process,
            address,
            node: None,
            kind: CallbackKind::Unknown,
            topic: None,
            symbol,
        };
        match statement.kind {
            Kind::TimerCallback => {
                if let Some(timer) = statements.before(index, Kind::Timer, owner) {
                    let Statement { time, numbers: [_, period, ..], .. } = statements.all[timer];
                    callback.kind = CallbackKind::Timer { period_ns: period as i64, created: time };
                    callback.node =
                        statements.sequel(timer, Kind::TimerNode).and_then(|link| self.node(link));
                }
            }
            Kind::ServiceCallback => {
                callback.kind = CallbackKind::Service;
                if let Some(service) = statements.before(index, Kind::Service, owner) {
                    callback.node = self.node(service);
                    callback.topic = Some(statements.all[service].texts[0].clone());
                }
            }
            Kind::SubscriptionCallback => {
                if let Some(number) = self.subscription(index) {
                    let subscription = &mut self.graph.subscriptions[number as usize];
                    // Messages from within the process go to a copy of the callback, at another address.
                    if let Some(first) = subscription.callback {
                        return self.bind(Handle::Callback, statement, address, first);
                    }
                    subscription.callback = Some(self.graph.callbacks.len() as u32);
                    callback.kind = CallbackKind::Subscription(number);
                    callback.node = subscription.node.clone();
                    callback.topic =
                        subscription.topic.map(|topic| self.graph.topics[topic as usize].clone());
                }
            }
            Kind::Buffer => {
                let owner = statements.after(index, Kind::BufferOwner, owner);
                if let Some(subscription) = owner.and_then(|owner| self.subscription(owner)) {
                    self.graph.subscriptions[subscription as usize].has_buffer = true;
                    self.bind(Handle::Buffer, statement, address, subscription);
                }
                return;
            }
            _ => return,
        }
        let number = push(&mut self.graph.callbacks, callback);
        self.bind(Handle::Callback, statement, address, number);
    }
}
