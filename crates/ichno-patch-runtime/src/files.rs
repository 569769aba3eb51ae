//! The files that this process has loaded. Only the holder of the loader's lock changes the table.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use ichno_capture::patch::Reply;
use ichno_ring::notice::Topic;

use crate::loader::LinkMap;
use crate::unseen::post;

const FILES: usize = 4096;

pub struct Entry {
    /// The address of its dynamic section, or 0 if no file is loaded here.
    dynamic: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
    unwind_table: AtomicU64,
    /// Its image stays when the file goes, since a call that is on its way out may still need a hook.
    /// It serves again if the same file comes back.
    plan: AtomicU64,
    image: AtomicU64,
}

// SAFETY: all zeros is a valid entry.
static TABLE: [Entry; FILES] = unsafe { std::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);

fn entries() -> std::slice::Iter<'static, Entry> {
    TABLE[..USED.load(Acquire).min(FILES)].iter()
}

pub fn is_known(file: &LinkMap) -> bool {
    entries().any(|entry| entry.dynamic.load(Relaxed) == file.dynamic as u64)
}

/// `None` if the table is full.
pub fn add(file: &LinkMap) -> Option<&'static Entry> {
    static IS_POSTED: AtomicBool = AtomicBool::new(false);
    let is_free = |entry: &&Entry| entry.dynamic.load(Relaxed) == 0;
    let empty = entries().filter(is_free).find(|entry| entry.plan.load(Relaxed) == 0);
    let unused = || TABLE.get(USED.fetch_add(1, Release));
    let Some(entry) = empty.or_else(unused).or_else(|| entries().find(is_free)) else {
        if !IS_POSTED.swap(true, Relaxed) {
            post(Topic::TooManyFiles, FILES as u64, &[]);
        }
        return None;
    };
    entry.plan.store(0, Relaxed);
    entry.dynamic.store(file.dynamic as u64, Relaxed);
    Some(entry)
}

/// Another file may be loaded where one of these was.
pub fn forget_unloaded(loaded: impl Iterator<Item = &'static LinkMap> + Clone) {
    for entry in entries() {
        let dynamic = entry.dynamic.load(Relaxed);
        if dynamic != 0 && !loaded.clone().any(|file| file.dynamic as u64 == dynamic) {
            entry.end.store(0, Release);
            entry.dynamic.store(0, Relaxed);
        }
    }
}

/// Takes over the image of an earlier load of the same file, if one `suits`.
pub fn reuse_image(plan: u64, suits: impl Fn(u64) -> bool) -> Option<u64> {
    let mut unloaded = entries().filter(|entry| entry.dynamic.load(Relaxed) == 0);
    let entry = unloaded
        .find(|entry| entry.plan.load(Relaxed) == plan && suits(entry.image.load(Relaxed)))?;
    entry.plan.store(0, Relaxed);
    Some(entry.image.load(Relaxed))
}

impl Entry {
    pub fn describe(&self, base: u64, reply: &Reply) {
        let table = if reply.unwind_table == 0 { 0 } else { base + reply.unwind_table };
        self.unwind_table.store(table, Relaxed);
        self.start.store(base + reply.file_start, Relaxed);
        self.end.store(base + reply.file_end, Release);
    }

    pub fn keep_image(&self, plan: u64, image: u64) {
        self.plan.store(plan, Relaxed);
        self.image.store(image, Relaxed);
    }
}

/// Whether the code at `address` has unwind information, and so was compiled ahead of time. A
/// runtime that generates code, or brings its own, finds its way by the return addresses into it.
///
/// # Safety
/// Code must be loaded at `address`, and stay so.
pub unsafe fn is_compiled_code(address: u64) -> bool {
    /// The version, and the encodings that every linker gives the table.
    const USUAL_HEADER: [u8; 4] = [1, 0x1B, 0x03, 0x3B];
    let holds =
        |entry: &&Entry| address < entry.end.load(Acquire) && address >= entry.start.load(Relaxed);
    let table = entries().find(holds).map_or(0, |entry| entry.unwind_table.load(Relaxed));
    // SAFETY: the table lies in the same file as the address. It lists each function's start and
    // its description, whose fourth word is the function's length.
    unsafe {
        if table == 0 || (table as *const [u8; 4]).read() != USUAL_HEADER {
            return false;
        }
        let count = (table as *const u32).add(2).read();
        let functions =
            std::slice::from_raw_parts((table as *const [i32; 2]).byte_add(12), count as usize);
        let place = |offset: i32| table.wrapping_add_signed(offset.into());
        let before = functions.partition_point(|[start, _]| place(*start) <= address);
        functions[..before].last().is_some_and(|&[start, description]| {
            address - place(start)
                < (place(description) as *const u32).add(3).read_unaligned().into()
        })
    }
}
