//! Leaves out calls that are too deep or too short, before they take any room in the ring.
//!
//! Each thread keeps a stack of its open calls. An entry waits there until it is known to be kept:
//! when it has lasted long enough, or when something inside it is recorded. The stack only decides
//! what is recorded, so a program that confuses it is not harmed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, compiler_fence};

use ichno_capture::patch::{Hook, flag, role};
use ichno_ring::layout::Slot;
use ichno_ring::thread_variable;
use ichno_tracer::internal::{control, map_private, own_slot, prepare};

use crate::capture::Hit;
use crate::record::{record, record_late};
use crate::settings::{DEPTH, MIN_STAMPS, stamp};
use crate::unseen::unseen;

const CALLS: usize = 4096;
const PAYLOAD_BYTES: usize = 128 << 10;
/// A frame that is further away than this is on another stack, such as a signal handler's.
const STACK_REACH: u64 = 8 << 20;
/// The most slots that a recorder offers.
const SLOTS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Call {
    frame: u64,
    stamp: u64,
    return_hook: *const Hook,
    /// Where its payload ends. It has none if it is too deep.
    payload_end: usize,
}

struct Stack {
    height: usize,
    /// The calls below this height have been recorded.
    recorded: usize,
    calls: [Call; CALLS],
    payloads: [u8; PAYLOAD_BYTES],
}

struct Thread {
    /// The slot for which `stack` was taken. It differs after `fork`.
    slot: *const Slot,
    stack: *mut Stack,
    is_busy: bool,
}

thread_variable!("ichno_open_calls", fn thread() -> Thread);
/// By slot, so that a stack outlives its thread only until the next one needs it.
static STACKS: [AtomicPtr<Stack>; SLOTS] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

pub fn judge(hit: Hit<'_>, is_tail_called: bool) {
    // SAFETY: the variable lasts as long as the thread, and the flag keeps a signal handler out of the stack.
    unsafe {
        let thread = thread();
        if (&raw const (*thread).is_busy).read_volatile() {
            return record(hit);
        }
        (&raw mut (*thread).is_busy).write_volatile(true);
        compiler_fence(SeqCst);
        if own_slot().is_none_or(|slot| !std::ptr::eq(slot, (*thread).slot)) {
            unseen(&mut || ((*thread).slot, (*thread).stack) = take_stack().unwrap_or_default());
        }
        match (*thread).stack.as_mut() {
            Some(stack) => stack.judge(hit, is_tail_called),
            None => record(hit),
        }
        compiler_fence(SeqCst);
        (&raw mut (*thread).is_busy).write_volatile(false);
    }
}

/// The lowest frame of any call that must have ended when this frame runs. On the thread's own stack,
/// which lies just below its variables or above all of them, that includes calls on other stacks.
fn lowest_left(frame: u64) -> u64 {
    let is_on_own_stack = frame.saturating_add(STACK_REACH) > thread() as u64;
    if is_on_own_stack { 0 } else { frame.saturating_sub(STACK_REACH) }
}

fn take_stack() -> Option<(*const Slot, *mut Stack)> {
    prepare();
    let slot = own_slot()?;
    let known = STACKS.get(control()?.slots.element_offset(slot)?)?;
    if known.load(Relaxed).is_null() {
        known.store(map_private(size_of::<Stack>()).unwrap_or_default().cast(), Relaxed);
    }
    let stack = known.load(Relaxed);
    // SAFETY: it is null, or belongs to whoever holds the slot.
    if let Some(stack) = unsafe { stack.as_mut() } {
        stack.height = 0;
        stack.recorded = 0;
    }
    Some((slot, stack))
}

impl Stack {
    fn judge(&mut self, hit: Hit<'_>, is_tail_called: bool) {
        match hit.hook().role {
            role::ENTRY => self.enter(hit, is_tail_called),
            role::RETURN | role::TAIL_CALL => self.leave(hit),
            role::UNWIND => {
                let landing = hit.trusted_value();
                if self.close(hit.frame..landing) {
                    record(hit);
                }
            }
            _ => {
                self.record_entries(self.height);
                record(hit);
            }
        }
    }

    fn payload_start(&self, height: usize) -> usize {
        height.checked_sub(1).map_or(0, |below| self.calls[below].payload_end)
    }

    fn is_too_deep(height: usize) -> bool {
        height as u64 >= DEPTH.load(Relaxed)
    }

    fn enter(&mut self, hit: Hit<'_>, is_tail_called: bool) {
        // Calls at or below this frame were left by `longjmp`, unless one has jumped here.
        self.close(lowest_left(hit.frame)..hit.frame + u64::from(!is_tail_called));
        let start = self.payload_start(self.height);
        let is_too_deep = Self::is_too_deep(self.height);
        let size = if is_too_deep { 0 } else { hit.hook().size as usize };
        if self.height == CALLS || start + size > PAYLOAD_BYTES {
            // Past the stack's size, a call is kept whatever it takes.
            if !is_too_deep {
                self.record_entries(self.height);
                record(hit);
            }
            return;
        }
        let length = hit.capture((!is_too_deep).then(|| &mut self.payloads[start..start + size]));
        self.calls[self.height] = Call {
            frame: hit.frame,
            stamp: stamp(),
            return_hook: hit.return_hook(),
            payload_end: start + length,
        };
        self.height += 1;
        if MIN_STAMPS.load(Relaxed) == 0 {
            self.record_entries(self.height);
        }
    }

    fn leave(&mut self, hit: Hit<'_>) {
        let now = stamp();
        self.close(lowest_left(hit.frame)..hit.frame);
        let is_own = |call: &Call| {
            call.frame == hit.frame && std::ptr::eq(call.return_hook, hit.return_hook())
        };
        let is_kept = if self.calls[..self.height].last().is_some_and(is_own) {
            self.pop(now)
        } else {
            !Self::is_too_deep(self.height)
        };
        if !is_kept {
            if hit.hook().flags & flag::SAVING != 0 {
                // This frees what the entry has saved.
                hit.capture(None);
            }
            return;
        }
        // Recording the entries has taken time, which is no part of the call.
        self.record_entries(self.height);
        let start = self.payload_start(self.height);
        match self.payloads.get_mut(start..start + hit.hook().size as usize) {
            Some(payload) => {
                let length = hit.capture(Some(payload));
                record_late(&payload[..length], now);
            }
            None => record(hit),
        }
    }

    /// Ends the innermost calls whose frames are among these. Returns whether any of them is recorded.
    fn close(&mut self, frames: std::ops::Range<u64>) -> bool {
        let mut is_any_kept = false;
        while self.calls[..self.height].last().is_some_and(|call| frames.contains(&call.frame)) {
            is_any_kept |= self.pop(stamp());
        }
        is_any_kept
    }

    /// Ends the innermost call. Returns whether it is kept, and has then recorded its entry.
    fn pop(&mut self, now: u64) -> bool {
        let innermost = self.height - 1;
        let is_long = now.wrapping_sub(self.calls[innermost].stamp) >= MIN_STAMPS.load(Relaxed);
        let is_kept = !Self::is_too_deep(innermost) && (is_long || self.recorded > innermost);
        if is_kept {
            self.record_entries(self.height);
        }
        self.height = innermost;
        self.recorded = self.recorded.min(innermost);
        is_kept
    }

    fn record_entries(&mut self, height: usize) {
        while self.recorded < height {
            let call = self.calls[self.recorded];
            let payload = &self.payloads[self.payload_start(self.recorded)..call.payload_end];
            if !payload.is_empty() {
                record_late(payload, call.stamp);
            }
            self.recorded += 1;
        }
    }
}
