//! The answers, which serialize as the JSON that `docs/why.md` describes.

use ichno_model::causes::Inversion;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Runnable,
    Blocked,
    Interrupted,
    Unknown,
}

/// The five times add up to the whole, and so do the causes. A time is `None` where the trace does
/// not record it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Why {
    pub running_ns: Option<u128>,
    pub runnable_ns: Option<u128>,
    pub blocked_ns: Option<u128>,
    pub interrupted_ns: Option<u128>,
    pub unknown_ns: u128,
    /// The greatest first.
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub state: State,
    pub ns: u128,
    pub by: Option<By>,
    pub syscall: Option<String>,
    /// The innermost function comes first.
    pub stack: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waker_stack: Option<Vec<String>>,
    /// Its time is an estimate, from so many samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u64>,
    /// For a waker's wait for a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_inversion: Option<Inversion>,
    /// What the waker did during this wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub meanwhile: Vec<Cause>,
    /// The innermost functions of the stack that are the program's own, if it has any.
    #[serde(skip)]
    pub own_functions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Thread,
    /// A thread that the trace does not follow.
    Outsider,
    Idle,
    Interrupt,
    Quota,
    PageFaults,
}

#[derive(Clone, Debug, Serialize)]
pub struct By {
    /// Only a thread has one.
    pub tid: Option<u32>,
    pub name: String,
    pub kind: Kind,
}

/// Some of a group's intervals.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub count: u64,
    pub total_ns: u128,
    #[serde(flatten)]
    pub why: Why,
}

#[derive(Clone, Debug, Serialize)]
pub struct GroupWhy {
    #[serde(flatten)]
    pub whole: Why,
    /// The slowest 1%, and those about as long as the median. They need two intervals.
    pub slowest: Option<Part>,
    pub typical: Option<Part>,
    /// What differs between those two, in a sentence.
    pub summary: Option<String>,
    #[serde(skip)]
    pub rows: Vec<Row>,
}

/// One cause in words, with its mean time in an interval.
#[derive(Clone, Debug)]
pub struct Row {
    pub text: String,
    /// The start of that text, without what the wakers did.
    pub cause: String,
    pub mean_ns: u128,
    pub typical_ns: u128,
    pub slowest_ns: u128,
}
