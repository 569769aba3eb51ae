//! The source that drains the threads' rings, which tracepoints and patched functions write.

mod account;
mod buffer;
mod flight;
mod memory;
mod notices;
mod payload;
mod reader;
mod source;
mod threads;

pub(crate) use memory::{Memory, RingSettings};
pub(crate) use source::Rings;
