//! The source that drains the threads' rings, which tracepoints and patched functions write.

mod account;
mod buffer;
mod burst;
mod flight;
mod greeting;
mod memory;
mod notices;
mod payload;
mod reader;
mod record;
mod rules;
mod source;
mod state_dump;
mod threads;

pub use burst::Burst;
pub(crate) use memory::{Memory, RingSettings};
pub(crate) use rules::Rules;
pub(crate) use source::Rings;
