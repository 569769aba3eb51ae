//! The sink that writes a CTF trace. `docs/formats.md` describes what it writes.
//!
//! An event gets its class ([`classes`], [`hits`]), may be left out ([`select`]), and goes to its
//! thread's stream ([`streams`]). The kernel's events have a trace of their own ([`kernel`]).
//! Packets are appended so that the trace is sound at every instant ([`file`]), unless a flight
//! recorder keeps them in memory ([`held`]) for its [`snapshots`].

mod chunks;
mod classes;
mod fields;
mod file;
mod folder;
mod held;
mod hits;
mod kept;
mod kernel;
mod kernel_schema;
mod output;
mod presence;
mod rotation;
mod schema;
mod select;
mod settings;
mod snapshots;
mod stream;
mod streams;
mod triggers;
mod writer;

pub use output::Packets;
pub use schema::{Context, Layout};
pub use select::{Candidate, Filter};
pub use settings::{Flight, OnPackets, Settings, Written};
pub use triggers::{Tally, Triggers, Watcher};
pub use writer::Writer;
