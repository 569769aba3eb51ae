//! The fields of a scheduler's event that say more than who switches to whom, or who wakes whom.

use ichno_stream::{Decoded, Place};

use crate::happening::Source;

/// The bits of ftrace's `common_flags` that say that a hard or a soft interrupt is being served.
const IN_INTERRUPT: u64 = 0x08 | 0x10;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CircumstanceFields {
    /// Where a thread is queued, or moves to.
    pub cpu: Option<Place>,
    pub interrupt: Option<Place>,
    pub common_flags: Option<Place>,
    pub throttled: Option<Place>,
    /// Only a trace that follows some threads has these.
    pub prev_followed: Option<Place>,
    pub next_followed: Option<Place>,
    pub skipped: Option<Place>,
}

/// Their values, in one word.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Circumstances {
    /// One more than the number, or 0.
    cpu: u16,
    /// 0 if the event does not tell, 1 for none, and then by [`Source::ALL`].
    interrupt: u8,
    flags: u8,
}

pub(crate) const THROTTLED: u8 = 1;
pub(crate) const FROM_OUTSIDER: u8 = 2;
pub(crate) const TO_OUTSIDER: u8 = 4;
pub(crate) const AFTER_GAP: u8 = 8;

#[inline(always)]
pub(crate) fn number(event: &Decoded<'_>, place: Option<Place>) -> Option<u64> {
    event.get(place?).word()
}

impl CircumstanceFields {
    #[inline]
    pub fn read(&self, event: &Decoded<'_>) -> Circumstances {
        let flag = |place, is_zero: bool, flag| {
            if number(event, place).is_some_and(|value| (value == 0) == is_zero) { flag } else { 0 }
        };
        let by_flags = number(event, self.common_flags)
            .map(|flags| if flags & IN_INTERRUPT == 0 { 0 } else { u64::MAX });
        let interrupt = number(event, self.interrupt).or(by_flags);
        Circumstances {
            cpu: number(event, self.cpu).map_or(0, |cpu| (cpu as u16).wrapping_add(1)),
            interrupt: interrupt.map_or(0, |source| 1 + source.min(Source::ALL.len() as u64) as u8),
            flags: flag(self.throttled, false, THROTTLED)
                | flag(self.prev_followed, true, FROM_OUTSIDER)
                | flag(self.next_followed, true, TO_OUTSIDER)
                | flag(self.skipped, false, AFTER_GAP),
        }
    }
}

impl Circumstances {
    #[inline]
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn cpu(self) -> Option<u32> {
        self.cpu.checked_sub(1).map(u32::from)
    }

    pub fn interrupt(self) -> Option<Option<Source>> {
        let source = usize::from(self.interrupt.checked_sub(1)?);
        Some(source.checked_sub(1).map(|index| Source::ALL[index]))
    }
}
