//! The processes that a session is about: starting them, finding them, and knowing when they have ended.

mod environment;
mod followed;
mod launch;
pub mod maps;
pub(crate) mod processes;
pub(crate) mod reach;
mod roster;
mod selector;
pub(crate) mod signals;

pub(crate) use environment::Environment;
pub(crate) use followed::{Followed, Subject};
pub(crate) use launch::Launched;
pub(crate) use roster::Roster;
pub use selector::Selector;

/// Whose events a source takes.
#[derive(Clone)]
pub(crate) enum Aim {
    /// A command that has not run yet.
    Held(u32),
    Running(Roster),
    Machine,
}
