//! The shared-memory layout, version 2.
//!
//! The recorder makes one sealed `memfd` of mode 0600 and names it in the environment variable
//! [`VARIABLE`] as `PATH:INODE`. A process that cannot open that path asks for the descriptor over
//! the recorder's [socket](crate::socket). It maps the memory and closes the descriptor at once.
//! A recorder that attaches to running programs says the same in the [rendezvous](crate::rendezvous).
//! Numbers are in the machine's byte order.
//!
//! ```text
//! ┌────────┬───────────────┬─────────┬──────────────┬────────┬────────┬─────
//! │ Header │ Slot 0, 1 ... │ buckets │ descriptions │ ring 0 │ ring 1 │ ...
//! └────────┴───────────────┴─────────┴──────────────┴────────┴────────┴─────
//!  ◄──────────── control, mapped once ─────────────► ◄─ each mapped when needed
//! ```
//!
//! # Slots
//! Ring *n* belongs to whichever thread holds slot *n*. A signal handler that interrupts a
//! tracepoint takes a further slot, so a ring never has two writers.
//!
//! ```text
//! FREE ──thread──► CLAIMED ──thread──► LIVE ──kernel: cuts the lifeline──┐
//!  ▲                                    └────thread──► RELEASED ─────────┤
//!  └───────────────────── recorder, after draining ──────────────────────┘
//! ```
//!
//! # Rings
//! A ring is `chunk_count` chunks. The writer fills one at a time and numbers them in that order;
//! number *k* lies at the chunk that `chunks[k % MOST_CHUNKS]` names. It always takes the lowest
//! free chunk, so a ring that is drained promptly touches two or three, however large it is.
//!
//! | step | who | order |
//! | --- | --- | --- |
//! | commit | writer | the record's bytes, then `head` (release) |
//! | next chunk | writer | the old chunk's length and the new one's index, then `head` (release), then a release fence |
//! | drain | recorder | `head` (acquire), copy, then `tail` (release) |
//! | snapshot | recorder | `head` (acquire), copy, an acquire fence, then `head` again to see what was overwritten meanwhile |
//!
//! # Records
//! Records are packed without alignment and never span chunks.
//!
//! ```text
//! u32 size, with this header │ u16 class │ u16 cpu │ u64 stamp │ payload
//! ```
//!
//! The class is a bucket's index, and the payload is its fields, packed. A record of class
//! [`TOTALS`] begins each chunk and follows each discarded event. Its payload is the slot's `written`
//! and `discarded` at that point, so that every loss has an exact count and place.
//!
//! A record of class [`KEPT`] is an event that the process has retained for every recorder. Its payload
//! is a [`Kept`], and then the event's own. It can come twice. Records of class [`MAPPINGS`] hold the text of
//! `/proc/self/maps` in pieces, up to an empty one. Neither kind counts as written or discarded.
//!
//! # Filter
//! An event is enabled if some entry includes it, and none excludes it. Each entry is a sign, a text and a
//! null byte. The recorder may add entries at the end, sign last, and may change a sign.
//!
//! | sign | text | means |
//! | --- | --- | --- |
//! | `+` | a glob | include, up to `log_level` |
//! | `-` | a glob | exclude |
//! | `=` | `A` + the lowest level, `A` + the highest, a glob, and `\x01` before each exception to it | include |
//! | a space | | nothing |
//!
//! # Classes
//! The buckets are an open-addressed hash table of descriptions, so processes that declare the
//! same event share one class. A bucket is 0, or a description's offset << 32 | length.
//!
//! ```text
//! description = name 0, u8 log level, item...
//! item        = 'F', name 0, u8 kind, u8 bytes, u8 base, u8 big-endian, u8 shape, u32 count
//!             | 'L', label 0, u64 lowest, u64 highest     (of the field before)
//!             | 'U', model.emf.uri 0
//! ```
//!
//! [`Kind`](crate::class::Kind) and [`Shape`](crate::class::Shape) give the numbers.
//!
//! # Notices
//! The room for descriptions begins with `notice_count` of [`Notice`], which the recorder counts as
//! used. They carry what a program has to tell besides its events, since its standard error is its own.
//!
//! ```text
//! FREE ──program──► CLAIMED ──program, which then raises `notices_posted`──► LIVE ──recorder──► FREE
//! ```
//!
//! # Dormant patches
//! After the notices come `site_count` of [`Site`]. They are an open-addressed hash table of the dormant
//! patches that are to be recorded.
//!
//! # Older tracers
//! Every member that the first tracers did not know was reserved then, and means nothing when it is 0.
//! They insist on version 1, so that is what the memory of a recorder that starts its command says.

