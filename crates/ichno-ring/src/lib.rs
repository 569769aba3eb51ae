//! What traced programs and their recorder share: memory, a socket, and the rules of a sandbox.
//!
//! [`layout`] is the specification of the memory; the other modules carry it out. Everything that a
//! traced program calls is lock-free, allocates nothing and is safe in a signal handler.
//!
//! This crate is internal to ichno and has no stable API. But programs carry their own copy of it,
//! so the layout, the [`rendezvous`], the socket's greeting and the [`sandbox::Guard`] are stable.

pub mod class;
mod control;
pub mod filter;
pub mod layout;
pub mod notice;
pub mod rendezvous;
mod ring;
pub mod sandbox;
pub mod socket;
pub mod sys;
mod thread_variable;

pub use control::Control;
pub use ring::{Position, Readable};
