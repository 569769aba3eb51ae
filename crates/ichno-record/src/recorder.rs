//! The recorder's loop.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

use ichno_ring::layout::{LIVE, MARK_BYTES, RECORD_HEADER};
use ichno_ring::{Session, sys};

use crate::account::{Account, Ending};
use crate::child::{Children, SESSION, catch_signals};
use crate::classes::{Classes, description};
use crate::clock::Clock;
use crate::flight::{History, write_capture};
use crate::memory::Memory;
use crate::output::Output;
use crate::patch::{Server, Shared, recorded_functions};
use crate::schema::{self, Owner};
use crate::tenant::Tenant;
use crate::writer::Writer;
use crate::{Error, Live, Lost, Mode, Options, Summary};

/// The longest sleep, which is also the longest time between two readings of the clocks.
const NAP: Duration = Duration::from_millis(4);
/// How often events reach the disk, if they fill no packet sooner.
const FLUSH: Duration = Duration::from_millis(250);
const LIVE_FLUSH: Duration = Duration::from_millis(50);
const LIVE_BYTES: usize = 1 << 20;

/// Hears of a recording while it runs.
pub trait Observer {
    /// Whether it wants [`packets`](Self::packets).
    fn is_live(&self) -> bool;
    fn packets(&mut self, live: &Live);
    /// The recording has stopped, and the command runs on.
    fn failed(&mut self, error: &Error);
    /// The command has ended, and its descendants have not.
    fn lingering(&mut self);
}

/// Runs `command` and records it, with all its descendants. It takes over this process's signals
/// and children, so a process can record once.
pub fn record(
    options: &Options,
    command: &mut Command,
    observer: &mut dyn Observer,
) -> Result<Summary, Error> {
    let clock = Clock::new(options.allows_tsc);
    let memory = Memory::new(options, clock.uses_tsc)?;
    let session = memory.session;
    let _ = SESSION.set(session);
    catch_signals();
    memory.offer(command)?;
    let patcher = (!options.functions.is_empty()).then(|| Server::bind(command)).transpose()?;
    let patches =
        patcher.map(|server| server.serve(recorded_functions(session, &options.functions), false));
    let trace = schema::trace_class(options.version, &options.contexts);
    let output = Output::create(&options.output, options.max_bytes, &trace, observer.is_live())?;
    let mut recorder = Recorder {
        memory,
        writer: Writer::new(session, clock, Classes::new(trace), output, options.contexts.clone()),
        history: (options.mode == Mode::Overwrite).then(History::default),
        tenants: BTreeMap::new(),
        copy: Vec::new(),
        patches,
        threads: 0,
        start: 0,
        last_reading: 0,
    };
    recorder.start = recorder.writer.clock.read();
    let mut children = Children::launch(command).map_err(|source| {
        recorder.writer.output.abandon();
        Error::Launch { program: command.get_program().display().to_string(), source }
    })?;

    let recorded = recorder.run(&mut children, observer);
    session.header.closed.store(1, Release);
    sys::wake(&session.header.snapshots_done);
    let closed = recorder.writer.output.close(recorded.is_ok());
    let failure = recorded.and(closed).err();
    failure.iter().for_each(|error| observer.failed(error));
    while children.status.is_none() && !children.poll().is_over {
        std::thread::sleep(NAP);
    }
    let Writer { output, lost, .. } = &recorder.writer;
    Ok(Summary {
        status: children.status.unwrap_or_default(),
        kept: output.kept,
        lost: Lost { rotated: output.rotated, ..*lost },
        threads: recorder.threads,
        attached: session.header.attached.load(Relaxed),
        disabled: disabled_names(&session),
        buffer_bytes: u64::from(session.settings.chunk_bytes)
            * u64::from(session.settings.chunk_count),
        largest_event: u64::from(session.settings.chunk_bytes)
            - (MARK_BYTES + RECORD_HEADER) as u64,
        failure,
        patches: recorder.patches.map(|patches| patches.report()),
    })
}

fn disabled_names(session: &Session) -> Vec<String> {
    let classes = (0..session.settings.bucket_count as u16)
        .filter(|&class| session.description(class).is_some());
    let disabled = classes.filter(|&class| !session.is_enabled(class));
    let mut names: Vec<_> =
        disabled.filter_map(|class| Some(description(session, class)?.name)).collect();
    names.sort();
    names.dedup();
    names
}

struct Recorder {
    memory: Memory,
    writer: Writer,
    /// In `overwrite` mode.
    history: Option<History>,
    /// By slot.
    tenants: BTreeMap<usize, Tenant>,
    copy: Vec<u8>,
    patches: Option<Shared>,
    threads: u64,
    /// Stamps.
    start: u64,
    last_reading: u64,
}

