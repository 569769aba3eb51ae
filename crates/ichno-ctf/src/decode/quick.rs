//! Skips the usual events, of little-endian whole bytes, in a few dozen instructions each.
//!
//! This is a shortcut and no second decoder: its tables are derived from the general procedures,
//! and it stops at the first record that is unusual or faulty, which those then take.

use super::bits::Word;
use super::decoder::Window;
use super::header::UsualHeader;
use super::op::{Count, Effect, Op, Run};
use super::plan::Record;
use super::text::find_terminator;

/// A [`Run`] in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fixed {
    mask: usize,
    length: usize,
}

impl Fixed {
    pub fn new(mask: u64, length: u64) -> Option<Self> {
        let fixed = Self { mask: (mask / 8) as usize, length: (length / 8) as usize };
        (length.is_multiple_of(8) && length < 1 << 32).then_some(fixed)
    }

    #[inline(always)]
    fn start(self, position: usize, origin: usize) -> usize {
        position + (position.wrapping_add(origin).wrapping_neg() & self.mask)
    }
}

#[derive(Debug)]
pub(super) struct QuickHeader {
    whole: Fixed,
    id: Word,
    timestamp: Word,
}

impl QuickHeader {
    pub fn new(usual: &UsualHeader) -> Option<Self> {
        let (mask, first) = usual.first;
        let (second_mask, second) = usual.second;
        let length = first.next_multiple_of(second_mask + 1) + second;
        let word = |offset, bits| Word::new(offset, bits).filter(|word| word.byte < 16);
        let header = Self {
            whole: Fixed::new(mask, length)?,
            id: word(usual.id.offset, usual.id.bits)?,
            timestamp: word(length - usual.timestamp.offset, usual.timestamp.bits)?,
        };
        (second_mask <= mask.max(7)).then_some(header)
    }
}

/// An event's body: a fixed part, then any number of variable parts, each with a fixed one after.
#[derive(Debug)]
pub(super) struct Shape {
    class: u32,
    first: Fixed,
    rest: Box<[(Variable, Fixed)]>,
}

#[derive(Debug)]
enum Variable {
    Nothing,
    String,
    /// `count` × `stride` bytes, where `count` is in the fixed part before.
    Sequence {
        count: Word,
        stride: usize,
    },
}

impl Shape {
    pub fn new(class: u32, skip: &[Op]) -> Option<Self> {
        let mut parts = vec![(Variable::Nothing, Fixed::default())];
        let mut before: Option<&Run> = None;
        for op in skip {
            let variable = match op {
                Op::Run(run) => {
                    if before.replace(run).is_some() {
                        parts.push((Variable::Nothing, Fixed::default()));
                    }
                    parts.last_mut()?.1 = Fixed::new(run.mask, run.length)?;
                    continue;
                }
                Op::Terminated { unit: 1, .. } => Variable::String,
                &Op::Packed { count: Count::Slot(slot), size, stride, .. } if size == stride => {
                    let (key, _) = before?.keys.iter().rfind(|key| key.1 == Effect::Slot(slot))?;
                    let count = Word::new(key.offset, key.bits)?;
                    Variable::Sequence { count, stride: Fixed::new(0, stride)?.length }
                }
                _ => return None,
            };
            parts.push((variable, Fixed::default()));
            before = None;
        }
        let first = parts.remove(0).1;
        Some(Self { class, first, rest: parts.into() })
    }

    #[inline(always)]
    fn end(&self, bytes: &[u8], body: usize, origin: usize) -> Option<usize> {
        let mut start = self.first.start(body, origin);
        let mut end = start + self.first.length;
        for (variable, fixed) in &self.rest {
            end += match variable {
                Variable::Nothing => 0,
                Variable::String => find_terminator(bytes.get(end..)?, 1)? + 1,
                Variable::Sequence { count, stride } => {
                    u32::try_from(count.read(bytes, start)?).ok()? as usize * stride
                }
            };
            if end > bytes.len() {
                return None;
            }
            start = fixed.start(end, origin);
            end = start + fixed.length;
        }
        Some(end)
    }
}

/// Passes records from `position` to `accept` with their clock values, until it refuses one or the
/// clock would go back or past `latest`. Returns the position and clock after the last accepted.
#[inline(always)]
pub(super) fn skip<'a>(
    header: &QuickHeader,
    shape: impl Fn(usize) -> Option<&'a Shape>,
    window: &Window<'_>,
    (position, mut clock): (u64, u64),
    latest: u64,
    mut accept: impl FnMut(Record, u64) -> bool,
) -> (u64, u64) {
    if !position.is_multiple_of(8) {
        return (position, clock);
    }
    let bytes = window.bytes;
    let origin = window.origin as usize / 8;
    let limit = window.limit() as usize / 8;
    let mut position = position as usize / 8;
    let mut step = || {
        let start = header.whole.start(position, origin);
        let words: &[u8; 24] = bytes.get(start..start + 24)?.first_chunk()?;
        let shape = shape(header.id.read_near(words) as usize)?;
        let body = start + header.whole.length;
        let end = shape.end(bytes, body, origin).filter(|&end| end <= limit)?;
        let elapsed = header.timestamp.read_near(words).wrapping_sub(clock) & header.timestamp.mask;
        let now = clock.checked_add(elapsed).filter(|&now| now <= latest)?;
        let [start, body, last] = [position, body, end].map(|byte| 8 * byte as u32);
        let record = Record { class: shape.class, start, body, end: last };
        accept(record, now).then(|| (position, clock) = (end, now))
    };
    while step().is_some() {}
    (8 * position as u64, clock)
}
