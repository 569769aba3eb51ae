//! Types, as far as reading a value needs them.

use gimli::{AttributeValue, DwTag, constants as dw};

use super::{Die, Dwarf, HOPS};

#[derive(Clone, Debug)]
pub(super) enum Type {
    /// `None` is `void`.
    Described(Option<Die>),
    /// An array without its first so many dimensions.
    Row(Die, usize),
    /// One that `@cast` or `&` makes.
    Pointer(Box<Type>),
    BitField {
        lowest: u32,
        count: u32,
        is_signed: bool,
    },
}

pub(super) enum Shape {
    Integer { bytes: u64, is_signed: bool },
    Float(u64),
    Pointer(Type),
    Record(Die),
    Array(Type),
    Void,
}

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

impl Dwarf {
    /// Without typedefs and qualifiers, and defined if any unit defines it.
    fn plain(&self, mut die: Die) -> Option<Die> {
        for _ in 0..HOPS {
            match self.tag(die) {
                dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type => die = self.type_of(die)?,
                tag if is_record(tag) && self.own(die, dw::DW_AT_declaration).is_some() => {
                    let all = self.named(&self.name(die)?).iter().copied();
                    return all.filter(|&other| self.is_defined_record(other)).chain([die]).next();
                }
                _ => return Some(die),
            }
        }
        None
    }

    pub(super) fn is_defined_record(&self, die: Die) -> bool {
        is_record(self.tag(die)) && self.own(die, dw::DW_AT_declaration).is_none()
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
            tag if is_record(tag) => Shape::Record(die),
            tag @ (dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type) => {
                let base = self.type_of(die).and_then(|die| self.plain(die)).unwrap_or(die);
                match self.own(base, dw::DW_AT_encoding) {
                    Some(AttributeValue::Encoding(dw::DW_ATE_float)) => Shape::Float(bytes),
                    Some(AttributeValue::Encoding(dw::DW_ATE_complex_float)) => Shape::Void,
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
        let (mut of, mut count) = (of.clone(), 1_u64);
        for _ in 0..HOPS {
            let element = match self.shape(&of) {
                Shape::Integer { bytes, .. } | Shape::Float(bytes) => {
                    return count.checked_mul(bytes);
                }
                Shape::Pointer(_) => return count.checked_mul(8),
                Shape::Record(die) => {
                    return count.checked_mul(self.number(die, dw::DW_AT_byte_size)?);
                }
                Shape::Void => return None,
                Shape::Array(element) => element,
            };
            let range = match of {
                Type::Row(die, skipped) => *self.children(die).get(skipped)?,
                Type::Described(die) => *self.children(self.plain(die?)?).first()?,
                _ => return None,
            };
            let bound = || self.number(range, dw::DW_AT_upper_bound)?.checked_add(1);
            count = count.checked_mul(self.number(range, dw::DW_AT_count).or_else(bound)?)?;
            of = element;
        }
        None
    }

    /// Each member's name, offset and type, with those of bases and anonymous members.
    pub(super) fn members(&self, record: Die, depth: usize) -> Vec<(String, u64, Type)> {
        let mut all = Vec::new();
        let mut inherited = Vec::new();
        for die in self.children(record) {
            let (tag, of) = (self.tag(die), Type::Described(self.type_of(die)));
            let offset = self.own(die, dw::DW_AT_data_member_location);
            // A virtual base has an expression, and a static member no place here.
            let Some(offset) = offset.map_or(Some(0), |offset| offset.udata_value()) else {
                continue;
            };
            if !matches!(tag, dw::DW_TAG_member | dw::DW_TAG_inheritance)
                || self.own(die, dw::DW_AT_declaration).is_some()
            {
                continue;
            }
            match (self.name(die), self.shape(&of)) {
                (Some(name), Shape::Integer { bytes, is_signed })
                    if let Some(count) = self.number(die, dw::DW_AT_bit_size) =>
                {
                    // Before DWARF 4, bits count from the top of their storage unit.
                    let older = || {
                        let top = self.own(die, dw::DW_AT_bit_offset)?;
                        let top = top.udata_value().map(|top| top as i64).or(top.sdata_value())?;
                        let unit = self.number(die, dw::DW_AT_byte_size).unwrap_or(bytes);
                        let end = offset.checked_add(unit)?.checked_mul(8)?;
                        end.checked_sub(count)?.checked_sub_signed(top)
                    };
                    let bit = self.number(die, dw::DW_AT_data_bit_offset).or_else(older);
                    all.extend(bit.filter(|bit| count > 0 && count <= 64 - bit % 8).map(|bit| {
                        let (lowest, count) = (bit as u32 % 8, count as u32);
                        (name, bit / 8, Type::BitField { lowest, count, is_signed })
                    }));
                }
                (Some(name), _) => all.push((name, offset, of)),
                (None, Shape::Record(inner)) if inner != record && depth < HOPS / 4 => {
                    let members = self.members(inner, depth + 1).into_iter();
                    inherited.extend(members.map(|(n, at, of)| (n, at.wrapping_add(offset), of)));
                }
                _ => {}
            }
        }
        all.extend(inherited);
        all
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
