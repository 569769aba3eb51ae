//! Writes a trace's events in other forms.
//!
//! **The caller** gives a [`Reader`](ichno_stream::Reader), a format and a destination, and is
//! handed every loss, damage and warning at its place among the events.
//!
//! **It is fast** because batches are formatted on all cores, each event class has a template
//! with its fixed text laid out in advance, and a context that repeats is copied, not formatted.
//!
//! This crate is internal to ichno and has no stable API.

mod buffer;
mod clock;
mod ctf;
mod destination;
mod error;
mod files;
pub mod json;
mod lines;
mod perfetto;
mod profiles;
pub mod table;
pub mod text;
pub mod tree;
mod written;

pub use clock::{TimeFormat, format_time};
pub use destination::{Format, export};
pub use error::Error;
pub use written::Written;

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
