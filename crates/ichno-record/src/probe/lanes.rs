//! The hits and events in the threads' rings, a chunk at a time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Acquire;

use ichno_capture::Hit;
use ichno_ring::class::Description;
use ichno_ring::layout::{LIVE, MARK, RECORD_HEADER};

use super::Listener;
use crate::account::Record;
use crate::classes::description;
use crate::clock::Clock;
use crate::memory::Memory;
use crate::tenant::Tenant;
use crate::{Error, Lost};

struct Lane {
    tenant: Tenant,
    records: Vec<u8>,
    at: usize,
    /// Events that are missing before the next record.
    gap: u64,
}

pub struct Lanes {
    pub memory: Memory,
    pub clock: Clock,
    /// That of the patches' hits.
    pub hit_class: u16,
    /// By slot.
    lanes: BTreeMap<usize, Lane>,
    /// By class; invalid ones are `None`.
    descriptions: BTreeMap<u16, Option<Description>>,
    /// The stamp up to which this round goes.
    cutoff: u64,
    sites: usize,
}

impl Lanes {
    pub fn new(memory: Memory, clock: Clock, sites: usize) -> Self {
        let hit_class =
            memory.session.class(&|describer| describer.event(&[b"ichno:hit"], 0)).unwrap_or(MARK);
        Self {
            memory,
            clock,
            hit_class,
            lanes: BTreeMap::new(),
            descriptions: BTreeMap::new(),
            cutoff: 0,
            sites,
        }
    }

    /// Returns the lanes' slots, and the time up to which they may be read.
    pub fn begin_round(&mut self) -> (Vec<usize>, u64) {
        let session = self.memory.session;
        let used = session.header.slots_used.load(Acquire) as usize;
        for (index, slot) in session
            .slots
            .iter()
            .enumerate()
            .take(used)
            .filter(|(_, slot)| slot.state.load(Acquire) >= LIVE)
        {
            let arrive =
                || Lane { tenant: Tenant::new(index, slot), records: Vec::new(), at: 0, gap: 0 };
            self.lanes.entry(index).or_insert_with(arrive).tenant.check_life();
        }
        self.cutoff = self.clock.read();
        (self.lanes.keys().copied().collect(), self.clock.ns(self.cutoff))
    }

    /// Delivers the lane's records up to the time `until`, and returns the time of its next in this round.
    pub fn deliver(
        &mut self,
        slot: usize,
        until: Option<u64>,
        listener: &mut impl Listener,
    ) -> Result<Option<u64>, Error> {
        let Some(lane) = self.lanes.get_mut(&slot) else { return Ok(None) };
        loop {
            let Some(Record { class, cpu, stamp, payload }) =
                Record::first(&lane.records[lane.at..])
            else {
                lane.records.clear();
                lane.at = 0;
                if lane.tenant.take(&mut self.memory, &mut lane.records)? {
                    continue;
                } else if lane.tenant.has_ended {
                    self.dismiss(slot, listener);
                }
                return Ok(None);
            };
            let (account, next) =
                (&mut lane.tenant.account, lane.at + RECORD_HEADER + payload.len());
            if class == MARK {
                lane.gap =
                    lane.gap.saturating_add(account.mark(payload, &mut Lost::default()).events);
                lane.at = next;
                continue;
            } else if stamp > self.cutoff && !self.clock.is_absurd(stamp) {
                return Ok(None);
            }
            let time = self.clock.ns(stamp.min(self.cutoff));
            if Some(time) > until {
                return Ok(Some(time));
            }
            account.count();
            if lane.gap > 0 {
                listener.lost(Some(account.owner.tid), std::mem::take(&mut lane.gap), time);
            }
            let hit = Hit { time, thread: &account.owner, cpu: cpu.into(), frame: 0, payload };
            let session = &self.memory.session;
            match payload
                .split_first_chunk::<4>()
                .and_then(|(site, rest)| Some((site, rest.split_first_chunk()?)))
            {
                _ if stamp > self.cutoff => lane.gap += 1,
                Some((site, (frame, payload))) if class == self.hit_class => {
                    match u32::from_ne_bytes(*site) as usize {
                        site if site < self.sites => listener
                            .hit(site, &Hit { frame: u64::from_ne_bytes(*frame), payload, ..hit }),
                        _ => lane.gap += 1,
                    }
                }
                _ => match self
                    .descriptions
                    .entry(class)
                    .or_insert_with(|| description(session, class))
                {
                    Some(description) => listener.event(class, description, &hit),
                    None => lane.gap += 1,
                },
            }
            lane.at = next;
        }
    }

    fn dismiss(&mut self, slot: usize, listener: &mut impl Listener) {
        let Some(Lane { tenant, gap, .. }) = self.lanes.remove(&slot) else { return };
        let (mut account, ending) = tenant.leave(self.cutoff);
        let lost = gap.saturating_add(
            account.settle(ending.written, ending.discarded, &mut Lost::default()).events,
        );
        if lost > 0 {
            listener.lost(Some(account.owner.tid), lost, self.clock.ns(self.cutoff));
        }
    }

    pub fn finish(&mut self, listener: &mut impl Listener) {
        while let Some(&slot) = self.lanes.keys().next() {
            self.dismiss(slot, listener);
        }
        match self.memory.session.header.homeless.load(Acquire) {
            0 => {}
            homeless => listener.lost(None, homeless, self.clock.ns(self.cutoff)),
        }
    }
}
