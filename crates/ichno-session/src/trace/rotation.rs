//! Remembers what deleted files held, so that a bounded trace still accounts for every event.

use std::collections::BTreeMap;
use std::path::Path;

use super::file;
use super::schema::{HEAD_BYTES, Head, Owner};
use super::stream::Packet;
use crate::Error;
use crate::summary::add;

/// Threads whose deleted events are told apart; the rest count together.
const NAMED_THREADS: usize = 64;
/// Keeps these streams' ids apart from the others'.
const FIRST_STREAM: u64 = 1 << 32;

/// One thread's share of some packets.
#[derive(Clone, Copy, Debug)]
struct Share {
    begin: u64,
    end: u64,
    /// Kept and lost.
    events: u64,
    packets: u64,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    shares: BTreeMap<Owner, Share>,
    pub kept: u64,
    pub end: u64,
}

impl Contents {
    pub fn count(&mut self, packet: &Packet) {
        let Packet { owner, begin, end, events, loss, .. } = *packet;
        let packets = loss.chunks.saturating_add(1);
        self.add(
            owner.without_cpu(),
            Share { begin, end, events: events.saturating_add(loss.events), packets },
        );
        self.kept += events;
        self.end = end;
    }

    fn add(&mut self, owner: Owner, share: Share) {
        let total = self.shares.entry(owner).or_insert(Share { events: 0, packets: 0, ..share });
        total.begin = total.begin.min(share.begin);
        total.end = total.end.max(share.end);
        add(&mut total.events, share.events);
        add(&mut total.packets, share.packets);
    }
}

/// For each thread, a stream of two empty packets with everything deleted lost between them.
#[derive(Default)]
pub(super) struct Deleted {
    contents: Contents,
    numbers: BTreeMap<Owner, u64>,
    /// The streams that earlier chunks of the trace have used.
    streams_before: u64,
}

impl Deleted {
    pub const MOST_BYTES: u64 = (NAMED_THREADS as u64 + 1) * 2 * HEAD_BYTES as u64;

    pub fn begin_chunk(&mut self) {
        *self = Self {
            streams_before: self.streams_before + self.numbers.len() as u64,
            ..Self::default()
        };
    }

    pub fn add(&mut self, contents: &Contents, folder: &Path, template: Head) -> Result<(), Error> {
        let mut changed = BTreeMap::new();
        for (owner, share) in &contents.shares {
            let count = self.numbers.len();
            let owner = match *owner {
                _ if count < NAMED_THREADS || self.numbers.contains_key(owner) => *owner,
                Owner::Cpu { .. } => Owner::Cpu { cpu: 0, class: 0 },
                _ => owner.anonymous(),
            };
            changed.insert(owner, *self.numbers.entry(owner).or_insert(count as u64));
            self.contents.add(owner, *share);
        }
        for (owner, number) in changed {
            let Share { begin, end, events, packets } = self.contents.shares[&owner];
            let bytes = owner.head_bytes() as u64;
            let head = Head {
                stream: FIRST_STREAM + self.streams_before + number,
                content_bytes: bytes,
                bytes,
                owner,
                ..template
            };
            let before = Head { begin, end: begin, ..head };
            let after = Head {
                begin: end,
                end,
                sequence: packets.saturating_add(1),
                discarded: events,
                ..head
            };
            file::replace(
                folder,
                &format!("deleted_{number}"),
                &[&before.to_bytes()[..], &after.to_bytes()].concat(),
            )?;
        }
        Ok(())
    }
}
