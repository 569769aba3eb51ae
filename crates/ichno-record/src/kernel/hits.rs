//! The kernel's hits, a batch at a time and in time order.

use std::ops::Range;
use std::os::fd::OwnedFd;

use ichno_capture::{Hit, Site, Thread};

use super::emit::{DETAIL_BYTES, HEAD_BYTES};
use super::ring::Ring;
use super::sys;
use crate::probe::Listener;

const BATCH: usize = 1 << 14;

struct Entry {
    time: u64,
    thread: Thread,
    cpu: u32,
    site: usize,
    frame: u64,
    payload: Range<usize>,
    /// Hits that were dropped just before it.
    lost: u32,
}

pub struct Hits {
    ring: Ring,
    drops: OwnedFd,
    has_details: bool,
    /// The ring's end when this round began.
    end: u64,
    /// The latest first.
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// The drops that are accounted for.
    dropped: u64,
}

impl Hits {
    pub(super) fn new(ring: Ring, drops: OwnedFd, has_details: bool) -> Self {
        Self {
            ring,
            drops,
            has_details,
            end: 0,
            entries: Vec::new(),
            bytes: Vec::new(),
            dropped: 0,
        }
    }

    pub fn begin_round(&mut self) {
        self.end = self.ring.end();
    }

    /// The time of the next hit.
    pub fn peek(&mut self, sites: &[Site]) -> Option<u64> {
        if self.entries.is_empty() {
            let Self { ring, entries, bytes, dropped, has_details, .. } = self;
            bytes.clear();
            ring.read(self.end, BATCH, |record| {
                entries.push(parse(record, sites, *has_details, bytes, dropped))
            });
            // A thread takes its time before its place in the ring, and others can come between.
            entries.sort_by_key(|entry| entry.time);
            entries.reverse();
        }
        self.entries.last().map(|entry| entry.time)
    }

    pub fn deliver(&mut self, listener: &mut impl Listener) {
        let Some(Entry { time, thread, cpu, site, frame, payload, lost }) = self.entries.pop()
        else {
            return;
        };
        if lost > 0 {
            listener.lost(None, lost.into(), time);
        }
        // With a library probed in every process, ichno would feed on its own calls.
        if thread.pid != std::process::id() {
            listener.hit(
                site,
                &Hit { time, thread: &thread, cpu, frame, payload: &self.bytes[payload] },
            );
        }
    }

    /// The drops after the last hit.
    pub fn last_drops(&self) -> u64 {
        sys::counter(&self.drops) - self.dropped
    }
}

fn parse(
    record: &[u8],
    sites: &[Site],
    has_details: bool,
    bytes: &mut Vec<u8>,
    dropped: &mut u64,
) -> Entry {
    let word = |index: usize| u64::from_ne_bytes(record.as_chunks().0[index]);
    let half = |index: usize| u32::from_ne_bytes(record.as_chunks().0[index]);
    let (mut thread, site) =
        (Thread { tid: half(2), pid: half(3), name: [0; 16] }, half(4) as usize);
    let (mut cpu, mut rest) = (0, &record[HEAD_BYTES..]);
    if has_details {
        (cpu, thread.name, rest) = (half(8), rest[8..].as_chunks().0[0], &rest[DETAIL_BYTES..]);
    }
    let (capture, start) = (&sites[site].capture, bytes.len());
    let (fixed, cells) = rest.split_at(capture.fixed_bytes());
    bytes.extend(fixed);
    for cell in cells.chunks(cells.len().checked_div(capture.texts()).unwrap_or(1)) {
        bytes.extend(&cell[..memchr::memchr(0, cell).map_or(0, |end| end + 1)]);
    }
    // Neighbours in the ring may have read the counter in the other order.
    let lost = (half(5).wrapping_sub(*dropped as u32) as i32).max(0) as u32;
    *dropped += u64::from(lost);
    Entry { time: word(0), thread, cpu, site, frame: word(3), payload: start..bytes.len(), lost }
}
