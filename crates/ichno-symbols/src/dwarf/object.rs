//! A typed thing in the program, and the ways from it to others.

use ichno_capture::{Arithmetic, Kind, LocationExpression, Output};

use super::Scope;
use super::location::{IN_VECTOR, Location, OPTIMIZED_OUT};
use super::types::{Shape, Type};
use crate::code::first_stored;

#[derive(Clone, Debug)]
pub struct Object {
    pub(super) of: Type,
    pub(super) at: Location,
}

impl Scope<'_> {
    fn read(&self, at: &Location, bytes: u64) -> Result<LocationExpression, String> {
        if !(1..=8).contains(&bytes) {
            return Err(format!("it has {bytes} bytes, and a script's numbers have 8"));
        }
        match at {
            Location::Value(value) => Ok(value.clone()),
            Location::Memory(address) => Ok(address.clone().load(bytes as u8)),
            Location::Pieces(pieces) => match pieces.first() {
                Some((size, piece)) if *size >= bytes => self.read(piece, bytes),
                _ => Err(OPTIMIZED_OUT.into()),
            },
            Location::Unstored { place, is_fixed } => first_stored(
                self.binary,
                self.address,
                *place,
                *is_fixed,
                bytes as u8,
            )
            .ok_or_else(|| {
                "it has no value yet when the function begins\n probe a statement in the function"
                    .into()
            }),
            Location::Absent(reason) => Err((*reason).into()),
        }
    }

    /// As a script sees it. An array is its address, as in C.
    pub fn value(&self, object: &Object) -> Result<Output, String> {
        let integer = |expression| Ok(Output { expression, kind: Kind::Integer });
        match (self.dwarf.shape(&object.of), &object.of) {
            (Shape::Integer { bytes, .. }, &Type::BitField { lowest, count, is_signed }) => {
                integer(self.read(&object.at, bytes)?.bits(lowest, count, is_signed))
            }
            (Shape::Integer { bytes, is_signed }, _) => {
                integer(self.read(&object.at, bytes)?.bits(0, 8 * bytes as u32, is_signed))
            }
            (Shape::Float(bytes), _) => Ok(Output {
                expression: self.read(&object.at, bytes).map_err(|reason| {
                    if matches!(object.at, Location::Unstored { .. }) {
                        IN_VECTOR.into()
                    } else {
                        reason
                    }
                })?,
                kind: if bytes == 4 { Kind::Single } else { Kind::Double },
            }),
            (Shape::Pointer(_), _) => integer(self.read(&object.at, 8)?),
            (Shape::Array(_), _) => self.value(&self.address_of(object.clone())?),
            (Shape::Record(_), _) => {
                Err("it is a structure\n name a member with `->`, or take its address with `&`"
                    .into())
            }
            (Shape::Void, _) => Err("its type has no value that a script can hold".into()),
        }
    }

    pub fn address_of(&self, object: Object) -> Result<Object, String> {
        match object.at {
            Location::Memory(address) => {
                Ok(Object { of: Type::Pointer(object.of.into()), at: Location::Value(address) })
            }
            _ => Err("it is not in memory here, so it has no address".into()),
        }
    }

    /// The same, with a pointer's value taken when the call began.
    pub fn kept(&self, object: Object) -> Result<Object, String> {
        let of = match self.dwarf.shape(&object.of) {
            Shape::Array(element) => Type::Pointer(element.into()),
            _ => object.of.clone(),
        };
        let value = LocationExpression::AtEntry(self.value(&object)?.expression.into());
        Ok(Object { of, at: Location::Value(value) })
    }

    /// Of a structure, or of what a pointer points to. `hint` is given the names that there are.
    pub fn member(
        &self,
        mut object: Object,
        name: &str,
        hint: impl Fn(&[&str]) -> String,
    ) -> Result<Object, String> {
        if let Shape::Pointer(of) = self.dwarf.shape(&object.of) {
            object = Object { at: Location::Memory(self.read(&object.at, 8)?), of };
        }
        let Shape::Record(record) = self.dwarf.shape(&object.of) else {
            return Err(
                "what comes before `->` is no structure\n @cast gives an address a type".into()
            );
        };
        let members = self.dwarf.members(record, 0);
        let Some((_, offset, of)) = members.iter().find(|member| member.0 == name) else {
            let names: Vec<_> = members.iter().map(|member| &*member.0).collect();
            let owner = self.dwarf.type_name(Some(record), 0);
            return Err(format!("{owner} has no member `{name}`{}", hint(&names)));
        };
        Ok(Object { of: of.clone(), at: object.at.part(*offset) })
    }

    pub fn element(&self, object: Object, index: LocationExpression) -> Result<Object, String> {
        let (of, at) = match self.dwarf.shape(&object.of) {
            Shape::Pointer(of) => (of, Location::Memory(self.read(&object.at, 8)?)),
            Shape::Array(of) => (of, object.at),
            _ => return Err("what comes before `[` is no array or pointer".into()),
        };
        let size = self.dwarf.size(&of).ok_or("the size of its elements is unknown")?;
        let at = match (index.with(Arithmetic::Multiply, size as i64), at) {
            (offset, Location::Memory(start)) => {
                Location::Memory(start.binary(Arithmetic::Add, offset))
            }
            (LocationExpression::Constant(offset), at) => at.part(offset as u64),
            _ => return Err("it is not in memory here, so its index must be a constant".into()),
        };
        Ok(Object { of, at })
    }
}
