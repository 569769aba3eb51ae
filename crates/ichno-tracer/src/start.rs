//! What happens when the library is loaded and unloaded, and what a program can ask of its recorders.
#![allow(unsafe_code)]

use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ichno_ring::layout::BLOCK;
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{self, SystemCall, allows};
use ichno_ring::sys::KeepErrno;
use ichno_ring::{Control, sys};

use crate::claim::PATIENCE;
use crate::links::{self, Pin};
use crate::process::{make_process, process};
use crate::thread::thread;
use crate::{greeting, keep, rendezvous};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

// Starting early comes before a program clears its environment or gives up its privileges.
#[cfg(not(feature = "late-attach"))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = attach;

/// Joins the recorders that there are, and leaves those that have gone.
///
/// It is exported, so that where the preload serves `ichno.h`, libichno attaches the preload.
#[cfg_attr(feature = "c-api", unsafe(export_name = "ichno_attach"))]
pub extern "C" fn attach() {
    let _errno = KeepErrno::new();
    let is_first = start(|| {
        keep::read_globs();
        join_launcher();
        rendezvous::open();
        if keep::is_asked_for() {
            make_process(None);
        }
    });
    if (links::follow_offers() || is_first)
        && let Some(process) = process()
    {
        offer_preparer();
        if thread().has_buffers() {
            thread().arrange(process);
        }
        greeting::greet(process);
        Pin::new().tidy();
    }
}

/// In place of the first [`attach`], for patches that only the recorder which started the process has planned.
pub fn attach_to_launcher() {
    start(|| {
        join_launcher();
        offer_preparer();
    });
}

/// In place of the first [`attach`], for dormant patches.
pub fn attach_to_offers() {
    start(rendezvous::open);
}

/// A signal handler cannot wait for the code that it interrupted, so both do the work, and one wins.
fn start(work: impl FnOnce()) -> bool {
    if HAS_STARTED.load(Acquire) {
        return false;
    }
    // A set-uid program must not write to memory that its caller holds.
    // SAFETY: it has no precondition.
    if unsafe { libc::getauxval(libc::AT_SECURE) } == 0 {
        sandbox::learn();
        work();
    }
    HAS_STARTED.store(true, Release);
    true
}

fn join_launcher() {
    if let Some((link, guard)) = links::join_launcher().zip(sandbox::guard()) {
        guard.control.store(ptr::from_ref(link.control.header).cast_mut(), Release);
    }
}

fn offer_preparer() {
    static IS_OFFERED: AtomicBool = AtomicBool::new(false);
    if process().is_some() && !IS_OFFERED.swap(true, Relaxed) {
        replace_preparer(null_mut(), prepare as *mut ());
    }
}

/// Changes the first of the guard's preparers that is `old`.
fn replace_preparer(old: *mut (), new: *mut ()) {
    let Some(guard) = sandbox::guard() else { return };
    for preparer in &guard.preparers {
        if preparer.compare_exchange(old, new, AcqRel, Acquire).is_ok() {
            return;
        }
    }
}

/// Gives the calling thread its rings now, while the system calls for that are still allowed.
pub extern "C" fn prepare() {
    let _errno = KeepErrno::new();
    let Some(process) = process() else { return };
    let thread = thread();
    thread.arrange(process);
    if !allows(SystemCall::Clock) {
        // The quick way reads the clock without asking.
        thread.first_writer().limit.set(0);
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

extern "C" fn on_unload() {
    let Some(process) = process().filter(|_| links::has_any() || thread().has_buffers()) else {
        return replace_preparer(prepare as *mut (), null_mut());
    };
    let pid = process.pid(0);
    for link in Pin::new().links() {
        let exits = &link.control.header.clean_exits;
        exits[pid as usize % exits.len()].store(pid, Release);
    }
    replace_preparer(prepare as *mut (), null_mut());
    // Each load of a library has its own thread-locals, and would otherwise cost a ring. But in a
    // sandbox, the thread might not get another for the events that are still to come.
    if allows(SystemCall::Remap) {
        thread().release(process);
    }
}

/// The memory of the recorder that has started this process.
#[inline]
pub fn control() -> Option<&'static Control> {
    links::launcher().map(|link| &link.control)
}

/// Has the recorders tell the user why something is not recorded.
pub fn say(message: &str) {
    attach();
    for link in Pin::new().links() {
        link.control.post(Topic::Remark, 0, 0, message.as_bytes());
    }
}

/// Has the recorder write what the rings hold now, and waits until it has.
///
/// This is how a program keeps the moments before a fault in `overwrite` mode. Without a recorder
/// it returns at once. It stops waiting for a recorder that has shown no sign of life for a second.
pub fn snapshot() {
    attach();
    let _errno = KeepErrno::new();
    for link in Pin::new().links() {
        wait_for_snapshot(&link.control);
    }
}

fn wait_for_snapshot(control: &Control) {
    const SILENT_NS: u64 = 1_000_000_000;
    let header = control.header;
    let wanted = header.snapshots_wanted.fetch_add(1, AcqRel).wrapping_add(1);
    control.wake_recorder();
    // Without a clock, the wait could have no limit.
    if !allows(SystemCall::Clock) {
        return;
    }
    let may_block = control.settings.mode == BLOCK;
    let mut progress = header.progress.load(Relaxed);
    let mut deadline = sys::monotonic_ns() + SILENT_NS;
    while let done = header.snapshots_done.load(Acquire)
        && (done.wrapping_sub(wanted) as i32) < 0
        && control.is_recording()
        && (may_block || sys::monotonic_ns() < deadline)
    {
        sys::wait(&header.snapshots_done, done, PATIENCE);
        if header.progress.load(Relaxed) != progress {
            progress = header.progress.load(Relaxed);
            deadline = sys::monotonic_ns() + SILENT_NS;
        }
    }
}
