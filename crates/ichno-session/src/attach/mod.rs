//! Reaches programs that are running already, with no thread, signal or `ptrace` in them.
//!
//! The [`scout`] finds the target's processes. The [`invitation`] offers them the session's memory on
//! their user's [`board`], and each joins at its next tracepoint. A program built for LTTng tests
//! [`switches`] of its own, which must be set first.

mod board;
mod guest;
mod invitation;
mod robust;
mod scout;
mod switches;

pub(crate) use board::Board;
pub use board::home;
pub use guest::{Program, programs};
pub(crate) use invitation::Invitation;
pub(crate) use scout::Scout;
