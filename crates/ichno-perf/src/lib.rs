//! Turns a `perf.data` file into a CTF trace, with the names that `perf data convert --all` gives.
//!
//! **The caller** gives the file and takes the packets, a stream for each CPU, and then the metadata.
//!
//! **The library** reads files that perf wrote to a pipe, compressed, or never finished. It trusts
//! no size in them. The layout is that of `tools/perf/Documentation/perf.data-file-format.txt` in
//! the kernel's source.
//!
//! This crate is internal to ichno and has no stable API.

mod bytes;
mod convert;
mod error;
mod header;
mod packets;
mod records;
mod schema;
mod tracepoints;

pub use convert::{Converted, convert};
pub use error::Error;
pub use header::is_perf_data;
