//! The kernel's objects, by BTF: a type and a place. Members and elements lead from one to the next.

use std::sync::Arc;

use ichno_bpf::btf::{Btf, Shape, TypeId};
use ichno_capture::{Arithmetic, LocationExpression, Outline};
use ichno_stream::nearest;

use crate::errors::ReadError;

#[derive(Clone)]
pub(super) struct Object {
    btf: Arc<Btf>,
    of: TypeId,
    at: At,
}

#[derive(Clone)]
enum At {
    Value(LocationExpression),
    /// At an address, perhaps as a bit field with its lowest bit and its width.
    Memory(LocationExpression, Option<(u32, u32)>),
    /// The object is a pointer that `@cast` or `&` has made, and its type is that of what it points to.
    Pointing(LocationExpression),
}

impl Object {
    pub fn in_register(btf: Arc<Btf>, of: TypeId, value: LocationExpression) -> Self {
        Self { btf, of, at: At::Value(value) }
    }

    pub fn pointer(btf: Arc<Btf>, to: TypeId, address: LocationExpression) -> Self {
        Self { btf, of: to, at: At::Pointing(address) }
    }

    fn shape(&self) -> Shape<'_> {
        if let At::Pointing(_) = self.at {
            Shape::Pointer(self.of)
        } else {
            self.btf.shape(self.of)
        }
    }

    /// An array stands for its address, as in C.
    pub fn value(&self) -> Result<LocationExpression, ReadError> {
        Ok(match (self.at.clone(), self.shape()) {
            (At::Value(value), Shape::Integer { bytes, is_signed, .. }) => {
                value.bits(0, 8 * u32::from(bytes), is_signed)
            }
            (At::Value(value) | At::Pointing(value), _) => value,
            (At::Memory(address, Some((lowest, count))), Shape::Integer { is_signed, .. }) => {
                address
                    .load((lowest + count).div_ceil(8).min(8) as u8)
                    .bits(lowest, count, is_signed)
            }
            (At::Memory(address, _), Shape::Integer { bytes, is_signed, .. }) => {
                address.load(bytes).bits(0, 8 * u32::from(bytes), is_signed)
            }
            (At::Memory(address, _), Shape::Pointer(_)) => address.load(8),
            (At::Memory(address, _), Shape::Array(_)) => address,
            (_, Shape::Record(..)) => {
                return Err(ReadError::IsStructure);
            }
            (_, Shape::Other) => return Err(ReadError::NoNumber),
        })
    }

    /// An object of the same type, which has this as its [value](Self::value).
    pub fn with_value(self, value: LocationExpression) -> Self {
        let at = match (&self.at, self.shape()) {
            (At::Pointing(_), _) => At::Pointing(value),
            (_, Shape::Array(_)) => At::Memory(value, None),
            _ => At::Value(value),
        };
        Self { at, ..self }
    }

    pub fn array_bytes(&self) -> Option<u64> {
        matches!(self.shape(), Shape::Array(_)).then(|| self.btf.size(self.of))?
    }

    pub fn address(self) -> Result<Self, ReadError> {
        match self.at {
            At::Memory(address, None) => Ok(Self { at: At::Pointing(address), ..self }),
            // As in SystemTap, `&@cast(...)` is the pointer itself.
            At::Pointing(_) => Ok(self),
            _ => Err(ReadError::NoAddress),
        }
    }

    /// Of a structure, or of the structure that a pointer points to.
    pub fn member(self, name: &str) -> Result<Self, ReadError> {
        let (record, address) = match (self.shape(), &self.at) {
            (Shape::Pointer(to), _) => (to, self.value()?),
            (Shape::Record(record, _), At::Memory(address, _)) => (record, address.clone()),
            (Shape::Record(..), _) => return Err(ReadError::StructureInRegister),
            _ => return Err(ReadError::NoStructure),
        };
        let Some(member) = self.btf.member(record, name) else {
            let owner = self.btf.type_name(record);
            return Err(ReadError::NoMember {
                owner,
                name: name.to_owned(),
                nearest: nearest(name, &self.btf.member_names(record)),
            });
        };
        let bits = (member.bits > 0).then_some((member.bit_offset % 8, member.bits));
        Ok(Self {
            of: member.of,
            at: At::Memory(address.plus((member.bit_offset / 8).into()), bits),
            btf: self.btf,
        })
    }

    pub fn element(self, index: LocationExpression) -> Result<Self, ReadError> {
        let (Shape::Pointer(of) | Shape::Array(of)) = self.shape() else {
            return Err(ReadError::NoArray);
        };
        let size = self.btf.size(of).ok_or(ReadError::UnsizedElements)?;
        let address =
            self.value()?.binary(Arithmetic::Add, index.with(Arithmetic::Multiply, size as i64));
        Ok(Self { of, at: At::Memory(address, None), btf: self.btf })
    }

    pub fn outline(&self) -> Outline {
        let members =
            |record| self.btf.member_names(record).into_iter().map(str::to_owned).collect();
        match self.shape() {
            Shape::Integer { is_character: true, .. } => Outline::Character,
            Shape::Integer { is_signed: false, .. } => Outline::Unsigned,
            Shape::Integer { .. } | Shape::Other => Outline::Signed,
            Shape::Pointer(of) | Shape::Array(of)
                if matches!(self.btf.shape(of), Shape::Integer { is_character: true, .. }) =>
            {
                Outline::Text { is_in_kernel: true }
            }
            Shape::Pointer(of) if let Shape::Record(record, _) = self.btf.shape(of) => {
                Outline::Record { members: members(record), is_pointer: true }
            }
            Shape::Pointer(_) => Outline::Pointer,
            Shape::Array(_) => Outline::Array,
            Shape::Record(record, _) => {
                Outline::Record { members: members(record), is_pointer: false }
            }
        }
    }
}
