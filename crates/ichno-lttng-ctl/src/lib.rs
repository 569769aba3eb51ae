//! Stands in for `liblttng-ctl.so.0`, as far as `ros2 trace` and LTTng's Python module use it.
//!
//! Each call that concerns a session runs the `lttng` stand-in that lies beside the library, so the two
//! cannot disagree, and the caller gets no thread. With [`FLAG`], that command writes words that each end
//! in a null byte: one of LTTng's [`codes`], and then the values that were asked for.
//!
//! Every pointer that a caller passes must be null, or valid as LTTng's headers describe it.
//!
//! This crate is internal to ichno and has no stable API.

pub mod codes;
#[cfg(feature = "embedded")]
#[allow(unsafe_code)]
mod exports;

pub const FLAG: &str = "--for-library";
/// The folder of the command, beside that of the library.
pub const COMMAND_FOLDER: &str = "bin";
