//! Follows a message through the callbacks that publish the next ones.

use std::iter::successors;
use std::sync::Arc;

use foldhash::HashMap;
use ichno_stream::nearest;
use smallvec::SmallVec;

use super::graph::{Endpoint, Graph, LOG};
use crate::error::Error;
use crate::losses::Doubt;
use crate::meaning::Process;

/// A chain that is found, and not asked for, begins anew after so many topics.
const TOPICS: u16 = 32;
/// Any callback may log or set a parameter, which is no part of its work.
const HOUSEKEEPING: [&str; 2] = [LOG, "/parameter_events"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Publisher(u32),
    Subscription(u32),
}

/// The stages through which messages have gone, as the last one and the path before it.
#[derive(Clone, Debug)]
pub struct Path {
    pub before: Option<u32>,
    pub stage: Stage,
    /// The index of the chain that the user has asked for.
    pub asked: Option<usize>,
    topics: u16,
    /// A longer path begins with it.
    pub goes_on: bool,
}

/// When one message's line of descent reached the end of a path.
#[derive(Debug)]
pub struct Hop {
    pub before: Option<Arc<Hop>>,
    pub path: u32,
    pub time: i64,
    pub thread: u32,
    /// The link from the hop before it is a guess.
    pub is_guess: bool,
    /// Of all its links.
    pub doubt: Doubt,
}

/// One for each chain that a message is part of.
pub(super) type Hops = SmallVec<[Arc<Hop>; 1]>;

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub time: i64,
    pub thread: u32,
    pub is_guess: bool,
    pub doubt: Doubt,
}

pub struct Chains {
    pub paths: Vec<Path>,
    /// A path was needed beyond the limit.
    pub is_full: bool,
    /// The topics of each. Without any, all chains are found.
    asked: Vec<Vec<u32>>,
    numbers: HashMap<(Option<u32>, Option<usize>, Stage), u32>,
    /// By chain, its count of topics so far, and node: the last message taken that nothing has followed.
    stored: HashMap<(usize, u16, u32), Arc<Hop>>,
    /// By publisher and by subscription. Those without names go by their process.
    nodes: HashMap<Stage, u32>,
    node_numbers: HashMap<(Process, Option<String>), u32>,
}

impl Chains {
    pub const PATHS: usize = 1 << 14;

    pub(super) fn new(graph: &Graph, asked: &[Vec<String>]) -> Result<Self, Error> {
        let topic = |typed: &String| {
            let name = typed.trim().trim_start_matches('/');
            let found = graph.topics.iter().position(|topic| topic.trim_start_matches('/') == name);
            found.map(|topic| topic as u32).ok_or_else(|| Error::NoTopic {
                topic: typed.clone(),
                nearest: nearest(typed, &Vec::from_iter(graph.topics.iter().map(String::as_str))),
            })
        };
        Ok(Self {
            paths: Vec::new(),
            is_full: false,
            asked: asked
                .iter()
                .map(|chain| chain.iter().map(topic).collect())
                .collect::<Result<_, _>>()?,
            numbers: HashMap::default(),
            stored: HashMap::default(),
            nodes: HashMap::default(),
            node_numbers: HashMap::default(),
        })
    }

    /// From the last stage to the first.
    pub fn stages(&self, path: u32) -> impl Iterator<Item = Stage> {
        let paths = successors(Some(path), |&path| self.paths[path as usize].before);
        paths.map(|path| self.paths[path as usize].stage)
    }

    fn node(&mut self, stage: Stage, endpoint: &Endpoint) -> u32 {
        *self.nodes.entry(stage).or_insert_with(|| {
            let next = self.node_numbers.len() as u32;
            *self.node_numbers.entry((endpoint.process, endpoint.node.clone())).or_insert(next)
        })
    }