use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU32, AtomicU64};
#[cfg(not(test))]
pub(crate) use std::sync::atomic::{AtomicU32 as RingU32, AtomicU64 as RingU64, fence};

#[cfg(test)]
pub(crate) use loom::sync::atomic::{AtomicU32 as RingU32, AtomicU64 as RingU64, fence};

use crate::sys::Lifeline;

pub const VARIABLE: &std::ffi::CStr = c"ICHNO_SESSION";
pub const MAGIC: u64 = u64::from_ne_bytes(*b"ichnoshm");
pub const FIRST_VERSION: u32 = 1;
pub const VERSION: u32 = 2;
/// It holds globs with commas between them. A process retains the events that match, for later recorders.
pub const KEEP_VARIABLE: &std::ffi::CStr = c"ICHNO_KEEP";
pub const KEEP_GLOB_BYTES: usize = 2048;

pub const MOST_CHUNKS: usize = 64;
pub const FILTER_BYTES: usize = 24 << 10;

pub const RECORD_HEADER: usize = 16;
pub const NOTICE_TEXT_BYTES: usize = 224;
/// No class of a description is as great as this.
pub const MOST_CLASSES: usize = 1 << 15;
pub const MAPPINGS: u16 = u16::MAX - 3;
pub const KEPT: u16 = u16::MAX - 2;
/// The class of a patched function's hits, which only the recorder of the same build reads.
pub const HIT: u16 = u16::MAX - 1;
pub const TOTALS: u16 = u16::MAX;
pub const TOTALS_BYTES: usize = RECORD_HEADER + 16;

pub const FREE: u32 = 0;
pub const CLAIMED: u32 = 1;
pub const LIVE: u32 = 2;
pub const RELEASED: u32 = 3;

/// What a writer does when no chunk is free.
pub const DISCARD: u32 = 0;
pub const BLOCK: u32 = 1;
pub const OVERWRITE: u32 = 2;

/// Written by the recorder before any program starts. It never reads them back.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub magic: u64,
    pub version: u32,
    pub mode: u32,
    /// 1 if stamps are the TSC or Arm's generic timer, 0 if they are `CLOCK_MONOTONIC` nanoseconds.
    pub uses_counter: u32,
    /// 1 if records must give their CPU.
    pub records_cpu: u32,
    /// Events of a higher level are disabled.
    pub log_level: u32,
    pub page_bytes: u32,
    pub slot_count: u32,
    /// A power of two, up to [`MOST_CLASSES`].
    pub bucket_count: u32,
    pub description_bytes: u32,
    pub chunk_count: u32,
    pub chunk_bytes: u32,
    pub notice_count: u32,
    /// How many chunks a real-time thread uses. It touches all of them before its first event.
    pub real_time_chunk_count: u32,
    /// 0 or a power of two.
    pub site_count: u32,
    /// 1 if each process is to tell of its files when it first meets this memory.
    pub wants_mappings: u32,
    pub reserved: [u32; 15],
}

impl Settings {
    pub fn buckets_offset(&self) -> usize {
        size_of::<Header>() + self.slot_count as usize * size_of::<Slot>()
    }

    pub fn descriptions_offset(&self) -> usize {
        self.buckets_offset() + self.bucket_count as usize * size_of::<AtomicU64>()
    }

    pub fn sites_offset(&self) -> usize {
        self.descriptions_offset() + self.notice_count as usize * size_of::<Notice>()
    }

    pub fn control_bytes(&self) -> usize {
        let end = self.descriptions_offset() + self.description_bytes as usize;
        end.next_multiple_of(self.page_bytes as usize)
    }

    pub fn ring_bytes(&self) -> usize {
        let bytes = self.chunk_count as usize * self.chunk_bytes as usize;
        bytes.next_multiple_of(self.page_bytes as usize)
    }

    pub fn ring_offset(&self, slot: usize) -> u64 {
        self.control_bytes() as u64 + slot as u64 * self.ring_bytes() as u64
    }
}

