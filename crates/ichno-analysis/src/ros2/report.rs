//! The answers, which serialize as the JSON that `docs/ros2.md` describes.

use ichno_model::sync::Correction;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::distribution::Summary;
use crate::why::GroupWhy;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The one with the longest call first.
    pub callbacks: Vec<Callback>,
    /// By topic.
    pub messages: Vec<Messages>,
    pub chains: Vec<Chain>,
    pub executors: Vec<Executor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_error_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_recorded: Option<Vec<&'static str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sync: Vec<Correction>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Owner {
    /// `None` without its start-up events.
    pub node: Option<String>,
    pub pid: Option<u32>,
    /// Where traces of several hosts are open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

impl Owner {
    /// For people.
    pub fn name(&self) -> String {
        let process = || self.pid.map_or("-".to_owned(), |pid| format!("process {pid}"));
        let host = self.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        self.node.clone().unwrap_or_else(process) + &host
    }
}

/// Durations with their causes, if those were asked for.
#[derive(Debug, Serialize)]
pub struct Timed {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<GroupWhy>,
}

#[derive(Debug, Serialize)]
pub struct Callback {
    #[serde(flatten)]
    pub owner: Owner,
    pub kind: &'static str,
    /// Or the service's name.
    pub topic: Option<String>,
    pub timer_period_ns: Option<i64>,
    pub symbol: Option<String>,
    pub address: u64,
    /// What tells it from the others in any run of the same programs.
    pub key: Map<String, Value>,
    /// Its topic, its timer or its address, in words.
    #[serde(skip)]
    pub trigger: String,
    #[serde(flatten)]
    pub duration: Timed,
    /// From one beginning to the next.
    pub period: Summary,
    /// The standard deviation of that.
    pub jitter_ns: Option<u64>,
    pub lateness: Option<Lateness>,
}

#[derive(Debug, Serialize)]
pub struct Lateness {
    #[serde(flatten)]
    pub timed: Timed,
    pub missed_periods: u64,
    /// The firings before they were due, which are left out.
    pub early: u64,
}

#[derive(Debug, Serialize)]
pub struct Messages {
    pub topic: String,
    pub published: u64,
    pub rate_hz: Option<f64>,
    pub publishers: Vec<Publisher>,
    pub subscribers: Vec<Subscriber>,
}

#[derive(Debug, Serialize)]
pub struct Publisher {
    #[serde(flatten)]
    pub owner: Owner,
    pub published: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    WithinProcess,
    BetweenProcesses,
    BetweenHosts,
}

#[derive(Debug, Serialize)]
pub struct Subscriber {
    #[serde(flatten)]
    pub owner: Owner,
    /// The farthest that one of its messages came.
    pub reach: Option<Reach>,
    pub taken: u64,
    /// Of `taken`.
    pub guessed: u64,
    pub never_taken: u64,
    pub lost_in_trace: u64,
    pub pending: u64,
    /// Further takes, of no known message, and of one that the clocks put after them.
    pub without_publish: u64,
    pub before_publish: u64,
    /// From the publishing.
    pub to_take: Summary,
    pub to_callback: Timed,
}

impl Subscriber {
    /// Up to its callback, or to the take if the trace shows no callback.
    pub fn latency(&self) -> &Summary {
        Some(&self.to_callback.summary).filter(|summary| summary.count > 0).unwrap_or(&self.to_take)
    }
}

#[derive(Debug, Serialize)]
pub struct Chain {
    pub topics: Vec<String>,
    /// One more than the topics, where the last has a subscriber.
    pub nodes: Vec<Option<String>>,
    /// Of `count`: those with a link that is a guess.
    pub guessed: u64,
    /// Their totals add up to the chain's.
    pub links: Vec<Link>,
    #[serde(flatten)]
    pub latency: Timed,
}

#[derive(Debug, Serialize)]
pub struct Link {
    /// `topic` is from a publishing to its callback, and `node` from there to the next or to the callback's end.
    pub kind: &'static str,
    pub name: Option<String>,
    pub total_ns: u128,
    pub max_ns: u64,
    pub guessed: u64,
}

#[derive(Debug, Serialize)]
pub struct Executor {
    pub thread: String,
    pub tid: Option<u32>,
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Those whose callbacks it has run.
    pub nodes: Vec<String>,
    pub waiting_ns: u64,
    pub choosing_ns: u64,
    pub running_ns: u64,
    /// Across a likely loss.
    pub unknown_ns: u64,
}
