//! The intervals that begin and end by different clocks, and the bound of their error.

use ichno_stream::{Item, Notes, Reader};

pub(crate) struct Clocks<'a> {
    reader: &'a Reader,
    /// The intervals between two clocks that nothing bounds the error of.
    unbounded: u64,
    /// The greatest bound among the others.
    error_ns: Option<u64>,
}

impl<'a> Clocks<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, unbounded: 0, error_ns: None }
    }

    /// Each end is a host and a time.
    pub fn add(&mut self, ends: [(usize, i64); 2]) {
        // Nothing relates two clocks of one host.
        let sync = self.reader.synchronization().filter(|_| ends[0].0 != ends[1].0);
        let bound = sync.and_then(|sync| sync.error_between(ends));
        self.unbounded += u64::from(bound.is_none());
        self.error_ns = self.error_ns.max(bound);
    }

    /// Returns the bound. `may_be_early` says that an end with no beginning can be on another clock.
    pub fn finish(self, may_be_early: bool, notes: Notes<'_>) -> Option<u64> {
        let is_synchronized = self.reader.synchronization().is_some();
        let advice = if is_synchronized {
            "--sync needs messages in both directions to bound it"
        } else {
            "--sync estimates it from messages in both directions"
        };
        if self.unbounded > 0 {
            notes(Item::warning(format!(
                "{} of the intervals begin and end by the clocks of different hosts, and are off by \
                 the difference between those\n  {advice}",
                self.unbounded
            )));
            return None;
        }
        if may_be_early && !is_synchronized {
            notes(Item::warning(format!(
                "an end may seem to come before its beginning, by the difference between the clocks \
                 of two hosts\n  {advice}"
            )));
        }
        self.error_ns
    }
}
