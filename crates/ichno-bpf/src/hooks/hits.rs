//! The hits of a script's hooks, a batch at a time and in time order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use zerocopy::FromBytes;

use super::state::{self, State};
use crate::Error;
use crate::ring::Ring;
use crate::sys::Program;

const BATCH: usize = 1 << 12;

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes)]
pub struct Header {
    /// `CLOCK_MONOTONIC` of the machine's first time namespace.
    pub time: u64,
    pub tid: u32,
    pub pid: u32,
    /// The same at both ends of a call, and unlike that of the process's other open calls.
    pub frame: u64,
    /// 0 unless later hits are folded into this one.
    pub witness: u64,
    pub place: u32,
    pub cpu: u32,
    pub name: [u8; 16],
}

pub struct Hit<'a> {
    pub header: Header,
    /// The routine's delivered cells, and its tail.
    pub payload: &'a [u8],
}

pub struct Hits {
    state: Arc<State>,
    programs: Vec<Program>,
    ring: Ring,
    /// The ring's end when this round began.
    end: u64,
    /// The latest first.
    batch: Vec<(Header, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Hits {
    #[allow(unsafe_code)]
    pub(super) fn new(state: Arc<State>, programs: Vec<Program>) -> Result<Self, Error> {
        // SAFETY: the ring was made with this size, gets this one reader, and no frame is larger than 64 KiB.
        let ring = unsafe { Ring::new(&state.ring, state.ring_bytes)? };
        Ok(Self { state, programs, ring, end: 0, batch: Vec::new(), bytes: Vec::new() })
    }

    /// Later hits wait for the next round, so that a round has an end.
    pub fn begin_round(&mut self) {
        self.end = self.ring.end();
    }

    /// The time of the next hit.
    pub fn peek(&mut self) -> Option<u64> {
        if self.batch.is_empty() {
            let Self { ring, batch, bytes, .. } = self;
            bytes.clear();
            ring.read(self.end, BATCH, |record| {
                if let Ok((header, payload)) = Header::read_from_prefix(record) {
                    bytes.extend_from_slice(payload);
                    batch.push((header, bytes.len() - payload.len()..bytes.len()));
                }
            });
            batch.sort_by_key(|(header, _)| header.time);
            batch.reverse();
        }
        self.batch.last().map(|(header, _)| header.time)
    }

    /// The hit whose time [`peek`](Self::peek) has given.
    pub fn pop(&mut self) -> Option<Hit<'_>> {
        self.batch.pop().map(|(header, range)| Hit { header, payload: &self.bytes[range] })
    }

    /// No hit comes after this.
    pub fn stop(&self) {
        self.state.words.long_words()[state::IS_ON].store(0, SeqCst);
    }

    /// The hits so far that found no room.
    pub fn dropped(&self) -> u64 {
        self.state.words.long_words()[state::DROPS].load(Relaxed)
    }

    /// The hits so far for which the kernel ran no program, since that was running on their CPU.
    pub fn misses(&self) -> u64 {
        self.programs.iter().map(Program::misses).sum()
    }
}
