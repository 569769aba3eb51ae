//! Reads fields that lie byte after byte in a buffer of their own, without a plan.
//!
//! This is the form in which a traced program hands over a payload, before it is in any packet.

use super::bits::Narrow;
use super::field::Field;
use super::op::pair;
use super::text::find_terminator;
use crate::model::{Encoding, FieldClass, Length, Member};

/// A cell holds a position in bits, in 32 bits.
const MOST_BYTES: usize = 1 << 29;

/// The member at `index` of a structure without padding, in which every dynamic length is the
/// member just before. Returns `None` if the bytes are too few, or a class is of another form.
#[inline]
pub fn packed_member<'a>(
    members: &'a [Member],
    index: usize,
    bytes: &'a [u8],
) -> Option<Field<'a>> {
    let mut offset = 0;
    let mut previous = 0;
    for member in members.get(..index)? {
        (previous, offset) = cell(&member.class, bytes, offset, previous)?;
    }
    let class = &members.get(index)?.class;
    let (cell, _) = cell(class, bytes, offset, previous)?;
    Some(Field::new(class, cell, &[], bytes))
}

/// The field that `bytes` begin with. If its length is dynamic, it takes as many units as there
/// are bytes.
#[inline]
pub fn packed_field<'a>(class: &'a FieldClass, bytes: &'a [u8]) -> Option<Field<'a>> {
    let (cell, _) = cell(class, bytes, 0, bytes.len() as u64)?;
    Some(Field::new(class, cell, &[], bytes))
}

/// Returns the cell of the field at `offset`, and the offset after it.
#[inline]
fn cell(class: &FieldClass, bytes: &[u8], offset: usize, previous: u64) -> Option<(u64, usize)> {
    let position = 8 * offset as u64;
    let count = |length: &Length| match length {
        Length::Static(count) => *count,
        Length::Dynamic(_) => previous,
    };
    let (cell, size) = match class {
        FieldClass::String { length: None, encoding: Encoding::Utf8 } => {
            let length = find_terminator(&bytes[offset..], 1)? as u64;
            (pair(position, length), length + 1)
        }
        FieldClass::String { length: Some(length), .. } | FieldClass::Blob { length, .. } => {
            (pair(position, count(length)), count(length))
        }
        FieldClass::Array { element, length, cast_from: None, .. } => {
            let size = count(length).checked_mul(u64::from(number(element)?.length / 8))?;
            (pair(position, count(length)), size)
        }
        _ => {
            let number = number(class)?;
            (number.read(bytes, position), u64::from(number.length / 8))
        }
    };
    let end = offset.checked_add(size.try_into().ok()?)?;
    (end <= bytes.len() && end < MOST_BYTES).then_some((cell, end))
}

#[inline]
fn number(class: &FieldClass) -> Option<Narrow> {
    let bits = class.fixed_length().filter(|bits| bits.length > 0 && bits.length % 8 == 0)?;
    Narrow::new(bits, class.is_signed())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;
    use crate::model::{ByteOrder, FieldLocation, FixedLength, IntegerClass};

    fn integer(length: u32, order: ByteOrder, signed: bool) -> FieldClass {
        FieldClass::Integer(IntegerClass::new(Some(FixedLength::new(length, order, 8)), signed))
    }

    fn members() -> Vec<Member> {
        let sequence = FieldClass::Array {
            element: integer(16, ByteOrder::Big, false).into(),
            length: Length::Dynamic(FieldLocation::sibling("count".into())),
            minimum_alignment: 1,
            cast_from: None,
        };
        vec![
            Member::new("text", FieldClass::String { length: None, encoding: Encoding::Utf8 }),
            Member::new("count", integer(8, ByteOrder::Little, false)),
            Member::new("list", sequence),
            Member::new("last", integer(16, ByteOrder::Little, true)),
        ]
    }

    const BYTES: &[u8] = b"ab\0\x02\x01\x00\x00\x07\xfe\xff";

    #[test]
    fn members_are_found_past_strings_and_sequences() {
        let members = members();
        let value = |index| packed_member(&members, index, BYTES).map(|field| field.to_value());
        assert_eq!(value(0), Some(Value::Text("ab".into())));
        assert_eq!(value(2), Some(Value::Array(vec![Value::Integer(256), Value::Integer(7)])));
        assert_eq!(value(3), Some(Value::Integer(-2)));
        assert_eq!(value(4), None);
    }

    #[test]
    fn a_short_payload_lacks_its_last_member() {
        let members = members();
        for length in 0..BYTES.len() {
            assert!(packed_member(&members, 3, &BYTES[..length]).is_none());
        }
    }
}
