//! Work that calls the C library, which the program must not notice.
//!
//! The C library's functions may be patched, use any register, and need more stack than the
//! interrupted function has left.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ichno_ring::notice::Topic;
use ichno_ring::thread_variable;
use ichno_tracer::internal::{KeepErrno, control, without_signals};

use crate::native;

const STACK_BYTES: usize = 16 << 10;

unsafe extern "C" {
    fn ichno_with_state_saved(
        work: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
        state_bytes: usize,
        stack_top: *mut u8,
    );
    /// The linker defines both.
    static __ehdr_start: u8;
    static __etext: u8;
}

#[repr(C, align(16))]
struct Stack {
    bytes: UnsafeCell<[u8; STACK_BYTES]>,
    is_taken: AtomicBool,
}

// SAFETY: only the thread that has taken a stack uses its bytes.
unsafe impl Sync for Stack {}

/// A thread that finds all of them taken stays on its own.
static STACKS: [Stack; 16] =
    [const { Stack { bytes: UnsafeCell::new([0; _]), is_taken: AtomicBool::new(false) } }; _];

thread_variable!("ichno_is_unseen", fn flag() -> bool);

#[inline(always)]
pub fn is_own_code(address: u64) -> bool {
    (&raw const __ehdr_start as u64..&raw const __etext as u64).contains(&address)
}

/// Whether this thread's calls are ichno's, and not the program's.
#[inline(always)]
pub fn is_unseen() -> bool {
    // SAFETY: the flag lasts as long as the thread.
    unsafe { flag().read_volatile() }
}

/// Runs `work`. Signals wait, so that no handler's calls are taken for ours.
#[cold]
#[inline(never)]
pub fn unseen(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn run(work: *mut c_void) {
        // SAFETY: it is the argument below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
    }
    let _errno = KeepErrno::new();
    without_signals(|| {
        let stack = STACKS.iter().find(|stack| !stack.is_taken.swap(true, Acquire));
        let top = stack.map(|stack| stack.bytes.get().wrapping_add(1).cast()).unwrap_or_default();
        // SAFETY: the flag lasts as long as the thread, and the routine only calls `run`.
        unsafe {
            let outer = flag().replace(true);
            ichno_with_state_saved(run, (&raw mut work).cast(), native::state_bytes(), top);
            flag().write_volatile(outer);
        }
        if let Some(stack) = stack {
            stack.is_taken.store(false, Release);
        }
    });
}

/// Tells the recorder, from inside [`unseen`] or outside.
pub fn post(topic: Topic, number: u64, text: &[u8]) {
    if let Some(control) = control() {
        control.post(topic, 0, number, text);
    }
}

/// The same, unless `is_posted` says that it has been.
pub fn post_once(is_posted: &AtomicBool, topic: Topic, number: u64) {
    if !is_posted.load(Relaxed) && !is_posted.swap(true, Relaxed) {
        unseen(&mut || post(topic, number, &[]));
    }
}
