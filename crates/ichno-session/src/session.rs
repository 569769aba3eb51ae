//! The session's loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use ichno_ring::{Control, sys};

use crate::attach::Board;
use crate::budget::{Probe, Watchdog};
use crate::clock::{epoch_offset_ns, namespace_offset_ns};
use crate::pace::Pace;
use crate::setup::{Parts, set_up};
use crate::source::{Delivery, Pressure, Round};
use crate::target::{Aim, Followed, signals};
use crate::{Error, Observer, Options, Remark, Sink, Start, Summary};

/// The events that are under way when tracepoints are switched off are in their rings after this long.
pub(crate) const SETTLING: Duration = Duration::from_millis(1);

/// Changes a session while it runs. It is called before each round, and after [`wake_session`](crate::wake_session).
pub type Controller<'a, S> = dyn FnMut(&mut Session<'_, S>) -> ControlFlow<()> + 'a;

/// Runs the target to its end, or until the sink is done. It takes over this process's signals and
/// children, so a process can run one session.
pub fn run<S: Sink>(
    options: Options,
    sink: &mut S,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    run_controlled(options, sink, observer, &mut |_| ControlFlow::Continue(()))
}

pub fn run_controlled<S: Sink>(
    options: Options,
    sink: &mut S,
    observer: &mut dyn Observer,
    controller: &mut Controller<'_, S>,
) -> Result<Summary, Error> {
    let Options { forwards_signals, duration, budget, .. } = options;
    let has_rules = options.tracepoints.as_ref().is_none_or(|wanted| wanted.include.is_some());
    let (parts, mut target, clock, catalog) =
        set_up(options, sink.needs(), observer).inspect_err(|_| sink.abandon())?;
    let mut delivery = Delivery::new(sink, clock, catalog, parts.context.remarks.clone());
    delivery.refresh();
    let stamp = delivery.clock.read();
    let last = Round { stamp, time: delivery.clock.ns(stamp) };
    let start = Start {
        time: last.time,
        epoch_ns: epoch_offset_ns() as i64,
        pid: target.pid(),
        processes: if let Aim::Running(roster) = &parts.aim { roster.pids() } else { Vec::new() },
        kernel_offset_ns: namespace_offset_ns(),
        mappings: parts.probes.mappings(),
    };
    delivery.sink.start(start);
    let is_running = matches!(parts.aim, Aim::Running(_));
    let watchdog = budget.filter(|_| is_running).map(|budget| Watchdog::new(budget, last.time));
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut session = Session { parts, delivery, last, watchdog, deadline, paused_since: None };
    let is_wanted = !session.delivery.sink.is_done();
    if is_wanted {
        session.release(&mut target, has_rules).inspect_err(|_| session.delivery.sink.abandon())?;
    }
    if is_running && has_rules {
        for remark in session.delivery.remarks.take() {
            observer.remark(&remark);
        }
    }

    let outcome =
        if is_wanted { session.follow(&mut target, observer, controller) } else { Ok(()) };
    let mut summary = Summary::default();
    session.parts.probes.stop();
    summary.failure = session.finish(outcome, &mut summary).err();
    session.parts.socket = None;
    if let Some(error) = summary.failure.as_ref().filter(|_| forwards_signals) {
        observer.failed(error);
        target.wait();
    } else if forwards_signals && session.is_overdue() && target.status().is_none() {
        observer.remark(&Remark::TimeIsUp);
        // The command's tracepoints then find out that nobody listens.
        let _ = Board::own().map(|board| board.announce());
        target.wait();
    }
    session.parts.probes.report(&mut summary);
    summary.status = target.status();
    target.explain(&summary, &session.delivery.remarks);
    summary.remarks = session.delivery.remarks.all();
    Ok(summary)
}

pub struct Session<'a, S> {
    pub(crate) parts: Parts<S>,
    pub(crate) delivery: Delivery<'a, S>,
    /// When the last round read the clock.
    last: Round,
    watchdog: Option<Watchdog>,
    deadline: Option<Instant>,
    /// While a controller keeps the probes off.
    pub(crate) paused_since: Option<u64>,
}

