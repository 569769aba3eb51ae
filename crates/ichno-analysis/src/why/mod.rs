//! Says where the time of each group of intervals went, and how its slowest differ from the typical.

mod comparison;
mod describe;
mod explainer;
pub mod report;

pub(crate) use explainer::{Explainer, Recursion};
pub use report::GroupWhy;
