//! Locks a program's own memory, where `mlockall` has failed only because of ichno's.
//!
//! The kernel compares the limit with the size of every mapping, and ichno's are larger than the
//! usual limit although they are nearly all untouched.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use ichno_ring::sandbox::{SystemCall, allows};
use ichno_ring::sys::Descriptor;

const SHARED_MEMORY: &[u8] = b"/memfd:ichno";
/// The loader has this in the path of each library that ichno preloads.
const LIBRARY_FOLDER: &[u8] = b"/before-libasan.so/";

type Libraries = [Range<usize>; 8];

#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    addresses: Range<usize>,
    is_ichnos: bool,
    /// It is a thread's buffer.
    is_ring: bool,
}

/// Does the work of `MCL_CURRENT`. Returns `false`, with nothing locked, if the program's own
/// memory is past the limit too.
pub fn lock_program(flags: c_int) -> bool {
    let needed = [SystemCall::Open, SystemCall::ResourceLimit, SystemCall::Lock];
    if !needed.into_iter().all(allows) {
        return false;
    }
    let mut own_bytes = 0;
    let mut has_ichnos = false;
    each_mapping(|mapping| {
        has_ichnos |= mapping.is_ichnos;
        if !mapping.is_ichnos {
            own_bytes += mapping.addresses.len();
        }
    });
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    if !has_ichnos || own_bytes as u64 > limit.rlim_cur {
        return false;
    }
    let lock_flags = if flags & libc::MCL_ONFAULT == 0 { 0 } else { libc::MLOCK_ONFAULT };
    each_mapping(|Mapping { addresses, is_ichnos, is_ring }| {
        if is_ring && allows(SystemCall::Advise) {
            // A real-time thread must take no page fault in its buffer, even one that is not locked.
            // SAFETY: filling in pages changes no contents.
            unsafe {
                libc::madvise(addresses.start as _, addresses.len(), libc::MADV_POPULATE_WRITE)
            };
        }
        if !is_ichnos {
            // Like `mlockall`, this ignores pages that cannot be filled in, such as a stack's guard.
            // SAFETY: locking changes no contents.
            unsafe { libc::mlock2(addresses.start as _, addresses.len(), lock_flags) };
        }
    });
    true
}

/// Where ichno's libraries are, with their zeroed data, which has no name in `/proc`.
fn own_libraries() -> Libraries {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object, and passes on the pointer below.
        unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            let end =
                headers.iter().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
            if has(CStr::from_ptr(object.dlpi_name).to_bytes(), LIBRARY_FOLDER)
                && let Some(free) =
                    (*found.cast::<Libraries>()).iter_mut().find(|span| span.end == 0)
            {
                *free = object.dlpi_addr as usize
                    ..((object.dlpi_addr + end) as usize).next_multiple_of(page_bytes());
            }
        }
        0
    }
    let mut found = Libraries::default();
    // SAFETY: the callback gets a pointer to a local of the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

fn each_mapping(mut visit: impl FnMut(Mapping)) {
    let Some(maps) = Descriptor::open(c"/proc/self/maps", libc::O_RDONLY) else { return };
    let libraries = own_libraries();
    let mut buffer = [0; 512];
    let mut line = [0; 512];
    let mut length = 0;
    while let bytes @ [_, ..] = maps.read(&mut buffer) {
        for &byte in bytes {
            if byte != b'\n' {
                if let Some(cell) = line.get_mut(length) {
                    *cell = byte;
                    length += 1;
                }
            } else if let Some(mapping) = parse(&line[..std::mem::take(&mut length)], &libraries) {
                visit(mapping);
            }
        }
    }
}

fn has(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}

fn parse(line: &[u8], libraries: &[Range<usize>]) -> Option<Mapping> {
    let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
    let (start, end) = range.split_once('-')?;
    let mut addresses =
        usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let is_shared_memory = has(line, SHARED_MEMORY);
    let mut is_ichnos = is_shared_memory;
    match libraries.iter().find(|library| library.contains(&addresses.start)) {
        // The kernel has joined a library's zeroed data and the program's memory after it.
        Some(library) if library.end < addresses.end => addresses.start = library.end,
        Some(_) => is_ichnos = true,
        None => {}
    }
    // The control part begins the shared memory. Its first page can be a mapping by itself.
    let offset = str::from_utf8(line.split(|&byte| byte == b' ').nth(2)?).ok()?;
    let is_ring = is_shared_memory && usize::from_str_radix(offset, 16).ok()? > page_bytes();
    Some(Mapping { addresses, is_ichnos, is_ring })
}

fn page_bytes() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ichnos_libraries_and_shared_memory_are_told_from_the_programs() {
        let lines = [
            ("1000-3000 r-xp 00000000 fe:00 7 /usr/bin/app", 0x1000..0x3000, false),
            ("3000-4000 rw-p 00001000 fe:00 8 /tmp/libichno-patch.so", 0x3000..0x4000, true),
            ("4000-6000 rw-p 00000000 00:00 0 ", 0x4000..0x6000, true),
            ("6000-a000 rw-p 00000000 00:00 0 ", 0x9000..0xA000, false),
            ("a000-b000 rw-s 00000000 00:01 9 /memfd:ichno (deleted)", 0xA000..0xB000, true),
        ];
        for (line, addresses, is_ichnos) in lines {
            let mapping = super::parse(line.as_bytes(), &[0..0, 0x3000..0x9000]).unwrap();
            assert_eq!((mapping.addresses, mapping.is_ichnos), (addresses, is_ichnos), "{line}");
        }
    }

    #[test]
    fn a_ring_lies_past_the_second_page_of_the_shared_memory() {
        for (pages, is_ring) in [(0, false), (1, false), (2, true)] {
            let offset = pages * super::page_bytes();
            let line = format!("a000-b000 rw-s {offset:08x} 00:01 9 /memfd:ichno (deleted)");
            assert_eq!(super::parse(line.as_bytes(), &[]).unwrap().is_ring, is_ring);
        }
    }
}
