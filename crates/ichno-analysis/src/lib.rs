//! Answers questions about a trace, and says where lost events make an answer doubtful.
//!
//! **The caller** gives a [`Reader`](ichno_stream::Reader) and gets a report, which serializes as
//! the JSON that `docs/analysis.md` describes.
//!
//! **The library** only counts: `ichno-model` pairs the events and follows the threads. Memory does
//! not grow with the events.
//!
//! This crate is internal to ichno and has no stable API.

pub mod check;
mod clocks;
pub mod diff;
pub mod distribution;
mod error;
pub mod heat;
pub mod latency;
pub mod profile;
pub mod ros2;
pub mod sched;
mod thinned;
pub mod units;
pub mod why;

pub use error::Error;
