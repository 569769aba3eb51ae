//! The control part of the shared memory, as either side has it mapped.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::class::Describer;
use crate::layout::{Header, Notice, Settings, Slot};
use crate::sys;

#[derive(Clone, Copy)]
pub struct Control {
    /// A private copy, which no other process can change.
    pub settings: Settings,
    pub header: &'static Header,
    pub slots: &'static [Slot],
    pub(crate) notices: &'static [Notice],
    buckets: &'static [AtomicU64],
    descriptions: &'static [AtomicU8],
}

impl Control {
    /// # Safety
    /// `control` must be page-aligned, and `settings.control_bytes()` must stay mapped there for ever.
    pub unsafe fn new(control: *mut u8, settings: Settings) -> Self {
        let notice_room = settings.description_bytes as usize / size_of::<Notice>();
        // SAFETY: the parts lie within the mapping, aligned, and any bits are valid for them.
        unsafe {
            let part = |offset: usize| control.add(offset);
            Self {
                settings,
                header: &*control.cast(),
                slots: slice::from_raw_parts(
                    part(size_of::<Header>()).cast(),
                    settings.slot_count as usize,
                ),
                notices: slice::from_raw_parts(
                    part(settings.descriptions_offset()).cast(),
                    notice_room.min(settings.notice_count as usize),
                ),
                buckets: slice::from_raw_parts(
                    part(settings.buckets_offset()).cast(),
                    settings.bucket_count as usize,
                ),
                descriptions: slice::from_raw_parts(
                    part(settings.descriptions_offset()).cast(),
                    settings.description_bytes as usize,
                ),
            }
        }
    }

    pub fn wake_recorder(&self) {
        if self.header.doorbell.swap(1, SeqCst) == 0 {
            sys::wake(&self.header.doorbell);
        }
    }

    pub fn is_recording(&self) -> bool {
        self.header.closed.load(Acquire) == 0 && !self.header.recorder.is_cut()
    }

    /// The class of what `describe` writes, added if need be; `None` if the table is full.
    pub fn class(&self, describe: &dyn Fn(&mut Describer<'_>)) -> Option<u16> {
        // This is the FNV-1a hash.
        let mut hash = 0xCBF2_9CE4_8422_2325_u64;
        let mut length = 0;
        each_byte(describe, |_, byte| {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
            length += 1;
        });

        let mut own_bucket = None;
        for step in 0..self.buckets.len() {
            let class = ((hash >> 32 ^ hash) as usize + step) % self.buckets.len();
            let bucket = &self.buckets[class];
            if bucket.load(Acquire) == 0 {
                if own_bucket.is_none() {
                    own_bucket = self.store(describe, length);
                }
                let _ = bucket.compare_exchange(0, own_bucket?, AcqRel, Acquire);
            }
            let stored = self.description(class as u16)?;
            if stored.len() != length {
                continue;
            }
            let mut is_same = true;
            each_byte(describe, |index, byte| {
                is_same &= stored.get(index).map(|cell| cell.load(Relaxed)) == Some(byte);
            });
            if is_same {
                return Some(class as u16);
            }
        }
        None
    }

    /// Stores a description, and returns the bucket that points to it. One that does not fit takes no room.
    fn store(&self, describe: &dyn Fn(&mut Describer<'_>), length: usize) -> Option<u64> {
        let room = self.descriptions.len() as u64;
        let grow = |used: u64| used.checked_add(length as u64).filter(|&end| end <= room);
        let offset = self.header.descriptions_used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        let cells = &self.descriptions[offset as usize..][..length];
        each_byte(describe, |index, byte| {
            if let Some(cell) = cells.get(index) {
                cell.store(byte, Relaxed);
            }
        });
        Some(offset << 32 | length as u64)
    }

    pub fn description(&self, class: u16) -> Option<&[AtomicU8]> {
        let bucket = self.buckets.get(usize::from(class))?.load(Acquire);
        self.descriptions
            .get((bucket >> 32) as usize..)?
            .get(..bucket as u32 as usize)
            .filter(|_| bucket != 0)
    }

    /// Whether the user's globs and log level select `class`.
    pub fn is_enabled(&self, class: u16) -> bool {
        let is_null = |cell: &AtomicU8| cell.load(Relaxed) == 0;
        let description = self.description(class).unwrap_or_default();
        let name = description.split(is_null).next().unwrap_or_default();
        let level = description.get(name.len() + 1).map_or(0, |level| level.load(Relaxed));
        let any = |sign: u8| {
            let mut globs = self.header.filter.split(is_null).map_while(<[_]>::split_first);
            globs.any(|(first, glob)| first.load(Relaxed) == sign && matches(glob, name))
        };
        u32::from(level) <= self.settings.log_level && any(b'+') && !any(b'-')
    }
}

/// Visits each byte of a description, with its index.
fn each_byte(describe: &dyn Fn(&mut Describer<'_>), mut visit: impl FnMut(usize, u8)) {
    let mut index = 0;
    describe(&mut Describer(&mut |bytes| {
        for &byte in bytes {
            visit(index, byte);
            index += 1;
        }
    }));
}

/// `*` is any text and `?` any byte. Only the last star is retried, which bounds the time.
fn matches(glob: &[AtomicU8], name: &[AtomicU8]) -> bool {
    let byte = |text: &[AtomicU8], at: usize| text.get(at).map(|cell| cell.load(Relaxed));
    let mut in_glob = 0;
    let mut in_name = 0;
    // These are the positions just after the last star.
    let mut retry = None;
    loop {
        match (byte(glob, in_glob), byte(name, in_name)) {
            (Some(b'*'), _) => {
                in_glob += 1;
                retry = Some((in_glob, in_name));
            }
            (wanted, None) => return wanted.is_none(),
            (Some(wanted), Some(found)) if wanted == found || wanted == b'?' => {
                in_glob += 1;
                in_name += 1;
            }
            _ => {
                let Some((after_star, tried)) = retry else { return false };
                in_glob = after_star;
                in_name = tried + 1;
                retry = Some((in_glob, in_name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs() {
        let cells = |text: &str| text.bytes().map(AtomicU8::new).collect::<Vec<_>>();
        let check = |glob, name| matches(&cells(glob), &cells(name));
        assert!(
            check("*", "") && check("a:*", "a:b") && check("*ab?", "aababc") && check("a**b", "ab")
        );
        assert!(!check("a", "ab") && !check("ab", "a") && !check("*a", "ab") && !check("?", ""));
    }
}
