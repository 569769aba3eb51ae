//! Finds a frame's caller from call frame information, with no frame pointer.
//!
//! A step says when it has no rule or lacks a word of the stack, and never guesses, so the caller can
//! tell a whole stack from one that is cut short. Each address's rule is worked out once.

mod rule;
mod table;

pub use rule::{
    FRAME_POINTER, PROGRAM_COUNTER, RETURN_COLUMN, Registers, STACK_POINTER, Step, UNKNOWN_STACK,
};
pub use table::Table;
