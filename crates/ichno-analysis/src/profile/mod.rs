//! Where time went, by function: on a CPU from samples, or off it from the scheduler's events.

mod report;
mod stacks;

pub use report::{FunctionTime, Node, Options, Report, Table, ThreadTable, run};
pub use stacks::{Profile, Weight, collect};
