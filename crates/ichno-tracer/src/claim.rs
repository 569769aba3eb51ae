//! Takes a free slot for the calling thread.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ichno_ring::layout::{BLOCK, CLAIMED, FREE, LIVE, RELEASED, Slot};
use ichno_ring::{Session, sys};

use crate::process::PATIENCE;

/// From this slot on, the recorder is asked to free the slots of threads that have ended.
const MANY: usize = 8;

/// The slot's index; `None` if every one has a living thread.
pub(crate) fn claim(session: &Session) -> Option<usize> {
    let take = |slot: &Slot| {
        slot.state.load(Relaxed) == FREE
            && slot.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
    };
    let has_ended = |slot: &Slot| slot.state.load(Relaxed) == RELEASED || slot.lifeline.is_cut();
    let index = loop {
        if let Some(index) = session.slots.iter().position(take) {
            break index;
        }
        session.wake_recorder();
        let may_wait = session.settings.mode == BLOCK && session.is_recording();
        match session.slots.iter().find(|slot| may_wait && has_ended(slot)) {
            Some(slot) => sys::wait(&slot.state, LIVE, PATIENCE / 50),
            None => break session.slots.iter().position(take)?,
        }
    };
    let slot = &session.slots[index];
    let mut name = [0_u8; 16];
    // SAFETY: a free slot's lifeline has no holder, and a thread's name has at most 16 bytes.
    let tid = unsafe {
        slot.lifeline.hold();
        libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
        libc::syscall(libc::SYS_gettid)
    };
    slot.name.iter().zip(name).for_each(|(cell, byte)| cell.store(byte, Relaxed));
    slot.pid.store(std::process::id(), Relaxed);
    slot.tid.store(tid as u32, Relaxed);
    slot.start.store(sys::stamp(session.settings.uses_tsc != 0), Relaxed);
    slot.state.store(LIVE, Release);
    session.header.slots_used.fetch_max(index as u32 + 1, Release);
    if index >= MANY {
        session.wake_recorder();
    }
    Some(index)
}
