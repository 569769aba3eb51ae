//! Launches a program, drains its threads' rings and writes CTF.
//!
//! **The caller** gives [`Options`] and a command, and gets a [`Summary`] when it has ended.
//!
//! **The library** holds the shared memory, so whatever was committed outlives the program. It
//! trusts nothing in that memory: each record is copied, checked against its class and encoded anew.
//! For every thread, the events kept and the losses written add up to those attempted.
//!
//! **It is fast** for the program, because the work per event that can wait is done here.
//!
//! [`probe`] runs a script's plan instead, by the kernel's uprobes or by [`patch`]es, and delivers
//! its hits in time order.
//!
//! This crate is internal to ichno and has no stable API.

mod account;
mod child;
mod classes;
mod clock;
mod file;
mod flight;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod kernel;
mod memory;
mod options;
mod output;
pub mod patch;
pub mod probe;
mod recorder;
mod rotation;
mod schema;
mod stream;
mod summary;
mod tenant;
mod writer;

pub use child::catch_signals;
pub use options::{Context, Mode, Options};
pub use output::Live;
pub use recorder::{Observer, record};
pub use summary::{Lost, Summary};

/// Why a recording could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setup(String),
    #[error("cannot run {program}: {source}")]
    Launch { program: String, source: std::io::Error },
    #[error("cannot write {path}: {source}")]
    Write { path: String, source: std::io::Error },
}

impl Error {
    fn writing(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Write { path: path.display().to_string(), source }
    }
}
