//! Objects in C's sense: a type and a location. Members and elements lead from one to the next.

use ichno_capture::{Arithmetic, Kind, LocationExpression, Outline, Output};

use super::Scope;
use super::location::Location;
use super::types::{Shape, Type};
use crate::ValueError;
use crate::code::first_stored;

#[derive(Clone, Debug)]
pub struct Object {
    pub(super) of: Type,
    pub(super) at: Location,
}

impl Scope<'_> {
    fn read(&self, at: &Location, bytes: u64) -> Result<LocationExpression, ValueError> {
        if !(1..=8).contains(&bytes) {
            return Err(ValueError::TooWide { bytes });
        }
        match at {
            Location::Value(value) => Ok(value.clone()),
            Location::Memory(address) => Ok(address.clone().load(bytes as u8)),
            Location::Pieces(pieces) => match pieces.first() {
                Some((size, piece)) if *size >= bytes => self.read(piece, bytes),
                _ => Err(ValueError::OptimizedOut),
            },
            Location::Unstored { place, is_fixed } => {
                first_stored(self.binary, self.address, *place, *is_fixed, bytes as u8)
                    .ok_or(ValueError::NotYetStored)
            }
            Location::Absent(reason) => Err(reason.clone()),
        }
    }

    /// The object's value as a script sees it. An array stands for its address, as in C.
    pub fn value(&self, object: &Object) -> Result<Output, ValueError> {
        let integer = |expression| Ok(Output { expression, kind: Kind::Integer });
        match (self.dwarf.shape(&object.of), &object.of) {
            (Shape::Integer { bytes, .. }, &Type::BitField { lowest, count, is_signed }) => {
                integer(self.read(&object.at, bytes)?.bits(lowest, count, is_signed))
            }
            (Shape::Integer { bytes, is_signed }, _) => {
                integer(self.read(&object.at, bytes)?.bits(0, 8 * bytes as u32, is_signed))
            }
            (Shape::Float(bytes @ (4 | 8..)), _) => Ok(Output {
                expression: self.read(&object.at, bytes).map_err(|reason| {
                    if matches!(object.at, Location::Unstored { .. }) {
                        ValueError::InVectorRegister
                    } else {
                        reason
                    }
                })?,
                kind: if bytes == 4 { Kind::Single } else { Kind::Double },
            }),
            (Shape::Pointer(_), _) => integer(self.read(&object.at, 8)?),
            (Shape::Array(_), _) => self.value(&self.address_of(object.clone())?),
            (Shape::Record(_), _) => Err(ValueError::IsStructure),
            (Shape::Float(_) | Shape::Complex(_) | Shape::Void, _) => Err(ValueError::NoValue),
        }
    }

    pub fn address_of(&self, object: Object) -> Result<Object, ValueError> {
        match object.at {
            Location::Memory(address) => {
                Ok(Object { of: Type::Pointer(object.of.into()), at: Location::Value(address) })
            }
            Location::Absent(reason) => Err(reason),
            _ => Err(ValueError::NoAddress),
        }
    }

    /// The object for a return probe, with the value that it had when the call began.
    pub fn at_entry(&self, object: Object) -> Result<Object, ValueError> {
        let of = match self.dwarf.shape(&object.of) {
            Shape::Array(element) => Type::Pointer(element.into()),
            _ => object.of.clone(),
        };
        let value = LocationExpression::AtEntry(self.value(&object)?.expression.into());
        Ok(Object { of, at: Location::Value(value) })
    }

    /// An object of the same type, which has this as its [value](Self::value).
    pub fn with_value(&self, object: Object, value: LocationExpression) -> Object {
        let is_aggregate =
            matches!(self.dwarf.shape(&object.of), Shape::Array(_) | Shape::Record(_));
        Object {
            at: if is_aggregate { Location::Memory(value) } else { Location::Value(value) },
            ..object
        }
    }

    pub fn outline(&self, object: &Object) -> Outline {
        let is_character = |of: &Type| self.dwarf.is_character(of);
        let members =
            |record| self.dwarf.members(record, 0).into_iter().map(|member| member.name).collect();
        match self.dwarf.shape(&object.of) {
            Shape::Integer { .. } if is_character(&object.of) => Outline::Character,
            Shape::Integer { is_signed: false, .. } => Outline::Unsigned,
            Shape::Pointer(of) | Shape::Array(of) if is_character(&of) => {
                Outline::Text { is_in_kernel: false }
            }
            Shape::Pointer(of) => match self.dwarf.shape(&of) {
                Shape::Record(record) => {
                    Outline::Record { members: members(record), is_pointer: true }
                }
                _ => Outline::Pointer,
            },
            Shape::Array(_) => Outline::Array,
            Shape::Record(record) => {
                Outline::Record { members: members(record), is_pointer: false }
            }
            _ => Outline::Signed,
        }
    }

    /// A member of a structure, or of the structure that a pointer points to.
    pub fn member(&self, mut object: Object, name: &str) -> Result<Object, ValueError> {
        if let Shape::Pointer(of) = self.dwarf.shape(&object.of) {
            object = Object { at: Location::Memory(self.read(&object.at, 8)?), of };
        }
        let Shape::Record(record) = self.dwarf.shape(&object.of) else {
            return Err(ValueError::NotStructure);
        };
        let members = self.dwarf.members(record, 0);
        let Some(member) = members.iter().find(|member| member.name == name) else {
            return Err(ValueError::NoSuchMember {
                owner: self.dwarf.type_name(Some(record), 0),
                name: name.to_owned(),
                members: members.into_iter().map(|member| member.name).collect(),
            });
        };
        Ok(Object { of: member.of.clone(), at: object.at.part(member.offset) })
    }

    pub fn element(&self, object: Object, index: LocationExpression) -> Result<Object, ValueError> {
        let (of, at) = match self.dwarf.shape(&object.of) {
            Shape::Pointer(of) => (of, Location::Memory(self.read(&object.at, 8)?)),
            Shape::Array(of) => (of, object.at),
            _ => return Err(ValueError::NotArray),
        };
        let size = self.dwarf.size(&of).ok_or(ValueError::UnknownElementSize)?;
        let at = match (index.with(Arithmetic::Multiply, size as i64), at) {
            (offset, Location::Memory(start)) => {
                Location::Memory(start.binary(Arithmetic::Add, offset))
            }
            (LocationExpression::Constant(offset), at) => at.part(offset as u64),
            _ => return Err(ValueError::VariableIndex),
        };
        Ok(Object { of, at })
    }
}
