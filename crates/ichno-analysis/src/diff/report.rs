//! The answers, which serialize as the JSON that `docs/diff.md` describes.

use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Debug, Serialize)]
pub struct Report {
    pub before_runs: usize,
    pub after_runs: usize,
    /// What so few runs cannot show.
    pub caveat: Option<String>,
    /// In the order of their verdicts, and then the surest change first.
    pub groups: Vec<Group>,
    /// What the parts of `shown` are called.
    #[serde(skip)]
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Slower,
    Faster,
    New,
    Gone,
    Unclear,
    Same,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub key: Map<String, Value>,
    #[serde(skip)]
    pub shown: Vec<String>,
    pub before: Option<Side>,
    pub after: Option<Side>,
    pub verdict: Verdict,
    /// Of each statistic that both sides have enough values for.
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
}

impl Group {
    /// Whether it is surely slower, and by more than this share.
    pub fn is_slower_than(&self, share: f64) -> bool {
        self.changes.iter().any(|change| change.low > 0.0 && change.change > share)
    }
}

/// A profile has the keys that begin with `self`, and durations have the others.
#[derive(Debug, Default, Serialize)]
pub struct Side {
    /// Those in which it occurs.
    pub runs: usize,
    pub count: u64,
    pub set_aside: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_interval_ns: Option<[u64; 2]>,
    pub mean_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p50_interval_ns: Option<[u64; 2]>,
    pub p90_ns: Option<u64>,
    pub p90_interval_ns: Option<[u64; 2]>,
    pub p99_ns: Option<u64>,
    pub p99_interval_ns: Option<[u64; 2]>,
    pub max_ns: Option<u64>,
}

/// Shares of the value before, so that 0.2 is 20% slower. The bounds of all groups hold together.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub statistic: &'static str,
    pub change: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Serialize)]
pub struct Why {
    /// To the mean duration.
    pub added_ns: i128,
    pub summary: String,
    /// The one that has changed most in that direction comes first.
    pub causes: Vec<Cause>,
}

/// With its mean time in an interval.
#[derive(Debug, Serialize)]
pub struct Cause {
    pub cause: String,
    pub before_ns: u128,
    pub after_ns: u128,
}
