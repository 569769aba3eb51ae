//! One thing that is wrong with a trace.

use ichno_stream::Window;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub stream: String,
    /// Of events or packets, as the kind says; `None` where nobody knows.
    pub count: Option<u64>,
    pub possible: Window,
    pub likely: Window,
    pub message: String,
    /// For a wrong clock: the first of the events, and how many wraps early they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Suspect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wraps: Option<i64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suspect {
    pub time_ns: i64,
    pub name: String,
    /// Its time, less the reading's.
    pub off_by_ns: i128,
}
