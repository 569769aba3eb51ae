//! An executable or shared library, and its functions.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{
    Endianness, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, RelocationFlags,
    SymbolFlags, SymbolKind, elf,
};

use crate::code::{Imports, throws_from_signal_handler};
use crate::debug_files::{DebugFile, DebugSearch, embedded_symbols};
use crate::dwarf::Dwarf;
use crate::frames::Frames;
use crate::go::GoProgram;
use crate::layout::Layout;
use crate::names::{Pattern, is_fragment, source_name};
use crate::{Error, MissingDebugInfo, indirect};

pub struct Binary {
    pub path: PathBuf,
    /// It can be loaded anywhere, and its addresses are relative to that place.
    pub is_relocatable: bool,
    /// It names no functions but those that it exports.
    pub is_stripped: bool,
    /// In address order. Where a function has several names, the best comes first.
    pub functions: Vec<Function>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) debug_search: DebugSearch,
    /// The separate debug file, or else the symbols in `.gnu_debugdata`.
    debug: Option<DebugFile>,
    /// The addresses that the file fills, with their offset in it.
    segments: Vec<(Range<u64>, u64)>,
    go: Option<GoProgram>,
    dwarf: OnceLock<Option<Dwarf>>,
    frames: OnceLock<Frames>,
    imports: OnceLock<Imports>,
    throws_at_faults: OnceLock<bool>,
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
    pub fn open(path: &Path) -> Result<Self, Error> {
        let bytes =
            std::fs::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })?;
        Self::parse(path, bytes, Path::new("/"))
    }

    /// Takes the content of a file that a process knows as `path`. Separate debug files are looked
    /// for under that process's `root`, such as `/proc/PID/root`, and then under `/`.
    pub fn parse(path: &Path, bytes: Vec<u8>, root: &Path) -> Result<Self, Error> {
        Self::parse_with(path, bytes, Some(root))
    }

    /// Looks for no separate debug file, which is much quicker where exported names are enough.
    pub fn parse_alone(path: &Path, bytes: Vec<u8>) -> Result<Self, Error> {
        Self::parse_with(path, bytes, None)
    }

    fn parse_with(path: &Path, bytes: Vec<u8>, root: Option<&Path>) -> Result<Self, Error> {
        let path = path.to_owned();
        let file = match object::File::parse(&*bytes) {
            Ok(file) => file,
            Err(_) if bytes.starts_with(b"#!") => return Err(Error::Script { path }),
            Err(_) => return Err(Error::NotElf { path }),
        };
        let debug_search = DebugSearch::new(&path, root.unwrap_or(Path::new("/")));
        let debug = root.and_then(|_| find_debug_file(&file, &debug_search));
        let debug_file = debug.as_ref().and_then(|debug| object::File::parse(&*debug.bytes).ok());
        let mut binary = Self {
            path,
            is_relocatable: file.kind() == ObjectKind::Dynamic,
            is_stripped: file.symbol_table().is_none() && debug_file.is_none(),
            segments: filled_ranges(&file),
            functions: function_symbols(&file, debug_file.as_ref()),
            bytes,
            debug_search,
            debug,
            go: None,
            dwarf: OnceLock::new(),
            frames: OnceLock::new(),
            imports: OnceLock::new(),
            throws_at_faults: OnceLock::new(),
        };
        binary.go = GoProgram::read(&binary);
        if let Some(go) = &binary.go {
            binary.functions.extend(go.stripped_functions());
            binary.is_stripped = false;
        }
        binary.functions.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        binary.functions.dedup_by(|a, b| a.rank() == b.rank());
        Ok(binary)
    }

    /// The bytes of the whole file.
    pub fn content(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn file(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).expect("it was parsed when it was opened")
    }

    /// The file that holds the debug information, if any does.
    pub(crate) fn debug_file(&self) -> object::File<'_> {
        let debug = self.debug.as_ref().and_then(|debug| object::File::parse(&*debug.bytes).ok());
        debug.unwrap_or_else(|| self.file())
    }

    /// The name of [`debug_file`](Self::debug_file).
    pub(crate) fn debug_path(&self) -> &Path {
        self.debug.as_ref().map_or(self.debug_search.binary(), |debug| &debug.path)
    }

    pub(crate) fn go(&self) -> Option<&GoProgram> {
        self.go.as_ref()
    }

    /// Says why no debug information describes the function at `address`, given that none does.
    pub fn missing_debug_info(&self, address: u64) -> MissingDebugInfo {
        let Some(dwarf) = self.dwarf() else {
            return MissingDebugInfo::File { path: self.path.clone() };
        };
        let split = dwarf.missing_split_file(address).cloned();
        split
            .unwrap_or_else(|| MissingDebugInfo::Function { function: self.function_name(address) })
    }

    /// The source name of the function at `address`, or else that address.
    pub(crate) fn function_name(&self, address: u64) -> String {
        let function = self.function_at(address);
        function.map_or_else(|| format!("{address:#x}"), |function| source_name(&function.symbol))
    }

    pub fn dwarf(&self) -> Option<&Dwarf> {
        self.dwarf.get_or_init(|| Dwarf::load(self)).as_ref()
    }

    pub(crate) fn frames(&self) -> &Frames {
        self.frames.get_or_init(|| Frames::load(self))
    }

    pub(crate) fn imports(&self) -> &Imports {
        self.imports.get_or_init(|| Imports::new(self))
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

    /// The address of the first variable or function that has this symbol.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let file = self.file();
        let debug = self.debug_file();
        let mut symbols = file.dynamic_symbols().chain(file.symbols()).chain(debug.symbols());
        symbols.find(|s| s.section_index().is_some() && s.name() == Ok(name)).map(|s| s.address())
    }

    /// The offset in the file of what is loaded at `address`.
    pub fn offset(&self, address: u64) -> Option<u64> {
        let (range, offset) = self.segments.iter().find(|(range, _)| range.contains(&address))?;
        offset.checked_add(address - range.start)
    }

    /// The address at which the file's byte at `offset` is loaded.
    pub fn address(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|(range, start)| {
            range.start.checked_add(offset.checked_sub(*start)?).filter(|at| range.contains(at))
        })
    }

    /// The addresses from the first to the last that the file fills.
    pub fn span(&self) -> Range<u64> {
        let ranges = || self.segments.iter().map(|(range, _)| range);
        ranges().map(|r| r.start).min().unwrap_or(0)..ranges().map(|r| r.end).max().unwrap_or(0)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let segment = self.segments.iter().find(|(range, _)| range.contains(&address));
        let bytes = segment.and_then(|(range, _)| {
            self.bytes.get(self.offset(address)? as usize..)?.get(..(range.end - address) as usize)
        });
        bytes.unwrap_or_default()
    }

    /// The pointer that the loader leaves at `address`, as an address in the file.
    pub(crate) fn pointer_at(&self, address: u64) -> Option<u64> {
        let stored = u64::from_ne_bytes(*self.bytes_at(address).first_chunk()?);
        if stored != 0 {
            return Some(stored);
        }
        // Some linkers write the pointer only into its relocation.
        let file = self.file();
        let relocation =
            file.dynamic_relocations().into_iter().flatten().find(|(at, relocation)| {
                let flags = relocation.flags();
                *at == address
                    && matches!(flags, RelocationFlags::Elf { r_type }
                    if r_type == elf::R_X86_64_RELATIVE || r_type == elf::R_AARCH64_RELATIVE)
            });
        Some(relocation.map_or(0, |(_, relocation)| relocation.addend() as u64))
    }

    /// The addresses of each segment that the loader makes executable and not writable.
    pub fn read_only_code(&self) -> Vec<Range<u64>> {
        Layout::parse(self.content()).map(|layout| layout.read_only_code).unwrap_or_default()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.file().build_id().ok()?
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

    /// Whether one of its signal handlers throws, so that an exception can begin at any fault.
    pub fn throws_at_faults(&self) -> bool {
        *self.throws_at_faults.get_or_init(|| throws_from_signal_handler(self))
    }

    /// Whether it is a program that no dynamic loader starts.
    pub fn is_static(&self) -> bool {
        let is_pie = |flags: u64| flags & u64::from(elf::DF_1_PIE) != 0;
        let is_program = !self.is_relocatable || self.dynamic_values(elf::DT_FLAGS_1).any(is_pie);
        is_program && self.interpreter().is_none()
    }

    /// The dynamic loader. A static program and most libraries name none.
    pub fn interpreter(&self) -> Option<PathBuf> {
        let file = ElfFile64::<Endianness>::parse(&*self.bytes).ok()?;
        let mut headers = file.elf_program_headers().iter();
        let name =
            headers.find_map(|header| header.interpreter(file.endian(), file.data()).ok()?)?;
        Some(OsStr::from_bytes(name).into())
    }

    /// The libraries that it asks the loader for (`DT_NEEDED`), in order.
    pub fn needed_libraries(&self) -> Vec<String> {
        let table = self.dynamic_values(elf::DT_STRTAB).next();
        let strings = table.map(|address| self.bytes_at(address)).unwrap_or_default();
        let name = |offset: u64| {
            let name = CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?;
            Some(name.to_string_lossy().into_owned())
        };
        self.dynamic_values(elf::DT_NEEDED).filter_map(name).collect()
    }

    /// The values that have this tag in the dynamic segment, which even a file with no sections has.
    fn dynamic_values(&self, tag: u32) -> impl Iterator<Item = u64> {
        let file = ElfFile64::<Endianness>::parse(&*self.bytes);
        file.into_iter().flat_map(move |file| {
            let endian = file.endian();
            let mut headers = file.elf_program_headers().iter();
            let entries = headers.find_map(|header| header.dynamic(endian, file.data()).ok()?);
            let entries = entries.unwrap_or_default().iter();
            entries
                .take_while(move |entry| entry.tag32(endian) != Some(elf::DT_NULL))
                .filter(move |entry| entry.tag32(endian) == Some(tag))
                .map(move |entry| entry.d_val(endian))
        })
    }
}

