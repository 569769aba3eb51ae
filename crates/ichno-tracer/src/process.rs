//! What a process needs once any of its events is recorded or retained.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use ichno_ring::layout::{MOST_CLASSES, Settings};
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::{Control, sys};

use crate::mapping::{map_private, map_unlocked, unmap};

const DESCRIPTION_BYTES: u32 = 4 << 20;

/// They lie in a page that any kind of `fork` wipes, so a child sees that its rings are its parent's.
pub(crate) struct Epochs {
    /// It changes whenever the process joins or leaves a recorder.
    pub links: AtomicU64,
    birth: AtomicU64,
}

pub(crate) struct Process {
    /// Numbers the process's event classes. It is the memory of the recorder that has started the
    /// process, or else a private one without slots.
    pub classes: Control,
    pub epochs: &'static Epochs,
    /// The id of the process that made this.
    first_pid: u32,
    /// A page that holds nothing. It is locked if all of the program's memory is.
    spare_page: *mut u8,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
static LINK_EPOCHS: AtomicU64 = AtomicU64::new(0);
static BIRTHS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(crate) fn process() -> Option<&'static Process> {
    // SAFETY: it is null, or mapped for ever.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

/// Makes it if need be. A signal handler cannot wait for the code that it interrupted, so both make one,
/// and one wins.
#[cold]
pub(crate) fn make_process(classes: Option<Control>) -> Option<&'static Process> {
    if let Some(process) = process() {
        return Some(process);
    }
    // SAFETY: it has no precondition.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let private = map_private(3 * page)?;
    // SAFETY: the mapping is a page for the epochs, a spare page and a page for the process. It stays for
    // ever, unless nothing refers to it.
    unsafe {
        let is_wiped = allows(SystemCall::Advise)
            && libc::madvise(private.cast(), page, libc::MADV_WIPEONFORK) == 0;
        let Some(classes) = is_wiped.then(|| classes.or_else(|| private_classes(page))).flatten()
        else {
            unmap(private, 3 * page);
            return None;
        };
        let own = private.add(2 * page).cast::<Process>();
        own.write(Process {
            classes,
            epochs: &*private.cast(),
            first_pid: sys::pid(),
            spare_page: private.add(page),
        });
        let _ = PROCESS.compare_exchange(null_mut(), own, AcqRel, Acquire);
    }
    process().inspect(|process| _ = process.birth())
}

fn private_classes(page_bytes: usize) -> Option<Control> {
    let settings = Settings {
        page_bytes: page_bytes as u32,
        bucket_count: MOST_CLASSES as u32,
        description_bytes: DESCRIPTION_BYTES,
        ..Settings::default()
    };
    let start = map_unlocked(settings.control_bytes(), map_private)?;
    // SAFETY: the mapping has that size, and stays for ever.
    Some(unsafe { Control::new(start, settings) })
}

/// Never 0, and different in a forked child.
fn current(epoch: &AtomicU64, count: &AtomicU64) -> u64 {
    if epoch.load(Acquire) == 0 {
        let _ = epoch.compare_exchange(0, count.fetch_add(1, Relaxed) + 1, AcqRel, Acquire);
    }
    epoch.load(Acquire)
}

impl Process {
    pub fn link_epoch(&self) -> u64 {
        current(&self.epochs.links, &LINK_EPOCHS)
    }

    pub fn birth(&self) -> u64 {
        current(&self.epochs.birth, &BIRTHS)
    }

    pub fn note_new_links(&self) {
        self.epochs.links.store(LINK_EPOCHS.fetch_add(1, Relaxed) + 1, SeqCst);
    }

    /// Where a seccomp filter forbids asking, a forked child is taken to be its thread `tid`.
    pub fn pid(&self, tid: u32) -> u32 {
        match sys::pid() {
            0 if self.birth() == 1 => self.first_pid,
            0 => tid,
            pid => pid,
        }
    }

    /// Whether the program has called `mlockall`.
    pub fn is_locked(&self) -> bool {
        // SAFETY: nothing is kept in the page. The kernel refuses to discard a locked one.
        allows(SystemCall::Advise)
            && unsafe { libc::madvise(self.spare_page.cast(), 1, libc::MADV_DONTNEED) } != 0
    }
}
