//! Reads the usual payload straight from its bytes, one member after another, without cells.
//!
//! With hundreds of event classes, following a plan's pointers costs more in cache misses than the
//! decoding itself. A consumer keeps these few bytes inside its own steps instead.

use super::decoder::Window;
use super::text::find_terminator;
use crate::model::*;

/// A number of one to eight whole bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct WholeNumber {
    /// The alignment in bytes, less one.
    mask: u8,
    size: u8,
    big_endian: bool,
    signed: bool,
}

impl WholeNumber {
    fn new(class: &FieldClass) -> Option<Self> {
        let bits =
            class.fixed_length().filter(|b| b.length % 8 == 0 && b.length <= 64 && !b.reversed)?;
        Some(Self {
            mask: u8::try_from((bits.alignment - 1) / 8).ok()?,
            size: (bits.length / 8) as u8,
            big_endian: bits.byte_order == ByteOrder::Big,
            signed: class.is_signed(),
        })
    }
}

/// `None` where the member just before gives the count.
pub type FlatCount = Option<u32>;

/// One member of a flat payload.
#[derive(Clone, Copy, Debug)]
pub enum Flat {
    Number(WholeNumber),
    Terminated,
    /// UTF-8 of this many bytes.
    Text(FlatCount),
    Numbers(WholeNumber, FlatCount),
}

impl Flat {
    pub(super) fn members(payload: &FieldClass) -> Option<Vec<Self>> {
        let members = payload.members();
        let member = |(index, member): (usize, &Member)| {
            let count = |length: &Length| match length {
                Length::Static(count) => u32::try_from(*count).ok().map(Some),
                Length::Dynamic(key) => {
                    let before = members[index.checked_sub(1)?].name.clone();
                    (*key == FieldLocation::new(Scope::Payload, vec![before])).then_some(None)
                }
            };
            Some(match &member.class {
                FieldClass::String { length, encoding: Encoding::Utf8 } => match length {
                    Some(length) => Self::Text(count(length)?),
                    None => Self::Terminated,
                },
                FieldClass::Array { element, length, minimum_alignment: ..=8, cast_from: None } => {
                    Self::Numbers(WholeNumber::new(element)?, count(length)?)
                }
                class => Self::Number(WholeNumber::new(class)?),
            })
        };
        members.iter().enumerate().map(member).collect()
    }
}

/// Finds the payload of a record whose common context has a fixed size.
#[derive(Clone, Copy, Debug)]
pub struct FlatStart {
    /// Alignment masks and a length, in bits.
    pub(super) context: (u64, u64),
    pub(super) payload_mask: u64,
}

impl FlatStart {
    /// The common context's bytes, which alone decide its values, and a reader at the payload.
    /// `None` if the header ends inside a byte.
    #[inline(always)]
    pub fn open<'a>(&self, window: &Window<'a>, body: u32) -> Option<(&'a [u8], FlatReader<'a>)> {
        let start = window.align(body.into(), self.context.0);
        let end = start + self.context.1;
        let context = window.bytes.get((start / 8) as usize..(end / 8) as usize)?;
        let position = window.align(end, self.payload_mask);
        let at = (position / 8) as usize;
        let origin = (window.origin / 8) as usize;
        position
            .is_multiple_of(8)
            .then_some((context, FlatReader { bytes: window.bytes, at, origin }))
    }
}

/// Reads members that [`Plan::skip_event`](super::Plan::skip_event) has checked. The window must
/// have eight bytes to spare.
#[derive(Clone, Copy, Debug)]
pub struct FlatReader<'a> {
    bytes: &'a [u8],
    at: usize,
    origin: usize,
}

impl<'a> FlatReader<'a> {
    /// An array is aligned even when it is empty.
    #[inline(always)]
    pub fn align(&mut self, number: WholeNumber) {
        self.at += self.at.wrapping_add(self.origin).wrapping_neg() & usize::from(number.mask);
    }

    /// The number's bits, sign-extended if it is signed.
    #[inline(always)]
    pub fn number(&mut self, number: WholeNumber) -> u64 {
        self.align(number);
        let word = u64::from_le_bytes(self.bytes[self.at..self.at + 8].as_chunks().0[0]);
        self.at += usize::from(number.size);
        let spare = 64 - 8 * u32::from(number.size);
        let top = if number.big_endian { word.swap_bytes() } else { word << spare };
        std::hint::select_unpredictable(number.signed, ((top as i64) >> spare) as u64, top >> spare)
    }

    /// The length of the string here, without its terminator.
    #[inline(always)]
    pub fn terminated_length(&self) -> usize {
        find_terminator(&self.bytes[self.at..], 1).unwrap_or(0)
    }

    /// Passes `count` bytes, and returns the window from their start on.
    #[inline(always)]
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.at += count;
        &self.bytes[self.at - count..]
    }
}

/// `a == b`, without a call for the usual sizes of a context.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    match a.len() {
        length if length != b.len() => false,
        0 => true,
        4..=8 => ends::<4>(a, b),
        9..=16 => ends::<8>(a, b),
        17..=32 => ends::<16>(a, b),
        _ => a == b,
    }
}

#[test]
fn any_one_byte_makes_a_difference() {
    for length in 0..40 {
        let zeros = vec![0; length];
        assert!(same_bytes(&zeros, &zeros) && !same_bytes(&zeros, &vec![0; length + 1]));
        for at in 0..length {
            assert!(!same_bytes(
                &zeros,
                &(0..length).map(|n| u8::from(n == at)).collect::<Vec<_>>()
            ));
        }
    }
}
