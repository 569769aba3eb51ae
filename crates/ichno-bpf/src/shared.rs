//! Memory that both the programs and ichno read and write directly.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::Error;
use crate::sys::{MapKind, create_map};

/// An array with one large value, which a program reaches without a call.
pub struct Shared {
    descriptor: OwnedFd,
    pub words: &'static [AtomicU32],
}

impl Shared {
    pub fn new(bytes: usize) -> Result<Self, Error> {
        let descriptor = create_map(MapKind::Shared, (size_of::<u32>(), bytes), 1)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, the mapping stays for ever, and any bits are a valid
        // atomic.
        let words = unsafe {
            let start = mmap(null_mut(), bytes, access, MapFlags::SHARED, &descriptor, 0)
                .map_err(|error| Error::refused("map an array")(error.into()))?;
            std::slice::from_raw_parts(start.cast(), bytes / size_of::<u32>())
        };
        Ok(Self { descriptor, words })
    }
}

impl Shared {
    /// The same memory. No word may be used in both sizes.
    pub fn long_words(&self) -> &'static [AtomicU64] {
        // SAFETY: the mapping begins at a page, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.words.len() / 2) }
    }
}

impl AsFd for Shared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
