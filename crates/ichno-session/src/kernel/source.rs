//! Delivers the events of the programs at the kernel's tracepoints.

use ichno_bpf::events::Events;
use ichno_ring::sys::monotonic_ns;

use super::made::{self, MadeEvents};
use super::state_dump;
use crate::clock::namespace_offset_ns;
use crate::source::{Delivery, Pressure, Round, Source};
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
    has_begun: bool,
    /// What turns the kernel's times into the session's.
    offset: i64,
    is_busy: bool,
    last_tid: u32,
    /// How many misses there had been at which time.
    misses: (u64, u64),
}

impl EventSource {
    /// `pid` is `None` for the whole machine.
    pub fn new(events: Events, pid: Option<u32>) -> Self {
        Self {
            events,
            held: pid,
            is_machine_wide: pid.is_none(),
            has_begun: false,
            offset: namespace_offset_ns(),
            is_busy: false,
            last_tid: 0,
            misses: (0, monotonic_ns()),
        }
    }

    fn take<S: Sink>(&mut self, until: u64, delivery: &mut Delivery<'_, S>) {
        self.is_busy = self.events.reader.drain() > BUSY_EVENTS;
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
            delivery.lost.kernel_events += count;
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
        if is_first && self.is_machine_wide {
            let threads = state_dump::threads();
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
        if self.is_busy { Pressure::Rising } else { Pressure::None }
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
