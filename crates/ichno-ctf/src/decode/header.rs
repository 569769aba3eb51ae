//! What packet and event headers tell the decoder.

use super::decoder::{Decoder, Window};
use super::op::{Effect, Number, Op, Run};
use crate::model::Role;

/// The value of a field with a role, and the bits it was stored in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub value: u64,
    pub length: u32,
}

/// A packet's header and context.
#[derive(Clone, Debug)]
pub struct PacketHead {
    /// Index into the trace class's streams.
    pub stream: usize,
    /// Where the events begin, in bits.
    pub length: u64,
    /// The header names another trace's metadata.
    pub foreign_uuid: bool,
    pub(super) context_start: u64,
    pub(super) readings: [Option<Reading>; Role::ALL.len()],
    pub(super) slots: Box<[i128]>,
}

impl PacketHead {
    pub fn reading(&self, role: Role) -> Option<Reading> {
        self.readings[role as usize]
    }

    pub fn value(&self, role: Role) -> Option<u64> {
        self.reading(role).map(|reading| reading.value)
    }
}

/// The usual event header: a run with the id, a run with the timestamp, and perhaps a few ids that
/// escape to a longer form. LTTng's compact and large headers, barectf's and Zephyr's all fit.
#[derive(Clone, Copy, Debug)]
pub(super) struct UsualHeader {
    /// Each run's alignment mask and length.
    pub first: (u64, u64),
    pub second: (u64, u64),
    pub id: Number,
    /// Its offset counts back from the header's end.
    pub timestamp: Number,
    pub ids: (u64, u64),
}

impl UsualHeader {
    pub fn recognize(procedure: &[Op]) -> Option<Self> {
        let empty = Run::default();
        let (first, second, selector, ids) = match procedure {
            [Op::Run(run)] => (run, &empty, None, (0, u64::MAX)),
            [Op::Run(first), Op::Run(second)] => (first, second, None, (0, u64::MAX)),
            [Op::Run(first), Op::Choice(choice)] => {
                let size = |((low, high), _): &&((i128, i128), u32)| high.abs_diff(*low);
                let &((low, high), option) = choice.ranges.iter().max_by_key(size)?;
                let [Op::Run(second)] = &*choice.options[option as usize].procedure else {
                    return None;
                };
                (
                    first,
                    second,
                    Some(choice.selector),
                    (low.try_into().ok()?, high.try_into().ok()?),
                )
            }
            _ => return None,
        };
        let (id, timestamp, holder) = match (&first.keys[..], &second.keys[..], selector) {
            (&[(id, Effect::EventId)], &[(time, Effect::Clock)], None) => (id, time, second),
            (
                &[(id, Effect::EventId), (tag, Effect::Slot(slot))],
                &[(time, Effect::Clock)],
                Some(selector),
            ) if tag == id && slot == selector => (id, time, second),
            (
                &[(id, Effect::EventId), (time, Effect::Clock)]
                | &[(time, Effect::Clock), (id, Effect::EventId)],
                [],
                None,
            ) if procedure.len() == 1 => (id, time, first),
            _ => return None,
        };
        (!id.bits.signed && !timestamp.bits.signed).then_some(Self {
            first: (first.mask, first.length),
            second: (second.mask, second.length),
            id,
            timestamp: Number { offset: holder.length - timestamp.offset, ..timestamp },
            ids,
        })
    }

    /// The event's id and the header's end; `None` leaves the header to the general procedure.
    #[inline(always)]
    pub fn read(&self, decoder: &mut Decoder, window: &Window<'_>, at: u64) -> Option<(u64, u64)> {
        let start = window.align(at, self.first.0);
        let end = window.align(start + self.first.1, self.second.0) + self.second.1;
        window.reach(end).ok()?;
        let id = self.id.bits.read(window.bytes, start + self.id.offset);
        if id < self.ids.0 || id > self.ids.1 {
            return None;
        }
        let Number { offset, bits } = self.timestamp;
        decoder.advance_clock(bits.read(window.bytes, end - offset), bits.length.into());
        Some((id, end))
    }
}
