//! Strings in CTF's three encodings.

use std::borrow::Cow;

use crate::model::{ByteOrder, Encoding};

/// The offset of the first null code unit.
#[inline]
pub(super) fn find_terminator(bytes: &[u8], unit: usize) -> Option<usize> {
    if unit > 1 {
        let index = bytes.chunks_exact(unit).position(|code| code.iter().all(|&byte| byte == 0));
        return index.map(|index| index * unit);
    }
    // Most strings are too short to repay a call, so look at 16 bytes in a register first.
    let Some((head, rest)) = bytes.split_first_chunk() else { return memchr::memchr(0, bytes) };
    let word = u128::from_le_bytes(*head);
    const ONES: u128 = u128::MAX / 255;
    match word.wrapping_sub(ONES) & !word & (ONES << 7) {
        0 => memchr::memchr(0, rest).map(|index| index + 16),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

/// The text before the terminator. UTF-8 stays as recorded, valid or not.
#[inline]
pub(super) fn to_utf8(bytes: &[u8], encoding: Encoding) -> Cow<'_, [u8]> {
    let bytes = &bytes[..find_terminator(bytes, encoding.unit()).unwrap_or(bytes.len())];
    let codes = |order| {
        let append = |code: u32, byte: &u8| code << 8 | u32::from(*byte);
        bytes.chunks_exact(encoding.unit()).map(move |code| match order {
            ByteOrder::Big => code.iter().fold(0, append),
            ByteOrder::Little => code.iter().rev().fold(0, append),
        })
    };
    let text: String = match encoding {
        Encoding::Utf8 => return bytes.into(),
        Encoding::Utf16(order) => {
            String::from_utf16_lossy(&codes(order).map(|code| code as u16).collect::<Vec<_>>())
        }
        Encoding::Utf32(order) => {
            codes(order).map(|c| char::from_u32(c).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    };
    text.into_bytes().into()
}