impl Recorder {
    fn run(&mut self, children: &mut Children, observer: &mut dyn Observer) -> Result<(), Error> {
        let header = self.memory.session.header;
        let (mut flushed, mut answered) = (Instant::now(), 0);
        let (mut command_ended, mut told) = (None, false);
        loop {
            header.doorbell.store(0, SeqCst);
            let news = children.poll();
            if let Some(cost) = self.patches.as_ref().and_then(Shared::cost_ns) {
                schema::state_cost(&mut self.writer.classes.trace, cost);
            }
            let asked = header.snapshots_wanted.load(Acquire);
            let crashed = self
                .history
                .as_mut()
                .is_some_and(|history| history.saw_crash(&self.memory.session));
            let just_ended = children.status.is_some() && command_ended.is_none();
            let is_urgent =
                news.wants_snapshot || asked != answered || crashed || just_ended || news.is_over;
            // Events are shown one round late, so that those still being written are not out of order.
            let is_busy = self.round(is_urgent, observer.is_live() && !is_urgent)?;
            if news.is_over {
                self.finish()?;
            }

            let live = self.writer.output.live.as_ref();
            let is_full = live
                .is_some_and(|live| live.files.values().map(Vec::len).sum::<usize>() > LIVE_BYTES);
            if is_urgent
                || is_full
                || flushed.elapsed() > if live.is_some() { LIVE_FLUSH } else { FLUSH }
            {
                self.writer.flush()?;
                flushed = Instant::now();
                if let Some(live) =
                    self.writer.output.live.as_mut().filter(|live| !live.files.is_empty())
                {
                    observer.packets(live);
                    live.files.clear();
                }
            }
            if std::mem::replace(&mut answered, asked) != asked {
                header.snapshots_done.store(asked, Release);
                sys::wake(&header.snapshots_done);
            }
            if news.is_over {
                return Ok(());
            }
            if children.status.is_some()
                && command_ended.get_or_insert_with(Instant::now).elapsed().as_secs() > 0
                && !told
            {
                observer.lingering();
                told = true;
            }
            if !is_busy {
                sys::wait(&header.doorbell, 0, NAP);
            }
        }
    }

    /// Visits every ring. Returns whether a thread waits for events that were left in one.
    fn round(&mut self, is_snapshot: bool, lags: bool) -> Result<bool, Error> {
        let session = self.memory.session;
        let used = session.header.slots_used.load(Acquire) as usize;
        for (index, slot) in session.slots.iter().enumerate().take(used) {
            if slot.state.load(Acquire) >= LIVE {
                let arrive = || {
                    self.threads += 1;
                    Tenant::new(index, slot)
                };
                self.tenants.entry(index).or_insert_with(arrive).check_life();
            }
        }
        // In the order of their starts, threads can follow one another in a stream.
        let mut order: Vec<_> =
            self.tenants.iter().map(|(&index, tenant)| (tenant.account.start, index)).collect();
        order.sort_unstable();

        let now = self.writer.clock.read();
        let previous = std::mem::replace(&mut self.last_reading, now);
        if let Some(history) = &mut self.history {
            history.allow(order.len() * session.settings.ring_bytes());
        }
        let mut is_busy = false;
        for &(_, index) in &order {
            let Some(tenant) = self.tenants.get_mut(&index) else { continue };
            if let Some(history) = &mut self.history {
                if tenant.has_ended {
                    let capture = tenant.capture(&mut self.memory)?;
                    let Some((account, ending)) = self.tenants.remove(&index).map(|t| t.leave(now))
                    else {
                        continue;
                    };
                    history.keep(account, capture, ending, &mut self.writer)?;
                }
            } else if !tenant.drain(
                &mut self.memory,
                &mut self.writer,
                if lags { previous } else { now },
                &mut self.copy,
            )? {
                is_busy |= tenant.is_waiting();
            } else if tenant.has_ended {
                self.dismiss(index, now)?;
            }
        }
        if is_snapshot {
            self.snapshot()?;
        }
        Ok(is_busy)
    }

    fn snapshot(&mut self) -> Result<(), Error> {
        let Some(history) = &mut self.history else { return Ok(()) };
        // Every ring is copied before any is written, so that they all show the same moment.
        let captures = self.tenants.values_mut().map(|tenant| tenant.capture(&mut self.memory));
        let captures = captures.collect::<Result<Vec<_>, _>>()?;
        // Every stamp that was copied is earlier, even from a core whose TSC is slightly ahead.
        std::thread::sleep(Duration::from_micros(10));
        let now = self.writer.clock.read();
        history.write(&mut self.writer, now)?;
        let mut tenants = self.tenants.values_mut().zip(captures);
        tenants.try_for_each(|(tenant, capture)| {
            write_capture(&mut self.writer, &mut tenant.account, &capture, now)
        })
    }

    fn dismiss(&mut self, index: usize, end: u64) -> Result<(), Error> {
        let Some((account, ending)) = self.tenants.remove(&index).map(|tenant| tenant.leave(end))
        else {
            return Ok(());
        };
        self.writer.finish(account, ending)
    }

    fn finish(&mut self) -> Result<(), Error> {
        let end = self.writer.clock.read();
        while let Some(&index) = self.tenants.keys().next() {
            self.dismiss(index, end)?;
        }
        let homeless = self.memory.session.header.homeless.load(Acquire);
        let ending = Ending { end, discarded: homeless, unprovided: homeless, ..Ending::default() };
        self.writer.finish(Account::new(Owner::default(), self.start), ending)
    }
}
