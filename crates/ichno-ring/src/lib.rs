//! The shared memory between traced programs and their recorder.
//!
//! [`layout`] is the specification; the other modules carry it out. Everything that a traced
//! program calls is lock-free, allocates nothing and is safe in a signal handler.
//!
//! This crate is internal to ichno and has no stable API, but the layout itself is stable:
//! programs carry their own copy of it.

pub mod class;
pub mod layout;
mod ring;
mod session;
pub mod sys;

pub use ring::{Position, Readable};
pub use session::Session;
