//! Delivers the kernel's hits, each thread's on a track of its own, with that thread's losses.

use foldhash::HashMap;
use ichno_bpf::Hits;
use ichno_capture::{TAIL_CALL, Thread};
use ichno_ring::sys::monotonic_ns;

use super::limits::CallFilter;
use super::{SharedNews, Window};
use crate::clock::namespace_offset_ns;
use crate::source::{Delivery, Pressure, Round, Source};
use crate::summary::add;
use crate::{CallLimits, Error, Hit, Loss, Remark, Sink, Summary, Track};

/// Where the ends of threads are not told, a track is closed after this many nanoseconds without a hit.
const IDLE_NS: u64 = 1_000_000_000;
/// So many hits in one round make the next come sooner.
const BUSY_HITS: u64 = 1000;

struct OpenTrack {
    track: Track,
    /// Of its last event.
    time: u64,
}

pub(crate) struct KernelSource {
    news: SharedNews,
    hits: Option<Hits>,
    filter: Option<CallFilter>,
    /// By pid and tid.
    tracks: HashMap<(u32, u32), OpenTrack>,
    /// How many of a thread's drops have been reported, if any.
    reported: HashMap<(u32, u32), u64>,
    hears_of_exits: bool,
    exits: Vec<(u64, u32, u32)>,
    /// What turns the kernel's times into the session's.
    offset: i64,
    start: u64,
    round_time: u64,
    round_hits: u64,
    /// How many windows there were, and the longest.
    unprobed: (u64, u64),
    values: Vec<u8>,
}

impl KernelSource {
    pub(super) fn new(news: SharedNews, limits: CallLimits, hears_of_exits: bool) -> Self {
        Self {
            news,
            hits: None,
            filter: (limits != CallLimits::default()).then(|| CallFilter::new(limits)),
            tracks: HashMap::default(),
            reported: HashMap::default(),
            hears_of_exits,
            exits: Vec::new(),
            offset: namespace_offset_ns(),
            start: monotonic_ns(),
            round_time: 0,
            round_hits: 0,
            unprobed: (0, 0),
            values: Vec::new(),
        }
    }

    fn take_news<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) {
        let mut news = self.news.lock();
        self.hits = self.hits.take().or(news.hits.take());
        self.exits.append(&mut news.exits);
        let windows = std::mem::take(&mut news.unprobed);
        let reattached = std::mem::take(&mut news.reattached);
        drop(news);
        for Window { pid, begin, end } in reattached {
            delivery.remarks.add(Remark::Reattached);
            delivery.sink.unprobed(pid, begin, end);
        }
        for Window { pid, begin, end } in windows {
            self.unprobed = (self.unprobed.0 + 1, self.unprobed.1.max(end - begin));
            delivery.sink.unprobed(pid, begin, end);
        }
    }

    /// The thread's track, which is opened at `start` if it has none.
    fn track<S: Sink>(
        &mut self,
        thread: Thread,
        start: u64,
        delivery: &mut Delivery<'_, S>,
    ) -> &mut OpenTrack {
        let open = || OpenTrack { track: delivery.open(thread, start), time: start };
        self.tracks.entry((thread.pid, thread.tid)).or_insert_with(open)
    }

    #[inline]
    fn emit<S: Sink>(
        &mut self,
        hit: &ichno_bpf::Hit,
        values: &[u8],
        delivery: &mut Delivery<'_, S>,
    ) {
        let ids = (hit.thread.pid, hit.thread.tid);
        let reported = if self.reported.is_empty() {
            0
        } else {
            self.reported.get(&ids).copied().unwrap_or(0)
        };
        let missing = u64::from(hit.drops.wrapping_sub(reported as u32));
        let start = if missing > 0 { self.start } else { hit.time };
        if missing > 0 {
            self.reported.insert(ids, reported + missing);
        }
        let open = self.track(hit.thread, start, delivery);
        if open.track.thread.name != hit.thread.name {
            open.track.thread.name = hit.thread.name;
            delivery.sink.rename(&open.track);
        }
        open.time = hit.time;
        if missing > 0 {
            delivery.sink.loss(&open.track, Loss { events: missing, chunks: 0 }, hit.time);
        }
        let is_tail_call = hit.site & TAIL_CALL != 0;
        let content = Hit {
            site: hit.site & !TAIL_CALL,
            is_tail_call,
            frame: hit.frame,
            goroutine: hit.goroutine,
            values,
        };
        delivery.counted_hit(&open.track, hit.time, hit.cpu, content);
    }

    fn release<S: Sink>(&mut self, now: u64, delivery: &mut Delivery<'_, S>) {
        while let Some((hit, values)) = self.filter.as_mut().and_then(|filter| filter.pop(now)) {
            self.emit(&hit, &values, delivery);
        }
    }
}

