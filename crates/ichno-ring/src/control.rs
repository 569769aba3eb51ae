//! The control part of the shared memory, as either side has it mapped.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::class::Describer;
use crate::layout::{Header, Notice, Settings, Site, Slot};
use crate::{filter, sys};

#[derive(Clone, Copy)]
pub struct Control {
    /// A private copy, which no other process can change.
    pub settings: Settings,
    pub header: &'static Header,
    pub slots: &'static [Slot],
    pub(crate) notices: &'static [Notice],
    sites: &'static [Site],
    buckets: &'static [AtomicU64],
    descriptions: &'static [AtomicU8],
}

impl Control {
    /// # Safety
    /// `control` must be page-aligned, and `settings.control_bytes()` must stay mapped there
    /// while the result, or any reference from it, is in use.
    pub unsafe fn new(control: *mut u8, settings: Settings) -> Self {
        let notice_room = settings.description_bytes as usize / size_of::<Notice>();
        let site_room = settings.control_bytes().saturating_sub(settings.sites_offset());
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
                sites: slice::from_raw_parts(
                    control.wrapping_add(settings.sites_offset()).cast(),
                    (site_room / size_of::<Site>()).min(settings.site_count as usize),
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

    /// The name and the level of `class`.
    pub fn name(&self, class: u16) -> (&[AtomicU8], u8) {
        let description = self.description(class).unwrap_or_default();
        let name = description.split(|cell| cell.load(Relaxed) == 0).next().unwrap_or_default();
        (name, description.get(name.len() + 1).map_or(0, |level| level.load(Relaxed)))
    }

    /// Whether the user's globs and log levels select `class`.
    pub fn is_enabled(&self, class: u16) -> bool {
        let (name, level) = self.name(class);
        filter::selects(&self.header.filter, self.settings.log_level, name, level)
    }

    /// The class here of one that is described in `other`.
    pub fn class_like(&self, other: &Self, class: u16) -> Option<u16> {
        let description = other.description(class)?;
        self.class(&|out| {
            for cell in description {
                out.0(&[cell.load(Relaxed)]);
            }
        })
    }

    /// The entry that has this key, or else the free one where it would be.
    #[inline]
    fn site_entry(&self, key: u64) -> Option<&Site> {
        let first = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize;
        let count = self.sites.len();
        let mut entries = (0..count).map(|step| &self.sites[(first + step) & (count - 1)]);
        entries.find(|entry| [0, key].contains(&entry.key.load(Acquire)))
    }

    /// The recorder's number for the dormant patch that has this key, if it is to be recorded.
    #[inline]
    pub fn site(&self, key: u64) -> Option<u32> {
        let entry = self.site_entry(key).filter(|entry| entry.key.load(Acquire) == key)?;
        entry.number.load(Relaxed).checked_sub(1)
    }

    /// Only the recorder calls this. It returns whether there was room.
    pub fn set_site(&self, key: u64, number: Option<u32>) -> bool {
        let Some(entry) = self.site_entry(key) else { return false };
        entry.number.store(number.map_or(0, |number| number + 1), Relaxed);
        entry.key.store(key, Release);
        true
    }

    pub fn wake_dozing_recorder(&self) {
        if self.header.is_dozing.load(SeqCst) != 0 {
            self.wake_recorder();
        }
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
