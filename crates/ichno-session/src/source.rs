//! What the session asks of each source of events, and what it lends them for delivering.

use std::collections::BTreeSet;

use foldhash::HashSet;
use ichno_capture::Thread;
use zerocopy::FromZeros;

use crate::clock::Clock;
use crate::own_event::OwnEvent;
use crate::remark::Remarks;
use crate::{Catalog, Content, Error, Event, Hit, Loss, Lost, Remark, Sink, Summary, Track};

/// Past this many threads, one that has events from two sources may be counted twice.
const MOST_THREADS: usize = 1 << 16;

/// How far one round goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub stamp: u64,
    pub time: u64,
}

/// How soon a source wants the next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    /// It has had no event, and will wake the session before a buffer is full.
    Asleep,
    /// It has had no event.
    Quiet,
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
    /// Those that have been dropped from that set, so that a long session does not grow.
    earlier_threads: u64,
    /// The events so far, by site and by a tracepoint's class.
    pub hit_counts: Vec<u64>,
    pub class_counts: Box<[u64; 1 << 16]>,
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
            earlier_threads: 0,
            hit_counts: Vec::new(),
            class_counts: FromZeros::new_box_zeroed().expect("untouched pages cost nothing"),
            tail_calls: 0,
            tail_callers: BTreeSet::new(),
        }
    }

    pub fn refresh(&mut self) {
        self.catalog.refresh();
        self.hit_counts.resize(self.catalog.site_count(), 0);
    }

    /// For a thread that has its first event or loss.
    pub fn open(&mut self, thread: Thread, start: u64) -> Track {
        self.track_count += 1;
        self.count_thread(thread.pid, thread.tid);
        Track { id: self.track_count, thread, start }
    }

    pub fn count_thread(&mut self, pid: u32, tid: u32) {
        if self.threads.len() == MOST_THREADS {
            self.earlier_threads += self.threads.drain().count() as u64;
        }
        if tid != 0 {
            self.threads.insert((pid, tid));
        }
    }

    /// The site must be in the catalog.
    #[inline(always)]
    pub fn hit(&mut self, track: &Track, time: u64, cpu: u32, hit: Hit<'_>) {
        self.hit_counts[hit.site as usize] += 1;
        self.counted_hit(track, time, cpu, hit);
    }

    /// Delivers a hit that its source has added to `hit_counts`.
    #[inline(always)]
    pub fn counted_hit(&mut self, track: &Track, time: u64, cpu: u32, hit: Hit<'_>) {
        if hit.is_tail_call && !self.catalog.is_chained(hit.site) {
            self.tail_calls += 1;
            self.tail_callers.insert(hit.site);
        }
        self.sink.event(&self.catalog, track, &Event { time, cpu, content: Content::Hit(hit) });
    }

    pub fn own_event(&mut self, track: &Track, time: u64, cpu: u32, event: &OwnEvent) {
        let content = Content::Tracepoint {
            class: self.catalog.own_class(&event.description),
            payload: &event.payload,
        };
        self.sink.event(&self.catalog, track, &Event { time, cpu, content });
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

    pub fn count(&self, summary: &mut Summary) {
        summary.lost = self.lost;
        summary.threads = self.earlier_threads + self.threads.len() as u64;
    }

    pub fn summarize(&self, summary: &mut Summary) {
        self.count(summary);
        let sites = self.hit_counts.iter().zip(0..).filter(|(count, _)| **count > 0);
        summary.call_cost_ns = sites.filter_map(|(_, site)| self.catalog.call_cost_ns(site)).max();
        if self.tail_calls > 0 {
            self.remarks.add(Remark::TailCalls {
                count: self.tail_calls,
                names: self.site_names(&self.tail_callers),
            });
        }
    }
}
