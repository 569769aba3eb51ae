//! A flight recorder's memory: the newest packets of one stream, which are written only when asked for.

use std::collections::VecDeque;

use super::schema::{Head, Owner};
use super::stream::{Batch, Packet};
use crate::Loss;
use crate::summary::add;

/// The threads of one stream whose overwritten events are told apart; earlier ones count together.
const NAMED_THREADS: usize = 64;

/// What one thread has had overwritten.
#[derive(Clone, Copy)]
struct Overwritten {
    owner: Owner,
    begin: u64,
    end: u64,
    loss: Loss,
}

impl Overwritten {
    fn absorb(&mut self, later: Self) {
        self.end = later.end;
        add(&mut self.loss.events, later.loss.events);
        add(&mut self.loss.chunks, later.loss.chunks);
    }
}

pub(super) struct Held {
    pub name: String,
    /// The headers that the oldest packet, and the next to come, would have without loss before them.
    pub oldest: Head,
    pub next: Head,
    batches: VecDeque<Batch>,
    bytes: usize,
    overwritten: VecDeque<Overwritten>,
}

fn bytes(batch: &Batch) -> usize {
    size_of::<Batch>() + batch.events.len() + size_of_val(&batch.packets[..])
}

impl Held {
    pub fn new(name: String, first: Head) -> Self {
        Self {
            name,
            oldest: first,
            next: first,
            batches: VecDeque::new(),
            bytes: 0,
            overwritten: VecDeque::new(),
        }
    }

    /// Returns how many events had to make room.
    pub fn push(&mut self, batch: &Batch, most_bytes: usize) -> u64 {
        skip(&mut self.next, batch);
        self.bytes += bytes(batch);
        self.batches.push_back(batch.clone());
        let mut events = 0;
        while self.bytes > most_bytes && self.batches.len() > 1 {
            events += self.overwrite_oldest();
        }
        events
    }

    /// Returns how many events ended before `time`, and are gone.
    pub fn forget_before(&mut self, time: u64) -> u64 {
        let mut events = 0;
        while self.batches.front().is_some_and(|batch| ends_before(batch, time)) {
            events += self.overwrite_oldest();
        }
        events
    }

    fn overwrite_oldest(&mut self) -> u64 {
        let Some(batch) = self.batches.pop_front() else { return 0 };
        self.bytes -= bytes(&batch);
        skip(&mut self.oldest, &batch);
        for &Packet { owner, begin, end, events, loss, .. } in &batch.packets {
            let loss = Loss {
                events: events.saturating_add(loss.events),
                chunks: loss.chunks.saturating_add(1),
            };
            let gone = Overwritten { owner: owner.without_cpu(), begin, end, loss };
            match self.overwritten.back_mut() {
                Some(last) if last.owner == gone.owner => last.absorb(gone),
                _ => self.overwritten.push_back(gone),
            }
            if self.overwritten.len() > NAMED_THREADS
                && let Some(second) = self.overwritten.remove(1)
            {
                self.overwritten[0].absorb(second);
                self.overwritten[0].owner = second.owner.anonymous();
            }
        }
        batch.event_count()
    }

    /// The time of the last event that is gone and has not been told of.
    pub fn overwritten_until(&self) -> Option<u64> {
        self.overwritten.back().map(|last| last.end)
    }

    /// Gives up all that it holds. First come the losses that stand for what was overwritten.
    pub fn take(&mut self) -> impl Iterator<Item = Batch> + use<> {
        let mut losses = Batch::default();
        for Overwritten { owner, begin, end, loss } in self.overwritten.drain(..) {
            let empty = |time, loss| Packet {
                owner,
                begin: time,
                end: time,
                events_end: 0,
                events: 0,
                loss,
            };
            losses.packets.extend([empty(begin, Loss::default()), empty(end, loss)]);
        }
        self.bytes = 0;
        self.oldest = self.next;
        std::iter::once(losses).chain(std::mem::take(&mut self.batches))
    }

    /// Its packets from `time` on as a file's bytes, and how many events those have. A packet has the same
    /// bytes in every copy, so readers take it once.
    pub fn copy(&self, time: u64) -> (Vec<u8>, u64) {
        let mut next = self.oldest;
        let mut bytes = Vec::new();
        let mut events = 0;
        for batch in &self.batches {
            if ends_before(batch, time) {
                skip(&mut next, batch);
            } else {
                batch.encode(&mut next, &mut bytes, |_, size| size);
                events += batch.event_count();
            }
        }
        (bytes, events)
    }
}

fn ends_before(batch: &Batch, time: u64) -> bool {
    batch.packets.last().is_none_or(|last| last.end < time)
}

fn skip(next: &mut Head, batch: &Batch) {
    for packet in &batch.packets {
        let head = packet.head(*next, 0);
        *next = Head { sequence: head.sequence + 1, ..head };
    }
}

#[cfg(test)]
mod tests {
    use ichno_capture::Thread;

    use super::*;

    fn batch(tid: u32, time: u64) -> Batch {
        let owner = Owner::Thread(Thread { tid, ..Thread::default() });
        let loss = Loss { events: 2, chunks: 0 };
        let packet =
            Packet { owner, begin: time, end: time + 1, events_end: 1000, events: 10, loss };
        Batch { packets: vec![packet], events: vec![0; 1000] }
    }

    #[test]
    fn every_event_is_held_or_counted_whatever_the_number_of_threads() {
        let mut held = Held::new(String::new(), Head::default());
        let overwritten: u64 =
            (0..1000).map(|tid| held.push(&batch(tid, 2 * u64::from(tid)), 5000)).sum();
        assert!(held.bytes <= 5000 && held.overwritten.len() <= NAMED_THREADS);
        let packets: Vec<_> = held.take().flat_map(|batch| batch.packets).collect();
        let kept: u64 = packets.iter().map(|packet| packet.events).sum();
        assert_eq!(kept + overwritten, 10_000);
        assert_eq!(kept + packets.iter().map(|packet| packet.loss.events).sum::<u64>(), 12_000);
        assert!(packets.is_sorted_by_key(|packet| packet.begin));
    }

    #[test]
    fn a_packet_is_the_same_in_every_copy() {
        let mut held = Held::new(String::new(), Head::default());
        for time in [0, 10, 20] {
            held.push(&batch(1, time), usize::MAX);
        }
        let (whole, _) = held.copy(0);
        assert_eq!(held.forget_before(5), 10);
        let (rest, events) = held.copy(15);
        assert!(events == 10 && whole.ends_with(&rest));
    }
}
