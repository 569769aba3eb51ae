//! This process's link to the recorder.
#![allow(unsafe_code)]

use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::time::Duration;

use ichno_ring::layout::{MAGIC, MOST_CHUNKS, Settings, VERSION};
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{self, SystemCall, allows};
use ichno_ring::sys::KeepErrno;
use ichno_ring::{Control, sys};

use crate::environment;
use crate::mapping::{SharedFile, map_again, map_private, map_shared};

/// How long a waiting program goes without checking that the recorder lives.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);
/// Under a limit on address space, one thread's buffer takes at most this part of it.
const ADDRESS_SHARE: u64 = 256;

pub(crate) struct Process {
    pub control: Control,
    /// In a page that any kind of `fork` wipes, so a child sees that its rings are its parent's.
    pub epoch: &'static AtomicU64,
    /// The id of the process that attached.
    pub first_pid: u32,
    /// A page that holds nothing. It is locked if all of the program's memory is.
    spare_page: *mut u8,
    /// Where each slot's ring is mapped, once a thread here has used it. The low bits count its chunks.
    rings: &'static [AtomicPtr<u8>],
    file: SharedFile,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
static UNRECORDED: AtomicBool = AtomicBool::new(false);
static EPOCHS: AtomicU64 = AtomicU64::new(0);

// Attaching early comes before a program clears its environment or gives up its privileges.
#[cfg(not(feature = "late-attach"))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = attach;

/// Exported, so that where the preload serves `ichno.h`, libichno attaches the preload.
#[cfg_attr(feature = "c-api", unsafe(export_name = "ichno_attach"))]
pub extern "C" fn attach() {
    process();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

extern "C" fn on_unload() {
    // SAFETY: it is null, or mapped for ever.
    let Some(process) = (unsafe { PROCESS.load(Acquire).as_ref() }) else { return };
    let pid = process.pid(0);
    let exits = &process.control.header.clean_exits;
    exits[pid as usize % exits.len()].store(pid, Release);
    replace_preparer(crate::thread::prepare as *mut (), null_mut());
    // Each load of a library has its own thread-locals, and would otherwise cost a ring. But in a
    // sandbox, the thread might not get another for the events that are still to come.
    if allows(SystemCall::Remap) {
        crate::thread::release(process);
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

/// `None` if this process is not being recorded.
pub(crate) fn process() -> Option<&'static Process> {
    if PROCESS.load(Acquire).is_null() && !UNRECORDED.load(Relaxed) {
        connect();
    }
    // SAFETY: it is null, or mapped for ever.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

/// The shared memory, if this process is being recorded.
pub fn control() -> Option<&'static Control> {
    process().map(|process| &process.control)
}

/// A signal handler cannot wait for the code that it interrupted, so both connect and one wins.
#[cold]
#[inline(never)]
fn connect() {
    let _errno = KeepErrno::new();
    let Some(process) = map_process() else { return UNRECORDED.store(true, Relaxed) };
    let own = ptr::from_ref(process).cast_mut();
    if PROCESS.compare_exchange(null_mut(), own, AcqRel, Acquire).is_ok()
        && let Some(guard) = sandbox::guard()
    {
        guard.control.store(ptr::from_ref(process.control.header).cast_mut(), Release);
        replace_preparer(null_mut(), crate::thread::prepare as *mut ());
    }
}

/// Has the recorder tell the user why something is not recorded.
pub fn say(message: &str) {
    if let Some(control) = control() {
        control.post(Topic::Remark, 0, 0, message.as_bytes());
    }
}

fn map_process() -> Option<&'static Process> {
    let file = SharedFile::from_environment()?;
    // A set-uid program must not write to memory that its caller holds.
    // SAFETY: it has no precondition.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    sandbox::learn();
    let descriptor = file.open()?;
    let first = map_shared(&descriptor, 0, size_of::<Settings>())?;
    // SAFETY: the mapping is large enough and ours, and any bits are valid settings.
    let settings = unsafe {
        let settings = first.cast::<Settings>().read();
        libc::munmap(first.cast(), size_of::<Settings>());
        settings
    };
    if settings.magic != MAGIC || settings.version != VERSION {
        return None;
    }
    let shared = map_shared(&descriptor, 0, settings.control_bytes())?;
    // SAFETY: the mapping has that size, and stays for ever.
    let control = unsafe { Control::new(shared, settings) };
    let page = settings.page_bytes as usize;
    let slots = settings.slot_count as usize;
    let private = map_private(3 * page + slots * size_of::<usize>())?;
    // SAFETY: the private mapping stays for ever too. It is a page for the epoch, a spare page, a
    // page for the process, and the zeroed table of rings.
    unsafe {
        if !allows(SystemCall::Advise)
            || libc::madvise(private.cast(), page, libc::MADV_WIPEONFORK) != 0
        {
            let text = b"a process is not recorded: its seccomp filter or its kernel refuses MADV_WIPEONFORK";
            control.post(Topic::Remark, 0, 0, text);
            return None;
        }
        control.header.attached.fetch_add(1, Relaxed);
        let process = private.add(2 * page).cast::<Process>();
        process.write(Process {
            control,
            epoch: &*private.cast(),
            first_pid: sys::pid(),
            spare_page: private.add(page),
            rings: std::slice::from_raw_parts(private.add(3 * page).cast(), slots),
            file,
        });
        (*process).current_epoch();
        Some(&*process)
    }
}

impl Process {
    /// Never 0, and different in a forked child.
    pub fn current_epoch(&self) -> u64 {
        if self.epoch.load(Relaxed) == 0 {
            let next = EPOCHS.fetch_add(1, Relaxed) + 1;
            let _ = self.epoch.compare_exchange(0, next, Relaxed, Relaxed);
        }
        self.epoch.load(Relaxed)
    }

    /// Where a seccomp filter forbids asking, a forked child is taken to be its thread `tid`.
    pub fn pid(&self, tid: u32) -> u32 {
        match sys::pid() {
            0 if self.current_epoch() == 1 => self.first_pid,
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

    /// The ring of `slot`, which the caller holds, and how many of its chunks are mapped. That is
    /// fewer than `wanted` under a limit on address space. `None` if it cannot be mapped at all.
    pub fn ring(&self, slot: usize, wanted: u32) -> Option<(*mut u8, u32)> {
        const COUNT_BITS: usize = 2 * MOST_CHUNKS - 1;
        if self.rings[slot].load(Acquire).is_null() {
            let (ring, count) = self.map_ring(slot, wanted)?;
            self.rings[slot].store(ring.wrapping_add(count as usize), Release);
        }
        let tagged = self.rings[slot].load(Acquire);
        let count = tagged.addr() & COUNT_BITS;
        Some((tagged.wrapping_sub(count), wanted.min(count as u32)))
    }

    fn map_ring(&self, slot: usize, wanted: u32) -> Option<(*mut u8, u32)> {
        let settings = &self.control.settings;
        let limit = environment::address_limit();
        let mut count = wanted;
        if let Some(limit) = limit {
            let affordable = limit / ADDRESS_SHARE / u64::from(settings.chunk_bytes);
            count = affordable.max(2).min(wanted.into()) as u32;
        }
        let offset = settings.ring_offset(slot);
        let length = count as usize * settings.chunk_bytes as usize;
        let from_mapping = || map_again(self.control.header, offset, length);
        let from_file = || map_shared(&self.file.open()?, offset, length);
        // The first way briefly takes address space for all rings before this one. Valgrind refuses it.
        let ring = match limit {
            None => from_mapping().or_else(from_file),
            Some(_) => from_file().or_else(from_mapping),
        };
        if let Some(limit) = limit.filter(|_| ring.is_none() || count < wanted) {
            self.control.post(Topic::AddressLimit, 0, limit, &[]);
        } else if ring.is_none() && !(allows(SystemCall::Map) && allows(SystemCall::Remap)) {
            self.control.post(Topic::SandboxedBuffer, 0, 0, &[]);
        }
        Some((ring?, count))
    }
}

/// Has the recorder write what the rings hold now, and waits until it has.
///
/// This is how a program keeps the moments before a fault in `overwrite` mode. Without a recorder
/// it returns at once. It stops waiting for a recorder that has shown no sign of life for a second.
pub fn snapshot() {
    const SILENT_NS: u64 = 1_000_000_000;
    let Some(control) = control() else { return };
    let _errno = KeepErrno::new();
    let header = control.header;
    let wanted = header.snapshots_wanted.fetch_add(1, AcqRel).wrapping_add(1);
    control.wake_recorder();
    let may_block = control.settings.mode == ichno_ring::layout::BLOCK;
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
