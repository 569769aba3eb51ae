//! Types, as far as reading a value needs them.

use gimli::{AttributeValue, DwTag, constants as dw};

use super::{Die, Dwarf, HOPS};

#[derive(Clone, Debug)]
pub(super) enum Type {
    /// `None` is `void`.
    Described(Option<Die>),
    /// A part of an array of several dimensions, with the number of those that are already indexed.
    Row(Die, usize),
    /// A pointer that `@cast` or `&` makes.
    Pointer(Box<Type>),
    BitField {
        lowest: u32,
        count: u32,
        is_signed: bool,
    },
}

pub(super) enum Shape {
    Integer {
        bytes: u64,
        is_signed: bool,
    },
    Float(u64),
    /// A pair of floats, with the size of both.
    Complex(u64),
    Pointer(Type),
    Record(Die),
    Array(Type),
    Void,
}

pub(super) struct Member {
    pub name: String,
    pub offset: u64,
    pub of: Type,
}

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

impl Dwarf {
    /// The type behind typedefs and qualifiers. For a declaration, it is any unit's definition.
    fn plain(&self, mut die: Die) -> Option<Die> {
        for _ in 0..HOPS {
            if let Some(signature) = self.own(die, dw::DW_AT_signature) {
                die = self.follow(die, signature)?;
                continue;
            }
            match self.tag(die) {
                dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type => die = self.type_of(die)?,
                tag if is_record(tag) && self.is_declaration(die) => {
                    let name = self.name(die)?;
                    let defined = self.definitions(&name).find(|&other| is_record(self.tag(other)));
                    return Some(defined.unwrap_or(die));
                }
                _ => return Some(die),
            }
        }
        None
    }

    /// The entry that defines `of`, if the debug information has one.
    pub(super) fn plain_entry(&self, of: &Type) -> Option<Die> {
        match *of {
            Type::Described(die) => self.plain(die?),
            _ => None,
        }
    }

    pub(super) fn shape(&self, of: &Type) -> Shape {
        let (die, skipped) = match *of {
            Type::Described(die) => (die.and_then(|die| self.plain(die)), 0),
            Type::Row(die, skipped) => (Some(die), skipped),
            Type::Pointer(ref to) => return Shape::Pointer((**to).clone()),
            Type::BitField { lowest, count, is_signed } => {
                let bytes = u64::from(lowest + count).div_ceil(8).next_power_of_two();
                return Shape::Integer { bytes, is_signed };
            }
        };
        let Some(die) = die else { return Shape::Void };
        let bytes = self.number(die, dw::DW_AT_byte_size).unwrap_or(0);
        match self.tag(die) {
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => {
                Shape::Pointer(Type::Described(self.type_of(die)))
            }
            dw::DW_TAG_array_type if skipped + 1 < self.children(die).len() => {
                Shape::Array(Type::Row(die, skipped + 1))
            }
            dw::DW_TAG_array_type => Shape::Array(Type::Described(self.type_of(die))),
            // Only Go gives a function type a size: its values are pointers to closures.
            dw::DW_TAG_subroutine_type if bytes == 8 => Shape::Pointer(Type::Described(None)),
            tag if is_record(tag) => Shape::Record(die),
            tag @ (dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type) => {
                let base = self.type_of(die).and_then(|die| self.plain(die)).unwrap_or(die);
                match self.own(base, dw::DW_AT_encoding) {
                    Some(AttributeValue::Encoding(dw::DW_ATE_float)) => Shape::Float(bytes),
                    Some(AttributeValue::Encoding(dw::DW_ATE_complex_float)) => {
                        Shape::Complex(bytes)
                    }
                    Some(AttributeValue::Encoding(encoding)) => Shape::Integer {
                        bytes,
                        is_signed: matches!(encoding, dw::DW_ATE_signed | dw::DW_ATE_signed_char),
                    },
                    _ => Shape::Integer { bytes, is_signed: tag == dw::DW_TAG_enumeration_type },
                }
            }
            _ => Shape::Void,
        }
    }

    pub(super) fn size(&self, of: &Type) -> Option<u64> {
        let mut of = of.clone();
        let mut count = 1_u64;
        for _ in 0..HOPS {
            let element = match self.shape(&of) {
                Shape::Integer { bytes, .. } | Shape::Float(bytes) | Shape::Complex(bytes) => {
                    return count.checked_mul(bytes);
                }
                Shape::Pointer(_) => return count.checked_mul(8),
                Shape::Record(die) => {
                    return count.checked_mul(self.number(die, dw::DW_AT_byte_size)?);
                }
                Shape::Void => return None,
                Shape::Array(element) => element,
            };
            count = count.checked_mul(self.length(&of)?)?;
            of = element;
        }
        None
    }

