//! This process's view of the user's recorders. `ichno_ring::rendezvous` is the specification.
//!
//! Only [`open`] makes system calls, and those are the ones that loading any program takes. A process for
//! which no offer is meant makes no other, whatever sandbox it has entered since.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use ichno_ring::rendezvous::*;
use ichno_ring::sandbox::{self, SystemCall, allows};
use ichno_ring::sys::{self, Descriptor};

use crate::environment;

/// A process looks this far up for a member that has started it.
const ANCESTORS: usize = 32;

static RENDEZVOUS: AtomicPtr<Rendezvous> = AtomicPtr::new(null_mut());
/// The generation of a process that has no rendezvous.
static CONSTANT: AtomicU64 = AtomicU64::new(0);
static NAMESPACE: AtomicU32 = AtomicU32::new(0);
static PID: AtomicU32 = AtomicU32::new(0);
static FIRST_FILTERS: AtomicU32 = AtomicU32::new(0);
/// By offer: the serial number at which an ancestor of this process was a member.
static INHERITED: [AtomicU64; OFFERS] = [const { AtomicU64::new(0) }; _];

pub(crate) fn get() -> Option<&'static Rendezvous> {
    // SAFETY: it is null, or mapped for ever.
    unsafe { RENDEZVOUS.load(Acquire).as_ref() }
}

pub(crate) fn generation() -> &'static AtomicU64 {
    get().map_or(&CONSTANT, |rendezvous| &rendezvous.head.generation)
}

/// A process that cannot open it runs on, and cannot be attached to.
pub(crate) fn open() {
    let Some(rendezvous) = map() else { return };
    extern "C" fn after_fork() {
        // SAFETY: the calling thread is alive. It is the only one, so its id is the process's.
        PID.store(unsafe { sys::tid_of(libc::pthread_self()) }, Relaxed);
    }
    // SAFETY: the C library forgets the handler if this library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
    let status = environment::Status::of(format_args!("self"));
    PID.store(status.pid, Relaxed);
    FIRST_FILTERS.store(status.filters, Relaxed);
    NAMESPACE.store(sys::inode(c"/proc/self/ns/pid").unwrap_or(0) as u32, Relaxed);
    inherit(rendezvous, status.parent);
    RENDEZVOUS.store(std::ptr::from_ref(rendezvous).cast_mut(), Release);
}

fn map() -> Option<&'static Rendezvous> {
    // SAFETY: it has no precondition.
    let user = unsafe { libc::getauxval(libc::AT_EUID) } as libc::uid_t;
    let folder = sys::variable(VARIABLE).filter(|folder| !folder.is_empty());
    let mut path = [0; 512];
    let mut unfilled = &mut path[..];
    unfilled.write_all(folder.unwrap_or(DEFAULT_FOLDER.as_bytes())).ok()?;
    write!(unfilled, "{PREFIX}{user}{SUFFIX}\0").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;

    // Another user may have put a link there, or a pipe that would make this wait.
    let open = |access| {
        let file = Descriptor::open(path, access | libc::O_NOFOLLOW | libc::O_NONBLOCK)?;
        let status = file.status()?;
        let is_own = status.st_uid == user && status.st_mode & !0o700 == libc::S_IFREG;
        is_own.then_some((file, status.st_size))
    };
    let whole = || open(libc::O_RDONLY).filter(|(_, bytes)| *bytes >= MAGIC.len() as _);
    let made = || {
        let (file, _) =
            environment::may_write_files().then(|| open(libc::O_WRONLY | libc::O_CREAT))??;
        file.write(&MAGIC).then(whole)?
    };
    let (file, _) = whole().or_else(made).filter(|_| allows(SystemCall::Map))?;
    let bytes = size_of::<Rendezvous>();
    // SAFETY: the kernel chooses the address. Any bits are a valid rendezvous, which is only read.
    unsafe {
        let start =
            libc::mmap(null_mut(), bytes, libc::PROT_READ, libc::MAP_SHARED, file.number(), 0);
        (start != libc::MAP_FAILED).then(|| &*start.cast())
    }
}

fn inherit(rendezvous: &Rendezvous, parent: u32) {
    let offers = || {
        let offers = (0..OFFERS).filter_map(|index| Some((index, rendezvous.offer(index)?)));
        offers.filter(|(_, (offer, _))| offer.is_for_all.load(Relaxed) == 0)
    };
    let mut ancestor = parent;
    for _ in 0..ANCESTORS {
        if ancestor == 0 || offers().next().is_none() {
            return;
        }
        for (index, (offer, serial)) in offers() {
            if offer.member(NAMESPACE.load(Relaxed), ancestor).is_some() {
                INHERITED[index].store(serial, Relaxed);
            }
        }
        ancestor = environment::Status::of(format_args!("{ancestor}")).parent;
    }
}

/// Whether this process is to join the offer at `index`, and can do so without harm.
pub(crate) fn is_invited(index: usize, offer: &Offer, serial: u64) -> bool {
    match offer.member(NAMESPACE.load(Relaxed), PID.load(Relaxed)) {
        // Only the guard knows what a new seccomp filter kills the process for.
        Some(member) => member.filters <= FIRST_FILTERS.load(Relaxed) || sandbox::guard().is_some(),
        None => offer.is_for_all.load(Relaxed) != 0 || INHERITED[index].load(Relaxed) == serial,
    }
}