    fn extend(
        &mut self,
        before: Option<Arc<Hop>>,
        asked: Option<usize>,
        stage: Stage,
        link: Link,
    ) -> Option<Arc<Hop>> {
        let earlier = before.as_ref().map(|hop| hop.path);
        let path = match self.numbers.get(&(earlier, asked, stage)) {
            Some(&path) => path,
            None => self.add_path(earlier, asked, stage)?,
        };
        let Link { time, thread, is_guess, doubt } = link;
        let doubt = before.as_ref().map_or(Doubt::None, |hop| hop.doubt.max(doubt));
        Some(Arc::new(Hop {
            is_guess: is_guess && before.is_some(),
            before,
            path,
            time,
            thread,
            doubt,
        }))
    }

    #[cold]
    fn add_path(&mut self, before: Option<u32>, asked: Option<usize>, stage: Stage) -> Option<u32> {
        self.is_full = self.paths.len() == Self::PATHS;
        if self.is_full {
            return None;
        }
        let mut topics = u16::from(matches!(stage, Stage::Publisher(_)));
        if let Some(before) = before.map(|before| &mut self.paths[before as usize]) {
            before.goes_on = true;
            topics += before.topics;
        }
        self.numbers.insert((before, asked, stage), self.paths.len() as u32);
        self.paths.push(Path { before, stage, asked, topics, goes_on: false });
        Some(self.paths.len() as u32 - 1)
    }

    /// A message is published, by a callback that has the hops `running`. `since` gives the doubt on the time from a hop.
    pub(super) fn publish(
        &mut self,
        graph: &Graph,
        publisher: u32,
        running: &[Arc<Hop>],
        link: Link,
        since: impl Fn(&Hop) -> Doubt,
    ) -> Hops {
        let stage = Stage::Publisher(publisher);
        let endpoint = &graph.publishers[publisher as usize];
        let topic = endpoint.topic.unwrap_or_default();
        let after = |hop: &Option<Arc<Hop>>| Link {
            doubt: hop.as_deref().map_or(Doubt::None, &since),
            ..link
        };
        let mut hops = Hops::new();
        if self.asked.is_empty() && !HOUSEKEEPING.contains(&&*graph.topics[topic as usize]) {
            let is_new = |hop: &&Arc<Hop>| {
                let is_own = |own| matches!(own, Stage::Publisher(own) if graph.publishers[own as usize].topic == endpoint.topic);
                self.paths[hop.path as usize].topics < TOPICS && !self.stages(hop.path).any(is_own)
            };
            let before = running.first().filter(is_new).cloned();
            let link = after(&before);
            hops.extend(self.extend(before, None, stage, link));
        }
        for chain in 0..self.asked.len() {
            for position in 0..self.asked[chain].len() as u16 {
                if self.asked[chain][usize::from(position)] != topic {
                    continue;
                }
                let is_due = |hop: &&Arc<Hop>| {
                    let path = &self.paths[hop.path as usize];
                    (path.asked, path.topics) == (Some(chain), position)
                };
                let direct = running.iter().find(is_due).cloned();
                let node = self.node(stage, endpoint);
                let is_guess = direct.is_none();
                let stored = self.stored.remove(&(chain, position, node));
                let before = direct.or(stored);
                if before.is_some() || position == 0 {
                    let link = Link { is_guess, ..after(&before) };
                    hops.extend(self.extend(before, Some(chain), stage, link));
                }
            }
        }
        hops
    }

    /// A message with these hops reaches a subscription.
    pub(super) fn receive(
        &mut self,
        graph: &Graph,
        subscription: u32,
        hops: Hops,
        link: Link,
    ) -> Hops {
        let stage = Stage::Subscription(subscription);
        let mut longer = Hops::new();
        for hop in hops {
            let Path { asked, topics, .. } = self.paths[hop.path as usize];
            let Some(hop) = self.extend(Some(hop), asked, stage, link) else { continue };
            if let Some(chain) = asked {
                let node = self.node(stage, &graph.subscriptions[subscription as usize]);
                self.stored.insert((chain, topics, node), hop.clone());
            }
            longer.push(hop);
        }
        longer
    }

    /// Whether the path is a whole chain, as far as is known by now.
    pub fn is_whole(&self, path: u32) -> bool {
        let Path { asked, topics, goes_on, .. } = self.paths[path as usize];
        asked.map_or(topics > 1 && !goes_on, |chain| usize::from(topics) == self.asked[chain].len())
    }
}
