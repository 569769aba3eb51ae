//! The kernel's hits, a batch at a time and in time order.

use std::ops::Range;
use std::sync::Arc;

use ichno_capture::routine::CELL_BYTES;
use ichno_capture::{CapturePlan, Thread};
use zerocopy::FromBytes;

use crate::emit::{Details, Head};
use crate::maps::{Counters, Drops, Maps};
use crate::place::ODD;
use crate::ring::Ring;
use crate::steps::private_bytes;

const BATCH: usize = 1 << 14;

#[derive(Clone, Debug, Default)]
pub struct Hit {
    /// `CLOCK_MONOTONIC` of the machine's first time namespace.
    pub time: u64,
    /// It has a name only if details were asked for.
    pub thread: Thread,
    pub cpu: u32,
    pub site: u32,
    /// The address of the call's return address; in Go, its distance from the top of the stack.
    pub frame: u64,
    pub goroutine: u64,
    /// The low bits of how many of this thread's hits have been dropped before this one.
    pub drops: u32,
    values: Range<usize>,
}

pub struct Hits {
    ring: Ring,
    maps: Arc<Maps>,
    has_details: bool,
    /// The ring's end when this round began.
    end: u64,
    /// The latest first.
    batch: Vec<Hit>,
    bytes: Vec<u8>,
}

impl Hits {
    /// What a hit takes in the ring, besides its values.
    pub fn overhead_bytes(has_details: bool) -> usize {
        const RING_HEADER: usize = 8;
        RING_HEADER + size_of::<Head>() + if has_details { size_of::<Details>() } else { 0 }
    }

    pub(crate) fn new(ring: Ring, maps: Arc<Maps>, has_details: bool) -> Self {
        Self { ring, maps, has_details, end: 0, batch: Vec::new(), bytes: Vec::new() }
    }

    /// Later hits wait for the next round, so that a round has an end.
    pub fn begin_round(&mut self) {
        self.end = self.ring.end();
    }

    /// The time of the next hit.
    pub fn peek(&mut self) -> Option<u64> {
        if self.batch.is_empty() {
            let Self { ring, batch, bytes, has_details, .. } = self;
            bytes.clear();
            ring.read(self.end, BATCH, |record| batch.extend(parse(record, *has_details, bytes)));
            // A thread takes its time before its place in the ring, and others can come between.
            batch.sort_by_key(|hit| hit.time);
            batch.reverse();
        }
        self.batch.last().map(|hit| hit.time)
    }

    /// The hit whose time [`peek`](Self::peek) has given.
    pub fn pop(&mut self) -> Option<Hit> {
        self.batch.pop()
    }

    /// Appends the values of a hit of this batch, in the form that `capture` reads.
    pub fn payload(&self, hit: &Hit, capture: &CapturePlan, payload: &mut Vec<u8>) {
        let values = &self.bytes[hit.values.clone()];
        if let Some((_, frame)) = capture.routine.as_deref() {
            // The first word tells how much of the tail is in use.
            let used = values
                .first_chunk()
                .map_or(0, |word| u64::from_ne_bytes(*word) as usize)
                .min(frame.tail_bytes);
            let delivered = values.get(private_bytes(frame)..).unwrap_or_default();
            return payload
                .extend(delivered.iter().take(CELL_BYTES * frame.delivered_cells + used));
        }
        let (fixed, cells) = values.split_at(capture.fixed_bytes().min(values.len()));
        payload.extend(fixed);
        for cell in cells.chunks(cells.len().checked_div(capture.texts()).unwrap_or(0).max(1)) {
            payload.extend(&cell[..memchr::memchr(0, cell).unwrap_or(0)]);
            payload.push(0);
        }
    }

    fn counters(&self) -> Counters {
        self.maps.counters.get(&0).unwrap_or_default()
    }

    /// How many hits have found the ring full, and how many of those are in no thread's account.
    pub fn dropped(&self) -> (u64, u64) {
        let counters = self.counters();
        (counters.dropped, counters.unattributed)
    }

    /// How many of the target's new threads and processes could not be followed.
    pub fn missed_tasks(&self) -> u64 {
        self.counters().missed_tasks
    }

    /// Each thread that has dropped hits, without its name.
    pub fn drops_by_thread(&self) -> Vec<(Thread, Drops)> {
        let thread =
            |ids: u64| Thread { pid: (ids >> 32) as u32, tid: ids as u32, ..Thread::default() };
        let keys = self.maps.drops.keys().into_iter();
        keys.filter_map(|ids| Some((thread(ids), self.maps.drops.get(&ids)?))).collect()
    }
}

fn parse(record: &[u8], has_details: bool, bytes: &mut Vec<u8>) -> Option<Hit> {
    let (head, rest) = Head::read_from_prefix(record).ok()?;
    let (details, rest) = if has_details {
        Details::read_from_prefix(rest).ok()?
    } else {
        (Details::default(), rest)
    };
    let start = bytes.len();
    bytes.extend(rest);
    Some(Hit {
        time: head.time,
        thread: Thread { pid: head.pid, tid: head.tid, name: details.name },
        cpu: details.cpu as u32,
        site: head.site,
        // The programs have mixed the goroutine in, to have one key for each call.
        frame: head.frame.wrapping_sub(head.goroutine.wrapping_mul(ODD as u64)),
        goroutine: head.goroutine,
        drops: head.drops,
        values: start..bytes.len(),
    })
}
