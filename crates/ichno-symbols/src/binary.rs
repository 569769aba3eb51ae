//! An executable or shared library, and its functions.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Object, ObjectKind, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use crate::dwarf::Dwarf;
use crate::frames::Frames;
use crate::names::{Pattern, is_fragment, source_name};
use crate::{indirect, search};

pub struct Binary {
    pub path: PathBuf,
    /// It can be loaded anywhere, and its addresses are relative to that place.
    pub is_relocatable: bool,
    /// It has no symbols but those that it exports.
    pub is_stripped: bool,
    /// By address; of several names for one, the best comes first.
    pub functions: Vec<Function>,
    pub(crate) bytes: Vec<u8>,
    /// The separate debug file, if there is one.
    debug: Vec<u8>,
    /// The addresses that the file fills, with their offset in it.
    segments: Vec<(Range<u64>, u64)>,
    dwarf: OnceLock<Option<Dwarf>>,
    frames: OnceLock<Frames>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub address: u64,
    pub size: u64,
    pub symbol: String,
    /// The address is of code that chooses the real function when the program loads.
    pub is_indirect: bool,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, String> {
        let fail =
            |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", path.display());
        let bytes = std::fs::read(path).map_err(|error| fail(&error))?;
        let file = object::File::parse(&*bytes).map_err(|_| match bytes.starts_with(b"#!") {
            true => fail(&"it is a script, and no ELF file"),
            false => fail(&"it is no ELF file"),
        })?;
        let has_dwarf = file.section_by_name(".debug_info").is_some();
        let debug = (!has_dwarf).then(|| search::debug_file(path, &file)).flatten();
        let debug = debug.unwrap_or_default();
        let debug_file = object::File::parse(&*debug).ok();
        let more = debug_file.iter().flat_map(|debug| debug.symbols());
        let symbols = file.symbols().chain(more).chain(file.dynamic_symbols());
        let mut functions: Vec<_> = symbols
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.section_index().is_some())
            .filter_map(|symbol| {
                Some(Function {
                    address: symbol.address(),
                    size: symbol.size(),
                    // A full symbol table appends the version.
                    symbol: symbol.name().ok()?.split('@').next()?.to_owned(),
                    is_indirect: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. }
                        if st_info & 0xF == elf::STT_GNU_IFUNC),
                })
            })
            .collect();
        functions.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        functions.dedup_by(|a, b| a.rank() == b.rank());
        let segments = file.segments().map(|segment| {
            use object::ObjectSegment;
            let ((offset, size), address) = (segment.file_range(), segment.address());
            (address..address.saturating_add(size), offset)
        });
        let segments = segments.collect();
        let is_relocatable = file.kind() == ObjectKind::Dynamic;
        let is_stripped = file.symbol_table().is_none() && debug_file.is_none();
        Ok(Self {
            path: path.to_owned(),
            is_relocatable,
            is_stripped,
            segments,
            functions,
            bytes,
            debug,
            dwarf: OnceLock::new(),
            frames: OnceLock::new(),
        })
    }

    pub(crate) fn file(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).expect("it was parsed when it was opened")
    }

    /// The file that holds the debug information, if any does.
    pub(crate) fn debug_file(&self) -> object::File<'_> {
        object::File::parse(&*self.debug).unwrap_or_else(|_| self.file())
    }

    pub fn dwarf(&self) -> Option<&Dwarf> {
        self.dwarf.get_or_init(|| Dwarf::load(self)).as_ref()
    }

    pub(crate) fn frames(&self) -> &Frames {
        self.frames.get_or_init(|| Frames::load(self))
    }

    /// The function that `address` lies in.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let before = &self.functions[..self.functions.partition_point(|f| f.address <= address)];
        let start = before.last()?.address;
        let best = &before[before.partition_point(|f| f.address < start)];
        (address - start < best.size.max(1)).then_some(best)
    }

    /// The code around `address` that belongs together, even where it has no symbol.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let sized = self.function_at(address).filter(|function| function.size > 0);
        sized
            .map(|function| function.address..function.address.saturating_add(function.size))
            .or_else(|| self.frames().extent(address))
    }

    /// The functions that match, each once and with its source name. Those that stay
    /// [indirect](Function::is_indirect) cannot be probed.
    pub fn find(&self, pattern: &Pattern) -> Vec<(Function, String)> {
        let whole = self.functions.iter().filter(|function| !is_fragment(&function.symbol));
        let mut found: Vec<_> = whole
            .filter_map(|function| {
                let name = source_name(&function.symbol);
                (pattern.matches(&name) || pattern.matches(&function.symbol))
                    .then(|| (indirect::resolve(self, function), name))
            })
            .collect();
        found.sort_by_key(|(function, _)| function.address);
        found.dedup_by_key(|(function, _)| function.address);
        found
    }

    /// The address of a variable or function.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let (file, debug) = (self.file(), self.debug_file());
        let mut symbols = file.dynamic_symbols().chain(file.symbols()).chain(debug.symbols());
        symbols.find(|s| s.section_index().is_some() && s.name() == Ok(name)).map(|s| s.address())
    }

    pub fn offset(&self, address: u64) -> Option<u64> {
        let (range, offset) = self.segments.iter().find(|(range, _)| range.contains(&address))?;
        offset.checked_add(address - range.start)
    }

    pub fn address(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|(range, start)| {
            range.start.checked_add(offset.checked_sub(*start)?).filter(|at| range.contains(at))
        })
    }

    /// From the first address to the last that the file fills.
    pub fn span(&self) -> Range<u64> {
        let ranges = || self.segments.iter().map(|(range, _)| range);
        ranges().map(|r| r.start).min().unwrap_or(0)..ranges().map(|r| r.end).max().unwrap_or(0)
    }

    /// From `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let segment = self.segments.iter().find(|(range, _)| range.contains(&address));
        let bytes = segment.and_then(|(range, _)| {
            self.bytes.get(self.offset(address)? as usize..)?.get(..(range.end - address) as usize)
        });
        bytes.unwrap_or_default()
    }

    pub fn entry(&self) -> u64 {
        self.file().entry()
    }

    /// Whether this machine runs it, as a 64-bit program.
    pub fn is_native(&self) -> bool {
        use object::Architecture::{Aarch64, X86_64};
        let own = if ichno_capture::machine::IS_X86 { X86_64 } else { Aarch64 };
        ichno_capture::machine::IS_KNOWN && self.file().architecture() == own
    }

    pub fn is_go(&self) -> bool {
        let file = self.file();
        [".go.buildinfo", ".note.go.buildid"]
            .iter()
            .any(|name| file.section_by_name(name).is_some())
    }

    /// Whether it throws or catches exceptions or panics, or cleans up after them.
    pub fn unwinds(&self) -> bool {
        let file = self.file();
        let has = |name| file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
        // The C library has such tables too, for cancelled threads.
        let is_libc = has("gnu_get_libc_version").is_some_and(|symbol| symbol.is_definition());
        has("__cxa_throw").is_some()
            || (file.section_by_name(".gcc_except_table").is_some() && !is_libc)
    }

    /// Whether it is a program that no dynamic loader starts.
    pub fn is_static(&self) -> bool {
        let file = ElfFile64::<object::Endianness>::parse(&*self.bytes);
        let is_program = |file: ElfFile64<'_>| {
            let (endian, mut headers) = (file.endian(), file.elf_program_headers().iter());
            let entries = headers.find_map(|header| header.dynamic(endian, &*self.bytes).ok()?);
            entries.unwrap_or_default().iter().any(|entry| {
                entry.tag32(endian) == Some(elf::DT_FLAGS_1)
                    && entry.d_val(endian) & u64::from(elf::DF_1_PIE) != 0
            })
        };
        self.interpreter().is_none() && (!self.is_relocatable || file.is_ok_and(is_program))
    }

    /// The dynamic loader; a static program and most libraries name none.
    fn interpreter(&self) -> Option<PathBuf> {
        let file = ElfFile64::<object::Endianness>::parse(&*self.bytes).ok()?;
        let mut headers = file.elf_program_headers().iter();
        let name = headers.find_map(|h| h.interpreter(file.endian(), &*self.bytes).ok()?)?;
        Some(String::from_utf8_lossy(name).into_owned().into())
    }
}

impl Function {
    fn rank(&self) -> (u64, bool, usize, &str) {
        (self.address, self.symbol.starts_with("__"), self.symbol.len(), &self.symbol)
    }
}
