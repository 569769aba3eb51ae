//! Why a probe point matches nothing, and why a value cannot be read where it does match.
//!
//! The script's diagnostics show the later lines of a message as hints.

mod kernel;
mod point;
mod read;

pub use kernel::KernelError;
pub use point::PointError;
pub use read::ReadError;
