//! Runs procedures.

use super::bits::{read_leb128, read_wide, read_wide_leb128, to_integer};
use super::header::Reading;
use super::op::*;
use super::text::find_terminator;
use crate::limits;
use crate::model::{ByteOrder, Role, extend_clock};

/// The value of a slot whose field the current record does not have.
const UNSET: i128 = i128::MIN;

/// Part of a packet. Positions count bits from the window's start.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) origin: u64,
    limit: u64,
}

impl<'a> Window<'a> {
    /// `bytes` lie `origin` bits into their packet, and only their first `limit` bits count.
    /// Reading is faster with 24 bytes to spare after those.
    #[inline]
    pub fn new(bytes: &'a [u8], origin: u64, limit: u64) -> Self {
        Self { bytes, origin, limit: limit.min(8 * bytes.len() as u64).min(u32::MAX.into()) }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Alignment is relative to the packet's start.
    #[inline(always)]
    pub(super) fn align(&self, position: u64, mask: u64) -> u64 {
        position + (position.wrapping_add(self.origin).wrapping_neg() & mask)
    }

    #[inline(always)]
    pub(super) fn reach(&self, end: u64) -> Result<u64, Fault> {
        if end <= self.limit { Ok(end) } else { Err(Fault::Short { needed: end }) }
    }

    #[inline(always)]
    fn rest(&self, position: u64) -> &'a [u8] {
        &self.bytes[(position / 8) as usize..(self.limit / 8) as usize]
    }
}

/// Why decoding stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The window must reach at least the position `needed`.
    #[error("the data ends inside a field")]
    Short { needed: u64 },
    #[error("the magic number is {0:#010X}")]
    Magic(u64),
    #[error("the metadata has no stream class with id {0}")]
    UnknownStream(u64),
    #[error("the metadata has no event with id {0}")]
    UnknownEvent(u64),
    #[error("a variant has no option for the selector value {0}")]
    NoOption(i64),
    #[error("a length or selector is in a field that this record leaves out")]
    MissingKey,
    #[error("two fields of different byte orders share a byte")]
    MixedByteOrder,
    #[error("a string ends inside a character")]
    PartialCharacter,
    #[error("an event occupies no bits")]
    EmptyEvent,
    #[error("an event is past the limit of {} empty fields", limits::EMPTY_FIELDS)]
    EmptyFields,
    #[error("an integer is past the limit of {} bits", limits::INTEGER_BITS)]
    LongInteger,
}

/// The state of decoding; reusable across packets and plans.
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    /// The default clock's value, in cycles.
    pub clock: u64,
    /// The length in bits of the timestamp that last set the clock.
    pub clock_length: u32,
    pub(super) slots: Vec<i128>,
    pub(super) cells: Vec<u64>,
    /// The cells that belong to the current record; the rest are stale.
    pub(super) cells_used: usize,
    pub(super) event_id: Option<u64>,
    pub(super) readings: [Option<Reading>; Role::ALL.len()],
    pub(super) uuid: Option<[u8; 16]>,
    pub(super) last_order: Option<ByteOrder>,
    pub(super) empty_fields: u64,
}

impl Decoder {
    /// Runs `procedure` from `position`, and returns where it ends. With `STORE`, it fills the
    /// cells from `base`; the same data must first have passed without, which bounds the counts.
    #[inline(always)]
    pub(super) fn run<const STORE: bool>(
        &mut self,
        procedure: &[Op],
        window: &Window<'_>,
        mut position: u64,
        base: usize,
    ) -> Result<u64, Fault> {
        for op in procedure {
            position = match op {
                Op::Run(run) => self.fixed::<STORE>(run, window, position, base)?,
                &Op::Terminated { unit, cell } => {
                    let short = Fault::Short { needed: window.limit + 1 };
                    let bytes = find_terminator(window.rest(position), unit.into()).ok_or(short)?;
                    self.store::<STORE>(base, cell, pair(position, bytes as u64));
                    position + 8 * (bytes as u64 + u64::from(unit))
                }
                &Op::Packed { count, size, stride, cell } => {
                    let count = self.count(count)?;
                    let length = count.saturating_mul(stride).saturating_sub(stride - size);
                    let end = window.reach(position.saturating_add(length))?;
                    self.store::<STORE>(base, cell, pair(position, count));
                    end
                }
                _ => self.general::<STORE>(op, window, position, base)?,
            };
        }
        Ok(position)
    }