    /// The number of elements in an array's first dimension.
    pub(super) fn length(&self, array: &Type) -> Option<u64> {
        let range = match *array {
            Type::Row(die, skipped) => *self.children(die).get(skipped)?,
            _ => *self.children(self.plain_entry(array)?).first()?,
        };
        let from_bound = || self.number(range, dw::DW_AT_upper_bound)?.checked_add(1);
        self.number(range, dw::DW_AT_count).or_else(from_bound)
    }

    /// A record's own members, followed by those of its bases and its anonymous members.
    pub(super) fn members(&self, record: Die, depth: usize) -> Vec<Member> {
        let mut all = Vec::new();
        let mut inherited = Vec::new();
        for die in self.children(record) {
            let is_part = matches!(self.tag(die), dw::DW_TAG_member | dw::DW_TAG_inheritance);
            // A static member is only declared here.
            if !is_part || self.is_declaration(die) {
                continue;
            }
            let offset = self.own(die, dw::DW_AT_data_member_location);
            // A virtual base has an expression instead of an offset.
            let Some(offset) = offset.map_or(Some(0), |offset| offset.udata_value()) else {
                continue;
            };
            let of = Type::Described(self.type_of(die));
            match (self.name(die), self.shape(&of)) {
                (Some(name), Shape::Integer { bytes, is_signed })
                    if let Some(count) = self.number(die, dw::DW_AT_bit_size) =>
                {
                    let bit = self.first_bit(die, offset, bytes, count);
                    if let Some(bit) = bit.filter(|bit| count > 0 && count <= 64 - bit % 8) {
                        let lowest = (bit % 8) as u32;
                        let of = Type::BitField { lowest, count: count as u32, is_signed };
                        all.push(Member { name, offset: bit / 8, of });
                    }
                }
                (Some(name), _) => all.push(Member { name, offset, of }),
                (None, Shape::Record(inner)) if inner != record && depth < HOPS / 4 => {
                    for member in self.members(inner, depth + 1) {
                        inherited
                            .push(Member { offset: member.offset.wrapping_add(offset), ..member });
                    }
                }
                _ => {}
            }
        }
        all.extend(inherited);
        all
    }

    /// Where a bit field of `count` bits begins in its record. Its type has `bytes`.
    fn first_bit(&self, member: Die, offset: u64, bytes: u64, count: u64) -> Option<u64> {
        if let Some(bit) = self.number(member, dw::DW_AT_data_bit_offset) {
            return Some(bit);
        }
        // Before DWARF 4, bits count from the top of their storage unit.
        let top = self.own(member, dw::DW_AT_bit_offset)?;
        let top = top.udata_value().map(|top| top as i64).or(top.sdata_value())?;
        let unit = self.number(member, dw::DW_AT_byte_size).unwrap_or(bytes);
        let end = offset.checked_add(unit)?.checked_mul(8)?;
        end.checked_sub(count)?.checked_sub_signed(top)
    }

    pub(super) fn type_name(&self, die: Option<Die>, depth: usize) -> String {
        let Some(die) = die.filter(|_| depth < HOPS) else { return "void".into() };
        let inner = || self.type_name(self.type_of(die), depth + 1);
        match (self.tag(die), self.name(die)) {
            (dw::DW_TAG_structure_type, Some(name)) => format!("struct {name}"),
            (dw::DW_TAG_union_type, Some(name)) => format!("union {name}"),
            (dw::DW_TAG_enumeration_type, Some(name)) => format!("enum {name}"),
            (_, Some(name)) => name,
            (dw::DW_TAG_pointer_type, _) => inner() + "*",
            (dw::DW_TAG_reference_type, _) => inner() + "&",
            (dw::DW_TAG_rvalue_reference_type, _) => inner() + "&&",
            (dw::DW_TAG_array_type, _) => inner() + "[]",
            (dw::DW_TAG_const_type, _) => inner() + " const",
            (dw::DW_TAG_subroutine_type, _) => inner() + "()",
            (tag, _) if is_record(tag) => "struct {...}".into(),
            _ => inner(),
        }
    }
}
