//! What the session asks of each source of events, and what it lends them for delivering.

use std::collections::BTreeSet;

use foldhash::HashSet;
use ichno_capture::Thread;

use crate::clock::Clock;
use crate::remark::Remarks;
use crate::{Catalog, Content, Error, Event, Hit, Loss, Lost, Remark, Sink, Summary, Track};

/// How far one round goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub stamp: u64,
    pub time: u64,
}

/// How soon a source wants the next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    None,
    /// A buffer is filling.
    Rising,
    /// A thread waits for room.
    Blocked,
}

/// Each round has these steps, in this order. Whatever caused an event was committed before that
/// event was stamped, so a round that has the effect has the cause.
pub(crate) trait Source<S: Sink> {
    /// Comes before the clock is read. With `is_snapshot`, a flight recorder must give up what it holds.
    fn prepare(&mut self, _is_snapshot: bool) -> Result<(), Error> {
        Ok(())
    }
    /// Returns how many queues it has in this round. Each is in time order. The kernel's own events need
    /// no order among the others, and are delivered here.
    fn begin(&mut self, round: Round, delivery: &mut Delivery<'_, S>) -> usize;
    /// Delivers the queue's events up to the time `until`, and returns the time of its next in this round.
    fn deliver(
        &mut self,
        _queue: usize,
        _until: Option<u64>,
        _: &mut Delivery<'_, S>,
    ) -> Result<Option<u64>, Error> {
        Ok(None)
    }
    fn end(&mut self, delivery: &mut Delivery<'_, S>) -> Pressure;
    /// Whether a process has died without warning, so that a flight recorder must be written.
    fn saw_crash(&mut self) -> bool {
        false
    }
    /// After the last round: accounts for what was lost after each thread's last event.
    fn finish(&mut self, delivery: &mut Delivery<'_, S>, summary: &mut Summary);
}

pub(crate) struct Delivery<'a, S> {
    pub sink: &'a mut S,
    pub clock: Clock,
    pub catalog: Catalog,
    pub lost: Lost,
    pub remarks: Remarks,
    track_count: u64,
    /// By pid and tid.
    threads: HashSet<(u32, u32)>,
    /// By site.
    is_hit: Vec<bool>,
    tail_calls: u64,
    tail_callers: BTreeSet<u32>,
}

impl<'a, S: Sink> Delivery<'a, S> {
    pub fn new(sink: &'a mut S, clock: Clock, catalog: Catalog, remarks: Remarks) -> Self {
        Self {
            sink,
            clock,
            catalog,
            lost: Lost::default(),
            remarks,
            track_count: 0,
            threads: HashSet::default(),
            is_hit: Vec::new(),
            tail_calls: 0,
            tail_callers: BTreeSet::new(),
        }
    }

    pub fn refresh(&mut self) {
        self.catalog.refresh();
        self.is_hit.resize(self.catalog.site_count(), false);
    }

    /// For a thread that has its first event or loss.
    pub fn open(&mut self, thread: Thread, start: u64) -> Track {
        self.track_count += 1;
        self.count_thread(thread.pid, thread.tid);
        Track { id: self.track_count, thread, start }
    }

    pub fn count_thread(&mut self, pid: u32, tid: u32) {
        if tid != 0 {
            self.threads.insert((pid, tid));
        }
    }

    /// The site must be in the catalog.
    #[inline(always)]
    pub fn hit(&mut self, track: &Track, time: u64, cpu: u32, hit: Hit<'_>) {
        self.is_hit[hit.site as usize] = true;
        if hit.is_tail_call && !self.catalog.is_chained(hit.site) {
            self.tail_calls += 1;
            self.tail_callers.insert(hit.site);
        }
        self.sink.event(&self.catalog, track, &Event { time, cpu, content: Content::Hit(hit) });
    }

    /// Events of no known thread are missing between two times.
    pub fn lose_unattributed(&mut self, events: u64, begin: u64, end: u64) {
        if events > 0 {
            let track = self.open(Thread::default(), begin);
            self.sink.loss(&track, Loss { events, chunks: 0 }, end);
            self.sink.close(&track, end);
        }
    }

    pub fn site_names(&self, sites: &BTreeSet<u32>) -> Vec<String> {
        let known = sites.iter().filter(|&&site| (site as usize) < self.catalog.site_count());
        known.map(|&site| self.catalog.site(site).name().to_owned()).collect()
    }

    pub fn summarize(&self, summary: &mut Summary) {
        summary.lost = self.lost;
        summary.threads = self.threads.len() as u64;
        let sites = self.is_hit.iter().zip(0..).filter(|(is_hit, _)| **is_hit);
        summary.call_cost_ns = sites.filter_map(|(_, site)| self.catalog.call_cost_ns(site)).max();
        if self.tail_calls > 0 {
            self.remarks.add(Remark::TailCalls {
                count: self.tail_calls,
                names: self.site_names(&self.tail_callers),
            });
        }
    }
}
