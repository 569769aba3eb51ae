//! Whom a file calls: the entries of its linkage table, and each function's callees.

use object::{Object, ObjectSection};

use super::imports::Import;
use super::{Flow, flow, instructions, native, rest};
use crate::Binary;

impl Binary {
    /// If `address` is an entry of the procedure linkage table, the slot that holds its target.
    pub fn linked_slot(&self, address: u64) -> Option<u64> {
        // Finding the imports takes a while, and most addresses are those of named functions.
        self.function_at(address).is_none().then(|| self.imports().linked_slot(self, address))?
    }

    /// The entries of the procedure linkage table, each with the symbol that it leads to.
    pub fn linkage_entries(&self) -> Vec<(u64, String)> {
        let file = self.file();
        let mut entries = Vec::new();
        for section in
            [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| file.section_by_name(name))
        {
            let mut is_inside = false;
            for instruction in instructions(
                self,
                section.address()..section.address().saturating_add(section.size()),
            ) {
                let import =
                    self.linked_slot(instruction.ip()).and_then(|slot| self.imports().0.get(&slot));
                let name = match import.filter(|_| !is_inside) {
                    Some(Import::Runtime(name) | Import::Foreign(name)) => Some(name),
                    Some(Import::Own(address)) => {
                        self.function_at(*address).map(|function| &function.symbol)
                    }
                    _ => None,
                };
                entries.extend(name.map(|name| (instruction.ip(), name.clone())));
                is_inside = native::is_landing_mark(&instruction);
            }
        }
        entries
    }

    /// The addresses that the function at `address` calls directly.
    pub fn callees(&self, address: u64) -> Vec<u64> {
        let flows = rest(self, address).map(|instruction| flow(&instruction));
        flows.filter_map(|flow| if let Flow::Call(to) = flow { Some(to) } else { None }).collect()
    }
}
