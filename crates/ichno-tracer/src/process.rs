//! This process's link to the recorder.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::time::Duration;

use ichno_ring::layout::{MAGIC, Settings, VARIABLE, VERSION};
use ichno_ring::{Session, sys};

/// How long a waiting program goes without checking that the recorder lives.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Process {
    pub session: Session,
    /// In a page that any kind of `fork` wipes, so a child sees that its rings are its parent's.
    pub epoch: &'static AtomicU64,
    /// Where each slot's ring is mapped, once a thread here has used it.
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
static ON_UNLOAD: extern "C" fn() = {
    extern "C" fn on_unload() {
        // SAFETY: it is null, or mapped for ever.
        if let Some(process) = unsafe { PROCESS.load(Acquire).as_ref() } {
            let (pid, exits) = (std::process::id(), &process.session.header.clean_exits);
            exits[pid as usize % exits.len()].store(pid, Release);
            // Each load of a library has its own thread-locals, and would otherwise cost a ring.
            crate::thread::release(process);
        }
    }
    on_unload
};

/// Restores `errno`, which the code around a tracepoint may be about to read.
pub struct KeepErrno(c_int);

impl KeepErrno {
    #[allow(clippy::new_without_default, reason = "it is no value")]
    pub fn new() -> Self {
        // SAFETY: the location is valid for this thread.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// `None` if this process is not being recorded.
pub(crate) fn process() -> Option<&'static Process> {
    if PROCESS.load(Acquire).is_null() && !UNRECORDED.load(Relaxed) {
        let _errno = KeepErrno::new();
        // A signal handler cannot wait for the code that it interrupted, so both attach and one wins.
        match map_session() {
            Ok(own) => drop(PROCESS.compare_exchange(null_mut(), own, AcqRel, Acquire)),
            Err(reason) if !UNRECORDED.swap(true, Relaxed) => reason
                .into_iter()
                .for_each(|reason| write_line(["a process is not recorded: ", reason])),
            Err(_) => {}
        }
    }
    // SAFETY: it is null, or mapped for ever.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

/// Tells the user, on standard error, why something is not recorded.
pub fn say(message: &str) {
    write_line([message, ""]);
}

fn write_line([first, second]: [&str; 2]) {
    let parts = ["ichno: ", first, second, "\n"]
        .map(|part| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() });
    // SAFETY: the kernel only reads the parts. A raw call is no cancellation point.
    unsafe { libc::syscall(libc::SYS_writev, 2, parts.as_ptr(), parts.len()) };
}

/// The error is what to tell the user, if a recorder is waiting.
fn map_session() -> Result<*mut Process, Option<&'static str>> {
    // SAFETY: the name is a C string, and the value is one or null.
    let value =
        unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    let file = SharedFile::parse(value.ok_or(None)?).ok_or(None)?;
    // SAFETY: it has no precondition.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return Err(Some("it is set-uid, set-gid or has capabilities"));
    }
    let first = file.map(0, size_of::<Settings>())?;
    // SAFETY: the mapping is large enough and ours, and any bits are valid settings.
    let settings = unsafe {
        let settings = first.cast::<Settings>().read();
        libc::munmap(first.cast(), size_of::<Settings>());
        settings
    };
    if (settings.magic, settings.version) != (MAGIC, VERSION) {
        return Err(Some("its tracer does not know this recorder's version"));
    }
    let control = file.map(0, settings.control_bytes())?;
    let (page, slots) = (settings.page_bytes as usize, settings.slot_count as usize);
    let private =
        map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0, 2 * page + slots * size_of::<usize>())?;
    // SAFETY: both mappings stay for ever. The private one is a page for the epoch, a page for the
    // process, and the zeroed table of rings.
    unsafe {
        if libc::madvise(private.cast(), page, libc::MADV_WIPEONFORK) != 0 {
            return Err(Some("the kernel is older than Linux 4.14"));
        }
        let session = Session::new(control, settings);
        session.header.attached.fetch_add(1, Relaxed);
        let rings = std::slice::from_raw_parts(private.add(2 * page).cast(), slots);
        let process = private.add(page).cast::<Process>();
        process.write(Process { session, epoch: &*private.cast(), rings, file });
        Ok(process)
    }
}