    #[inline(always)]
    fn fixed<const STORE: bool>(
        &mut self,
        run: &Run,
        window: &Window<'_>,
        position: u64,
        base: usize,
    ) -> Result<u64, Fault> {
        let start = window.align(position, run.mask);
        let end = window.reach(start + run.length)?;
        for &(Number { offset, bits }, effect) in &run.keys {
            let value = bits.read(window.bytes, start + offset);
            self.apply(effect, bits.widen(value), bits.length.into());
        }
        if STORE {
            for &(Number { offset, bits }, cell) in &run.numbers {
                self.store::<STORE>(base, cell, bits.read(window.bytes, start + offset));
            }
            for span in &run.spans {
                self.store::<STORE>(base, span.cell, pair(start + span.offset, span.count));
            }
        }
        Ok(end)
    }

    /// The rarer steps, out of line so that the common ones stay small.
    #[inline(never)]
    fn general<const STORE: bool>(
        &mut self,
        op: &Op,
        window: &Window<'_>,
        mut position: u64,
        base: usize,
    ) -> Result<u64, Fault> {
        match op {
            Op::Run(_) | Op::Terminated { .. } | Op::Packed { .. } => {
                unreachable!("`run` takes the common steps")
            }
            Op::Array { count, element, cell } => {
                let count = self.count(*count)?;
                let first = self.reserve::<STORE>(count as usize);
                self.store::<STORE>(base, *cell, pair(first as u64, count));
                for index in 0..count {
                    position =
                        self.content::<STORE>(element, window, position, first + index as usize)?;
                }
            }
            Op::Structure { members, body, cell } => {
                let first = self.reserve::<STORE>(*members as usize);
                self.store::<STORE>(base, *cell, pair(first as u64, 0));
                position = self.run::<STORE>(body, window, position, first)?;
            }
            Op::Choice(choice) => return self.choose::<STORE>(choice, window, position, base),
            Op::Leb128 { signed, effects, cell } => {
                let rest = window.rest(position);
                let most = limits::INTEGER_BITS as usize / 7;
                let bytes = match rest.iter().take(most).position(|byte| byte & 0x80 == 0) {
                    Some(last) => &rest[..=last],
                    None if rest.len() < most => return window.reach(window.limit + 1),
                    None => return Err(Fault::LongInteger),
                };
                for &effect in effects {
                    let value = read_leb128(bytes, *signed)
                        .unwrap_or_else(|| saturate(read_wide_leb128(bytes, *signed)));
                    self.apply(effect, value, 7 * bytes.len() as u32);
                }
                self.store::<STORE>(base, *cell, pair(position, bytes.len() as u64));
                position += 8 * bytes.len() as u64;
            }
            Op::WideKey { bits, signed, effects } => {
                let length = u64::from(bits.length);
                let value = read_wide(window.bytes, position - length, bits);
                let value = saturate(to_integer(value, length, *signed));
                for &effect in effects.iter() {
                    self.apply(effect, value, bits.length);
                }
            }
            &Op::WholeUnits { count, unit } => {
                let count = self.count(count)? as usize;
                let unit = usize::from(unit);
                let bytes = &window.bytes[(position / 8) as usize - count..][..count];
                if !count.is_multiple_of(unit) && find_terminator(bytes, unit).is_none() {
                    return Err(Fault::PartialCharacter);
                }
            }
            Op::Uuid => self.uuid = window.bytes[..(position / 8) as usize].last_chunk().copied(),
            &Op::Order(order) => {
                let changes = self.last_order.replace(order).is_some_and(|last| last != order);
                if !STORE && changes && !position.is_multiple_of(8) {
                    return Err(Fault::MixedByteOrder);
                }
            }
        }
        Ok(position)
    }

