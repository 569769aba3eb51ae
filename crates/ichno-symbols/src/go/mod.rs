//! What a Go program says of itself, even when it is stripped: its functions and their conventions.

pub(crate) mod abi;
mod pclntab;

use foldhash::HashMap;
use ichno_capture::machine::{self, Convention};
use object::{Object, ObjectSection};

use crate::{Binary, Function, ValueError};

/// The linker appends this to the symbol of a function that takes its arguments on the stack.
const STACK_SUFFIX: &str = ".abi0";
/// The first release, as the N of 1.N, that passes arguments in registers on this machine.
const REGISTERS_SINCE: u32 = if machine::IS_X86 { 17 } else { 18 };
/// Only in these packages may assembly take its arguments in registers.
const RUNTIME_PACKAGES: [&str; 5] = ["runtime.", "runtime/", "internal/", "reflect.", "syscall."];

pub(crate) struct GoProgram {
    /// The N of Go 1.N. A stripped program may only tell the oldest release that it can be from.
    pub release: u32,
    is_release_exact: bool,
    /// In address order.
    functions: Vec<pclntab::Entry>,
    /// How many functions that are not assembly have each name. Empty if there is a symbol table.
    compiled_names: HashMap<String, usize>,
    has_symbols: bool,
}

impl GoProgram {
    pub fn read(binary: &Binary) -> Option<Self> {
        if !binary.is_go() {
            return None;
        }
        let table = pclntab::read(binary)?;
        let release = release(binary);
        let has_symbols = binary.symbol("runtime.text").is_some();
        let mut compiled_names = HashMap::default();
        if !has_symbols {
            for function in table.functions.iter().filter(|function| !function.is_assembly) {
                *compiled_names.entry(function.name.clone()).or_default() += 1;
            }
        }
        Some(Self {
            release: release.unwrap_or(table.oldest_release),
            is_release_exact: release.is_some(),
            functions: table.functions,
            compiled_names,
            has_symbols,
        })
    }

    /// The functions that the symbol table would have named, if the program has none.
    pub fn stripped_functions(&self) -> impl Iterator<Item = Function> {
        self.functions.iter().filter(|_| !self.has_symbols).map(|function| Function {
            address: function.code.start,
            size: function.code.end - function.code.start,
            symbol: function.name.clone(),
            is_indirect: false,
        })
    }

    fn function_at(&self, address: u64) -> Option<&pclntab::Entry> {
        let count = self.functions.partition_point(|function| function.code.start <= address);
        self.functions[..count].last().filter(|function| function.code.contains(&address))
    }

    /// The size of the stack area for the function's arguments, its results and their spill slots.
    pub fn argument_bytes(&self, address: u64) -> Option<u64> {
        self.function_at(address)?.argument_bytes
    }

    /// `None` if only the missing symbol table could tell.
    fn convention(&self, function: &pclntab::Entry, symbol: &str) -> Option<Convention> {
        if self.release < REGISTERS_SINCE {
            // Go 1.16 and 1.17 write the same table.
            let may_be_newer = !self.is_release_exact && self.release + 1 == REGISTERS_SINCE;
            return (!may_be_newer).then_some(Convention::GoStack);
        }
        let name = &function.name;
        if self.has_symbols {
            let is_stack = symbol.ends_with(STACK_SUFFIX);
            return Some(if is_stack { Convention::GoStack } else { Convention::GoRegisters });
        }
        if function.is_assembly {
            let may_use_registers = RUNTIME_PACKAGES.iter().any(|stem| name.starts_with(stem));
            return (!may_use_registers).then_some(Convention::GoStack);
        }
        // A wrapper that converts between the conventions has the name of the function that it
        // wraps. Instances of a generic function also share a name, but never have such a wrapper.
        let has_wrapper = self.compiled_names.get(name) > Some(&1) && !name.contains('[');
        (!has_wrapper).then_some(Convention::GoRegisters)
    }
}

impl Binary {
    /// How the function at `address` takes its arguments. A Go program's C functions follow C.
    pub fn convention(&self, address: u64) -> Result<Convention, ValueError> {
        let Some(go) = self.go() else {
            // Without the table, Go's functions cannot be told from C's.
            return if self.is_go() {
                Err(ValueError::GoConventionUnknown)
            } else {
                Ok(Convention::C)
            };
        };
        // Go's own linker also lists C functions, whose names have no package.
        let is_go = |function: &&pclntab::Entry| crate::source_name(&function.name).contains('.');
        let Some(function) = go.function_at(address).filter(is_go) else {
            return Ok(Convention::C);
        };
        let symbol = self.function_at(address).map_or("", |function| &function.symbol);
        go.convention(function, symbol).ok_or(ValueError::GoConventionUnknown)
    }
}

/// Reads the N of `go1.N` from the build information.
fn release(binary: &Binary) -> Option<u32> {
    const FLAGS: usize = 15;
    const HAS_INLINE_STRINGS: u8 = 2;
    let section = binary.file().section_by_name(".go.buildinfo")?.address();
    let info = binary.bytes_at(section);
    let version = if info.get(FLAGS)? & HAS_INLINE_STRINGS != 0 {
        // The length is a varint, which takes one byte for any version's name.
        let (length, text) = info.get(32..)?.split_first()?;
        text.get(..usize::from(*length))?
    } else {
        let header = binary.pointer_at(section.checked_add(16)?)?;
        let length = binary.pointer_at(header.checked_add(8)?)?;
        binary.bytes_at(binary.pointer_at(header)?).get(..length as usize)?
    };
    let (_, rest) = str::from_utf8(version).ok()?.split_once("go1.")?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
