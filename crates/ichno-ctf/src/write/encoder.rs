//! Packet bytes from values. It shares no code with the decoder, so each checks the other.

use num_bigint::BigInt;

use super::WriteError::{self, Mismatch};
use crate::Value;
use crate::decode::{Field, View};
use crate::model::*;

/// Builds one packet. The caller keeps lengths and selectors true to the fields they describe.
#[derive(Debug, Default)]
pub struct Encoder {
    bytes: Vec<u8>,
    position: u64,
}

impl Encoder {
    /// The bits written so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    pub fn encode(&mut self, class: &FieldClass, value: &Value) -> Result<(), WriteError> {
        self.align(class.alignment());
        match (class, value) {
            (FieldClass::Integer(IntegerClass { bits: None, signed, .. }), _) => {
                self.leb128(integer(value)?, *signed);
            }
            (
                FieldClass::Integer(IntegerClass { bits: Some(bits), .. })
                | FieldClass::BitArray { bits, .. },
                _,
            ) => self.bits(bits, &integer(value)?),
            (FieldClass::Boolean(bits), &Value::Boolean(value)) => self.bits(bits, &value.into()),
            (FieldClass::Float { bits, .. }, &Value::Float(value)) => match bits.length {
                32 => self.bits(bits, &(value as f32).to_bits().into()),
                64 => self.bits(bits, &value.to_bits().into()),
                _ => return Err(Mismatch),
            },
            (FieldClass::String { length, encoding }, Value::Text(text)) => {
                let mut bytes = encode_text(text, *encoding);
                match length {
                    None => bytes.resize(bytes.len() + encoding.unit(), 0),
                    Some(Length::Static(length)) => bytes.resize(*length as usize, 0),
                    Some(Length::Dynamic(_)) => {}
                }
                self.append(&bytes);
            }
            (FieldClass::Blob { .. }, Value::Blob(bytes)) => self.append(bytes),
            (FieldClass::Structure { members, .. }, Value::Structure(values))
                if members.len() == values.len() =>
            {
                for (member, value) in members.iter().zip(values) {
                    self.encode(&member.class, value)?;
                }
            }
            (FieldClass::Array { element, .. }, Value::Array(values)) => {
                for value in values.iter() {
                    self.encode(element, value)?;
                }
            }
            (FieldClass::Optional { field, .. }, Value::Optional(value)) => {
                if let Some(value) = value {
                    self.encode(field, value)?;
                }
            }
            (FieldClass::Variant { options, .. }, Value::Variant(index, value)) => {
                self.encode(&options.get(*index).ok_or(Mismatch)?.member.class, value)?;
            }
            _ => return Err(Mismatch),
        }
        Ok(())
    }

    /// Writes a decoded field again, to the bit.
    pub fn copy(&mut self, field: Field<'_>) {
        self.align(field.class.alignment());
        match (field.class, field.class.fixed_length()) {
            (_, Some(bits))
                if bits.length % 8 == 0
                    && bits.length <= 64
                    && bits.alignment >= 8
                    && !bits.reversed =>
            {
                let size = bits.length as usize / 8;
                match bits.byte_order {
                    ByteOrder::Little => self.append(&field.bits().to_le_bytes()[..size]),
                    ByteOrder::Big => self.append(&field.bits().to_be_bytes()[8 - size..]),
                }
            }
            (_, Some(bits)) => self.bits(bits, &field.wide_bits(bits).into()),
            (FieldClass::String { length: None, encoding }, _) => {
                self.append(field.bytes());
                self.append(&[0; 4][..encoding.unit()]);
            }
            (FieldClass::String { .. } | FieldClass::Blob { .. } | FieldClass::Integer(_), _) => {
                self.append(field.bytes())
            }
            _ => match field.view() {
                View::Array(elements) => {
                    for element in elements {
                        self.copy(element);
                    }
                }
                View::Optional(Some(content)) | View::Variant(_, content) => self.copy(content),
                _ => {
                    for (_, member) in field.members() {
                        self.copy(member);
                    }
                }
            },
        }
    }

    pub fn align(&mut self, alignment: u64) {
        self.advance_to(self.position.next_multiple_of(alignment));
    }

    fn advance_to(&mut self, position: u64) {
        self.position = position;
        self.bytes.resize(position.div_ceil(8) as usize, 0);
    }

    /// At a whole byte.
    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.position += 8 * bytes.len() as u64;
    }

    fn bits(&mut self, bits: &FixedLength, value: &BigInt) {
        let start = self.position;
        let length = u64::from(bits.length);
        self.advance_to(start + length);
        let big_endian = bits.byte_order == ByteOrder::Big;
        for index in 0..length {
            let source = if big_endian == bits.reversed { index } else { length - 1 - index };
            let at = start + index;
            let mask = if big_endian { 0x80 >> (at % 8) } else { 1 << (at % 8) };
            self.bytes[(at / 8) as usize] |= if value.bit(source) { mask } else { 0 };
        }
    }

    fn leb128(&mut self, mut value: BigInt, signed: bool) {
        loop {
            let low = (0..7).fold(0, |byte, bit| byte | u8::from(value.bit(bit)) << bit);
            value >>= 7;
            let rest = BigInt::from(if signed && low & 0x40 != 0 { -1 } else { 0 });
            let last = value == rest || (!signed && value < rest);
            self.append(&[if last { low } else { low | 0x80 }]);
            if last {
                return;
            }
        }
    }
}

fn integer(value: &Value) -> Result<BigInt, WriteError> {
    match value {
        Value::Integer(value) => Ok((*value).into()),
        Value::WideInteger(value) => Ok(value.clone()),
        _ => Err(Mismatch),
    }
}

fn encode_text(text: &str, encoding: Encoding) -> Vec<u8> {
    match encoding {
        Encoding::Utf8 => text.into(),
        Encoding::Utf16(ByteOrder::Little) => {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        Encoding::Utf16(ByteOrder::Big) => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        Encoding::Utf32(ByteOrder::Little) => {
            text.chars().flat_map(|c| (c as u32).to_le_bytes()).collect()
        }
        Encoding::Utf32(ByteOrder::Big) => {
            text.chars().flat_map(|c| (c as u32).to_be_bytes()).collect()
        }
    }
}
