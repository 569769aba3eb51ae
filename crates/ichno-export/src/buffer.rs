//! An output buffer that writes whole words and then keeps as much of them as it needs.
//!
//! A copy of constant length is one or two instructions; one of variable length is a call.

use std::io;
use std::ops::Range;

const CHUNK: usize = 32;
const ZEROS: u64 = u64::from_le_bytes(*b"00000000");

/// Text that is written often, padded to whole chunks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Literal {
    first: [u8; CHUNK],
    rest: Box<[[u8; CHUNK]]>,
    length: usize,
}

impl Literal {
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        let mut chunks = text.chunks(CHUNK).map(|part| {
            let mut chunk = [0; CHUNK];
            chunk[..part.len()].copy_from_slice(part);
            chunk
        });
        Self {
            first: chunks.next().unwrap_or_default(),
            rest: chunks.collect(),
            length: text.len(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    /// Always initialized; only the first `length` count.
    bytes: Vec<u8>,
    length: usize,
}

impl Buffer {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    fn room(&mut self, count: usize) -> &mut [u8] {
        let start = self.length;
        if self.bytes.get(start..start + count).is_none() {
            self.grow(count);
        }
        &mut self.bytes[start..start + count]
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        self.bytes.resize((self.length + count) * 5 / 4 + 64, 0);
    }

    /// Appends the first `keep` of `bytes`.
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: &[u8; N], keep: usize) {
        let end = self.length + keep;
        self.room(N).copy_from_slice(bytes);
        self.length = end;
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let end = self.length + bytes.len();
        self.room(bytes.len()).copy_from_slice(bytes);
        self.length = end;
    }

    #[inline(always)]
    pub fn literal(&mut self, literal: &Literal) {
        let end = self.length + literal.length;
        self.put(&literal.first, CHUNK);
        for chunk in &literal.rest {
            self.put(chunk, CHUNK);
        }
        self.length = end;
    }

    /// Appends text that is already in the buffer.
    #[inline(always)]
    pub fn repeat(&mut self, earlier: Range<usize>) {
        let (start, count) = (self.length, earlier.len());
        self.room(count);
        self.bytes.copy_within(earlier, start);
        self.length = start + count;
    }

    #[inline(always)]
    pub fn unsigned(&mut self, value: u64) {
        if value < 100_000_000 {
            let digits = eight_digits(value as u32);
            // The last digit is kept even if it is 0.
            let zeros = (digits | 1 << 56).trailing_zeros() / 8;
            self.put(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
        } else {
            self.long_unsigned(value);
        }
    }

    fn long_unsigned(&mut self, value: u64) {
        self.unsigned(value / 100_000_000);
        self.put(&(eight_digits((value % 100_000_000) as u32) | ZEROS).to_le_bytes(), 8);
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        self.put(b"-", usize::from(value < 0));
        self.unsigned(value.unsigned_abs());
    }

    /// Exactly nine digits.
    #[inline(always)]
    pub fn nanoseconds(&mut self, value: u32) {
        let mut digits = [b'0' + (value / 100_000_000) as u8; 9];
        digits[1..].copy_from_slice(&(eight_digits(value % 100_000_000) | ZEROS).to_le_bytes());
        self.put(&digits, 9);
    }

    /// Upper case, without a prefix or leading zeros.
    #[inline(always)]
    pub fn hexadecimal(&mut self, value: u64) {
        let zeros = (value | 1).leading_zeros() / 4;
        let value = value << (4 * zeros);
        let digits = [eight_hex_digits((value >> 32) as u32), eight_hex_digits(value as u32)];
        self.put(
            &(u128::from(digits[0]) << 64 | u128::from(digits[1])).to_be_bytes(),
            16 - zeros as usize,
        );
    }
}

/// The digits of a number below 10^8, one a byte, the first in the lowest. Each step halves every
/// group with one multiplication by a reciprocal.
#[inline(always)]
pub(crate) fn eight_digits(value: u32) -> u64 {
    let fours = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let high = (fours * 10_486) >> 20 & 0x0000_007F_0000_007F;
    let twos = high | (fours - high * 100) << 16;
    let high = (twos * 103) >> 10 & 0x000F_000F_000F_000F;
    high | (twos - high * 10) << 8
}

/// As ASCII, the first in the highest byte.
#[inline(always)]
fn eight_hex_digits(value: u32) -> u64 {
    let mut spread = u64::from(value);
    spread = (spread | spread << 16) & 0x0000_FFFF_0000_FFFF;
    spread = (spread | spread << 8) & 0x00FF_00FF_00FF_00FF;
    spread = (spread | spread << 4) & 0x0F0F_0F0F_0F0F_0F0F;
    let letters = (spread + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
    spread + ZEROS + 7 * letters
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn numbers_are_written_as_the_standard_library_does(bits: u64, shift in 0..64) {
            let value = bits >> shift;
            let (signed, nanoseconds) = (bits as i64 >> shift, (value % 1_000_000_000) as u32);
            let mut buffer = Buffer::default();
            buffer.unsigned(value);
            buffer.push(" ");
            buffer.signed(signed);
            buffer.push(" ");
            buffer.hexadecimal(value);
            buffer.push(" ");
            buffer.nanoseconds(nanoseconds);
            let expected = format!("{value} {signed} {value:X} {nanoseconds:09}");
            prop_assert_eq!(buffer.as_bytes(), expected.as_bytes());
        }
    }
}
