//! Finds the probes that must be switched off, so that the rest stay within the budget.
//!
//! Each second has its own allowance, so a short burst passes, and a hot probe is off as soon as it has used that up.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ichno_capture::{Role, Thread};

use crate::own_event::OwnEvent;
use crate::source::Delivery;
use crate::{Budget, Catalog, Remark, Sink};

const WINDOW_NS: u64 = 1_000_000_000;
const CHECK_NS: u64 = 20_000_000;
/// What a hit is taken to cost where that has not been measured: of the kernel's probe, and of any other.
const TRAP_NS: u64 = 1000;
const RECORD_NS: u64 = 40;
/// LTTng's `TRACE_WARNING`.
const WARNING: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Probe {
    /// A mark, or a function by its entry.
    Site(u32),
    Tracepoint(u16),
}

impl Probe {
    pub fn name(self, catalog: &Catalog) -> &str {
        match self {
            Self::Site(site) => catalog.site(site).name(),
            Self::Tracepoint(class) => &catalog.description(class).name,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Usage {
    hits: u64,
    ns: u64,
}

pub(crate) struct Watchdog {
    budget: Budget,
    start: u64,
    checked_at: u64,
    window_start: u64,
    /// The counts when the window began, by site and by class.
    earlier_hits: Vec<u64>,
    earlier_events: HashMap<u16, u64>,
    off: HashSet<Probe>,
}

impl Watchdog {
    pub fn new(budget: Budget, start: u64) -> Self {
        Self {
            budget,
            start,
            checked_at: start,
            window_start: start,
            earlier_hits: Vec::new(),
            earlier_events: HashMap::new(),
            off: HashSet::new(),
        }
    }

    /// Returns the probes that must go off now. The trace and the remarks tell of each.
    pub fn check<S: Sink>(&mut self, now: u64, delivery: &mut Delivery<'_, S>) -> Vec<Probe> {
        if now < self.checked_at + CHECK_NS {
            return Vec::new();
        }
        self.checked_at = now;
        let mut usages = Vec::from_iter(self.usages(delivery));
        usages.retain(|(probe, _)| !self.off.contains(probe));
        usages.sort_by_key(|(_, usage)| usage.ns);
        // A session that was held up has the hits of a longer time.
        let elapsed = now - self.window_start;
        let allowed = self.budget.time_per_second.as_nanos() * u128::from(elapsed.max(WINDOW_NS))
            / u128::from(WINDOW_NS);
        let mut spent: u128 = usages.iter().map(|(_, usage)| u128::from(usage.ns)).sum();
        let mut hottest = Vec::new();
        while spent > allowed
            && let Some((probe, usage)) = usages.pop()
        {
            spent -= u128::from(usage.ns);
            self.report(probe, usage, now, delivery);
            self.off.insert(probe);
            hottest.push(probe);
        }
        if elapsed >= WINDOW_NS {
            self.window_start = now;
            self.earlier_hits.clone_from(&delivery.hit_counts);
            let classes = delivery.catalog.tracepoints.keys();
            self.earlier_events =
                classes.map(|&class| (class, delivery.class_counts[usize::from(class)])).collect();
        }
        hottest
    }

    fn usages<S: Sink>(&self, delivery: &Delivery<'_, S>) -> HashMap<Probe, Usage> {
        let catalog = &delivery.catalog;
        let mut usages = HashMap::<_, Usage>::new();
        let mut add = |probe, hits: u64, cost: u64| {
            let usage = usages.entry(probe).or_default();
            *usage = Usage {
                hits: usage.hits + hits,
                ns: usage.ns.saturating_add(hits.saturating_mul(cost)),
            };
        };
        for (&count, site) in delivery.hit_counts.iter().zip(0..) {
            let hits = count - self.earlier_hits.get(site as usize).unwrap_or(&0);
            if hits > 0 && catalog.site(site).role != Role::Unwind {
                let usual = if catalog.trap(site).is_some() { TRAP_NS } else { RECORD_NS };
                add(
                    Probe::Site(catalog.entry_of(site).unwrap_or(site)),
                    hits,
                    catalog.hit_cost_ns(site).unwrap_or(usual),
                );
            }
        }
        for &class in catalog.tracepoints.keys().filter(|_| self.budget.covers_tracepoints) {
            let earlier = self.earlier_events.get(&class).unwrap_or(&0);
            add(
                Probe::Tracepoint(class),
                delivery.class_counts[usize::from(class)] - earlier,
                RECORD_NS,
            );
        }
        usages
    }

    fn report<S: Sink>(
        &self,
        probe: Probe,
        Usage { hits, ns }: Usage,
        now: u64,
        delivery: &mut Delivery<'_, S>,
    ) {
        let name = probe.name(&delivery.catalog).to_owned();
        let event =
            OwnEvent::new("ichno:switched_off".into(), WARNING).text("probe", name.as_bytes());
        let track = delivery.open(Thread::default(), now);
        delivery.own_event(&track, now, 0, &event.number("hits", 8, hits).number("cost_ns", 8, ns));
        delivery.sink.close(&track, now);
        let [after, cost] = [now - self.start, ns].map(Duration::from_nanos);
        delivery.remarks.add(Remark::SwitchedOff {
            name,
            after,
            hits,
            cost,
            allowed: self.budget.time_per_second,
        });
    }
}
