//! Delivers the hits of a script's probes in the kernel itself.

use ichno_bpf::hooks::Hits;
use ichno_ring::sys::monotonic_ns;

use crate::clock::namespace_offset_ns;
use crate::source::{Delivery, Pressure, Round, Source};
use crate::{Error, Remark, Sink, Summary};

/// So many hits in one round make the next come sooner.
const BUSY_HITS: u64 = 1000;

pub(crate) struct HookSource {
    hits: Hits,
    /// What turns the kernel's times into the session's.
    offset: i64,
    round_hits: u64,
    /// How many drops have been reported, and when that was.
    reported: (u64, u64),
}

impl HookSource {
    pub fn new(hits: Hits) -> Self {
        Self { hits, offset: namespace_offset_ns(), round_hits: 0, reported: (0, monotonic_ns()) }
    }

    /// Returns the time of the next hit.
    fn take<S: Sink>(&mut self, until: Option<u64>, delivery: &mut Delivery<'_, S>) -> Option<u64> {
        loop {
            let time = self.hits.peek()?.wrapping_add_signed(self.offset);
            if until.is_none_or(|until| time > until) {
                return Some(time);
            }
            let mut hit = self.hits.pop()?;
            hit.header.time = time;
            self.round_hits += 1;
            delivery.sink.hook(&hit);
        }
    }

    fn count_drops<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) {
        let (before, begin) =
            std::mem::replace(&mut self.reported, (self.hits.dropped(), monotonic_ns()));
        delivery.lose_unattributed(self.reported.0 - before, begin, self.reported.1);
    }
}

impl<S: Sink> Source<S> for HookSource {
    fn begin(&mut self, _: Round, delivery: &mut Delivery<'_, S>) -> usize {
        self.round_hits = 0;
        self.hits.begin_round();
        self.count_drops(delivery);
        1
    }

    fn deliver(
        &mut self,
        _: usize,
        until: Option<u64>,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Option<u64>, Error> {
        Ok(self.take(until, delivery))
    }

    fn end(&mut self, _: &mut Delivery<'_, S>) -> Pressure {
        match self.round_hits {
            0 => Pressure::Quiet,
            1..=BUSY_HITS => Pressure::None,
            _ => Pressure::Rising,
        }
    }

    /// The kernel's sums hold every hit until it stops, so the single ones must go as far.
    fn finish(&mut self, delivery: &mut Delivery<'_, S>, _: &mut Summary) {
        self.hits.stop();
        self.hits.begin_round();
        self.count_drops(delivery);
        self.take(Some(u64::MAX), delivery);
        if let misses @ 1.. = self.hits.misses() {
            delivery.remarks.add(Remark::HooksMissed(misses));
        }
    }
}
