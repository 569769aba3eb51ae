//! Delivers the events of the programs at the kernel's tracepoints.

use std::sync::mpsc::Receiver;

use ichno_bpf::events::Events;
use ichno_ring::sys::monotonic_ns;

use super::made::{self, MadeEvents};
use super::state_dump;
use crate::clock::namespace_offset_ns;
use crate::remark::Remarks;
use crate::source::{Delivery, Pressure, Round, Source};
use crate::target::{Aim, processes};
use crate::{Channel, KernelItem, Origin, Remark, Sink, Summary};

/// So many events in one round make the next come sooner.
const BUSY_EVENTS: usize = 2000;
/// How often the kernel is asked for the events that it ran no program for.
const MISSES_NS: u64 = 250_000_000;

pub(super) struct EventSource {
    events: Events,
    /// The command, until its `exec`. What it did before was ichno's own doing.
    held: Option<u32>,
    is_machine_wide: bool,
    /// The processes that join a running target, and those of them that no state dump has told of.
    newcomers: Option<Receiver<u32>>,
    undumped: Vec<u32>,
    has_begun: bool,
    /// What turns the kernel's times into the session's.
    offset: i64,
    /// In the last round.
    count: usize,
    last_tid: u32,
    /// How many misses there had been at which time.
    misses: (u64, u64),
}

impl EventSource {
    pub fn new(events: Events, aim: &Aim, remarks: &Remarks) -> Self {
        let mut source = Self {
            events,
            held: if let Aim::Held(pid) = aim { Some(*pid) } else { None },
            is_machine_wide: matches!(aim, Aim::Machine),
            newcomers: if let Aim::Running(roster) = aim { Some(roster.subscribe()) } else { None },
            undumped: Vec::new(),
            has_begun: false,
            offset: namespace_offset_ns(),
            count: 0,
            last_tid: 0,
            misses: (0, monotonic_ns()),
        };
        source.add_newcomers(remarks);
        source
    }

    fn add_newcomers(&mut self, remarks: &Remarks) {
        for pid in self.newcomers.iter().flat_map(Receiver::try_iter) {
            if self.events.add_process(pid) {
                self.undumped.push(pid);
            } else if processes::living_thread(pid).is_some() {
                let reason =
                    "without BTF, the kernel's events cannot be aimed at it from a container"
                        .into();
                remarks.add(Remark::ProcessUnprobed { pid, reason });
            }
        }
    }

    fn take<S: Sink>(&mut self, until: u64, delivery: &mut Delivery<'_, S>) {
        self.count = self.events.reader.drain();
        self.events.reader.take(until.saturating_add_signed(-self.offset), |event| {
            let origin = Origin {
                time: event.time.wrapping_add_signed(self.offset),
                cpu: event.cpu,
                tid: event.tid,
                pid: event.pid,
            };
            lose(event.lost_before, origin.cpu, origin.time, delivery);
            if self.held == Some(event.pid) {
                if ["syscall_entry_execve", "sched_process_exec"]
                    .contains(&&*event.description.name)
                {
                    self.held = None;
                } else if event.is_syscall {
                    return;
                }
            }
            // Other events may be those of a thread that has only woken or pre-empted the target.
            let is_own = event.is_syscall || event.description.name == "sched_process_exit";
            if is_own && std::mem::replace(&mut self.last_tid, event.tid) != event.tid {
                delivery.count_thread(event.pid, event.tid);
            }
            let class = made::CLASSES + event.class;
            delivery.sink.kernel(KernelItem::Event {
                origin,
                class,
                description: event.description,
                fields: event.fields,
            });
        });
    }

    fn count_misses<S: Sink>(&mut self, now: u64, delivery: &mut Delivery<'_, S>) {
        let (before, begin) = std::mem::replace(&mut self.misses, (self.events.misses(), now));
        let count = self.misses.0.saturating_sub(before);
        if count > 0 {
            delivery.lost.skipped_by_kernel += count;
            delivery.sink.kernel(KernelItem::Misses { count, begin, end: monotonic_ns() });
        }
    }
}

#[inline]
fn lose<S: Sink>(count: u32, cpu: u32, time: u64, delivery: &mut Delivery<'_, S>) {
    if count > 0 {
        delivery.lost.kernel_events += u64::from(count);
        delivery.sink.kernel(KernelItem::Loss {
            channel: Channel::Events,
            cpu,
            count: count.into(),
            time,
        });
    }
}

impl<S: Sink> Source<S> for EventSource {
    fn begin(&mut self, round: Round, delivery: &mut Delivery<'_, S>) -> usize {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first {
            for (description, class) in self.events.reader.descriptions().zip(made::CLASSES..) {
                delivery.sink.kernel(KernelItem::Class { class, description });
            }
        }
        self.take(round.time, delivery);
        self.add_newcomers(&delivery.remarks);
        if is_first && self.is_machine_wide {
            self.undumped = processes::all();
        }
        if !self.undumped.is_empty() {
            let threads = state_dump::threads(&std::mem::take(&mut self.undumped));
            for (pid, stat, _) in threads.iter().filter(|_| !self.is_machine_wide) {
                delivery.count_thread(*pid, stat.pid as u32);
            }
            // The dump is true of no earlier time, so the events up to now go before it.
            let now = monotonic_ns();
            self.take(now, delivery);
            state_dump::write(&threads, now, &mut MadeEvents::default(), delivery.sink);
        }
        if round.time > self.misses.1 + MISSES_NS {
            self.count_misses(round.time, delivery);
        }
        0
    }

    fn end(&mut self, _: &mut Delivery<'_, S>) -> Pressure {
        match self.count {
            0 => Pressure::Quiet,
            1..=BUSY_EVENTS => Pressure::None,
            _ => Pressure::Rising,
        }
    }

    fn finish(&mut self, delivery: &mut Delivery<'_, S>, _: &mut Summary) {
        // Detaching takes a while, in which some tracepoints would be recorded and others not.
        let end = monotonic_ns();
        self.take(end, delivery);
        for (count, cpu) in self.events.last_drops().into_iter().zip(0..) {
            lose(count, cpu, end, delivery);
        }
        self.count_misses(end, delivery);
        self.events.detach();
        if self.events.reader.unread_paths > 0 {
            delivery.remarks.add(Remark::UnreadPaths(self.events.reader.unread_paths));
        }
    }
}
