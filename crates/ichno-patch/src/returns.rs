//! The stubs that patched calls return to: one for each return address and function.
//!
//! ```text
//! stub:  call ichno_leave       data:  the caller, for unwinders
//!        jmp [data.next]               next: the caller or, after a tail call, another stub
//! ```

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ichno_capture::patch::Hook;
use ichno_tracer::internal::say;

use crate::aside::aside;
use crate::memory::PAGE;

/// Of the stubs, and again of their data. `hooks.S` knows these too.
pub const POOL_BYTES: u64 = 1 << 23;
pub const STRIDE: u64 = 32;
const STUBS: u32 = (POOL_BYTES / STRIDE) as u32;
/// An unwinder looks at the byte before a return address, so a stub does not begin its place.
pub const START: u64 = 8;
/// Tail calls in a row whose returns are seen. A loop of them would otherwise need endless stubs.
const CHAIN: u64 = 256;
pub const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;
pub const BUCKETS: usize = 2 * STUBS as usize;

#[repr(C)]
pub struct Data {
    caller: u64,
    pub next: u64,
    pub hook: *const Hook,
    chain: u64,
}

unsafe extern "C" {
    static ichno_pool: u8;
    fn ichno_leave();
}

/// Open addressing. Each is 0, or a stub's index; the first stub is not used.
pub static TABLE: [AtomicU32; BUCKETS] = [const { AtomicU32::new(0) }; BUCKETS];
static USED: AtomicU32 = AtomicU32::new(0);
/// Bits by page of stubs: whether its code is written.
static WRITTEN: [AtomicU64; (POOL_BYTES / PAGE / 64) as usize] = [const { AtomicU64::new(0) }; _];
static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn place(index: u32) -> u64 {
    &raw const ichno_pool as u64 + u64::from(index) * STRIDE
}

/// Of the stub that `address` lies in.
#[inline(always)]
fn data(address: u64) -> *mut Data {
    ((address & !(STRIDE - 1)) + POOL_BYTES) as *mut Data
}

/// The hook and the caller.
///
/// # Safety
/// `address` must lie in a stub that is in use.
#[inline(always)]
pub unsafe fn origin(address: u64) -> (&'static Hook, u64) {
    // SAFETY: its data never changes, and images are never unmapped.
    unsafe { (&*(*data(address)).hook, (*data(address)).caller) }
}

/// What to return to instead of `next`, so that `hook` is taken on the way. It is `next` itself if
/// there can be no stub; the call then shows no return, and is counted so.
#[inline(always)]
pub fn stub(next: u64, hook: &'static Hook) -> u64 {
    let mut bucket =
        ((next ^ (std::ptr::from_ref(hook) as u64) << 20).wrapping_mul(SCATTER) >> 40) as usize;
    loop {
        bucket %= BUCKETS;
        let index = TABLE[bucket].load(Acquire);
        if index == 0 {
            return add(next, hook, bucket);
        }
        // SAFETY: a stub's data is written before it is in the table.
        let known = unsafe { &*data(place(index)) };
        if known.next == next && std::ptr::eq(known.hook, hook) {
            return place(index) + START;
        }
        bucket += 1;
    }
}

/// It takes no lock, which `fork` or a signal could leave held. Two threads may so make the same stub.
#[cold]
#[inline(never)]
fn add(next: u64, hook: &'static Hook, mut bucket: usize) -> u64 {
    let is_stub = (place(0)..place(STUBS)).contains(&next);
    let (caller, chain) = if is_stub {
        // SAFETY: a return address in the pool is a stub's.
        unsafe { ((*data(next)).caller, (*data(next)).chain + 1) }
    } else {
        (next, 0)
    };
    if chain == CHAIN || IS_EXHAUSTED.load(Relaxed) {
        return next;
    }
    let index = USED.fetch_add(1, Relaxed) + 1;
    if index >= STUBS || !has_code(index) {
        if !IS_EXHAUSTED.swap(true, Relaxed) {
            aside(&mut || {
                say(
                    "a process can make no more return stubs, so calls from new places show no return",
                )
            });
        }
        return next;
    }
    // SAFETY: the index is this thread's alone, and within the pool.
    unsafe { data(place(index)).write(Data { caller, next, hook, chain }) };
    while TABLE[bucket % BUCKETS].compare_exchange(0, index, AcqRel, Acquire).is_err() {
        bucket += 1;
    }
    place(index) + START
}

/// The code of a page of stubs depends only on their places, so it is written all at once. It is
/// made elsewhere and moved in, so that threads which both do it never see it half done.
fn has_code(index: u32) -> bool {
    let (page, number) = (place(index) & !(PAGE - 1), (u64::from(index) * STRIDE / PAGE) as usize);
    let (word, bit) = (&WRITTEN[number / 64], 1 << (number % 64));
    if word.load(Acquire) & bit == 0 {
        // SAFETY: the draft is a new mapping, and it replaces a page of the pool.
        aside(&mut || unsafe {
            let Some(draft) = crate::files::map(0, PAGE, 0) else { return };
            for offset in (START..PAGE).step_by(STRIDE as usize) {
                let (stub, code) = (page + offset, draft.add(offset as usize));
                code.write(0xE8);
                code.add(1).cast::<u32>().write_unaligned(
                    (ichno_leave as *const () as u64).wrapping_sub(stub + 5) as u32,
                );
                code.add(5).cast::<[u8; 2]>().write([0xFF, 0x25]);
                code.add(7)
                    .cast::<u32>()
                    .write_unaligned((data(stub) as u64 + 8 - (stub + 11)) as u32);
            }
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            if libc::mprotect(draft.cast(), PAGE as usize, libc::PROT_READ | libc::PROT_EXEC) == 0
                && libc::mremap(draft.cast(), PAGE as usize, PAGE as usize, flags, page)
                    != libc::MAP_FAILED
            {
                word.fetch_or(bit, Release);
            }
        });
    }
    word.load(Acquire) & bit != 0
}