impl<S: Sink> Source<S> for KernelSource {
    fn begin(&mut self, round: Round, delivery: &mut Delivery<'_, S>) -> usize {
        self.take_news(delivery);
        self.round_time = round.time;
        self.round_hits = 0;
        let Some(hits) = &mut self.hits else { return 0 };
        hits.begin_round();
        1
    }

    fn deliver(
        &mut self,
        _: usize,
        until: Option<u64>,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Option<u64>, Error> {
        let Some(mut hits) = self.hits.take() else { return Ok(None) };
        let mut values = std::mem::take(&mut self.values);
        let next = loop {
            let time = hits.peek().map(|time| time.wrapping_add_signed(self.offset));
            let Some(time) = time.filter(|&time| time <= self.round_time) else { break None };
            let Some(mut hit) = (Some(time) <= until).then(|| hits.pop()).flatten() else {
                break Some(time);
            };
            hit.time = time;
            self.round_hits += 1;
            let site = delivery.catalog.site(hit.site & !TAIL_CALL);
            values.clear();
            if hit.site & TAIL_CALL == 0 {
                hits.payload(&hit, &site.capture, &mut values);
            }
            // What the filter leaves out has cost the program just as much.
            delivery.hit_counts[(hit.site & !TAIL_CALL) as usize] += 1;
            match &mut self.filter {
                Some(filter) => filter.push(hit, site.role, values.clone()),
                None => self.emit(&hit, &values, delivery),
            }
        };
        self.hits = Some(hits);
        self.values = values;
        Ok(next)
    }

    fn end(&mut self, delivery: &mut Delivery<'_, S>) -> Pressure {
        self.release(self.round_time, delivery);
        let done =
            self.round_time.saturating_sub(self.filter.as_ref().map_or(0, |filter| filter.min_ns));
        let mut ended = Vec::new();
        for (time, pid, tid) in self.exits.extract_if(.., |(time, ..)| *time <= done) {
            // Its tid may have gone to another thread already.
            if self.tracks.get(&(pid, tid)).is_some_and(|open| open.time <= time) {
                ended.extend(self.tracks.remove(&(pid, tid)));
            }
        }
        if !self.hears_of_exits {
            ended.extend(
                self.tracks.extract_if(|_, open| open.time + IDLE_NS < done).map(|(_, open)| open),
            );
        }
        for open in ended {
            delivery.sink.close(&open.track, open.time);
        }
        match self.round_hits {
            0 if self.hits.is_none() => Pressure::Asleep,
            0 => Pressure::Quiet,
            1..=BUSY_HITS => Pressure::None,
            _ => Pressure::Rising,
        }
    }

    fn finish(&mut self, delivery: &mut Delivery<'_, S>, _: &mut Summary) {
        self.take_news(delivery);
        self.release(u64::MAX, delivery);
        let Some(hits) = self.hits.take() else { return };
        let (dropped, unattributed) = hits.dropped();
        add(&mut delivery.lost.dropped_by_kernel, dropped);
        for (thread, drops) in hits.drops_by_thread() {
            let reported = self.reported.get(&(thread.pid, thread.tid)).copied().unwrap_or(0);
            if let events @ 1.. = drops.count.saturating_sub(reported) {
                let [first, last] = [drops.first_ns, drops.last_ns]
                    .map(|time| time.wrapping_add_signed(self.offset));
                let open = self.track(thread, first, delivery);
                open.time = open.time.max(last);
                delivery.sink.loss(&open.track, Loss { events, chunks: 0 }, open.time);
            }
        }
        for (_, open) in self.tracks.drain() {
            delivery.sink.close(&open.track, open.time);
        }
        delivery.lose_unattributed(unattributed, self.start, monotonic_ns());
        if let (count @ 1.., longest_ns) = self.unprobed {
            delivery.remarks.add(Remark::Unprobed { count, longest_ns });
        }
        if let missed @ 1.. = hits.missed_tasks() {
            delivery.remarks.add(Remark::MissedTasks(missed));
        }
    }
}
