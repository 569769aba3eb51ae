//! What a probe takes from a program: the contract between scripts and back ends.
//!
//! **A script's plan** is a list of [`Site`]s, each with a [`Recipe`] of [`Formula`]s over
//! registers and memory. **A back end** evaluates those where the program runs, and delivers
//! [`Hit`]s in time order. Everything else that the script does is computed later, from the hits.
//!
//! This crate is internal to ichno and has no stable API.

mod formula;
pub mod machine;
pub mod patch;
mod recipe;
mod site;

pub use formula::{Arithmetic, Formula};
pub use recipe::{Captured, Kind, Output, Recipe, SAVES, TEXT_BYTES, VALUES};
pub use site::{Hit, Role, Site, Thread};
