//! Gives the calling thread a free slot, and the ring that goes with it.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use ichno_ring::layout::{BLOCK, CLAIMED, FREE, LIVE, RELEASED, Slot};
use ichno_ring::{Control, sys};

use crate::environment;
use crate::link::Link;
use crate::process::Process;

/// How long a waiting program goes without checking that the recorder lives.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);
/// From this slot on, the recorder is asked to free the slots of threads that have ended.
const MANY: usize = 8;

pub(crate) struct Claim {
    pub slot: &'static Slot,
    /// Null if it cannot be mapped.
    pub ring: *mut u8,
    pub chunk_count: u32,
}

/// `None` if every slot has a living thread.
pub(crate) fn claim(process: &Process, link: &Link) -> Option<Claim> {
    let control = &link.control;
    let settings = &control.settings;
    let index = take_slot(control)?;
    let slot = &control.slots[index];
    // SAFETY: a free slot's lifeline has no holder.
    unsafe { slot.lifeline.hold() };

    let is_real_time = settings.real_time_chunk_count != 0
        && (environment::has_real_time_policy() || process.is_locked());
    let wanted = if is_real_time { settings.real_time_chunk_count } else { settings.chunk_count };
    let (ring, chunk_count) = link.ring(index, wanted).unwrap_or_default();
    if is_real_time {
        let bytes = chunk_count as usize * settings.chunk_bytes as usize;
        for offset in (0..bytes).step_by(settings.page_bytes as usize) {
            // SAFETY: the byte lies in the ring, which is empty.
            unsafe { ring.add(offset).write_volatile(0) };
        }
    }

    for (cell, byte) in slot.name.iter().zip(environment::thread_name()) {
        cell.store(byte, Relaxed);
    }
    let tid = environment::tid();
    let uses_counter = settings.uses_counter != 0;
    slot.pid.store(process.pid(tid), Relaxed);
    slot.tid.store(tid, Relaxed);
    slot.clock_offset.store(if uses_counter { 0 } else { sys::clock_offset() }, Relaxed);
    slot.chunk_count.store(chunk_count, Relaxed);
    slot.is_resident.store(is_real_time.into(), Relaxed);
    slot.start.store(sys::stamp(uses_counter), Relaxed);
    slot.state.store(LIVE, SeqCst);
    control.header.slots_used.fetch_max(index as u32 + 1, SeqCst);
    if index >= MANY {
        control.wake_recorder();
    } else {
        control.wake_dozing_recorder();
    }
    Some(Claim { slot, ring, chunk_count })
}

fn take_slot(control: &Control) -> Option<usize> {
    let take = |slot: &Slot| {
        slot.state.load(Relaxed) == FREE
            && slot.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
    };
    let has_ended = |slot: &Slot| slot.state.load(Relaxed) == RELEASED || slot.lifeline.is_cut();
    loop {
        if let Some(index) = control.slots.iter().position(take) {
            return Some(index);
        }
        control.wake_recorder();
        let may_wait = control.settings.mode == BLOCK && control.is_recording();
        match control.slots.iter().find(|slot| may_wait && has_ended(slot)) {
            Some(slot) => sys::wait(&slot.state, LIVE, PATIENCE / 50),
            None => return control.slots.iter().position(take),
        }
    }
}
