//! Strings, labels and the less usual numbers.

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass, Name};
use num_bigint::BigInt;

use super::float;
use super::style::{BOLD, RESET, Style, UNKNOWN};
use crate::buffer::Buffer;

/// Writes the first `length` bytes of `window`, up to a null byte, with C's escapes.
#[inline]
pub(super) fn escape(out: &mut Buffer, mut window: &[u8], mut length: usize) {
    loop {
        let chunk: [u8; 8] = window.first_chunk().copied().unwrap_or_else(|| {
            std::array::from_fn(|index| window.get(index).copied().unwrap_or(0))
        });
        let mut taken = plain_prefix(u64::from_le_bytes(chunk)).min(length);
        out.short(|out| out.put(&chunk, taken));
        match chunk.get(taken) {
            _ if taken == length => return,
            Some(0) => return,
            Some(&byte) => {
                escape_byte(out, byte);
                taken += 1;
            }
            None => {}
        }
        window = &window[taken..];
        length -= taken;
    }
}

/// How many of eight bytes, lowest first, need no escape.
#[inline(always)]
fn plain_prefix(word: u64) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // A subtraction sets a byte's top bit where it borrows, and spoils only the bytes above.
    let is = |byte: u8| (word ^ each(byte)).wrapping_sub(each(1));
    let marks =
        word.wrapping_sub(each(0x20)) | is(0x7F) | is(b'\\') | is(b'\'') | is(b'"') | is(b'?');
    (marks & !word & each(0x80)).trailing_zeros() as usize / 8
}

#[cold]
fn escape_byte(out: &mut Buffer, byte: u8) {
    match byte {
        7..=13 => out.push([b'\\', b"abtnvfr"[usize::from(byte) - 7]]),
        0x1B => out.push("\\e"),
        ..0x20 | 0x7F => out.push(format!("\\x{byte:02x}")),
        _ => out.push([b'\\', byte]),
    }
}

fn label(out: &mut Buffer, style: &Style, label: &Name) {
    out.push(style.code(BOLD));
    out.push("\"");
    escape(out, label.as_bytes(), label.len());
    out.push("\"");
    out.push(style.code(RESET));
}

fn label_set<'a>(out: &mut Buffer, style: &Style, labels: impl Iterator<Item = &'a Name>) {
    for (index, name) in labels.enumerate() {
        out.push(if index == 0 { "{ " } else { ", " });
        label(out, style, name);
    }
    out.push(" }");
}

/// The labels of an enumeration's value.
#[inline]
pub(super) fn labels<'a>(
    out: &mut Buffer,
    style: &Style,
    mut labels: impl Iterator<Item = &'a Name>,
) {
    match (labels.next(), labels.next()) {
        (Some(first), Some(second)) => {
            label_set(out, style, [first, second].into_iter().chain(labels))
        }
        (Some(only), None) => label(out, style, only),
        (None, _) => {
            out.push(style.code(UNKNOWN));
            out.push("<unknown>");
            out.push(style.code(RESET));
        }
    }
}

/// A bit map's active flags, if any.
pub(super) fn flags(out: &mut Buffer, style: &Style, field: Field<'_>) {
    let flags = field.labels();
    if !flags.is_empty() {
        out.push(" ");
        label_set(out, style, flags.into_iter());
    }
}

/// Any field that has no other fields inside, without quotes or colour.
pub(super) fn general(out: &mut Buffer, field: Field<'_>) {
    match field.view() {
        View::Integer(number) => out.push(integer(number.into(), field)),
        View::WideInteger(number) => out.push(integer(number, field)),
        View::Boolean(boolean) => out.push(if boolean { "true" } else { "false" }),
        View::Float(number) => out.short(|out| float::write(out, number)),
        View::WideFloat(number) => out.short(|out| float::write_wide(out, &number)),
        View::Text(text) => escape(out, &text, text.len()),
        View::Blob(bytes) => {
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            for byte in bytes.iter() {
                out.push([b' ', digit(byte >> 4), digit(byte & 15)]);
            }
        }
        View::Structure | View::Array(_) | View::Optional(_) | View::Variant(..) => {
            unreachable!("compound fields have templates")
        }
    }
}

fn integer(number: BigInt, field: Field<'_>) -> String {
    let base = match field.class {
        FieldClass::Integer(IntegerClass { display_base: 10, .. }) => return number.to_string(),
        FieldClass::Integer(integer) => integer.display_base,
        _ => 16,
    };
    let variable = || (number.bits() + u64::from(number < BigInt::ZERO)).max(64);
    let length = field.class.fixed_length().map_or_else(variable, |bits| bits.length.into());
    // A negative number shows its two's complement in whole digits, except at 64 bits.
    let width = if length == 64 { 64 } else { length.next_multiple_of(base.ilog2().into()) };
    let bits = number & ((BigInt::from(1) << width) - 1);
    match base {
        2 => format!("0b{bits:0width$b}", width = width as usize),
        8 => format!("0{bits:o}"),
        _ => format!("0x{bits:X}"),
    }
}
