//! One recorder's memory, as this process has it mapped.
#![allow(unsafe_code)]

use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16};

use ichno_ring::Control;
use ichno_ring::layout::{
    CLAIMED, FIRST_VERSION, LIVE, MAGIC, MOST_CHUNKS, MOST_CLASSES, Settings, VERSION,
};
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{SystemCall, allows};

use crate::environment;
use crate::mapping::{SharedFile, map_again, map_private, map_shared, map_unlocked, unmap};

/// Under a limit on address space, one thread's buffer takes at most this part of it.
const ADDRESS_SHARE: u64 = 256;
/// The low bits of a ring's address count its chunks.
const COUNT_BITS: usize = 2 * MOST_CHUNKS - 1;

/// What a recorder does with one of the process's classes. An enabled one has this bit, and the
/// recorder's number for it in the others.
pub(crate) const ENABLED: u16 = MOST_CLASSES as u16;
const NOT_LOOKED_UP: u16 = 0;
pub(crate) const DISABLED: u16 = 1;
/// The recorder's table has no room for the class, so its events are counted as lost.
pub(crate) const WITHOUT_ROOM: u16 = 2;

pub(crate) type Verdicts = [AtomicU16; MOST_CLASSES];

/// The table of rings follows it in memory.
pub(crate) struct Link {
    pub control: Control,
    /// Of the offer; 0 for the recorder that has started this process.
    pub serial: u64,
    pub is_retired: AtomicBool,
    /// The recorder has been sent what the process has retained.
    pub is_greeted: AtomicBool,
    /// In the list of retired links.
    pub next: AtomicPtr<Link>,
    file: SharedFile,
    /// By the process's class.
    pub verdicts: Verdicts,
}

impl Link {
    pub fn open(file: SharedFile, serial: u64) -> Option<&'static Self> {
        let descriptor = file.open()?;
        let first = map_shared(&descriptor, 0, size_of::<Settings>())?;
        // SAFETY: the mapping is large enough and ours, and any bits are valid settings.
        let settings = unsafe {
            let settings = first.cast::<Settings>().read();
            unmap(first, size_of::<Settings>());
            settings
        };
        if settings.magic != MAGIC || !(FIRST_VERSION..=VERSION).contains(&settings.version) {
            return None;
        }
        // A process that has only just started has locked nothing.
        let map = |length, map: &dyn Fn(usize) -> Option<*mut u8>| {
            if serial == 0 { map(length) } else { map_unlocked(length, map) }
        };
        let shared = map(settings.control_bytes(), &|length| map_shared(&descriptor, 0, length))?;
        let Some(link) = map(Self::bytes(&settings), &map_private) else {
            // SAFETY: nothing refers to it.
            unsafe { unmap(shared, settings.control_bytes()) };
            return None;
        };
        let link = link.cast::<Self>();
        // SAFETY: both mappings have their sizes and stay until `close`. Zeros are valid for the other members.
        unsafe {
            (&raw mut (*link).control).write(Control::new(shared, settings));
            (&raw mut (*link).serial).write(serial);
            (&raw mut (*link).file).write(file);
            Some(&*link)
        }
    }

    fn bytes(settings: &Settings) -> usize {
        size_of::<Self>() + settings.slot_count as usize * size_of::<AtomicPtr<u8>>()
    }

    /// Where each slot's ring is mapped, once a thread here has used it.
    fn rings(&self) -> &[AtomicPtr<u8>] {
        // SAFETY: the table follows the link in its mapping.
        unsafe {
            std::slice::from_raw_parts(ptr::from_ref(self).add(1).cast(), self.control.slots.len())
        }
    }

    /// The index, address and length of each.
    fn mapped_rings(&self) -> impl Iterator<Item = (usize, *mut u8, usize)> {
        let used = self.control.header.slots_used.load(Acquire) as usize;
        self.rings().iter().take(used).enumerate().filter_map(|(index, ring)| {
            let tagged = ring.load(Acquire);
            let count = tagged.addr() & COUNT_BITS;
            let length = count * self.control.settings.chunk_bytes as usize;
            (count > 0).then_some((index, tagged.wrapping_sub(count), length))
        })
    }

    /// Works out anew what the recorder does with a class that `classes` describes.
    pub fn look_up(&self, classes: &Control, class: u16) -> u16 {
        let Some(cell) = self.verdicts.get(usize::from(class)) else { return WITHOUT_ROOM };
        let verdict = match self.own_class(classes, class) {
            Some(own) if self.control.is_enabled(own) => ENABLED | own,
            Some(_) => DISABLED,
            None => WITHOUT_ROOM,
        };
        cell.store(verdict, Relaxed);
        verdict
    }

    pub fn own_class(&self, classes: &Control, class: u16) -> Option<u16> {
        if ptr::eq(classes.header, self.control.header) {
            return Some(class);
        }
        self.control.class_like(classes, class)
    }

    pub fn verdict(&self, classes: &Control, class: u16) -> u16 {
        match self.verdicts.get(usize::from(class)).map(|cell| cell.load(Relaxed)) {
            Some(NOT_LOOKED_UP) | None => self.look_up(classes, class),
            Some(verdict) => verdict,
        }
    }

    /// The ring of `slot`, which the caller holds, and how many of its chunks are mapped. That is
    /// fewer than `wanted` under a limit on address space. `None` if it cannot be mapped at all.
    pub fn ring(&self, slot: usize, wanted: u32) -> Option<(*mut u8, u32)> {
        let known = &self.rings()[slot];
        if known.load(Acquire).is_null() {
            let (ring, count) = self.map_ring(slot, wanted)?;
            known.store(ring.wrapping_add(count as usize), Release);
        }
        let tagged = known.load(Acquire);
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

    /// Whether a living thread of the process `pid` holds a slot. The C library has that slot's lifeline
    /// in the thread's list of mutexes.
    pub fn is_held_by(&self, pid: u32) -> bool {
        let used = self.control.header.slots_used.load(Acquire) as usize;
        self.control.slots.iter().take(used).any(|slot| {
            [CLAIMED, LIVE].contains(&slot.state.load(Acquire))
                && slot.pid.load(Relaxed) == pid
                && !slot.lifeline.is_cut()
        })
    }

    /// Frees the rings' pages once nobody will read them, since a sleeping thread can keep them mapped.
    pub fn free_pages(&self) {
        if self.control.is_recording() || !allows(SystemCall::Advise) {
            return;
        }
        for (_, ring, length) in self.mapped_rings() {
            // SAFETY: a thread that still writes there only gets new pages.
            unsafe { libc::madvise(ring.cast(), length, libc::MADV_REMOVE) };
        }
    }

    /// # Safety
    /// No thread may use the link again.
    pub unsafe fn close(link: *const Self) {
        // SAFETY: the caller vouches for it, and the link's own mapping goes last.
        unsafe {
            let control = (*link).control;
            for (_, ring, length) in (*link).mapped_rings() {
                unmap(ring, length);
            }
            unmap(ptr::from_ref(control.header).cast(), control.settings.control_bytes());
            unmap(link.cast(), Self::bytes(&control.settings));
        }
    }

    pub fn as_pointer(link: Option<&Self>) -> *mut Self {
        link.map_or(null_mut(), |link| ptr::from_ref(link).cast_mut())
    }
}
