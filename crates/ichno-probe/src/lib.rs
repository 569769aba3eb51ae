//! Runs a probe script on live programs or on a recorded trace: capture, then compute.
//!
//! **The caller** compiles a [`Program`](ichno_script::Program) and gives it to [`Live`] or to
//! [`Replay`], with a [`Console`] for what it prints.
//!
//! **The library** finds the places that each probe point stands for, in a program's files, in the kernel,
//! or among a trace's event classes, and feeds their hits to the script's engine.
//!
//! This crate is internal to ichno and has no stable API.

mod errors;
mod fields;
mod files;
mod kernel;
mod listing;
mod live;
mod native;
mod point;
mod replay;
mod saved;
mod sites;
mod tracepoints;

pub use files::Files;
use ichno_script::Unmatched;
pub use listing::{list, list_trace};
pub use live::{Live, LiveError, Planned};
pub use replay::{Replay, ReplayError};

pub trait Console: Send {
    /// Returns whether anyone still reads.
    fn write(&mut self, output: &[u8]) -> bool;
    fn warn(&mut self, text: &str);
    /// It is for the user, and no fault.
    fn tell(&mut self, _text: &str) {}
    /// The output goes on in the next file, if it goes to one.
    fn switch_file(&mut self) {}
}

/// What the numbers that a script has printed leave out.
#[derive(Debug, Default)]
pub struct Caveats {
    pub unmatched: Unmatched,
    /// Hits that found their buffer full.
    pub dropped: u64,
    /// Strings that were longer than the limit, in the trace that was saved.
    pub cut_strings: u64,
    /// Stacks that could not be unwound to their first frame.
    pub cut_stacks: u64,
    /// What timing one call cost the program, where that was measured.
    pub cost_ns: Option<u64>,
    /// Functions most of whose calls took less than twice that.
    pub too_short: Vec<String>,
}
