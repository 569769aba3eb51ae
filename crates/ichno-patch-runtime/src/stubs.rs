//! The stubs that calls return to where their own exits cannot tell: one for each return address
//! and function. A stub never changes, so `longjmp`, exceptions, fibers and `vfork` need no care.
//!
//! ```text
//! stub:  call ichno_leave       data:  the caller, for unwinders
//!        jmp [data.next]               next: the caller or, after a tail call, another stub
//! ```

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use ichno_capture::patch::{self, Hook};
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{SystemCall, allows};
use ichno_tracer::internal::map_private;

use crate::files::is_compiled_code;
use crate::native::{self, LARGEST_PAGE as PAGE};
use crate::unseen::{post_once, unseen};

/// Of the stubs, and again of their data. `hooks.S` knows these too.
pub const POOL_BYTES: u64 = patch::POOL_BYTES;
pub const STRIDE: u64 = patch::STUB_BYTES;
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The caller's runtime may look for its return address.
    GeneratedCaller,
    Exhausted,
}

unsafe extern "C" {
    static ichno_pool: u8;
    /// Open addressing. Each is 0, or a stub's index; the first stub is not used.
    #[link_name = "ichno_stub_table"]
    pub safe static TABLE: [AtomicU32; BUCKETS];
    fn ichno_leave();
}

static USED: AtomicU32 = AtomicU32::new(0);
/// By page of stubs: whether its code is written.
static IS_WRITTEN: [AtomicBool; (POOL_BYTES / PAGE) as usize] =
    [const { AtomicBool::new(false) }; _];
static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn place(index: u32) -> u64 {
    &raw const ichno_pool as u64 + u64::from(index) * STRIDE
}

/// Of the stub that `address` lies in.
#[inline(always)]
fn data(address: u64) -> *mut Data {
    ((address & !(STRIDE - 1)) + POOL_BYTES) as *mut Data
}

#[inline(always)]
pub fn is_stub(address: u64) -> bool {
    (place(0)..place(STUBS)).contains(&address)
}

/// The return address that the program itself put where this one is.
#[inline(always)]
pub fn caller(return_address: u64) -> u64 {
    // SAFETY: all of the pool's data can be read, and that of a stub in use never changes.
    if is_stub(return_address) { unsafe { (*data(return_address)).caller } } else { return_address }
}

/// What to return to instead of `next`, so that `hook` is taken on the way.
///
/// # Safety
/// `next` must be the return address of a call that is in progress.
#[inline(always)]
pub unsafe fn stub(next: u64, hook: &'static Hook) -> Result<u64, Refusal> {
    let mut bucket =
        ((next ^ (std::ptr::from_ref(hook) as u64) << 20).wrapping_mul(SCATTER) >> 40) as usize;
    loop {
        bucket %= BUCKETS;
        let index = TABLE[bucket].load(Acquire);
        if index == 0 {
            // SAFETY: the caller's promise is the same.
            return unsafe { add(next, hook, bucket) };
        }
        // SAFETY: a stub's data is written before it is in the table.
        let known = unsafe { &*data(place(index)) };
        if known.next == next && std::ptr::eq(known.hook, hook) {
            return Ok(place(index) + START);
        }
        bucket += 1;
    }
}

/// It takes no lock, which `fork` or a signal could leave held. Two threads may so make the same stub.
///
/// # Safety
/// As for [`stub`].
#[cold]
#[inline(never)]
unsafe fn add(next: u64, hook: &'static Hook, mut bucket: usize) -> Result<u64, Refusal> {
    // SAFETY: a return address in the pool is a stub's, and any other is in loaded code.
    let chain = unsafe {
        if is_stub(next) {
            (*data(next)).chain + 1
        } else if is_compiled_code(next.wrapping_sub(1)) {
            0
        } else {
            return Err(Refusal::GeneratedCaller);
        }
    };
    if chain == CHAIN || IS_EXHAUSTED.load(Relaxed) {
        return Err(Refusal::Exhausted);
    }
    let index = USED.fetch_add(1, Relaxed) + 1;
    if index >= STUBS || !has_code(index) {
        post_once(&IS_EXHAUSTED, Topic::TooManyStubs, STUBS.into());
        return Err(Refusal::Exhausted);
    }
    // SAFETY: the index is this thread's alone, and within the pool.
    unsafe { data(place(index)).write(Data { caller: caller(next), next, hook, chain }) };
    while TABLE[bucket % BUCKETS].compare_exchange(0, index, AcqRel, Acquire).is_err() {
        bucket += 1;
    }
    Ok(place(index) + START)
}

fn has_code(index: u32) -> bool {
    let is_written = &IS_WRITTEN[(u64::from(index) * STRIDE / PAGE) as usize];
    if !is_written.load(Acquire) && allows(SystemCall::Protect) && allows(SystemCall::Remap) {
        unseen(&mut || {
            if write_page(place(0) + ((u64::from(index) * STRIDE) & !(PAGE - 1))) {
                is_written.store(true, Release);
            }
        });
    }
    is_written.load(Acquire)
}

/// Makes the stubs' data and table writable, and writes the first page of stubs, while the system
/// calls for that are surely allowed.
///
/// # Safety
/// No stub may have been asked for yet.
pub unsafe fn prepare() {
    let start = data(place(0)).cast();
    let length = POOL_BYTES as usize + size_of_val(&TABLE);
    let mut flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
    if allows(SystemCall::MapStack) {
        // The kernel does not count a stack as data. This one has no room to grow.
        flags |= libc::MAP_GROWSDOWN;
    }
    // SAFETY: the range is the pool's, and holds only zeros so far.
    let mapped =
        unsafe { libc::mmap(start, length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if mapped == start {
        has_code(1);
    } else {
        post_once(&IS_EXHAUSTED, Topic::TooManyStubs, 0);
    }
}

/// The code of a page of stubs depends only on their places, so it is written all at once. It is
/// made elsewhere and moved in, so that threads which both do it never see it half done.
fn write_page(page: u64) -> bool {
    let Some(draft) = map_private(PAGE as usize) else { return false };
    // SAFETY: the draft is a new mapping, and it replaces a page of the pool.
    unsafe {
        for offset in (START..PAGE).step_by(STRIDE as usize) {
            let stub = page + offset;
            let next = &raw const (*data(stub)).next as u64;
            native::write_stub(
                draft.add(offset as usize),
                stub,
                ichno_leave as *const () as u64,
                next,
            );
        }
        native::publish(draft as u64..draft as u64 + PAGE);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        libc::mprotect(draft.cast(), PAGE as usize, libc::PROT_READ | libc::PROT_EXEC) == 0
            && libc::mremap(draft.cast(), PAGE as usize, PAGE as usize, flags, page)
                != libc::MAP_FAILED
    }
}