#[repr(C, align(64))]
pub struct Header {
    pub settings: Settings,
    /// Held by the recorder, so that a blocked writer sees it die.
    pub recorder: Lifeline,
    /// 1 once the recorder has stopped draining.
    pub closed: AtomicU32,
    /// A futex. Whoever changes it from 0 to 1 wakes the recorder.
    pub doorbell: AtomicU32,
    /// A program counts the first up, and waits for the second, a futex, to follow.
    pub snapshots_wanted: AtomicU32,
    pub snapshots_done: AtomicU32,
    /// No slot from this one on has been claimed yet.
    pub slots_used: AtomicU32,
    /// Programs that have mapped the memory.
    pub attached: AtomicU32,
    pub descriptions_used: AtomicU64,
    /// Events of threads that found no slot.
    pub without_slot: AtomicU64,
    /// A process that exits in good order stores its pid at `pid % 256`.
    pub clean_exits: [AtomicU32; 256],
    pub notices_posted: AtomicU32,
    /// Notices that found no room.
    pub notices_lost: AtomicU32,
    /// 1 once a program has waited in vain at the recorder's socket. No other waits until it is 0 again.
    pub socket_is_stalled: AtomicU32,
    /// The recorder raises it as it works, so that a program which waits can tell that it is not stopped.
    pub progress: AtomicU32,
    /// 1 while the recorder takes long naps. A thread that takes a slot or fills a chunk then wakes it.
    pub is_dozing: AtomicU32,
    /// Events that were to be retained, and found a process's room for that full.
    pub not_kept: AtomicU32,
    pub reserved: [AtomicU64; 864],
    /// Its entries end at an empty one.
    pub filter: [AtomicU8; FILTER_BYTES],
}

#[repr(C, align(64))]
pub struct Slot {
    pub ring: Ring,
    /// Events committed. A writer that is killed may not have counted its last one.
    pub written: AtomicU64,
    pub discarded: AtomicU64,
    /// Of those discarded: too large for a chunk, and without a class or without memory.
    pub oversized: AtomicU64,
    pub without_memory: AtomicU64,
    /// The stamp at which the slot was claimed.
    pub start: AtomicU64,
    pub name: [AtomicU8; 16],
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    pub state: AtomicU32,
    /// 1 while the writer sleeps on the futex `ring.tail`.
    pub waiting: AtomicU32,
    pub lifeline: Lifeline,
    /// How far the thread's time namespace puts `CLOCK_MONOTONIC` ahead, in nanoseconds.
    pub clock_offset: AtomicI64,
    /// If it is not 0, the writer uses only this many of the ring's chunks.
    pub chunk_count: AtomicU32,
    /// 1 if the writer has touched every page that it will use.
    pub is_resident: AtomicU32,
    pub reserved: [AtomicU64; 5],
}

#[repr(C)]
pub struct Notice {
    pub state: AtomicU32,
    /// A [`Topic`](crate::notice::Topic), which says what the other members mean.
    pub topic: AtomicU32,
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    pub stamp: AtomicU64,
    pub number: AtomicU64,
    /// It ends at a null byte, or fills the array.
    pub text: [AtomicU8; NOTICE_TEXT_BYTES],
}

#[repr(C)]
pub struct Site {
    /// 0 where the entry is free.
    pub key: AtomicU64,
    /// One more than the recorder's number for the site, or 0 once that is switched off.
    pub number: AtomicU32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Kept {
    /// The machine's `CLOCK_MONOTONIC`, outside any time namespace.
    pub ns: u64,
    pub pid: u32,
    pub tid: u32,
    /// It tells the event from others of its process.
    pub number: u32,
    pub class: u16,
    pub cpu: u16,
    pub name: [u8; 16],
}

impl Kept {
    pub const BYTES: usize = size_of::<Self>();

    #[allow(unsafe_code)]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        // SAFETY: it has no padding.
        unsafe { std::mem::transmute(self) }
    }

    #[allow(unsafe_code)]
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        // SAFETY: any bits are valid for it.
        unsafe { std::mem::transmute(bytes) }
    }
}

/// All zeros is an empty ring, whose chunk number 0 is at index 0.
#[repr(C)]
pub struct Ring {
    /// The current chunk's number << 32 | the bytes committed in it. Numbers wrap.
    pub head: RingU64,
    /// The number of the first chunk that is not drained.
    pub tail: RingU32,
    /// A chunk's index << 26 | its length once the writer has left it.
    pub(crate) chunks: [RingU32; MOST_CHUNKS],
    pub(crate) reserved: [u32; 13],
}

#[cfg(not(test))]
const _: () = assert!(size_of::<Header>() == 32 << 10 && size_of::<Slot>() == 512);
const _: () = assert!(size_of::<Kept>() == 40 && size_of::<Site>() == 16);
const _: () = assert!(std::mem::offset_of!(Header, filter) == 8 << 10);
