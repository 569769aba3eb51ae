//! Serves a timeline of a trace to a browser on the same machine.
//!
//! **The caller** makes a [`Server`], shows its URL, and runs it.
//!
//! **One pass** cuts the trace into segments ([`scan`]) and keeps a sketch of each: its marks and
//! slices, with those merged that lie within a small part of the segment's time ([`index`]).
//!
//! **It is fast** because a view that spans many segments needs no more than their sketches, and one
//! that spans few reads just those again. Either way the page gets only what fits its pixels.
//!
//! **Every other answer**, such as a slice's causes or a flame graph, replays the model over the segments
//! that it needs. The index of a large trace is kept for the next time ([`store`]).
//!
//! This crate and its routes are internal to ichno and have no stable API.

mod arrows;
mod builder;
mod cache;
mod detail;
mod error;
mod explain;
mod flame;
mod index;
mod indexer;
mod lanes;
mod latency;
mod missing;
mod numbers;
mod options;
mod outline;
mod picture;
mod plot;
mod question;
mod rank;
mod ros2;
mod rows;
mod scan;
mod sched;
mod screen;
mod search;
mod server;
mod spell;
mod store;
mod summary;
mod table;
mod thread;
mod tracker;
mod typed;
mod viewer;
mod viewport;

pub use error::Error;
pub use options::{Options, Pair};
pub use screen::Screen;
pub use server::Server;
