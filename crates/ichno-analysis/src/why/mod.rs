//! Says where the time of each group of intervals went, and how its slowest differ from the typical.

mod comparison;
mod describe;
mod explained;
mod explainer;
mod interval;
pub mod report;

pub(crate) use explained::{Explained, Measurer};
pub(crate) use explainer::{Explainer, Recursion};
pub use interval::{Explanation, explain};
pub use report::GroupWhy;
