//! Pairs the entries and exits of one thread's calls, and survives those that are missing.

mod settle;
mod stack;
#[cfg(test)]
mod tests;

pub use settle::{End, Ending};
pub use stack::{Frame, Phase, SavedStack, Stack};
