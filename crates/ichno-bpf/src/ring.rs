//! Reads a BPF ring buffer.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use aya_obj::generated::{BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT, BPF_RINGBUF_HDR_SZ};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::Error;
use crate::sys::Map;

/// More than any record. The kernel maps the start again after the end, so none is ever split.
const OVERLAP: usize = 64 << 10;

pub struct Ring {
    consumed: &'static AtomicU64,
    produced: &'static AtomicU64,
    data: *const u8,
    bytes: u64,
}

// SAFETY: the mappings belong to no thread, and reading takes `&mut self`.
unsafe impl Send for Ring {}

impl Ring {
    /// # Safety
    /// `map` must be a ring of `bytes` whose records are no larger than [`OVERLAP`], with no other reader.
    pub unsafe fn new(map: &Map<(), ()>, bytes: usize) -> Result<Self, Error> {
        let page = rustix::param::page_size();
        let refused =
            |error: rustix::io::Errno| Error::refused("map the ring buffer")(error.into());
        // SAFETY: the kernel chooses the addresses, and the mappings stay for ever. The first page
        // holds the reader's position, and the second the writers'.
        unsafe {
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let own = mmap(null_mut(), page, access, MapFlags::SHARED, map, 0).map_err(refused)?;
            let length = page + bytes + OVERLAP.min(bytes);
            let rest =
                mmap(null_mut(), length, ProtFlags::READ, MapFlags::SHARED, map, page as u64)
                    .map_err(refused)?;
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
    pub fn read(&mut self, end: u64, most: usize, mut visit: impl FnMut(&[u8])) {
        let end = end.min(self.end());
        let mut position = self.consumed.load(Acquire);
        let mut count = 0;
        while position < end && count < most {
            // SAFETY: a header lies at the position, and its record follows it within the mapping.
            // Once it is not busy, it is left alone until it is consumed.
            unsafe {
                let header = self.data.add((position % self.bytes) as usize);
                let word = (*header.cast::<AtomicU32>()).load(Acquire);
                if word & BPF_RINGBUF_BUSY_BIT != 0 {
                    std::thread::yield_now();
                    continue;
                } else if word & BPF_RINGBUF_DISCARD_BIT == 0 {
                    visit(std::slice::from_raw_parts(
                        header.add(BPF_RINGBUF_HDR_SZ as usize),
                        word as usize,
                    ));
                    count += 1;
                }
                position += u64::from((word & !BPF_RINGBUF_DISCARD_BIT) + BPF_RINGBUF_HDR_SZ)
                    .next_multiple_of(8);
            }
        }
        self.consumed.store(position, Release);
    }
}
