//! Switches tracepoints off while no recorder wants them, in such a way that one can switch them on.
//!
//! A program tests each tracepoint's switch itself, and no thread of ours is there to set it. So a
//! recorder does that, through `/proc`. Where it could not, or where the switch could be unloaded under
//! it, the switch stays on under `ichno env`, and each hit asks.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize, fence};

use ichno_ring::rendezvous::{MOST_RESTING, REACHABLE_VARIABLE};
use ichno_ring::sys;
use ichno_tracer::internal::{Site, lets_recorders_write};

use crate::loaded;

#[repr(C)]
struct Table {
    count: AtomicUsize,
    switches: [AtomicPtr<AtomicI32>; MOST_RESTING],
}

#[unsafe(export_name = "ichno_resting_tracepoints")]
static TABLE: Table =
    Table { count: AtomicUsize::new(0), switches: [const { AtomicPtr::new(null_mut()) }; _] };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// A recorder can end it, and the switch stays loaded.
    UntilWoken,
    /// The program was started by a recorder, and only that one has a say.
    ForGood,
    Never,
}

/// Finds out how a switch can rest, and lists it for recorders if they can reach it.
pub fn enlist(switch: &AtomicI32) -> Rest {
    static IS_WRITABLE: OnceLock<bool> = OnceLock::new();
    let address = std::ptr::from_ref(switch).cast_mut();
    if *IS_WRITABLE.get_or_init(lets_recorders_write)
        && loaded::is_permanent(address.addr())
        && let Some(cell) = TABLE.switches.get(TABLE.count.fetch_add(1, SeqCst))
    {
        cell.store(address, SeqCst);
        return Rest::UntilWoken;
    }
    if sys::variable(REACHABLE_VARIABLE).is_some() { Rest::Never } else { Rest::ForGood }
}

/// Clears the switch of a tracepoint that `site` has found disabled.
pub fn rest(switch: &AtomicI32, site: &Site) {
    switch.store(0, Relaxed);
    // A recorder may have changed the generation and set the switch just before it was cleared.
    fence(SeqCst);
    if !site.is_disabled() {
        switch.store(1, Relaxed);
    }
}

/// The switches that one event may clear when it is hit. They stay loaded.
#[derive(Default)]
pub struct Switches([AtomicPtr<AtomicI32>; 4]);

impl Switches {
    /// Any beyond the first few stay on.
    pub fn set<'a>(&self, mut switches: impl Iterator<Item = &'a AtomicI32>) {
        for cell in &self.0 {
            cell.store(
                switches.next().map_or(null_mut(), |one| std::ptr::from_ref(one).cast_mut()),
                Release,
            );
        }
    }

    #[inline]
    pub fn rest(&self, site: &Site) {
        // SAFETY: each is null, or stays loaded.
        for switch in self.0.iter().map_while(|cell| unsafe { cell.load(Acquire).as_ref() }) {
            rest(switch, site);
        }
    }
}
