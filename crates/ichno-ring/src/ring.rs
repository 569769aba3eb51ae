//! Which bytes of a ring belong to whom; [`layout`](crate::layout) gives the protocol.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{MOST_CHUNKS, Ring, RingU32, fence};

const LENGTH_BITS: u32 = 26;

/// A chunk's number, and an offset in that chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub chunk: u32,
    pub offset: u32,
}

/// Committed bytes of one chunk. It comes from shared memory, so the recorder checks it.
#[derive(Clone, Debug)]
pub struct Readable {
    pub index: u32,
    pub bytes: Range<u32>,
    /// The writer has left the chunk.
    pub is_whole: bool,
}

impl Ring {
    fn entry(&self, chunk: u32) -> &RingU32 {
        &self.chunks[chunk as usize % MOST_CHUNKS]
    }

    /// Where the chunk with this number lies in the ring.
    pub fn index_of(&self, chunk: u32) -> u32 {
        self.entry(chunk).load(Relaxed) >> LENGTH_BITS
    }

    #[inline(always)]
    pub fn commit(&self, head: Position) {
        self.head.store(u64::from(head.chunk) << 32 | u64::from(head.offset), Release);
    }

    /// Moves `head` to the start of another of `count` chunks, and returns that one's index.
    /// The error is the tail that must move before one is free.
    pub fn next_chunk(&self, head: &mut Position, count: u32, overwrite: bool) -> Result<u32, u32> {
        let index_of = |chunk: u32| self.index_of(chunk);
        let index = if overwrite {
            (index_of(head.chunk) + 1) % count
        } else {
            let tail = self.tail.load(Acquire);
            let behind = head.chunk.wrapping_sub(tail);
            if behind >= count - 1 {
                return Err(tail);
            }
            let taken = (0..=behind).map(|n| 1_u64 << index_of(tail.wrapping_add(n)));
            taken.fold(0, |all, one| all | one).trailing_ones()
        };
        self.entry(head.chunk).store(index_of(head.chunk) << LENGTH_BITS | head.offset, Relaxed);
        *head = Position { chunk: head.chunk.wrapping_add(1), offset: 0 };
        self.entry(head.chunk).store(index << LENGTH_BITS, Relaxed);
        self.commit(*head);
        // A snapshot that sees any byte written from here on must also see the new head.
        fence(Release);
        Ok(index)
    }

    pub fn head(&self) -> Position {
        let head = self.head.load(Acquire);
        Position { chunk: (head >> 32) as u32, offset: head as u32 }
    }

    /// What follows `from` in its chunk, as of `head`.
    pub fn readable(&self, from: Position, head: Position) -> Readable {
        let entry = self.entry(from.chunk).load(Relaxed);
        let is_whole = from.chunk != head.chunk;
        let end = if is_whole { entry % (1 << LENGTH_BITS) } else { head.offset };
        Readable { index: entry >> LENGTH_BITS, bytes: from.offset..end, is_whole }
    }

    /// Frees every chunk before number `chunk`.
    pub fn release(&self, chunk: u32) {
        self.tail.store(chunk, Release);
    }

    /// Whether what was just copied from number `chunk` is not yet overwritten. Overwriting takes
    /// fewer than [`MOST_CHUNKS`] chunks, so that an entry outlasts its chunk.
    pub fn is_intact(&self, chunk: u32, count: u32) -> bool {
        fence(Acquire);
        self.head().chunk.wrapping_sub(chunk) < count
    }

    /// Empties a ring that has no writer.
    pub fn reset(&self) {
        self.commit(Position::default());
        self.entry(0).store(0, Relaxed);
        self.release(0);
    }
}

/// Loom runs these under every order of execution that the memory model allows. A chunk here
/// holds two records of one byte.
#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::thread;

    use super::*;
    use crate::layout::RingU64;

    const COUNT: u32 = 2;

    /// An empty ring whose chunk numbers are about to wrap.
    fn ring() -> (Arc<Ring>, Position) {
        let start = Position { chunk: u32::MAX, offset: 0 };
        let chunks = std::array::from_fn(|_| RingU32::new(0));
        let ring = Ring {
            head: RingU64::new(0),
            tail: RingU32::new(start.chunk),
            chunks,
            reserved: [0; 13],
        };
        ring.commit(start);
        (Arc::new(ring), start)
    }

    /// Attempts the values 1 to 6, and returns those that found room.
    fn write(
        ring: &Ring,
        mut head: Position,
        overwrite: bool,
        store: impl Fn(usize, u32),
    ) -> Vec<u32> {
        let mut index = 0;
        let attempt = |&value: &u32| {
            if head.offset == 2 {
                let Ok(next) = ring.next_chunk(&mut head, COUNT, overwrite) else { return false };
                index = next;
            }
            store((2 * index + head.offset) as usize, value);
            head.offset += 1;
            ring.commit(head);
            true
        };
        (1..=6).filter(attempt).collect()
    }

    #[test]
    #[allow(unsafe_code)]
    fn draining_sees_each_committed_record_once_and_never_races() {
        loom::model(|| {
            let (ring, mut at) = ring();
            let data = Arc::new(std::array::from_fn::<_, 4, _>(|_| UnsafeCell::new(0)));
            let writer = {
                let ring = ring.clone();
                let data = data.clone();
                // SAFETY: loom fails the test if this races.
                let store =
                    move |at: usize, value| data[at].with_mut(|cell| unsafe { *cell = value });
                thread::spawn(move || write(&ring, at, false, store))
            };
            let mut seen = Vec::new();
            let mut drain = || {
                let head = ring.head();
                while at != head {
                    let Readable { index, bytes, is_whole } = ring.readable(at, head);
                    at.offset = bytes.end;
                    // SAFETY: as above.
                    seen.extend(
                        bytes.map(|n| data[(2 * index + n) as usize].with(|cell| unsafe { *cell })),
                    );
                    if is_whole {
                        at = Position { chunk: at.chunk.wrapping_add(1), offset: 0 };
                        ring.release(at.chunk);
                    }
                }
            };
            drain();
            drain();
            let kept = writer.join().unwrap();
            drain();
            assert_eq!(seen, kept);
        });
    }

    #[test]
    fn a_snapshot_never_takes_overwritten_bytes_for_intact() {
        loom::model(|| {
            let (ring, start) = ring();
            let data = Arc::new(std::array::from_fn::<_, 4, _>(|_| RingU32::new(0)));
            let writer = {
                let ring = ring.clone();
                let data = data.clone();
                thread::spawn(move || {
                    write(&ring, start, true, |at, value| data[at].store(value, Relaxed))
                })
            };
            let Readable { index, bytes, .. } = ring.readable(start, ring.head());
            let copy: Vec<_> =
                bytes.map(|n| data[(2 * index + n) as usize].load(Relaxed)).collect();
            if ring.is_intact(start.chunk, COUNT) {
                assert!([1, 2].starts_with(&copy), "{copy:?}");
            }
            assert_eq!(writer.join().unwrap().len(), 6);
        });
    }
}
