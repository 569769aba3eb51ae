//! The probe language, whose expressions also select events.
//!
//! This crate is internal to ichno and has no stable API.

mod diagnostic;
mod filter;
mod syntax;

pub use filter::select;
