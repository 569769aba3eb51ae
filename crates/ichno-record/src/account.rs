//! A ring's records, and the count that shows which of a thread's events are missing.

use ichno_ring::layout::RECORD_HEADER;

use crate::schema::Owner;
use crate::stream::Gap;
use crate::summary::{Lost, add};

pub(crate) struct Record<'a> {
    pub class: u16,
    pub cpu: u16,
    pub stamp: u64,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// After a wrong size nothing can be found. The next mark tells what is skipped.
    #[inline(always)]
    pub fn first(records: &'a [u8]) -> Option<Self> {
        let header = records.first_chunk::<RECORD_HEADER>()?;
        let size = u32::from_ne_bytes(header.as_chunks().0[0]) as usize;
        let [class, cpu] = [2, 3].map(|index| u16::from_ne_bytes(header.as_chunks().0[index]));
        let stamp = u64::from_ne_bytes(header.as_chunks().0[1]);
        Some(Self { class, cpu, stamp, payload: records.get(RECORD_HEADER..size)? })
    }
}

/// How many of a thread's events are dealt with.
pub(crate) struct Account {
    pub owner: Owner,
    /// A stamp.
    pub start: u64,
    pub stream: Option<usize>,
    written: u64,
    discarded: u64,
    /// Chunks overwritten since the last mark.
    pub overwritten_chunks: u64,
}

/// A slot's last totals, at the stamp `end`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ending {
    pub end: u64,
    pub written: u64,
    pub discarded: u64,
    pub oversized: u64,
    pub unprovided: u64,
}

impl Account {
    pub fn new(owner: Owner, start: u64) -> Self {
        Self { owner, start, stream: None, written: 0, discarded: 0, overwritten_chunks: 0 }
    }

    #[inline(always)]
    pub fn count(&mut self) {
        self.written = self.written.wrapping_add(1);
    }

    pub fn mark(&mut self, payload: &[u8], lost: &mut Lost) -> Gap {
        let [written, discarded] = payload.as_chunks().0 else { return Gap::default() };
        self.settle(u64::from_ne_bytes(*written), u64::from_ne_bytes(*discarded), lost)
    }

    /// Compares the writer's totals with what has been seen of it; the difference is lost.
    #[cold]
    pub fn settle(&mut self, written: u64, discarded: u64, lost: &mut Lost) -> Gap {
        let unseen = written.saturating_sub(self.written);
        let dropped = discarded.saturating_sub(self.discarded);
        let packets = std::mem::take(&mut self.overwritten_chunks);
        add(if packets > 0 { &mut lost.overwritten } else { &mut lost.malformed }, unseen);
        add(&mut lost.discarded, dropped);
        (self.written, self.discarded) = (self.written + unseen, self.discarded + dropped);
        Gap { events: unseen.saturating_add(dropped), packets }
    }
}