    fn content<const STORE: bool>(
        &mut self,
        content: &Content,
        window: &Window<'_>,
        start: u64,
        cell: usize,
    ) -> Result<u64, Fault> {
        let end = self.run::<STORE>(&content.procedure, window, start, cell)?;
        if !STORE {
            self.empty_fields +=
                content.fields.saturating_sub((end - start) * limits::FIELDS_PER_BIT);
            if self.empty_fields > limits::EMPTY_FIELDS {
                return Err(Fault::EmptyFields);
            }
        }
        Ok(end)
    }

    fn choose<const STORE: bool>(
        &mut self,
        choice: &Choice,
        window: &Window<'_>,
        position: u64,
        base: usize,
    ) -> Result<u64, Fault> {
        let selector = self.slot(choice.selector)?;
        for &slot in choice.forget.iter() {
            self.slots[slot as usize] = UNSET;
        }
        let candidate = choice.ranges.partition_point(|((_, high), _)| *high < selector);
        match choice.ranges.get(candidate) {
            Some(&((low, _), option)) if low <= selector => {
                let content = self.reserve::<STORE>(1);
                self.store::<STORE>(base, choice.cell, pair(content as u64, option.into()));
                self.content::<STORE>(&choice.options[option as usize], window, position, content)
            }
            _ if choice.may_be_empty => {
                self.store::<STORE>(base, choice.cell, pair(0, NO_OPTION.into()));
                Ok(position)
            }
            _ => Err(Fault::NoOption(selector as i64)),
        }
    }

    #[inline(always)]
    fn apply(&mut self, effect: Effect, value: i128, length: u32) {
        let unsigned = || value.min(u64::MAX.into()) as u64 & (u64::MAX >> (64 - length.min(64)));
        match effect {
            Effect::Slot(slot) => self.slots[slot as usize] = value,
            Effect::Clock => self.advance_clock(unsigned(), length),
            Effect::EventId => self.event_id = Some(unsigned()),
            Effect::Packet(role) => {
                self.readings[role as usize] = Some(Reading { value: unsigned(), length });
            }
        }
    }

    #[inline(always)]
    pub(super) fn advance_clock(&mut self, low: u64, length: u32) {
        self.clock = extend_clock(self.clock, low, length);
        self.clock_length = length;
    }

    #[inline(always)]
    fn slot(&self, slot: u32) -> Result<i128, Fault> {
        Some(self.slots[slot as usize]).filter(|&value| value != UNSET).ok_or(Fault::MissingKey)
    }

    #[inline(always)]
    fn count(&self, count: Count) -> Result<u64, Fault> {
        match count {
            Count::Static(count) => Ok(count),
            Count::Slot(slot) => Ok(u64::try_from(self.slot(slot)?).unwrap_or(u64::MAX)),
        }
    }

    /// Adds `count` cells, and returns the first one's index.
    #[inline(always)]
    pub(super) fn reserve<const STORE: bool>(&mut self, count: usize) -> usize {
        if !STORE {
            return 0;
        }
        let first = self.cells_used;
        self.cells_used += count;
        if self.cells.len() < self.cells_used {
            self.cells.resize(self.cells_used, 0);
        }
        first
    }

    #[inline(always)]
    fn store<const STORE: bool>(&mut self, base: usize, cell: u32, value: u64) {
        if STORE {
            self.cells[base + cell as usize] = value;
        }
    }
}

/// No range or packet reaches past 128 bits, so larger keys all behave alike.
fn saturate(value: num_bigint::BigInt) -> i128 {
    let extreme = if value.sign() == num_bigint::Sign::Minus { UNSET } else { i128::MAX };
    i128::try_from(value).unwrap_or(extreme).max(UNSET + 1)
}
