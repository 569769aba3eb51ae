//! What a program's file says of itself: names and addresses from ELF, lines and variables from
//! DWARF, from its code where a probe can go, and from its frame information who called whom.
//!
//! **It is fast** because debug information is read only when it is asked for, a unit at a time.
//!
//! This crate is internal to ichno and has no stable API.

mod binary;
pub mod code;
mod debug_files;
pub mod dwarf;
mod error;
mod frames;
mod go;
mod indirect;
mod layout;
pub mod lttng;
mod marks;
mod module;
mod names;
pub mod search;
mod statics;
pub mod unwind;
mod values;

pub use binary::{Binary, Function};
pub use dwarf::Format;
pub use error::{Error, MissingDebugInfo, ValueError};
pub use layout::Layout;
pub use marks::Mark;
pub use module::link_module;
pub use names::{
    Pattern, alternatives, are_same_parameters, signature, source_name, split_parameters,
};
pub use values::{FunctionValues, NamedValue, function_values};
