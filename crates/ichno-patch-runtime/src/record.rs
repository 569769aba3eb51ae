//! Writes hits to the thread's ring.

use ichno_capture::patch::{flag, role};
use ichno_tracer::internal::{Reservation, commit, is_prepared, reserve_hit, reserve_hit_quickly};

use crate::capture::Hit;
use crate::settings::stamp;
use crate::unseen::unseen;

/// Captures the hit, and records it if it is reported.
#[inline(always)]
pub fn record(hit: Hit<'_>) {
    let hook = hit.hook();
    let size = hook.size as usize;
    let quick = (hook.flags & flag::REPORTED != 0).then(|| reserve_hit_quickly(size));
    // A call's time leaves out reading memory and changing chunks, which can take system calls.
    let is_slow = matches!(quick, Some(None)) || hook.flags & (flag::CAN_FAULT | flag::SAVING) != 0;
    let room = quick.map(|quick| quick.unwrap_or_else(|| reserve_slowly(size)));
    let Some(room) = room.filter(|room| !room.data.is_null()) else {
        hit.capture(None);
        return;
    };
    // SAFETY: the reservation is open, and has that size.
    unsafe {
        let length = hit.capture(Some(std::slice::from_raw_parts_mut(room.data, size)));
        if is_slow && hook.role == role::ENTRY {
            room.set_stamp(stamp());
        }
        if hook.flags & flag::TRIAL != 0 {
            room.abandon();
        } else {
            commit(room.writer, room.data.add(length));
        }
    }
}

/// Records a hit that was captured earlier.
pub fn record_late(payload: &[u8], stamp: u64) {
    let room = reserve_hit_quickly(payload.len()).unwrap_or_else(|| reserve_slowly(payload.len()));
    if !room.data.is_null() {
        // SAFETY: the reservation is open, and has that size.
        unsafe {
            room.data.copy_from_nonoverlapping(payload.as_ptr(), payload.len());
            room.set_stamp(stamp);
            commit(room.writer, room.data.add(payload.len()));
        }
    }
}

#[cold]
#[inline(never)]
fn reserve_slowly(size: usize) -> Reservation {
    // Changing chunks makes no system call, so a real-time thread does it in place. Waking the
    // recorder, or waiting for it, makes only one that needs neither stack nor saved registers.
    if is_prepared() {
        return reserve_hit(size);
    }
    let mut room = Reservation::NONE;
    unseen(&mut || room = reserve_hit(size));
    room
}
