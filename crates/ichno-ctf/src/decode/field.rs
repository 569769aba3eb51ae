//! Decoded fields, read from their cells on demand.

use std::borrow::Cow;

use num_bigint::{BigInt, BigUint};

use super::bits::{Narrow, read_leb128, read_wide, read_wide_leb128, to_integer};
use super::compile::packed_element;
use super::op::{NO_OPTION, unpair};
use super::text::to_utf8;
use crate::model::*;
use crate::{Value, WideFloat};

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub class: &'a FieldClass,
    cell: u64,
    cells: &'a [u64],
    bytes: &'a [u8],
}

/// A field's value, one level deep.
#[derive(Debug)]
pub enum View<'a> {
    /// An integer or bit array, whenever its value fits.
    Integer(i128),
    WideInteger(BigInt),
    Boolean(bool),
    /// Exact: every narrower format is a subset of this one.
    Float(f64),
    WideFloat(WideFloat),
    Text(Cow<'a, [u8]>),
    Blob(&'a [u8]),
    /// See [`Field::members`].
    Structure,
    Array(Elements<'a>),
    Optional(Option<Field<'a>>),
    /// The selected option's index, and its content.
    Variant(usize, Field<'a>),
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub(super) fn new(class: &'a FieldClass, cell: u64, cells: &'a [u64], bytes: &'a [u8]) -> Self {
        Self { class, cell, cells, bytes }
    }

    #[inline(always)]
    fn child(&self, class: &'a FieldClass, index: usize) -> Self {
        Self { class, cell: self.cells[index], ..*self }
    }

    /// The bits of a fixed-length number of at most 64 bits, sign-extended if it is signed.
    #[inline(always)]
    pub fn bits(&self) -> u64 {
        self.cell
    }

    /// The low 64 bits of a number of any length, fixed or variable. It serves ids and addresses.
    #[inline(always)]
    pub fn word(&self) -> Option<u64> {
        if self.class.fixed_length().is_some_and(|bits| bits.length <= 64) {
            return Some(self.cell);
        }
        self.unusual_word()
    }

    #[cold]
    fn unusual_word(self) -> Option<u64> {
        let View::Integer(number) = self.view() else { return None };
        Some(number as u64)
    }

    /// The bytes of a string or BLOB, with any terminator and padding of a fixed length.
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        let (position, length) = unpair(self.cell);
        &self.bytes[position / 8..][..length]
    }

    /// A structure's members; nothing for any other field.
    #[inline(always)]
    pub fn members(&self) -> impl ExactSizeIterator<Item = (&'a Member, Field<'a>)> + use<'a> {
        let this = *self;
        let first = unpair(self.cell).0;
        let members = self.class.members().iter().enumerate();
        members.map(move |(index, member)| (member, this.child(&member.class, first + index)))
    }

    /// The member at `index` of a structure.
    #[inline(always)]
    pub fn member(&self, index: usize) -> Self {
        self.child(&self.class.members()[index].class, unpair(self.cell).0 + index)
    }

    /// An array's elements; `None` for any other field.
    #[inline(always)]
    pub fn elements(&self) -> Option<Elements<'a>> {
        let FieldClass::Array { element, .. } = self.class else { return None };
        let (next, count) = unpair(self.cell);
        let left = self.cast_sizes().map_or(count, |(bytes, size)| bytes / size);
        let signed = element.is_signed();
        let packed = packed_element(element).and_then(|bits| {
            let stride = (u64::from(bits.length) + bits.alignment - 1) & !(bits.alignment - 1);
            Some((Narrow::new(bits, signed)?, stride))
        });
        let element = Field { class: element, ..*self };
        Some(Elements { element, packed, next: next as u64, left })
    }

    /// For an array that was cast: its bytes, and those of one element.
    #[inline(always)]
    pub fn cast_sizes(&self) -> Option<(usize, usize)> {
        let FieldClass::Array { element, cast_from: Some(unit), .. } = self.class else {
            return None;
        };
        Some((
            unpair(self.cell).1 * (*unit as usize / 8),
            element.fixed_length()?.length as usize / 8,
        ))
    }

    /// This field, or what its variants and optionals hold.
    #[inline]
    pub fn content(self) -> Option<Self> {
        match self.class {
            FieldClass::Optional { .. } | FieldClass::Variant { .. } => match self.view() {
                View::Optional(Some(inner)) | View::Variant(_, inner) => inner.content(),
                _ => None,
            },
            _ => Some(self),
        }
    }

    #[inline]
    pub fn view(&self) -> View<'a> {
        let (first, second) = unpair(self.cell);
        match self.class {
            FieldClass::Integer(IntegerClass { bits: None, signed, .. }) => {
                read_leb128(self.bytes(), *signed)
                    .map_or_else(|| integer(read_wide_leb128(self.bytes(), *signed)), View::Integer)
            }
            FieldClass::Integer(IntegerClass { bits: Some(bits), signed, .. }) => {
                self.fixed_integer(bits, *signed)
            }
            FieldClass::BitArray { bits, .. } => self.fixed_integer(bits, false),
            FieldClass::Boolean(bits) => {
                View::Boolean(!matches!(self.fixed_integer(bits, false), View::Integer(0)))
            }
            FieldClass::Float { bits, exponent_length } => match (bits.length, *exponent_length) {
                (32, 8) => View::Float(f32::from_bits(self.cell as u32).into()),
                (64, 11) => View::Float(f64::from_bits(self.cell)),
                (length, exponent) => WideFloat::decode(&self.wide_bits(bits), length, exponent)
                    .map_or_else(View::Float, View::WideFloat),
            },
            FieldClass::String { encoding, .. } => View::Text(to_utf8(self.bytes(), *encoding)),
            FieldClass::Blob { .. } => View::Blob(self.bytes()),
            FieldClass::Structure { .. } => View::Structure,
            FieldClass::Array { .. } => self.elements().map_or(View::Structure, View::Array),
            FieldClass::Optional { field, .. } => {
                View::Optional((second != NO_OPTION as usize).then(|| self.child(field, first)))
            }
            FieldClass::Variant { options, .. } => {
                View::Variant(second, self.child(&options[second].member.class, first))
            }
        }
    }

    /// An enumeration's labels for its value, or a bit map's active flags.
    pub fn labels(&self) -> Vec<&'a Name> {
        match (self.class, self.view()) {
            (
                FieldClass::Integer(IntegerClass { mappings: Some(all), .. }),
                View::Integer(value),
            ) => all.labels(value).collect(),
            (FieldClass::BitArray { bits, flags: Some(all) }, _) => {
                let value = self.wide_bits(bits);
                all.flags(bits.length, |bit| value.bit(bit))
            }
            _ => Vec::new(),
        }
    }

    fn fixed_integer(&self, bits: &FixedLength, signed: bool) -> View<'a> {
        match Narrow::new(bits, signed) {
            Some(narrow) => View::Integer(narrow.widen(self.cell)),
            None => integer(to_integer(self.wide_bits(bits), bits.length.into(), signed)),
        }
    }

    pub(crate) fn wide_bits(&self, bits: &FixedLength) -> BigUint {
        match bits.length {
            ..=64 => self.cell.into(),
            _ => read_wide(self.bytes, unpair(self.cell).0 as u64, bits),
        }
    }

    /// A copy that borrows nothing.
    pub fn to_value(&self) -> Value {
        match self.view() {
            View::Integer(value) => Value::Integer(value),
            View::WideInteger(value) => Value::WideInteger(value),
            View::Boolean(value) => Value::Boolean(value),
            View::Float(value) => Value::Float(value),
            View::WideFloat(value) => Value::WideFloat(value),
            View::Text(text) => Value::Text(String::from_utf8_lossy(&text).into_owned()),
            View::Blob(bytes) => Value::Blob(bytes.to_vec()),
            View::Structure => {
                Value::Structure(self.members().map(|(_, f)| f.to_value()).collect())
            }
            View::Array(elements) => Value::Array(elements.map(|field| field.to_value()).collect()),
            View::Optional(field) => Value::Optional(field.map(|field| field.to_value().into())),
            View::Variant(index, field) => Value::Variant(index, field.to_value().into()),
        }
    }
}

fn integer<'a>(value: BigInt) -> View<'a> {
    i128::try_from(&value).map_or(View::WideInteger(value), View::Integer)
}

#[derive(Clone, Debug)]
pub struct Elements<'a> {
    element: Field<'a>,
    /// How to read numbers that have no cells, and the bits from one to the next.
    packed: Option<(Narrow, u64)>,
    /// The next element's bit position if packed, or else its cell's index.
    next: u64,
    left: usize,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        self.left = self.left.checked_sub(1)?;
        let (cell, step) = match self.packed {
            Some((bits, stride)) => (bits.read(self.element.bytes, self.next), stride),
            None => (self.element.cells[self.next as usize], 1),
        };
        self.next += step;
        Some(Field { cell, ..self.element })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Elements<'_> {}
