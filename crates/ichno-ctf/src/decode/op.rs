//! The steps of a decoding procedure.
//!
//! `cell` is the index of the field's cell in the block that its parent reserved. A cell holds a
//! number of at most 64 bits itself, and anything else as a [`pair`].

use super::bits::Narrow;
use crate::model::{ByteOrder, FixedLength, Range, Role};

pub(super) type Procedure = Box<[Op]>;

#[derive(Debug)]
pub(super) enum Op {
    Run(Run),
    /// A null-terminated string. Cell: bit position, bytes.
    Terminated {
        unit: u8,
        cell: u32,
    },
    /// `count` elements of `size` bits, `stride` apart. Cell: bit position, count.
    Packed {
        count: Count,
        size: u64,
        stride: u64,
        cell: u32,
    },
    /// Any other array. Cell: first element's cell, count.
    Array {
        count: Count,
        element: Content,
        cell: u32,
    },
    /// Cell: first member's cell, 0. Procedures that store nothing have the members inline.
    Structure {
        members: u32,
        body: Procedure,
        cell: u32,
    },
    /// A variant or optional. Cell: the content's cell, the option's index.
    Choice(Box<Choice>),
    /// A variable-length integer. Cell: bit position, bytes.
    Leb128 {
        signed: bool,
        effects: Box<[Effect]>,
        cell: u32,
    },
    /// Applies the number of over 64 bits that just ended.
    WideKey {
        bits: FixedLength,
        signed: bool,
        effects: Box<[Effect]>,
    },
    /// Checks that the string of `count` bytes that just ended holds whole code units.
    WholeUnits {
        count: Count,
        unit: u8,
    },
    /// Keeps the 16 bytes that just ended.
    Uuid,
    /// Checks that a byte does not mix byte orders; only in traces where one could.
    Order(ByteOrder),
}

/// An element or option, which data can repeat without limit while it occupies no bits.
#[derive(Debug)]
pub(super) struct Content {
    pub procedure: Procedure,
    /// Its fields, not counting those in further elements and options.
    pub fields: u64,
}

/// Fields at fixed offsets, which share one alignment and one bounds check.
#[derive(Debug, Default)]
pub(super) struct Run {
    /// The alignment less one.
    pub mask: u64,
    pub length: u64,
    pub keys: Vec<(Number, Effect)>,
    pub numbers: Vec<(Number, u32)>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Number {
    pub offset: u64,
    pub bits: Narrow,
}

/// A fixed-size field that is read on demand. Cell: bit position, count.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub offset: u64,
    pub count: u64,
    pub cell: u32,
}

/// What an integer's value means to the decoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    /// A later field's length or selector.
    Slot(u32),
    Clock,
    EventId,
    Packet(Role),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Count {
    Static(u64),
    Slot(u32),
}

#[derive(Debug)]
pub(super) struct Choice {
    pub selector: u32,
    /// Sorted ranges, each with its option's index.
    pub ranges: Vec<(Range, u32)>,
    pub options: Vec<Content>,
    /// An optional, which may select nothing.
    pub may_be_empty: bool,
    /// Slots that only some options set, so that an earlier record's value is never used.
    pub forget: Vec<u32>,
    pub cell: u32,
}

/// The option index of an optional without content.
pub(super) const NO_OPTION: u32 = u32::MAX;

/// Both halves fit, since a window is shorter than 2^32 bits.
#[inline(always)]
pub(super) fn pair(first: u64, second: u64) -> u64 {
    first << 32 | second
}

#[inline(always)]
pub(super) fn unpair(cell: u64) -> (usize, usize) {
    ((cell >> 32) as usize, cell as u32 as usize)
}
