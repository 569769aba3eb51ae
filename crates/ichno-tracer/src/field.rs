//! The types that a field can have.

use ichno_ring::class::{Describer, FieldType, Kind, Shape};

/// The part of an event's payload that is not yet written.
pub struct Payload<'a>(pub(crate) &'a mut [u8]);

impl Payload<'_> {
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.0.split_off_mut(..bytes.len()) {
            room.copy_from_slice(bytes);
        }
    }
}

/// A type that an event's field can have.
///
/// | type | recorded as |
/// | --- | --- |
/// | `u8` to `u64`, `i8` to `i64`, `usize`, `isize`, `f32`, `f64`, `bool` | itself |
/// | [`Hex<T>`] | an integer that is shown in hexadecimal |
/// | `[T; N]`, `[T]` of any of those | an array; a slice's length goes in `_NAME_length` |
/// | `str` | a string, up to its first null character |
/// | [`Bytes`] | raw bytes |
/// | an `enum` given to [`labels!`](crate::labels) | an enumeration |
///
/// Its methods are not stable, so do not implement it by hand.
pub trait Field {
    #[doc(hidden)]
    fn describe(name: &[u8], out: &mut Describer<'_>);
    /// An upper bound.
    #[doc(hidden)]
    fn size(&self) -> usize;
    #[doc(hidden)]
    fn write(&self, out: &mut Payload<'_>);
}

/// What arrays can hold.
pub trait Number: Copy {
    const TYPE: FieldType;
    fn put(self, out: &mut [u8]);
}

/// An integer to be shown in hexadecimal.
#[derive(Clone, Copy, Debug)]
pub struct Hex<T>(pub T);

/// Raw bytes: a BLOB in CTF 2, and an array of hexadecimal bytes in CTF 1.8.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

macro_rules! number {
    ($type:ty, $field:expr, |$value:ident| $bytes:expr) => {
        impl Number for $type {
            const TYPE: FieldType = $field;

            #[inline(always)]
            fn put(self, out: &mut [u8]) {
                let $value = self;
                out.copy_from_slice(&$bytes);
            }
        }

        impl Field for $type {
            fn describe(name: &[u8], out: &mut Describer<'_>) {
                out.field(&[name], Self::TYPE);
            }

            #[inline(always)]
            fn size(&self) -> usize {
                size_of::<Self>()
            }

            #[inline(always)]
            fn write(&self, out: &mut Payload<'_>) {
                [*self].write(out);
            }
        }
    };
}

macro_rules! integers {
    ($kind:ident: $($type:ty)*) => {$(
        number!($type, FieldType::new(Kind::$kind, size_of::<$type>()), |n| n.to_ne_bytes());
        number!(Hex<$type>, FieldType { base: 16, ..<$type>::TYPE }, |n| n.0.to_ne_bytes());
    )*};
}

integers!(Unsigned: u8 u16 u32 u64 usize);
integers!(Signed: i8 i16 i32 i64 isize);
number!(f32, FieldType::new(Kind::Float, 4), |n| n.to_ne_bytes());
number!(f64, FieldType::new(Kind::Float, 8), |n| n.to_ne_bytes());
number!(bool, FieldType::new(Kind::Boolean, 1), |flag| [u8::from(flag)]);

#[inline(always)]
fn put_all<T: Number>(numbers: &[T], out: &mut Payload<'_>) {
    let room = out.0.split_off_mut(..size_of_val(numbers)).unwrap_or_default();
    for (room, number) in room.chunks_exact_mut(size_of::<T>()).zip(numbers) {
        number.put(room);
    }
}

impl<T: Number, const N: usize> Field for [T; N] {
    fn describe(name: &[u8], out: &mut Describer<'_>) {
        out.field(&[name], FieldType { shape: Shape::Array(N as u32), ..T::TYPE });
    }

    #[inline(always)]
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    #[inline(always)]
    fn write(&self, out: &mut Payload<'_>) {
        put_all(self, out);
    }
}

impl<T: Number> Field for [T] {
    fn describe(name: &[u8], out: &mut Describer<'_>) {
        out.counted_field(name, FieldType { shape: Shape::Sequence, ..T::TYPE });
    }

    #[inline(always)]
    fn size(&self) -> usize {
        4 + size_of_val(self)
    }

    #[inline(always)]
    fn write(&self, out: &mut Payload<'_>) {
        // A longer slice is too large for any ring, and never comes here.
        (self.len() as u32).write(out);
        put_all(self, out);
    }
}

impl Field for Bytes<'_> {
    fn describe(name: &[u8], out: &mut Describer<'_>) {
        out.counted_field(
            name,
            FieldType { shape: Shape::Sequence, ..FieldType::new(Kind::Byte, 1) },
        );
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[inline(always)]
    fn write(&self, out: &mut Payload<'_>) {
        self.0.write(out);
    }
}

impl Field for str {
    fn describe(name: &[u8], out: &mut Describer<'_>) {
        out.field(&[name], FieldType::new(Kind::String, 1));
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.len() + 1
    }

    #[inline(always)]
    fn write(&self, out: &mut Payload<'_>) {
        out.put(&self.as_bytes()[..self.find('\0').unwrap_or(self.len())]);
        out.put(&[0]);
    }
}
