//! Buffers that a thread uses again. Freed to the allocator, they would go back to the kernel, and
//! each read would pay for fresh pages.

use std::cell::RefCell;
use std::thread::LocalKey;

const KEPT: usize = 8;
const LARGEST_BYTES: usize = 256 << 10;

pub(crate) type Pool<T> = RefCell<Vec<Vec<T>>>;

/// An empty vector whose capacity is `capacity`.
pub(crate) fn take<T>(pool: &'static LocalKey<Pool<T>>, capacity: usize) -> Vec<T> {
    let spare = pool.with_borrow_mut(|spare| {
        let index = spare.iter().rposition(|buffer| buffer.capacity() == capacity)?;
        Some(spare.remove(index))
    });
    spare.unwrap_or_else(|| Vec::with_capacity(capacity))
}

pub(crate) fn give<T>(pool: &'static LocalKey<Pool<T>>, buffer: &mut Vec<T>) {
    if !(1..=LARGEST_BYTES).contains(&(buffer.capacity() * size_of::<T>())) {
        return;
    }
    buffer.clear();
    // The pool is gone while its thread exits.
    let _ = pool.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() == KEPT {
            spare.remove(0);
        }
        spare.push(std::mem::take(buffer));
    });
}
