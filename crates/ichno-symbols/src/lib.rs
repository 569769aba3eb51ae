//! What a program's file says of itself: names and addresses from ELF.
//!
//! This crate is internal to ichno and has no stable API.

mod binary;
mod names;

pub use binary::{Binary, Function};
pub use names::source_name;
