//! The control part of the shared memory, as either side has it mapped.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::class::Describer;
use crate::layout::{Header, Settings, Slot};
use crate::sys;

#[derive(Clone, Copy)]
pub struct Session {
    /// A private copy, which no other process can change.
    pub settings: Settings,
    pub header: &'static Header,
    pub slots: &'static [Slot],
    buckets: &'static [AtomicU64],
    descriptions: &'static [AtomicU8],
}

impl Session {
    /// # Safety
    /// `control` must be page-aligned, and `settings.control_bytes()` must stay mapped there for ever.
    pub unsafe fn new(control: *mut u8, settings: Settings) -> Self {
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
        let each_byte = |visit: &mut dyn FnMut(u8)| {
            describe(&mut Describer(&mut |bytes| bytes.iter().for_each(|&byte| visit(byte))));
        };
        // FNV-1a.
        let (mut hash, mut length) = (0xCBF2_9CE4_8422_2325_u64, 0);
        each_byte(&mut |byte| {
            (hash, length) = ((hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3), length + 1)
        });

        let mut own = None;
        for step in 0..self.buckets.len() {
            let class = ((hash >> 32 ^ hash) as usize + step) % self.buckets.len();
            let bucket = &self.buckets[class];
            if bucket.load(Acquire) == 0 {
                if own.is_none() {
                    let offset = self.header.descriptions_used.fetch_add(length, Relaxed);
                    let mut cells =
                        self.descriptions.get(offset as usize..)?.get(..length as usize)?.iter();
                    each_byte(&mut |byte| {
                        cells.next().into_iter().for_each(|cell| cell.store(byte, Relaxed))
                    });
                    own = Some(offset << 32 | length);
                }
                let _ = bucket.compare_exchange(0, own?, AcqRel, Acquire);
            }
            let stored = self.description(class as u16)?;
            let (mut cells, mut is_same) = (stored.iter(), stored.len() as u64 == length);
            if is_same {
                each_byte(&mut |byte| {
                    is_same &= cells.next().map(|cell| cell.load(Relaxed)) == Some(byte)
                });
            }
            if is_same {
                return Some(class as u16);
            }
        }
        None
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

/// `*` is any text and `?` any byte. Only the last star is retried, which bounds the time.
fn matches(glob: &[AtomicU8], name: &[AtomicU8]) -> bool {
    let byte = |text: &[AtomicU8], at: usize| text.get(at).map(|cell| cell.load(Relaxed));
    let (mut in_glob, mut in_name, mut star) = (0, 0, None);
    loop {
        (in_glob, in_name) = match (byte(glob, in_glob), byte(name, in_name), &mut star) {
            (Some(b'*'), _, _) => *star.insert((in_glob + 1, in_name)),
            (wanted, None, _) => return wanted.is_none(),
            (Some(wanted), Some(found), _) if wanted == found || wanted == b'?' => {
                (in_glob + 1, in_name + 1)
            }
            (_, _, Some(retry)) => {
                retry.1 += 1;
                *retry
            }
            (_, _, None) => return false,
        };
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
