//! The recorders that this process writes to: joins them, leaves them, and unmaps their memory.
//!
//! Nothing here waits or takes a lock. Threads that race do the same work, and one of them wins.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use ichno_ring::notice::Topic;
use ichno_ring::rendezvous::OFFERS;
use ichno_ring::sys;

use crate::link::Link;
use crate::mapping::SharedFile;
use crate::process::{make_process, process};
use crate::rendezvous;

/// First is the recorder that has started the process, which stays mapped for ever. The offers follow.
static LINKS: [AtomicPtr<Link>; 1 + OFFERS] = [const { AtomicPtr::new(null_mut()) }; _];
static RETIRED: AtomicPtr<Link> = AtomicPtr::new(null_mut());
static PINS: AtomicUsize = AtomicUsize::new(0);
/// The generation with which the links agree.
static FOLLOWED: AtomicU64 = AtomicU64::new(0);

/// While one exists, no link is unmapped. A link in which the thread holds a slot needs none.
pub(crate) struct Pin(());

impl Pin {
    pub fn new() -> Self {
        PINS.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        // SAFETY: each is null, or is not unmapped while this exists.
        let links = LINKS.iter().filter_map(|link| unsafe { link.load(SeqCst).as_ref() });
        links.filter(|link| !link.is_retired.load(Relaxed))
    }

    /// Unmaps the retired links that no thread can reach any more.
    fn reclaim(&self) {
        let mut next = RETIRED.swap(null_mut(), SeqCst);
        // Whoever pins from now on cannot find these.
        let pid = (PINS.load(SeqCst) == 1).then(sys::pid).filter(|&pid| pid != 0);
        // SAFETY: this thread has taken the list for itself.
        while let Some(link) = unsafe { next.as_ref() } {
            next = link.next.load(Relaxed);
            if pid.is_some_and(|pid| !link.is_held_by(pid)) {
                // SAFETY: it is in no table, no other thread has a pin, and no thread has a slot in it.
                unsafe { Link::close(link) };
            } else {
                add_to_retired(link);
            }
        }
    }

    /// For a thread that may just have let go of a link.
    pub fn tidy(self) {
        if !RETIRED.load(Relaxed).is_null() {
            self.reclaim();
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        PINS.fetch_sub(1, SeqCst);
    }
}

fn add_to_retired(link: &Link) {
    let _ = RETIRED.fetch_update(SeqCst, SeqCst, |first| {
        link.next.store(first, Relaxed);
        Some(Link::as_pointer(Some(link)))
    });
}

/// Whether some recorder may want events. It needs no pin.
pub(crate) fn has_any() -> bool {
    LINKS.iter().any(|link| !link.load(Acquire).is_null())
}

/// The recorder that has started this process.
#[inline]
pub(crate) fn launcher() -> Option<&'static Link> {
    // SAFETY: it is null, or mapped for ever.
    unsafe { LINKS[0].load(Acquire).as_ref() }
}

pub(crate) fn join_launcher() -> Option<&'static Link> {
    let link = Link::open(SharedFile::from_environment()?, 0)?;
    let Some(process) = make_process(Some(link.control)) else {
        let text =
            b"a process is not recorded: its seccomp filter or its kernel refuses MADV_WIPEONFORK";
        link.control.post(Topic::Remark, 0, 0, text);
        return None;
    };
    if LINKS[0].compare_exchange(null_mut(), Link::as_pointer(Some(link)), AcqRel, Acquire).is_ok()
    {
        link.control.header.attached.fetch_add(1, Relaxed);
        process.note_new_links();
    }
    launcher()
}

/// Makes the links agree with the offers. Returns whether there were any before, or are now.
pub(crate) fn follow_offers() -> bool {
    let generation = rendezvous::generation().load(Acquire);
    if FOLLOWED.load(Acquire) == generation {
        return false;
    }
    let _pin = Pin::new();
    let mut is_concerned = false;
    if let Some(link) = launcher().filter(|link| !link.control.is_recording()) {
        is_concerned = !link.is_retired.swap(true, SeqCst);
    }
    for index in 0..OFFERS {
        is_concerned |= follow_offer(index);
    }
    // A thread that has lost a race may get here first, so each says it.
    if let Some(process) = process().filter(|_| is_concerned) {
        process.note_new_links();
    }
    FOLLOWED.store(generation, Release);
    is_concerned
}

/// The caller has a pin. Returns whether there was a link, or is now.
fn follow_offer(index: usize) -> bool {
    let cell = &LINKS[1 + index];
    let mut was_linked = false;
    loop {
        // SAFETY: it is null, or pinned.
        let old = unsafe { cell.load(SeqCst).as_ref() };
        was_linked |= old.is_some();
        let offered = rendezvous::get().and_then(|rendezvous| rendezvous.offer(index));
        if old.map(|link| link.serial) == offered.map(|(_, serial)| serial) {
            return was_linked;
        }
        let invitation =
            offered.filter(|&(offer, serial)| rendezvous::is_invited(index, offer, serial));
        let new = invitation.and_then(|(offer, serial)| {
            make_process(None)?;
            Link::open(SharedFile::offered(offer)?, serial)
        });
        let [from, to] = [old, new].map(Link::as_pointer);
        if cell.compare_exchange(from, to, SeqCst, SeqCst).is_err() {
            if !to.is_null() {
                // SAFETY: no other thread has seen it.
                unsafe { Link::close(to) };
            }
            continue;
        }
        if let Some(link) = old {
            link.is_retired.store(true, SeqCst);
            link.free_pages();
            add_to_retired(link);
        }
        // Another turn sees whether the offer was withdrawn while it was being joined.
        match new {
            Some(link) => link.control.header.attached.fetch_add(1, Relaxed),
            None => return was_linked,
        };
    }
}
