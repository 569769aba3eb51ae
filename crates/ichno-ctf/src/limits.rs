//! Limits that keep hostile input from costing more than its size; `docs/limits.md` lists them.

/// Size of a metadata stream, in bytes.
pub const METADATA_BYTES: u64 = 256 << 20;
/// Depth of field classes inside one another.
pub const NESTING: usize = 256;
/// Field classes that aliases may expand to, beyond one for each byte of metadata.
pub const SPARE_FIELD_CLASSES: usize = 1 << 18;
/// Length of an integer, boolean or bit array, in bits.
pub const INTEGER_BITS: u64 = 1 << 14;
/// Length of a floating point number, in bits.
pub const FLOAT_BITS: u64 = 256;
/// Length of a floating point number's exponent, in bits: that of IEEE 754 binary256.
pub const EXPONENT_BITS: u64 = 19;
/// Alignment of a field, in bits.
pub const ALIGNMENT_BITS: u64 = 1 << 32;
/// Size of one event record, or of one packet's header and context, in bytes.
pub const RECORD_BYTES: u64 = 256 << 20;
/// Fields in one event record's arrays, beyond [`FIELDS_PER_BIT`] for each bit they occupy.
pub const EMPTY_FIELDS: u64 = 1 << 16;
pub const FIELDS_PER_BIT: u64 = 4;
