//! Points this library's calls at the C library itself, past whatever stands before it.
//!
//! A sanitizer stands before most of those functions, and crashes if one is called before it has
//! started. Other wrappers would take ichno's calls for the program's.

use std::ffi::{CStr, c_char};

use crate::loader::{LinkMap, link_maps};
use crate::native::SYMBOL_RELOCATIONS;

const RELOCATIONS: u64 = 7;
const RELOCATION_BYTES: u64 = 8;
const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const LINKED_RELOCATIONS: u64 = 23;
const LINKED_RELOCATION_BYTES: u64 = 2;
const GNU_HASH: u64 = 0x6FFF_FEF5;
const VERSIONS: u64 = 0x6FFF_FFF0;
const FUNCTION: u8 = 2;
const HIDDEN_VERSION: u16 = 0x8000;

unsafe extern "C" {
    static _DYNAMIC: [u64; 2];
}

/// It calls nothing but this library's own code.
///
/// # Safety
/// No other thread may run, and the library's relocated data must be writable.
pub unsafe fn bind_to_c_library() {
    // SAFETY: the loader has described every file, and has relocated this one.
    unsafe {
        let Some(own) = link_maps().find(|file| file.dynamic == &raw const _DYNAMIC) else {
            return;
        };
        let is_c_library = |file: &&LinkMap| {
            let name = file.name().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            name == b"libc.so.6" || name == b"libpthread.so.0"
        };
        let symbols = own.table::<libc::Elf64_Sym>(SYMBOLS);
        let strings = own.table::<c_char>(STRINGS);
        for (table, size) in
            [(RELOCATIONS, RELOCATION_BYTES), (LINKED_RELOCATIONS, LINKED_RELOCATION_BYTES)]
        {
            for index in 0..own.entry(size).unwrap_or(0) as usize / size_of::<libc::Elf64_Rela>() {
                let relocation = &*own.table::<libc::Elf64_Rela>(table).add(index);
                if !SYMBOL_RELOCATIONS.contains(&(relocation.r_info as u32)) {
                    continue;
                }
                let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
                let name = CStr::from_ptr(strings.add(symbol.st_name as usize));
                if let Some(address) =
                    link_maps().filter(is_c_library).find_map(|file| function(file, name))
                {
                    ((own.base + relocation.r_offset) as *mut u64).write(address);
                }
            }
        }
    }
}

/// The default version of a plain function that the file exports.
///
/// # Safety
/// The file must be loaded.
unsafe fn function(file: &LinkMap, name: &CStr) -> Option<u64> {
    let hash = name
        .to_bytes()
        .iter()
        .fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: this follows the GNU hash table as the loader does.
    unsafe {
        file.entry(GNU_HASH)?;
        let table = file.table::<u32>(GNU_HASH);
        let [bucket_count, first_symbol, filter_words] = table.cast::<[u32; 3]>().read();
        let buckets = table.add(4 + 2 * filter_words as usize);
        let chains = buckets.add(bucket_count as usize);
        let mut index = buckets.add((hash % bucket_count) as usize).read() as usize;
        while index >= first_symbol as usize {
            let symbol = &*file.table::<libc::Elf64_Sym>(SYMBOLS).add(index);
            let is_hidden = file.entry(VERSIONS).is_some()
                && file.table::<u16>(VERSIONS).add(index).read() & HIDDEN_VERSION != 0;
            if symbol.st_info & 0xF == FUNCTION
                && !is_hidden
                && CStr::from_ptr(file.table::<c_char>(STRINGS).add(symbol.st_name as usize))
                    == name
            {
                return Some(file.base + symbol.st_value);
            } else if chains.add(index - first_symbol as usize).read() & 1 != 0 {
                break;
            }
            index += 1;
        }
        None
    }
}
