//! Allocates past any wrapper of `malloc`, which would record our allocations as the program's.
#![cfg(all(feature = "embedded", target_env = "gnu", not(test)))]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

unsafe extern "C" {
    // Not `__libc_memalign`: sanitizers replace it, but not the `__libc_free` that goes with it.
    fn __libc_malloc(size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

struct Direct;

#[global_allocator]
static ALLOCATOR: Direct = Direct;

// SAFETY: these are the C library's own allocator.
unsafe impl GlobalAlloc for Direct {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        assert!(layout.align() <= align_of::<libc::max_align_t>());
        // SAFETY: it has no precondition.
        unsafe { __libc_malloc(layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { __libc_free(block) }
    }
}
