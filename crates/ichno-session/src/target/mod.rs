//! The processes that a session is about: starting them, finding them, and knowing when they have ended.

mod environment;
mod followed;
mod launch;
pub mod maps;
pub(crate) mod processes;
pub(crate) mod reach;
pub(crate) mod signals;

pub(crate) use environment::Environment;
pub(crate) use followed::Followed;
pub(crate) use launch::Launched;
