//! The sink that writes a CTF trace. `docs/formats.md` describes what it writes.
//!
//! An event gets its class ([`classes`], [`hits`]), may be left out ([`select`]), and goes to its
//! thread's stream ([`streams`]). The kernel's events have a trace of their own ([`kernel`]).
//! Packets are appended so that the trace is sound at every instant ([`file`]).

mod classes;
mod fields;
mod file;
mod folder;
mod hits;
mod kernel;
mod kernel_schema;
mod output;
mod rotation;
mod schema;
mod select;
mod stream;
mod streams;
mod writer;

pub use output::Packets;
pub use schema::Context;
pub use select::{Candidate, Filter};
pub use writer::{OnPackets, Settings, Writer, Written};
