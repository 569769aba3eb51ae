//! Numbers at any bit offset (CTF 2, "Fixed-length bit array field decoding procedure").

use num_bigint::{BigInt, BigUint};

use crate::model::{ByteOrder, FixedLength};

/// How to read a number of at most 64 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Narrow {
    pub length: u8,
    big_endian: bool,
    reversed: bool,
    pub signed: bool,
}

impl Narrow {
    #[inline]
    pub fn new(bits: &FixedLength, signed: bool) -> Option<Self> {
        let big_endian = bits.byte_order == ByteOrder::Big;
        let length = bits.length as u8;
        (bits.length <= 64).then_some(Self { length, big_endian, reversed: bits.reversed, signed })
    }

    /// The value, sign-extended if it is signed. Bytes past the end read as zero.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], position: u64) -> u64 {
        let index = (position / 8) as usize;
        let shift = (position % 8) as u32;
        let spare = 64 - u32::from(self.length);
        let top = match bytes.get(index..index + 8).and_then(|word| word.first_chunk()) {
            Some(word) if shift <= spare && !self.reversed => {
                if self.big_endian {
                    u64::from_be_bytes(*word) << shift
                } else {
                    u64::from_le_bytes(*word) << (spare - shift)
                }
            }
            _ => self.read_awkward(bytes, index, shift),
        };
        if self.signed { ((top as i64) >> spare) as u64 } else { top >> spare }
    }

    /// The value in a word's top bits, where it spans nine bytes, is reversed or ends the data.
    #[cold]
    fn read_awkward(self, bytes: &[u8], index: usize, shift: u32) -> u64 {
        let mut word = [0; 16];
        for (to, b) in word.iter_mut().zip(bytes.get(index..).unwrap_or_default()) {
            *to = *b;
        }
        let spare = 64 - u32::from(self.length);
        let top = if self.big_endian {
            (u128::from_be_bytes(word) << shift >> 64) as u64
        } else {
            ((u128::from_le_bytes(word) >> shift) as u64) << spare
        };
        if self.reversed { top.reverse_bits() << spare } else { top }
    }

    #[inline(always)]
    pub fn widen(self, value: u64) -> i128 {
        if self.signed { (value as i64).into() } else { value.into() }
    }
}

/// An unsigned little-endian number at a known offset from a byte boundary:
/// `(word >> shift) & mask`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word {
    pub byte: u32,
    shift: u32,
    pub mask: u64,
}

impl Word {
    pub fn new(offset: u64, bits: Narrow) -> Option<Self> {
        let shift = (offset % 8) as u32;
        let length = u32::from(bits.length);
        let byte = u32::try_from(offset / 8).ok()?;
        let mask = u64::MAX >> (64 - length);
        let is_little = !bits.big_endian || (shift, length) == (0, 8);
        (is_little && !bits.reversed && shift + length <= 64).then_some(Self { byte, shift, mask })
    }

    /// The value, if eight bytes can be loaded at its place after `start`.
    #[inline(always)]
    pub fn read(&self, bytes: &[u8], start: usize) -> Option<u64> {
        let index = start + self.byte as usize;
        let word = u64::from_le_bytes(*bytes.get(index..index + 8)?.first_chunk()?);
        Some(word >> self.shift & self.mask)
    }

    /// The value, where it begins in the first 16 of `bytes`.
    #[inline(always)]
    pub fn read_near(&self, bytes: &[u8; 24]) -> u64 {
        let word = bytes[self.byte as usize % 16..].first_chunk().copied().unwrap_or_default();
        u64::from_le_bytes(word) >> self.shift & self.mask
    }
}

/// A bit array of any length.
pub(super) fn read_wide(bytes: &[u8], position: u64, bits: &FixedLength) -> BigUint {
    let big_endian = bits.byte_order == ByteOrder::Big;
    let length = u64::from(bits.length);
    let mut value = BigUint::ZERO;
    for index in 0..length {
        let at = position + index;
        let shift = if big_endian { 7 - at % 8 } else { at % 8 };
        if bytes[(at / 8) as usize] >> shift & 1 == 1 {
            value.set_bit(
                if big_endian != bits.reversed { length - 1 - index } else { index },
                true,
            );
        }
    }
    value
}

/// Reads `length` bits as two's complement where `signed`.
pub(super) fn to_integer(value: BigUint, length: u64, signed: bool) -> BigInt {
    if signed && value.bit(length - 1) {
        BigInt::from(value) - (BigInt::from(1) << length)
    } else {
        value.into()
    }
}

/// A LEB128 integer, unless it is so long that it may not fit.
#[inline]
pub(super) fn read_leb128(bytes: &[u8], signed: bool) -> Option<i128> {
    let spare = 127_usize.checked_sub(7 * bytes.len())? + 1;
    let value = bytes.iter().rev().fold(0, |value, byte| value << 7 | i128::from(byte & 0x7F));
    Some(if signed { value << spare >> spare } else { value })
}

pub(super) fn read_wide_leb128(bytes: &[u8], signed: bool) -> BigInt {
    let digits: Vec<u8> = bytes.iter().map(|byte| byte & 0x7F).collect();
    let value = BigUint::from_radix_le(&digits, 128).unwrap_or_default();
    to_integer(value, 7 * bytes.len() as u64, signed)
}
