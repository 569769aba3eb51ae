//! An output buffer that writes whole words and then keeps as much of them as it needs.
//!
//! A copy of constant length is one or two instructions; one of variable length is a call.

use std::io;
use std::ops::Range;

const CHUNK: usize = 32;
const ZEROS: u64 = u64::from_le_bytes(*b"00000000");

/// Text of at most one chunk.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Short {
    bytes: [u8; CHUNK],
    length: u8,
}

/// Text that is written often, padded to whole chunks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Literal {
    /// Only a long text has these, before its last part.
    whole: Box<[[u8; CHUNK]]>,
    last: Short,
}

impl Literal {
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        let (whole, rest) = text.split_at(text.len().saturating_sub(1) / CHUNK * CHUNK);
        let mut last = Short { bytes: [0; CHUNK], length: rest.len() as u8 };
        last.bytes[..rest.len()].copy_from_slice(rest);
        Self { whole: whole.as_chunks().0.into(), last }
    }

    pub fn parts(&self) -> (impl Iterator<Item = Short>, Short) {
        (self.whole.iter().map(|&bytes| Short { bytes, length: CHUNK as u8 }), self.last)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    /// Always initialized; only the first `length` count.
    bytes: Vec<u8>,
    length: usize,
}

/// Room for at most 255 bytes. Its position is a `u8`, so no write needs a bounds check.
pub(crate) struct Cursor<'a> {
    bytes: &'a mut [u8; ROOM],
    at: u8,
}

const ROOM: usize = 256 + CHUNK;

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

    #[cold]
    fn grow(&mut self, count: usize) -> &mut [u8] {
        self.bytes.resize((self.length + count) * 5 / 4 + ROOM, 0);
        &mut self.bytes[self.length..]
    }

    /// Appends what `write` writes, which must be less than 256 bytes.
    #[inline(always)]
    pub fn short(&mut self, write: impl FnOnce(&mut Cursor<'_>)) {
        let start = self.length;
        let room = match self.bytes.get_mut(start..).and_then(|rest| rest.first_chunk_mut()) {
            Some(room) => room,
            None => &mut self.grow(ROOM).as_chunks_mut().0[0],
        };
        let mut cursor = Cursor { bytes: room, at: 0 };
        write(&mut cursor);
        self.length = start + usize::from(cursor.at);
    }

    /// Appends `literal`, and then what `write` writes, which must be less than 224 bytes.
    #[inline(always)]
    pub fn after(&mut self, literal: &Literal, write: impl FnOnce(&mut Cursor<'_>)) {
        if !literal.whole.is_empty() {
            self.push(literal.whole.as_flattened());
        }
        self.short(
            #[inline(always)]
            |cursor| {
                cursor.text(&literal.last);
                write(cursor);
            },
        );
    }

    #[inline(always)]
    pub fn literal(&mut self, literal: &Literal) {
        self.after(literal, |_| {});
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        let end = self.length + bytes.len();
        match self.bytes.get_mut(self.length..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.grow(bytes.len())[..bytes.len()].copy_from_slice(bytes),
        }
        self.length = end;
    }

    /// Appends text that is already in the buffer.
    #[inline(always)]
    pub fn repeat(&mut self, earlier: Range<usize>) {
        let start = self.length;
        let end = self.length + earlier.len();
        if self.bytes.len() < end + 3 * CHUNK {
            self.grow(earlier.len());
        }
        if earlier.len() <= 3 * CHUNK {
            self.bytes.copy_within(earlier.start..earlier.start + 3 * CHUNK, start);
        } else {
            self.bytes.copy_within(earlier, start);
        }
        self.length = end;
    }
}

impl Cursor<'_> {
    /// Appends the first `keep` of `bytes`.
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: &[u8; N], keep: usize) {
        const { assert!(N <= CHUNK) };
        self.bytes[usize::from(self.at)..][..N].copy_from_slice(bytes);
        self.at += keep as u8;
    }

    #[inline(always)]
    pub fn push<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.put(bytes, N);
    }

    #[inline(always)]
    pub fn text(&mut self, text: &Short) {
        self.put(&text.bytes, text.length.into());
    }

    /// Calls a function that is not inlined, on a copy, so that this cursor stays in registers.
    #[inline(always)]
    pub fn out_of_line(&mut self, write: impl FnOnce(&mut Cursor<'_>)) {
        let mut copy = Cursor { bytes: self.bytes, at: self.at };
        write(&mut copy);
        self.at = copy.at;
    }

    #[inline(always)]
    pub fn unsigned(&mut self, value: u64) {
        const EIGHT: u64 = 100_000_000;
        if value < EIGHT {
            return self.leading_digits(value as u32);
        } else if value < EIGHT * EIGHT {
            self.leading_digits((value / EIGHT) as u32);
        } else {
            self.leading_digits((value / EIGHT / EIGHT) as u32);
            self.all_digits((value / EIGHT % EIGHT) as u32);
        }
        self.all_digits((value % EIGHT) as u32);
    }

    #[inline(always)]
    fn leading_digits(&mut self, value: u32) {
        let digits = eight_digits(value);
        // The last digit is kept even if it is 0.
        let zeros = (digits | 1 << 56).trailing_zeros() / 8;
        self.put(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
    }

    #[inline(always)]
    fn all_digits(&mut self, value: u32) {
        self.push(&(eight_digits(value) | ZEROS).to_le_bytes());
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        self.put(b"-", usize::from(value < 0));
        self.unsigned(value.unsigned_abs());
    }

    /// Exactly nine digits.
    #[inline(always)]
    pub fn nanoseconds(&mut self, value: u32) {
        self.push(&[b'0' + (value / 100_000_000) as u8]);
        self.all_digits(value % 100_000_000);
    }

    /// Upper case, without a prefix or leading zeros.
    #[inline(always)]
    pub fn hexadecimal(&mut self, value: u64) {
        let zeros = (value | 1).leading_zeros() / 4;
        let value = value << (4 * zeros);
        let [high, low] = [(value >> 32) as u32, value as u32].map(eight_hex_digits);
        self.put(&(u128::from(high) << 64 | u128::from(low)).to_be_bytes(), 16 - zeros as usize);
    }
}

/// The digits of a number below 10^8, one a byte, the first in the lowest.
#[inline(always)]
pub(crate) fn eight_digits(value: u32) -> u64 {
    // Three at a time keeps the table small enough for the first-level cache.
    static THREE: [u32; 1024] = {
        let mut table = [0; 1024];
        let mut n = 0;
        while n < 1000 {
            table[n as usize] = (n / 100) | (n / 10 % 10) << 8 | (n % 10) << 16;
            n += 1;
        }
        table
    };
    let digits = |group: u32| u64::from(THREE[group as usize % 1024]);
    let millions = value / 1_000_000;
    let thousands = value / 1000;
    digits(millions) >> 8
        | digits(thousands - 1000 * millions) << 16
        | digits(value - 1000 * thousands) << 40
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
            let signed = bits as i64 >> shift;
            let nanoseconds = (value % 1_000_000_000) as u32;
            let mut buffer = Buffer::default();
            buffer.short(|out| {
                out.unsigned(value);
                out.push(b" ");
                out.signed(signed);
                out.push(b" ");
                out.hexadecimal(value);
                out.push(b" ");
                out.nanoseconds(nanoseconds);
            });
            let expected = format!("{value} {signed} {value:X} {nanoseconds:09}");
            prop_assert_eq!(buffer.as_bytes(), expected.as_bytes());
        }
    }
}
