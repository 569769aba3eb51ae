//! Takes the probes off a file that somebody wants to write, when ichno itself does not.
//!
//! A stopped ichno would make the writer wait for its [`lease`], and would then leave probes in the new
//! content. So the *keeper* watches the leases too. It is a process of its own, which is not stopped with
//! ichno, but it shares ichno's memory and descriptors. It takes no lock, since a stopped thread may
//! hold that, and uses nothing of the C library that has state.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use ichno_ring::sys::monotonic_ns;
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::futex;
use zerocopy::FromZeros;

use super::lease;
use crate::target::processes;

/// The keeper acts when it has seen a writer wait twice, this far apart.
const NAP: Duration = Duration::from_millis(25);
const STACK_BYTES: usize = 64 << 10;
/// The kernel gives no process more, unless `fs.nr_open` is raised.
const DESCRIPTORS: usize = 1 << 20;

const UNWATCHED: RawFd = 0;
/// The keeper is using the descriptor, so it must not be closed yet.
const BUSY: RawFd = -1;

/// What the keeper knows of one of ichno's descriptors.
#[derive(FromZeros)]
struct Slot {
    /// The descriptor that holds the lease, which can be this one. Or else one of the two states above.
    lease: AtomicI32,
    /// Of a lease: when a writer was first seen waiting, or 0.
    wanted_at: AtomicU64,
}

static SLOTS: LazyLock<Box<[Slot]>> = LazyLock::new(|| {
    <[Slot]>::new_box_zeroed_with_elems(DESCRIPTORS).expect("untouched pages cost nothing")
});
static USED: AtomicUsize = AtomicUsize::new(0);

/// While this lives, the keeper may make the descriptor a copy of the lease's, which ends its probes.
/// It must be dropped before the descriptor is closed.
pub(super) struct Watch(Option<&'static Slot>);

impl Watch {
    pub fn new(descriptor: BorrowedFd<'_>, lease: BorrowedFd<'_>) -> Self {
        let number = descriptor.as_raw_fd() as usize;
        let Some(slot) = SLOTS.get(number) else { return Self(None) };
        slot.wanted_at.store(0, Relaxed);
        slot.lease.store(lease.as_raw_fd(), Release);
        USED.fetch_max(number + 1, Release);
        Self(Some(slot))
    }

    /// Of a lease: the probes were in place until this time, if the keeper has seen a writer.
    pub fn wanted_at(&self) -> Option<u64> {
        Some(self.0?.wanted_at.load(Acquire)).filter(|&time| time != 0)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(slot) = self.0 else { return };
        let unwatch = |state| (state != BUSY).then_some(UNWATCHED);
        while slot.lease.fetch_update(Release, Acquire, unwatch).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Slot {
    /// Does `work` if the slot belongs to this lease. `work` returns the slot's next state.
    fn borrow(&self, lease: RawFd, work: impl FnOnce() -> RawFd) {
        if self.lease.compare_exchange(lease, BUSY, Acquire, Relaxed).is_ok() {
            self.lease.store(work(), Release);
        }
    }
}

/// The process ends when this is dropped, or with the thread that has started it.
pub(super) struct Keeper {
    pid: Pid,
    orders: Box<Orders>,
    _stack: Box<[u8]>,
}

struct Orders {
    parent: Pid,
    must_end: AtomicU32,
}

impl Keeper {
    pub fn start() -> Option<Self> {
        let mut stack = vec![0_u8; STACK_BYTES].into_boxed_slice();
        // Without a signal for its end, it is no child that the session waits for.
        let flags = libc::CLONE_VM | libc::CLONE_FILES;
        let orders = Box::new(Orders { parent: rustix::process::getpid(), must_end: 0.into() });
        let argument = std::ptr::from_ref(&*orders).cast_mut().cast();
        LazyLock::force(&SLOTS);
        // SAFETY: the stack and the orders outlive the process, which touches only them and the slots.
        let pid = unsafe { libc::clone(run, stack.as_mut_ptr_range().end.cast(), flags, argument) };
        let pid = Pid::from_raw(pid.max(0))?;
        processes::note_helper(pid.as_raw_pid() as u32);
        Some(Self { pid, orders, _stack: stack })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.orders.must_end.store(1, Release);
        let _ = futex::wake(&self.orders.must_end, futex::Flags::empty(), 1);
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), any_child));
    }
}

extern "C" fn run(orders: *mut c_void) -> c_int {
    // SAFETY: `start` passes them.
    let orders = unsafe { &*orders.cast::<Orders>() };
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    if rustix::process::getppid() != Some(orders.parent) {
        return 0;
    }
    // It has inherited ichno's signal handlers, which must not run here.
    let _ = SigSet::all().thread_block();
    // Neither Ctrl-Z nor `pkill -STOP ichno` is to reach it.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"lease-keeper");
    while orders.must_end.load(Acquire) == 0 {
        let slots = &SLOTS[..USED.load(Acquire)];
        for (number, slot) in (0..).zip(slots).skip(1) {
            slot.borrow(number, || look_at_lease(number, slot, slots));
        }
        let _ =
            futex::wait(&orders.must_end, futex::Flags::empty(), 0, NAP.try_into().ok().as_ref());
    }
    0
}

/// Returns the next state of the lease's slot.
fn look_at_lease(number: RawFd, slot: &Slot, slots: &[Slot]) -> RawFd {
    // SAFETY: ichno does not close a descriptor whose slot is busy.
    let file = unsafe { BorrowedFd::borrow_raw(number) };
    if !lease::is_wanted(file)
        || slot.wanted_at.compare_exchange(0, monotonic_ns(), Release, Relaxed).is_ok()
    {
        return number;
    }
    for (probes, slot) in (0..).zip(slots) {
        slot.borrow(number, || {
            // SAFETY: the descriptor stays open, so its owner still closes the right one.
            unsafe { libc::dup3(number, probes, libc::O_CLOEXEC) };
            UNWATCHED
        });
    }
    lease::release(file);
    UNWATCHED
}
