//! The count that shows which of a thread's events are missing.

use crate::summary::add;
use crate::{Loss, Lost};

/// A writer's own counts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub written: u64,
    pub discarded: u64,
    /// These two are among those discarded.
    pub oversized: u64,
    pub without_memory: u64,
}

/// How many of a thread's events are dealt with.
#[derive(Default)]
pub(super) struct Account {
    written: u64,
    discarded: u64,
    /// Chunks overwritten since the last totals.
    pub overwritten_chunks: u64,
    /// What is missing before the next event.
    pub missing: Loss,
}

impl Account {
    #[inline(always)]
    pub fn count(&mut self) {
        self.count_many(1);
    }

    #[inline(always)]
    pub fn count_many(&mut self, events: u64) {
        self.written = self.written.wrapping_add(events);
    }

    #[cold]
    pub fn count_malformed(&mut self, lost: &mut Lost) {
        add(&mut lost.malformed, 1);
        add(&mut self.missing.events, 1);
    }

    /// Takes the payload of a record of totals.
    pub fn read_totals(&mut self, payload: &[u8], lost: &mut Lost) {
        if let [written, discarded] = payload.as_chunks().0 {
            let [written, discarded] = [*written, *discarded].map(u64::from_ne_bytes);
            self.settle(Totals { written, discarded, ..Totals::default() }, lost);
        }
    }

    /// Compares the writer's totals with what has been seen of it; the difference is lost.
    #[cold]
    pub fn settle(&mut self, totals: Totals, lost: &mut Lost) {
        let unseen = totals.written.saturating_sub(self.written);
        let dropped = totals.discarded.saturating_sub(self.discarded);
        let chunks = std::mem::take(&mut self.overwritten_chunks);
        add(if chunks > 0 { &mut lost.overwritten } else { &mut lost.malformed }, unseen);
        add(&mut lost.discarded, dropped);
        self.written += unseen;
        self.discarded += dropped;
        if unseen > 0 || dropped > 0 {
            add(&mut self.missing.events, unseen.saturating_add(dropped));
            add(&mut self.missing.chunks, chunks);
        }
        // Until the end, these were counted with the events that found the ring full.
        for (total, count) in [
            (&mut lost.oversized, totals.oversized),
            (&mut lost.without_memory, totals.without_memory),
        ] {
            let count = count.min(lost.discarded);
            lost.discarded -= count;
            add(total, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_event_has_one_cause() {
        let mut account = Account::default();
        let mut lost = Lost::default();
        account.count();
        account.overwritten_chunks = 2;
        account.settle(Totals { written: 11, discarded: 3, ..Totals::default() }, &mut lost);
        account.settle(
            Totals { written: 12, discarded: 7, oversized: 2, without_memory: 1 },
            &mut lost,
        );
        assert_eq!(
            [lost.overwritten, lost.malformed, lost.discarded, lost.oversized, lost.without_memory],
            [10, 1, 4, 2, 1]
        );
        assert_eq!((account.missing.events, account.missing.chunks), (lost.total(), 2));
    }
}
