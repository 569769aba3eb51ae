//! Reads a BPF ring buffer.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap};

const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const HEADER: u64 = 8;
/// More than any record. The kernel maps the start again after the end, so none is ever split.
const OVERLAP: usize = 64 << 10;

pub struct Ring {
    consumed: &'static AtomicU64,
    produced: &'static AtomicU64,
    data: *const u8,
    bytes: u64,
}

impl Ring {
    pub fn new(map: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let (page, null) = (rustix::param::page_size(), std::ptr::null_mut());
        // SAFETY: the kernel chooses the addresses, and the mappings stay for ever. The first page
        // holds the reader's position, and the second the writers'.
        unsafe {
            let own =
                mmap(null, page, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, map, 0)?;
            let rest = mmap(
                null,
                page + bytes + OVERLAP.min(bytes),
                ProtFlags::READ,
                MapFlags::SHARED,
                map,
                page as u64,
            )?;
            Ok(Self {
                consumed: &*own.cast(),
                produced: &*rest.cast(),
                data: rest.cast::<u8>().add(page),
                bytes: bytes as u64,
            })
        }
    }

    pub fn end(&self) -> u64 {
        self.produced.load(Acquire)
    }

    /// Visits and frees at most `most` of the records before `end`. It waits for those that are
    /// being written, which never sleep.
    pub fn read(&self, end: u64, most: usize, mut visit: impl FnMut(&[u8])) {
        let (mut position, mut count) = (self.consumed.load(Acquire), 0);
        while position < end && count < most {
            // SAFETY: a header lies at the position, and its record follows it within the mapping.
            // Once it is not busy, it is left alone until it is consumed.
            unsafe {
                let header = self.data.add((position % self.bytes) as usize);
                let word = (*header.cast::<AtomicU32>()).load(Acquire);
                if word & BUSY != 0 {
                    std::thread::yield_now();
                    continue;
                } else if word & DISCARDED == 0 {
                    visit(std::slice::from_raw_parts(header.add(HEADER as usize), word as usize));
                    count += 1;
                }
                position += (u64::from(word & !DISCARDED) + HEADER).next_multiple_of(8);
            }
        }
        self.consumed.store(position, Release);
    }
}
