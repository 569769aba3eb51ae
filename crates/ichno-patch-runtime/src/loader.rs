//! The dynamic loader's lists of files, as it keeps them for debuggers.

use std::ffi::{CStr, c_char, c_int};

const DEBUG: u64 = 21;
const CONSISTENT: c_int = 0;

/// The public start of `struct link_map`, in `<link.h>`.
#[repr(C)]
pub struct LinkMap {
    pub base: u64,
    name: *const c_char,
    pub dynamic: *const [u64; 2],
    next: *const LinkMap,
}

/// `struct r_debug_extended`. There is one for each namespace that `dlmopen` makes.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    files: *const LinkMap,
    hook: u64,
    state: c_int,
    loader_base: u64,
    /// Only from version 2 on.
    next: *const Rendezvous,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
}

impl LinkMap {
    /// Empty for the program.
    pub fn name(&self) -> &[u8] {
        // SAFETY: the loader names every file.
        unsafe { CStr::from_ptr(self.name).to_bytes() }
    }

    /// The value of an entry in the dynamic section.
    pub fn entry(&self, tag: u64) -> Option<u64> {
        // SAFETY: a file that the loader describes has this section, which ends in the tag 0.
        let entries = (0..).map(|index| unsafe { self.dynamic.add(index).read() });
        entries
            .take_while(|[own, _]| *own != 0)
            .find(|[own, _]| *own == tag)
            .map(|[_, value]| value)
    }

    /// The table that an entry points to. Whether the loader has added the base to it varies.
    pub fn table<T>(&self, tag: u64) -> *const T {
        let address = self.entry(tag).unwrap_or(0);
        (if address < self.base { self.base + address } else { address }) as *const T
    }
}

/// # Safety
/// The caller must hold the loader's lock, or be the only thread, while it uses the result.
unsafe fn namespaces() -> impl Iterator<Item = &'static Rendezvous> + Clone {
    // SAFETY: the loader keeps these lists, and the caller vouches that they do not change.
    unsafe {
        // A program that names `_r_debug` has a copy of it, which goes stale.
        let live = (*_r_debug.files).entry(DEBUG).filter(|&address| address != 0);
        let first = live.map_or(&raw const _r_debug, |address| address as *const Rendezvous);
        let has_list = (*first).version >= 2;
        std::iter::successors(
            Some(&*first),
            move |last| if has_list { last.next.as_ref() } else { None },
        )
    }
}

/// The files of every namespace.
///
/// # Safety
/// As for [`namespaces`].
pub unsafe fn link_maps() -> impl Iterator<Item = &'static LinkMap> + Clone {
    // SAFETY: the caller's promise is the same.
    unsafe {
        namespaces().flat_map(|namespace| {
            std::iter::successors(namespace.files.as_ref(), |last| last.next.as_ref())
        })
    }
}

/// Whether no file is half loaded or half unloaded.
///
/// # Safety
/// As for [`namespaces`].
pub unsafe fn is_consistent() -> bool {
    // SAFETY: the caller's promise is the same.
    unsafe { namespaces().all(|namespace| namespace.state == CONSISTENT) }
}

/// The function that the loader calls before and after each change.
pub fn hook() -> u64 {
    // SAFETY: the loader sets it once, before any other code runs.
    unsafe { _r_debug.hook }
}