/// The addresses that the file fills, with their offset in it. A kernel module has only sections.
fn filled_ranges(file: &object::File<'_>) -> Vec<(Range<u64>, u64)> {
    let range = |address: u64, (offset, size)| (address..address.saturating_add(size), offset);
    if file.kind() == ObjectKind::Relocatable {
        let loaded = file.sections().filter(|section| section.address() != 0);
        return loaded.filter_map(|own| Some(range(own.address(), own.file_range()?))).collect();
    }
    file.segments().map(|segment| range(segment.address(), segment.file_range())).collect()
}

fn find_debug_file(file: &object::File<'_>, search: &DebugSearch) -> Option<DebugFile> {
    if file.section_by_name(".debug_info").is_some() {
        return None;
    }
    let embedded =
        || Some(DebugFile { path: search.binary().to_owned(), bytes: embedded_symbols(file)? });
    search.separate_file(file).or_else(embedded)
}

fn function_symbols(file: &object::File<'_>, debug: Option<&object::File<'_>>) -> Vec<Function> {
    let function = |symbol: object::Symbol<'_, '_>| {
        if symbol.kind() != SymbolKind::Text || symbol.section_index().is_none() {
            return None;
        }
        Some(Function {
            address: symbol.address(),
            size: symbol.size(),
            // A full symbol table appends the version.
            symbol: symbol.name().ok()?.split('@').next()?.to_owned(),
            is_indirect: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. }
                if st_info & 0xF == elf::STT_GNU_IFUNC),
        })
    };
    let own = file.symbols().chain(file.dynamic_symbols()).filter_map(function);
    own.chain(debug.into_iter().flat_map(|debug| debug.symbols()).filter_map(function)).collect()
}

impl Function {
    /// Orders functions by address, and a function's public and shorter names first.
    fn rank(&self) -> (u64, bool, usize, &str) {
        (self.address, self.symbol.starts_with("__"), self.symbol.len(), &self.symbol)
    }
}
