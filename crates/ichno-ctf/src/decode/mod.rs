//! From packet bytes to values.
//!
//! A [`Plan`] is a trace class compiled into procedures, which a [`Decoder`] runs over a
//! [`Window`]. Each event record class has two: one only finds the record's end, and one stores
//! a 64-bit cell per field, which [`Field`] reads.

mod bits;
mod compile;
mod decoder;
mod field;
mod flat;
mod header;
mod op;
mod packed;
mod plan;
mod quick;
mod text;

pub use decoder::{Decoder, Fault, Window};
pub use field::{Elements, Field, View};
pub use flat::{Flat, FlatCount, FlatReader, FlatStart, WholeNumber, same_bytes};
pub use header::{PacketHead, Reading};
pub use packed::{packed_field, packed_member};
pub use plan::{Plan, Record, StreamPlan};
