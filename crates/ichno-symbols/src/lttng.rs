//! What LTTng-UST tells of a file: its identity for a state dump, and the tracepoints that it defines.

use std::collections::HashMap;
use std::fs::File;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectKind, ObjectSection, ObjectSegment, ReadCache};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    /// From its first address in memory to its last.
    pub memory_bytes: u64,
    pub is_position_independent: bool,
    pub build_id: Option<Vec<u8>>,
    /// The name and the checksum of its separate debug file.
    pub debug_link: Option<(Vec<u8>, u32)>,
}

impl FileIdentity {
    /// `None` unless it is a 64-bit ELF file.
    pub fn read(file: &File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let span = crate::Layout::parse(&cache)?.span;
        let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        Some(Self {
            memory_bytes: span.end - span.start,
            is_position_independent: elf.kind() == ObjectKind::Dynamic,
            build_id: elf.build_id().ok().flatten().map(Vec::from),
            debug_link: elf.gnu_debuglink().ok().flatten().map(|(name, sum)| (name.into(), sum)),
        })
    }
}

/// Each is `provider:event`.
pub fn tracepoints(file: &File) -> Vec<String> {
    read_tracepoints(file).unwrap_or_default()
}

fn read_tracepoints(file: &File) -> Option<Vec<String>> {
    const WORD: u64 = 8;
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let pointers = elf.section_by_name("lttng_ust_tracepoints_ptrs")?;
    let strings = elf.section_by_name("lttng_ust_tracepoints_strings")?;
    // In a file that can be loaded anywhere, only the loader's relocations have the addresses.
    let symbols = elf.dynamic_symbol_table();
    let relocated: HashMap<_, _> = (elf.dynamic_relocations().into_iter().flatten())
        .map(|(place, relocation)| {
            let symbol = match relocation.target() {
                object::RelocationTarget::Symbol(index) => symbols
                    .as_ref()
                    .and_then(|table| object::ObjectSymbolTable::symbol_by_index(table, index).ok())
                    .map_or(0, |symbol| object::ObjectSymbol::address(&symbol)),
                _ => 0,
            };
            (place, symbol.wrapping_add_signed(relocation.addend()))
        })
        .collect();
    let word = |address: u64| {
        let stored =
            || elf.segments().find_map(|segment| segment.data_range(address, WORD).ok()?);
        relocated
            .get(&address)
            .copied()
            .or_else(|| Some(u64::from_ne_bytes(*stored()?.first_chunk()?)))
    };
    let text = |address: u64| {
        let rest = strings.data().ok()?.get(address.checked_sub(strings.address())? as usize..)?;
        Some(std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_string_lossy())
    };
    let name = |index: u64| {
        // A tracepoint begins with its size, its provider's name and its own.
        let tracepoint = word(pointers.address().checked_add(WORD * index)?)?;
        let [provider, event] =
            [1, 2].map(|member| text(word(tracepoint.checked_add(WORD * member)?)?));
        Some(format!("{}:{}", provider?, event?))
    };
    Some((0..pointers.data().ok()?.len() as u64 / WORD).filter_map(name).collect())
}
