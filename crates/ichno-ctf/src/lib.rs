//! The Common Trace Format, versions 1.8 and 2, without I/O.
//!
//! **The caller** hands over a metadata stream, and later windows of a packet's bytes.
//!
//! **The library** turns either metadata language into one [`model`], named as in the CTF 2
//! specification ([`read`]), compiles it into plans ([`decode`]), and writes it back ([`write`]).
//!
//! **It is fast** because lengths and selectors are resolved to slots once, runs of fixed fields
//! share one bounds check, and finding an event's time and end decodes none of its values.
//!
//! A panic on any input is a bug. This crate is internal to ichno and has no stable API.

pub mod decode;
pub mod limits;
pub mod model;
pub mod read;
mod value;
pub mod write;

pub use value::{Value, WideFloat};

/// The first field of a packet header (CTF 2, role `packet-magic-number`).
pub const PACKET_MAGIC: u32 = 0xC1FC_1FC1;
