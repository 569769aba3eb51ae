//! Answers questions about a trace, and says where lost events make an answer doubtful.
//!
//! **The caller** gives a [`Reader`](ichno_reader::Reader) and gets a report, which serializes as
//! the JSON that `docs/analysis.md` describes.
//!
//! **It is fast** because all cores reduce events to a few words each ([`walk`]), and only those
//! pass through the one thread that keeps the state. Memory does not grow with the events.
//!
//! This crate is internal to ichno and has no stable API.

pub mod check;
pub mod distribution;
mod key;
pub mod latency;
pub mod losses;
pub mod sched;
pub mod stacks;
pub mod walk;

/// Takes every loss, damage and warning.
pub type Notes<'a> = &'a mut (dyn FnMut(ichno_reader::Item) + Send);
