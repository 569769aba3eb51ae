//! Resolves a symbol's name as the assembler did for one piece of code. Several source files may
//! each have a static variable of that name.

use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use crate::{Binary, ValueError};

/// A symbol's address, with the `STT_FILE` symbol that it follows if it is private to that file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Definition {
    address: u64,
    file: Option<usize>,
}

impl Binary {
    /// The address of what the code at `user` calls `name`, or `None` if no symbol has that name.
    pub(crate) fn symbol_seen_from(
        &self,
        user: u64,
        name: &str,
    ) -> Result<Option<u64>, ValueError> {
        let mut candidates = self.definitions(|symbol| symbol.name() == Ok(name));
        candidates.dedup_by_key(|candidate| candidate.address);
        if candidates.len() <= 1 {
            return Ok(candidates.first().map(|only| only.address).or_else(|| self.symbol(name)));
        }
        let chosen = self
            .choose_by_unit(user, name, &candidates)
            .or_else(|| self.choose_by_file_symbol(user, &candidates));
        let count = candidates.len();
        chosen.map(Some).ok_or_else(|| ValueError::AmbiguousSymbol { name: name.into(), count })
    }

    /// Takes the candidate that the compilation unit defines, or the global one that it declares.
    fn choose_by_unit(&self, user: u64, name: &str, candidates: &[Definition]) -> Option<u64> {
        let statics = self.dwarf()?.static_variables(user)?;
        let is_defined = |candidate: &Definition| statics.addresses.contains(&candidate.address);
        if candidates.iter().any(is_defined) {
            return only(candidates, is_defined);
        }
        let is_declared = statics.declared.iter().any(|declared| declared == name);
        only(candidates, |candidate| is_declared && candidate.file.is_none())
    }

    /// A symbol table groups each file's local symbols, so this serves code in a static function.
    fn choose_by_file_symbol(&self, user: u64, candidates: &[Definition]) -> Option<u64> {
        let entry = self.function_at(user)?.address;
        let functions = self
            .definitions(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() == entry);
        let mut files = functions.iter().filter_map(|function| function.file);
        let file = files.next()?;
        // The linker has folded identical functions of several files into one.
        if files.any(|other| other != file) {
            return None;
        }
        let is_own = |candidate: &Definition| candidate.file == Some(file);
        if candidates.iter().any(is_own) {
            return only(candidates, is_own);
        }
        only(candidates, |candidate| candidate.file.is_none())
    }

    /// The matching symbols of the full symbol table, in address order.
    fn definitions(&self, is_wanted: impl Fn(&object::Symbol<'_, '_>) -> bool) -> Vec<Definition> {
        let own = self.file();
        let holder = if own.symbol_table().is_some() { own } else { self.debug_file() };
        let mut found = Vec::new();
        let mut file = None;
        for symbol in holder.symbols() {
            if symbol.kind() == SymbolKind::File {
                // GNU ld puts the global symbols that it has made local after a file with no name.
                file = (symbol.name() != Ok("")).then_some(symbol.index().0);
            } else if symbol.section_index().is_some() && is_wanted(&symbol) {
                // Other linkers leave them marked as hidden.
                let is_hidden = matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. }
                    if st_other & 3 != elf::STV_DEFAULT);
                let file = file.filter(|_| symbol.is_local() && !is_hidden);
                found.push(Definition { address: symbol.address(), file });
            }
        }
        found.sort_unstable();
        found
    }
}

fn only(candidates: &[Definition], test: impl Fn(&Definition) -> bool) -> Option<u64> {
    let mut passing = candidates.iter().filter(|candidate| test(candidate));
    let first = passing.next()?;
    passing.next().is_none().then_some(first.address)
}
