//! A thread's plain tracepoint events, one after another, which a sink can take in one tight loop.
//!
//! This is a shortcut and no second reader. It stops before any record that needs more than a check of
//! its payload, and `buffer.rs` takes that one.

use ichno_ring::layout::RECORD_HEADER;

use super::payload::PayloadForm;
use super::record::Record;
use crate::clock::Line;

pub struct Burst<'a> {
    pub(super) records: &'a [u8],
    /// By the ring's class.
    pub(super) forms: &'a [Option<Option<PayloadForm>>],
    pub(super) class_counts: &'a mut [u64],
    /// It has the stamps that may be taken, as the thread counts them.
    pub(super) line: Line,
    pub(super) taken: u64,
}

impl Burst<'_> {
    /// Gives `take` each event's class, time and payload, until it refuses one or none is left. With a
    /// payload come the bytes from its start to the end of all records, so that it can be copied in words.
    #[inline(always)]
    pub fn offer(&mut self, mut take: impl FnMut(u16, u64, &[u8], &[u8]) -> bool) {
        let mut rest = self.records;
        let line = self.line;
        let mut taken = 0;
        while let Some(Record { class, stamp, payload, .. }) = Record::first(rest)
            && let Some(time) = line.time_of(stamp)
            && let Some(Some(Some(form))) = self.forms.get(usize::from(class))
            && form.accepts(payload)
            && take(class, time, payload, &rest[RECORD_HEADER..])
        {
            self.class_counts[usize::from(class)] += 1;
            taken += 1;
            rest = &rest[RECORD_HEADER + payload.len()..];
        }
        self.records = rest;
        self.taken += taken;
    }
}
