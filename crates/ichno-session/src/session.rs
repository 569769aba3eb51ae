//! The session's loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use ichno_ring::{Control, sys};

use crate::clock::epoch_offset_ns;
use crate::setup::{Setup, set_up};
use crate::source::{Delivery, Pressure, Round, Source};
use crate::target::{Followed, signals};
use crate::{Error, Needs, Observer, Options, Remark, Sink, Start, Summary};

/// The longest sleep, which is also the longest time between two readings of the clocks.
const NAP: Duration = Duration::from_millis(4);
/// A thread does not wake the session when its buffer fills, since that would take a system call.
const SHORT_NAP: Duration = Duration::from_micros(500);

/// Runs the target to its end, or until the sink is done. It takes over this process's signals and
/// children, so a process can run one session.
pub fn run<S: Sink>(
    options: Options,
    sink: &mut S,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    let needs = sink.needs();
    let forwards_signals = options.forwards_signals;
    let Setup { clock, catalog, remarks, control, sources, mut target, probes, socket } =
        set_up(options, needs, observer).inspect_err(|_| sink.abandon())?;
    let mut delivery = Delivery::new(sink, clock, catalog, remarks);
    delivery.refresh();
    let stamp = delivery.clock.read();
    let last = Round { stamp, time: delivery.clock.ns(stamp) };
    let start = Start {
        time: last.time,
        epoch_ns: epoch_offset_ns() as i64,
        pid: target.pid(),
        mappings: probes.mappings(),
    };
    delivery.sink.start(start);
    let is_wanted = !delivery.sink.is_done();
    if is_wanted {
        target.release().inspect_err(|_| delivery.sink.abandon())?;
    }

    let mut session = Session { sources, delivery, control, needs, last };
    let outcome = if is_wanted { session.follow(&mut target, observer) } else { Ok(()) };
    let mut summary = Summary::default();
    probes.stop();
    summary.failure = session.finish(outcome, &mut summary).err();
    drop(socket);
    if let Some(error) = summary.failure.as_ref().filter(|_| forwards_signals) {
        observer.failed(error);
        target.wait();
    }
    probes.report(&mut summary);
    summary.status = target.status();
    target.explain(&summary, &session.delivery.remarks);
    summary.remarks = session.delivery.remarks.all();
    Ok(summary)
}

struct Session<'a, S> {
    sources: Vec<Box<dyn Source<S>>>,
    delivery: Delivery<'a, S>,
    /// The shared memory, if programs write to rings.
    control: Option<Control>,
    needs: Needs,
    /// When the last round read the clock.
    last: Round,
}

impl<S: Sink> Session<'_, S> {
    fn follow(&mut self, target: &mut Followed, observer: &mut dyn Observer) -> Result<(), Error> {
        let header = self.control.map(|control| control.header);
        let doorbell = header.map_or(&signals::DOORBELL, |header| &header.doorbell);
        signals::ring(doorbell);
        let mut snapshots_done = 0;
        let mut command_end: Option<Instant> = None;
        let mut has_told_of_lingering = false;
        loop {
            doorbell.store(0, SeqCst);
            let news = target.poll();
            let snapshots_wanted = header.map_or(0, |header| header.snapshots_wanted.load(Acquire));
            let has_just_ended = target.status().is_some() && command_end.is_none();
            let is_urgent = self.sources.iter_mut().any(|source| source.saw_crash())
                || news.wants_snapshot
                || snapshots_wanted != snapshots_done
                || has_just_ended
                || news.is_over;
            let pressure = self.round(is_urgent)?;
            if news.is_over || self.delivery.sink.is_done() {
                return Ok(());
            }
            if let Some(header) = header.filter(|_| snapshots_wanted != snapshots_done) {
                snapshots_done = snapshots_wanted;
                header.snapshots_done.store(snapshots_done, Release);
                sys::wake(&header.snapshots_done);
            }
            if has_just_ended {
                command_end = Some(Instant::now());
            }
            if !has_told_of_lingering && command_end.is_some_and(|end| end.elapsed().as_secs() > 0)
            {
                observer.remark(&Remark::Lingering);
                has_told_of_lingering = true;
            }
            match pressure {
                Pressure::None => sys::wait(doorbell, 0, NAP),
                Pressure::Rising => sys::wait(doorbell, 0, SHORT_NAP),
                Pressure::Blocked => {}
            }
        }
    }

    fn round(&mut self, is_urgent: bool) -> Result<Pressure, Error> {
        for source in &mut self.sources {
            source.prepare(is_urgent)?;
        }
        let stamp = self.delivery.clock.read();
        let now = Round { stamp, time: self.delivery.clock.ns(stamp) };
        let previous = std::mem::replace(&mut self.last, now);
        let round = if self.needs.settled_time && !is_urgent { previous } else { now };
        self.delivery.refresh();
        self.delivery.catalog.stamps_per_ns = self.delivery.clock.stamps_per_ns();

        // The first turn of each queue only tells its time, unless no order is needed.
        let mut queues = BinaryHeap::new();
        for (index, source) in self.sources.iter_mut().enumerate() {
            let count = source.begin(round, &mut self.delivery);
            queues.extend((0..count).map(|queue| Reverse((None, index, queue))));
        }
        while let Some(Reverse((time, source, queue))) = queues.pop() {
            let next_of_others = queues.peek().and_then(|Reverse((time, ..))| *time);
            let until = if self.needs.time_order {
                time.map(|_| next_of_others.unwrap_or(u64::MAX))
            } else {
                Some(u64::MAX)
            };
            if let Some(next) = self.sources[source].deliver(queue, until, &mut self.delivery)? {
                queues.push(Reverse((Some(next), source, queue)));
            }
            if let Some(control) = self.control.filter(|_| is_urgent) {
                control.header.progress.fetch_add(1, Relaxed);
            }
        }
        let pressure = self.sources.iter_mut().map(|source| source.end(&mut self.delivery)).max();
        self.delivery.sink.advance(&self.delivery.catalog, round.time, is_urgent)?;
        Ok(pressure.unwrap_or(Pressure::None))
    }

    fn finish(&mut self, outcome: Result<(), Error>, summary: &mut Summary) -> Result<(), Error> {
        if let Some(control) = self.control {
            control.header.closed.store(1, Release);
        }
        self.delivery.clock.read();
        self.delivery.refresh();
        for source in &mut self.sources {
            source.finish(&mut self.delivery, summary);
        }
        self.delivery.summarize(summary);
        let finished =
            self.delivery.sink.finish(&self.delivery.catalog, self.last.time, outcome.is_ok());
        outcome.and(finished)
    }
}