impl<S: Sink> Session<'_, S> {
    fn control(&self) -> Option<Control> {
        self.parts.memory.as_ref().map(|(control, _)| *control)
    }

    fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Without rules, programs are invited only when the controller has given some.
    fn release(&mut self, target: &mut Followed, has_rules: bool) -> Result<(), Error> {
        if let Some(invitation) = self.parts.invitation.as_ref().filter(|_| has_rules) {
            invitation.renew()?;
        }
        if let Some((scout, joiners)) = self.parts.scout.take() {
            scout.start(joiners)?;
        }
        target.release()
    }

    fn follow(
        &mut self,
        target: &mut Followed,
        observer: &mut dyn Observer,
        controller: &mut Controller<'_, S>,
    ) -> Result<(), Error> {
        let header = self.control().map(|control| control.header);
        let doorbell = header.map_or(&signals::DOORBELL, |header| &header.doorbell);
        signals::ring(doorbell);
        let mut pace = Pace::new(self.parts.invitation.is_some());
        let mut snapshots_done = 0;
        let mut command_end: Option<Instant> = None;
        let mut has_told_of_lingering = false;
        loop {
            doorbell.store(0, SeqCst);
            let is_stopped = controller(self).is_break();
            let news = target.poll();
            let is_over = news.is_over || is_stopped || self.is_overdue();
            if is_over {
                self.withdraw();
            }
            let snapshots_wanted = header.map_or(0, |header| header.snapshots_wanted.load(Acquire));
            let has_just_ended = target.status().is_some() && command_end.is_none();
            let wants_snapshot = self.parts.sources.iter_mut().any(|source| source.saw_crash())
                || news.wants_snapshot
                || snapshots_wanted != snapshots_done;
            let pressure = self.round(wants_snapshot || has_just_ended || is_over)?;
            if wants_snapshot || has_just_ended {
                self.delivery.sink.take_snapshot()?;
            }
            if is_over || self.delivery.sink.is_done() {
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
            self.enforce_budget()?;
            if let Some(invitation) = &self.parts.invitation {
                invitation.tidy();
            }
            let (nap, is_dozing) = pace.nap(pressure, self.delivery.sink.is_watched());
            if let Some(header) =
                header.filter(|header| header.is_dozing.load(Relaxed) != u32::from(is_dozing))
            {
                header.is_dozing.store(is_dozing.into(), SeqCst);
            }
            let left = self
                .deadline
                .map_or(nap, |deadline| deadline.saturating_duration_since(Instant::now()));
            if !nap.min(left).is_zero() {
                sys::wait(doorbell, 0, nap.min(left));
            }
        }
    }

    fn enforce_budget(&mut self) -> Result<(), Error> {
        let Some(watchdog) = &mut self.watchdog else { return Ok(()) };
        for probe in watchdog.check(self.last.time, &mut self.delivery) {
            if let Probe::Site(site) = probe {
                self.parts.probes.switch_off(site);
            } else if let Some(((_, rules), invitation)) =
                self.parts.memory.as_ref().zip(self.parts.invitation.as_ref())
            {
                rules.exclude(probe.name(&self.delivery.catalog))?;
                invitation.renew()?;
            }
        }
        Ok(())
    }

    /// Has running programs stop writing, so that one more round takes all that they have written.
    fn withdraw(&mut self) {
        if let Some(invitation) = self.parts.invitation.take() {
            invitation.explain_absence();
            invitation.withdraw();
            std::thread::sleep(SETTLING);
        }
    }

    pub(crate) fn round(&mut self, is_urgent: bool) -> Result<Pressure, Error> {
        for source in &mut self.parts.sources {
            source.prepare(is_urgent)?;
        }
        let stamp = self.delivery.clock.read();
        let now = Round { stamp, time: self.delivery.clock.ns(stamp) };
        let previous = std::mem::replace(&mut self.last, now);
        let round =
            if self.parts.context.needs.settled_time && !is_urgent { previous } else { now };
        self.delivery.refresh();
        self.delivery.catalog.stamps_per_ns = self.delivery.clock.stamps_per_ns();

        // The first turn of each queue only tells its time, unless no order is needed.
        let mut queues = BinaryHeap::new();
        for (index, source) in self.parts.sources.iter_mut().enumerate() {
            let count = source.begin(round, &mut self.delivery);
            queues.extend((0..count).map(|queue| Reverse((None, index, queue))));
        }
        while let Some(Reverse((time, source, queue))) = queues.pop() {
            let next_of_others = queues.peek().and_then(|Reverse((time, ..))| *time);
            let until = if self.parts.context.needs.time_order {
                time.map(|_| next_of_others.unwrap_or(u64::MAX))
            } else {
                Some(u64::MAX)
            };
            if let Some(next) =
                self.parts.sources[source].deliver(queue, until, &mut self.delivery)?
            {
                queues.push(Reverse((Some(next), source, queue)));
            }
            if let Some(control) = self.control().filter(|_| is_urgent) {
                control.header.progress.fetch_add(1, Relaxed);
            }
        }
        let pressure =
            self.parts.sources.iter_mut().map(|source| source.end(&mut self.delivery)).max();
        self.delivery.sink.advance(&self.delivery.catalog, round.time, is_urgent)?;
        Ok(pressure.unwrap_or(Pressure::None))
    }

    fn finish(&mut self, outcome: Result<(), Error>, summary: &mut Summary) -> Result<(), Error> {
        self.withdraw();
        if let Some(control) = self.control() {
            control.header.closed.store(1, Release);
        }
        self.delivery.clock.read();
        self.delivery.refresh();
        for source in &mut self.parts.sources {
            source.finish(&mut self.delivery, summary);
        }
        self.delivery.summarize(summary);
        let finished =
            self.delivery.sink.finish(&self.delivery.catalog, self.last.time, outcome.is_ok());
        outcome.and(finished)
    }
}
