//! How a value of each type is best shown.

use gimli::{AttributeValue, constants as dw};

use super::types::{Shape, Type};
use super::{Die, Dwarf, Object, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Signed,
    Unsigned,
    /// A pointer.
    Hexadecimal,
    Boolean,
    Float,
    /// A C string, which ends at a null byte.
    Text,
    /// An array of so many characters, which has no null byte if it is full.
    BoundedText(u64),
    /// A Go `string` or a Rust `&str`. It has no terminator, and must be cut to its length.
    CountedText,
}

impl Scope<'_> {
    /// The format of what [`value`](Self::value) gives for `object`.
    pub(crate) fn format(&self, object: &Object) -> Format {
        match self.dwarf.shape(&object.of) {
            Shape::Integer { .. } if self.dwarf.is_boolean(&object.of) => Format::Boolean,
            Shape::Integer { is_signed: true, .. } => Format::Signed,
            Shape::Integer { is_signed: false, .. } => Format::Unsigned,
            Shape::Float(_) => Format::Float,
            // An array of one element is the old way to write one of any length.
            Shape::Array(to)
                if self.dwarf.is_character(&to)
                    && let Some(length @ 2..) = self.dwarf.length(&object.of) =>
            {
                Format::BoundedText(length)
            }
            Shape::Pointer(to) | Shape::Array(to) if self.dwarf.is_character(&to) => {
                // A C++ `char &` refers to one character.
                let tag = self.dwarf.plain_entry(&object.of).map(|die| self.dwarf.tag(die));
                let is_reference = matches!(
                    tag,
                    Some(dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
                );
                if is_reference { Format::Hexadecimal } else { Format::Text }
            }
            _ => Format::Hexadecimal,
        }
    }

    /// The pointer and the length of a Go `string` or a Rust `&str`.
    pub(crate) fn counted_text(&self, object: &Object) -> Option<[Object; 2]> {
        let Shape::Record(record) = self.dwarf.shape(&object.of) else { return None };
        let [pointer, length] = self.dwarf.counted_text_members(record)?;
        let member = |name| self.member(object.clone(), name).ok();
        Some([member(pointer)?, member(length)?])
    }
}

impl Dwarf {
    /// The names of the pointer and the length, if `record` is a counted text.
    pub(super) fn counted_text_members(&self, record: Die) -> Option<[&'static str; 2]> {
        let members = self.members(record, 0);
        let [pointer, length] = &members[..] else { return None };
        match (&*pointer.name, &*length.name) {
            ("data_ptr", "length") if matches!(&*self.name(record)?, "&str" | "&mut str") => {
                Some(["data_ptr", "length"])
            }
            ("str", "len") if self.is_go_string(record) => Some(["str", "len"]),
            _ => None,
        }
    }

    /// A type that is defined as `string` has a name of its own, but keeps this kind.
    fn is_go_string(&self, record: Die) -> bool {
        const DW_AT_GO_KIND: gimli::DwAt = gimli::DwAt(0x2900);
        const KIND_STRING: u64 = 24;
        self.number(record, DW_AT_GO_KIND) == Some(KIND_STRING)
    }

    fn is_boolean(&self, of: &Type) -> bool {
        let encoding = self.plain_entry(of).and_then(|die| self.own(die, dw::DW_AT_encoding));
        matches!(encoding, Some(AttributeValue::Encoding(dw::DW_ATE_boolean)))
    }

    /// Only plain `char` counts, since `unsigned char` usually holds bytes with no terminator.
    pub(super) fn is_character(&self, of: &Type) -> bool {
        matches!(self.shape(of), Shape::Integer { bytes: 1, .. })
            && self.plain_entry(of).and_then(|die| self.name(die)).as_deref() == Some("char")
    }
}
