//! The functions that a file calls by way of the dynamic loader.

use foldhash::HashMap;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};

use super::{Instruction, native, target};
use crate::Binary;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Import {
    /// The file defines it too, at this address.
    Own(u64),
    /// It is chosen for the processor, as `memcpy` is, and is the file's own.
    Indirect,
    /// A function of the C or C++ runtime.
    Runtime(String),
    Foreign(String),
}

/// By the address of the slot that the loader fills in.
pub(crate) struct Imports(pub(super) HashMap<u64, Import>);

impl Imports {
    pub fn new(binary: &Binary) -> Self {
        const RUNTIMES: [&[u8]; 5] =
            [b"libc.so", b"libm.so", b"libpthread.so", b"libdl.so", b"libstdc++.so"];
        let file = binary.file();
        let imported = file.imports().unwrap_or_default();
        let libraries: HashMap<_, _> =
            imported.iter().map(|import| (import.name(), import.library())).collect();
        let symbols = file.dynamic_symbol_table();
        let mut all = HashMap::default();
        for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            if r_type == native::INDIRECT_RELOCATION {
                all.insert(slot, Import::Indirect);
            }
            // Any other relocation fills a variable, which the program can change.
            if !native::IMPORT_RELOCATIONS.contains(&r_type) {
                continue;
            }
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let Some(symbol) = symbols.as_ref().and_then(|table| table.symbol_by_index(index).ok())
            else {
                continue;
            };
            let name = symbol.name().unwrap_or_default();
            let library = libraries.get(name.as_bytes()).copied().unwrap_or_default();
            let import = if symbol.section_index().is_some() {
                let is_indirect =
                    binary.function_at(symbol.address()).is_some_and(|own| own.is_indirect);
                if is_indirect { Import::Indirect } else { Import::Own(symbol.address()) }
            } else if RUNTIMES.iter().any(|runtime| library.starts_with(runtime)) {
                Import::Runtime(name.to_owned())
            } else {
                Import::Foreign(name.to_owned())
            };
            all.insert(slot, import);
        }
        Self(all)
    }

    /// Whether it is the call that `-pg` puts in each prologue, which keeps the arguments' registers.
    pub fn is_profiling_call(&self, binary: &Binary, call: &Instruction) -> bool {
        let slot = match target(call) {
            Some(address) => self.linked_slot(binary, address),
            None => native::named_slot(call),
        };
        let name = match slot.and_then(|slot| self.0.get(&slot)) {
            Some(Import::Runtime(name) | Import::Foreign(name)) => Some(name),
            _ => target(call)
                .and_then(|address| binary.function_at(address))
                .map(|function| &function.symbol),
        };
        name.is_some_and(|name| ["__fentry__", "mcount", "_mcount"].contains(&&**name))
    }

    /// If `address` is an entry of the procedure linkage table, the slot that holds its target.
    pub fn linked_slot(&self, binary: &Binary, address: u64) -> Option<u64> {
        // A function of the file may consist of such a jump too, but has a name.
        if binary.function_at(address).is_some_and(|function| function.address == address) {
            return None;
        }
        native::linked_slot(binary, address).filter(|slot| self.0.contains_key(slot))
    }
}
