//! Maps the recorder's memory into this process.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::layout::{Header, VARIABLE};
use ichno_ring::rendezvous::Offer;
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::socket::{Address, Connection, Purpose};
use ichno_ring::sys::{self, Descriptor};

/// Where the memory can be opened, kept because the program may clear its environment.
pub(crate) struct SharedFile {
    /// It ends in a null byte.
    path: [u8; 64],
    inode: u64,
    socket: Option<Address>,
}

impl SharedFile {
    pub fn from_environment() -> Option<Self> {
        Self::new(sys::variable(VARIABLE)?, Address::from_environment())
    }

    pub fn offered(offer: &Offer) -> Option<Self> {
        let memory = offer.memory.each_ref().map(|cell| cell.load(Relaxed));
        let socket = offer.socket.each_ref().map(|cell| cell.load(Relaxed));
        let memory = CStr::from_bytes_until_nul(&memory).ok()?.to_bytes();
        Self::new(memory, Address::parse(CStr::from_bytes_until_nul(&socket).ok()?.to_bytes()))
    }

    fn new(address: &[u8], socket: Option<Address>) -> Option<Self> {
        let (text, inode) = str::from_utf8(address).ok()?.rsplit_once(':')?;
        let mut path = [0; 64];
        path[..63].get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self { path, inode: inode.parse().ok()?, socket })
    }

    pub fn open(&self) -> Option<Descriptor> {
        // The path is in /proc, which another user or a container cannot follow.
        self.open_path()
            .or_else(|| Connection::open(self.socket.as_ref()?, Purpose::Memory, false).ok()?.1)
    }

    fn open_path(&self) -> Option<Descriptor> {
        let path = CStr::from_bytes_until_nul(&self.path).ok()?;
        // The recorder may be gone, and its pid another program's.
        if sys::inode(path)? != self.inode {
            return None;
        }
        Descriptor::open(path, libc::O_RDWR)
    }
}

pub(crate) fn map_shared(file: &Descriptor, offset: u64, length: usize) -> Option<*mut u8> {
    map(libc::MAP_SHARED, file.number(), offset, length)
}

/// Zeroed memory of this process alone.
pub fn map_private(length: usize) -> Option<*mut u8> {
    map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0, length)
}

/// Makes a mapping by way of a single byte's. The program may have asked the kernel to lock whatever is
/// mapped from now on, and all of that would be filled in and count against its limit.
pub(crate) fn map_unlocked(
    length: usize,
    map: impl FnOnce(usize) -> Option<*mut u8>,
) -> Option<*mut u8> {
    if !allows(SystemCall::Remap) {
        return map(length);
    }
    let first = map(1)?.cast();
    // SAFETY: the mapping is new, and nothing refers to it yet.
    unsafe {
        libc::munlock(first, 1);
        let start = libc::mremap(first, 1, length, libc::MREMAP_MAYMOVE);
        if start == libc::MAP_FAILED {
            libc::munmap(first, 1);
            return None;
        }
        Some(start.cast())
    }
}

/// # Safety
/// Nothing may use the range again.
pub(crate) unsafe fn unmap(start: *const u8, length: usize) {
    if allows(SystemCall::Map) {
        // SAFETY: the caller vouches for it.
        unsafe { libc::munmap(start.cast_mut().cast(), length) };
    }
}

fn map(flags: c_int, descriptor: c_int, offset: u64, length: usize) -> Option<*mut u8> {
    if !allows(SystemCall::Map) {
        return None;
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = flags | libc::MAP_NORESERVE;
    // SAFETY: the kernel chooses the address.
    let start = unsafe { libc::mmap(null_mut(), length, access, flags, descriptor, offset as _) };
    if start == libc::MAP_FAILED {
        return None;
    }
    if allows(SystemCall::Advise) {
        // A core dump would otherwise fill in every untouched page.
        // SAFETY: the range is the new mapping.
        unsafe { libc::madvise(start, length, libc::MADV_DONTDUMP) };
    }
    Some(start.cast())
}

/// Maps more of the file by way of the mapping that exists. That needs no descriptor and no
/// permission, which a daemon may have given up.
pub(crate) fn map_again(header: &'static Header, offset: u64, length: usize) -> Option<*mut u8> {
    if !allows(SystemCall::Remap) || !allows(SystemCall::Map) {
        return None;
    }
    let header = ptr::from_ref(header).cast_mut().cast();
    let offset = usize::try_from(offset).ok()?;
    // SAFETY: an old size of 0 makes a second mapping and leaves the first; only the second is
    // trimmed. After `mlockall`, a locked first page would have all of it filled in.
    unsafe {
        libc::munlock(header, 1);
        let start = libc::mremap(header, 0, offset + length, libc::MREMAP_MAYMOVE);
        if start == libc::MAP_FAILED {
            return None;
        }
        libc::munmap(start, offset);
        Some(start.cast::<u8>().add(offset))
    }
}