fn map(
    flags: c_int,
    descriptor: c_int,
    offset: u64,
    length: usize,
) -> Result<*mut u8, &'static str> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_NORESERVE);
    // SAFETY: the kernel chooses the address.
    let start = unsafe { libc::mmap(null_mut(), length, access, flags, descriptor, offset as _) };
    if start == libc::MAP_FAILED {
        return Err("it cannot map the recorder's memory");
    }
    // A core dump would otherwise fill in every untouched page.
    // SAFETY: the range is the new mapping.
    unsafe { libc::madvise(start, length, libc::MADV_DONTDUMP) };
    Ok(start.cast())
}

struct SharedFile {
    path: [u8; 64],
    inode: u64,
}

impl SharedFile {
    fn parse(value: &CStr) -> Option<Self> {
        let (text, inode) = value.to_str().ok()?.rsplit_once(':')?;
        let mut path = [0; 64];
        path[..63].get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self { path, inode: inode.parse().ok()? })
    }

    fn map(&self, offset: u64, length: usize) -> Result<*mut u8, Option<&'static str>> {
        let mut status = MaybeUninit::uninit();
        // SAFETY: the path ends in a null byte, and `stat` fills the status when it succeeds. The
        // raw calls are no cancellation points.
        unsafe {
            if libc::stat(self.path.as_ptr().cast(), status.as_mut_ptr()) != 0 {
                let is_denied = *libc::__errno_location() == libc::EACCES;
                return Err(is_denied.then_some("it runs as another user than the recorder"));
            }
            // The recorder may be gone, and its pid another program's.
            if status.assume_init().st_ino != self.inode {
                return Err(None);
            }
            let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY;
            let descriptor =
                libc::syscall(libc::SYS_openat, libc::AT_FDCWD, self.path.as_ptr(), flags);
            if descriptor < 0 {
                return Err(Some("it cannot open the recorder's memory"));
            }
            let mapping = map(libc::MAP_SHARED, descriptor as c_int, offset, length);
            libc::syscall(libc::SYS_close, descriptor);
            Ok(mapping?)
        }
    }
}

impl Process {
    /// Never 0, and different in a forked child.
    pub fn current_epoch(&self) -> u64 {
        if self.epoch.load(Relaxed) == 0 {
            let _ =
                self.epoch.compare_exchange(0, EPOCHS.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        self.epoch.load(Relaxed)
    }

    /// The ring of `slot`, which the caller holds; null if it cannot be mapped.
    pub fn ring(&self, slot: usize) -> *mut u8 {
        if self.rings[slot].load(Acquire).is_null() {
            let settings = &self.session.settings;
            let (offset, length) = (settings.ring_offset(slot), settings.ring_bytes());
            // Valgrind refuses the first way, and a limit on address space may.
            let ring = self.remap(offset, length).or_else(|| self.file.map(offset, length).ok());
            self.rings[slot].store(ring.unwrap_or_default(), Release);
        }
        self.rings[slot].load(Acquire)
    }

    /// Maps more of the file by way of the mapping that exists. That needs no descriptor and no
    /// permission, which a daemon may have given up.
    fn remap(&self, offset: u64, length: usize) -> Option<*mut u8> {
        let header = ptr::from_ref(self.session.header).cast_mut().cast();
        let offset = usize::try_from(offset).ok()?;
        // SAFETY: an old size of 0 makes a second mapping and leaves the first; only the second is
        // trimmed. After `mlockall`, a locked first page would have all of it filled in.
        unsafe {
            libc::munlock(header, 1);
            let start = libc::mremap(header, 0, offset + length, libc::MREMAP_MAYMOVE);
            (start != libc::MAP_FAILED).then(|| {
                libc::munmap(start, offset);
                start.cast::<u8>().add(offset)
            })
        }
    }
}

/// Has the recorder write what the rings hold now, and waits until it has.
///
/// This is how a program keeps the moments before a fault in `overwrite` mode. Without a recorder
/// it returns at once.
pub fn snapshot() {
    let Some(Process { session, .. }) = process() else { return };
    let (_errno, header) = (KeepErrno::new(), session.header);
    let wanted = header.snapshots_wanted.fetch_add(1, AcqRel).wrapping_add(1);
    session.wake_recorder();
    while let done = header.snapshots_done.load(Acquire)
        && (done.wrapping_sub(wanted) as i32) < 0
        && session.is_recording()
    {
        sys::wait(&header.snapshots_done, done, PATIENCE);
    }
}
