//! Allocates past any wrapper of `malloc`, which would record our allocations as the program's.
#![cfg(all(feature = "embedded", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

unsafe extern "C" {
    fn __libc_memalign(alignment: usize, size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

struct Direct;

#[global_allocator]
static ALLOCATOR: Direct = Direct;

// SAFETY: these are the C library's own allocator.
unsafe impl GlobalAlloc for Direct {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe { __libc_memalign(layout.align(), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { __libc_free(block) }
    }
}
