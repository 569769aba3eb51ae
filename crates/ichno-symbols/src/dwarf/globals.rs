//! Finds types and global variables, by name or by compilation unit.

use foldhash::HashMap;
use gimli::{Operation, constants as dw};

use super::types::is_record;
use super::{Die, Dwarf, HOPS};

/// Entries by their names, both without their namespaces and with them.
pub(super) type NameIndex = HashMap<String, Vec<Die>>;

/// The variables of one compilation unit that live as long as the program.
#[derive(Default)]
pub(crate) struct StaticVariables {
    /// The addresses of those that it defines, also within functions.
    pub addresses: Vec<u64>,
    /// The symbols of those that it only declares.
    pub declared: Vec<String>,
}

impl Dwarf {
    /// The entries that define a type or a global variable called `name`.
    pub(super) fn definitions(&self, name: &str) -> impl Iterator<Item = Die> {
        // C++ may declare one in its namespace and define it outside, where only its last name is.
        let declared = self.named(name);
        let outside = self.named(name.rsplit("::").next().unwrap_or(name)).iter().filter(|&&die| {
            let origin = self.own(die, dw::DW_AT_specification).and_then(|to| self.follow(die, to));
            origin.is_some_and(|origin| declared.contains(&origin))
        });
        declared.iter().chain(outside).copied().filter(|&die| !self.is_declaration(die))
    }

    fn named(&self, name: &str) -> &[Die] {
        let index = self.names.get_or_init(|| {
            let mut index = NameIndex::default();
            for unit in 0..self.units.all.len() {
                self.add_names(self.root(unit), "", 0, &mut index);
            }
            index
        });
        index.get(name).map_or(&[], Vec::as_slice)
    }

    /// `path` holds the namespaces around `parent`, each followed by `::`.
    fn add_names(&self, parent: Die, path: &str, depth: usize, index: &mut NameIndex) {
        for die in self.children(parent) {
            let tag = self.tag(die);
            let is_indexed = matches!(tag, dw::DW_TAG_variable | dw::DW_TAG_typedef)
                || matches!(tag, dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type)
                || is_record(tag);
            if tag == dw::DW_TAG_namespace && depth < HOPS {
                let inner =
                    self.name(die).map_or(path.to_owned(), |name| format!("{path}{name}::"));
                self.add_names(die, &inner, depth + 1, index);
            } else if is_indexed && (!path.is_empty() || !self.is_declaration(die)) {
                let Some(name) = self.name(die) else { continue };
                if !path.is_empty() {
                    index.entry(format!("{path}{name}")).or_default().push(die);
                }
                index.entry(name).or_default().push(die);
            }
        }
    }

    /// The static variables of the unit whose code holds `address`.
    pub(crate) fn static_variables(&self, address: u64) -> Option<StaticVariables> {
        let index = self.unit_at(address)?;
        let unit = self.unit(index)?;
        let mut found = StaticVariables::default();
        let mut entries = unit.entries();
        while let Ok(Some((_, entry))) = entries.next_dfs() {
            if entry.tag() != dw::DW_TAG_variable {
                continue;
            }
            let die = Die { unit: index, offset: entry.offset() };
            if self.is_declaration(die) {
                found.declared.extend(self.linkage_name(die).or_else(|| self.name(die)));
            } else {
                found.addresses.extend(self.fixed_address(die));
            }
        }
        Some(found)
    }

    fn fixed_address(&self, variable: Die) -> Option<u64> {
        let unit = self.unit(variable.unit)?;
        let expression = self.own(variable, dw::DW_AT_location)?.exprloc_value()?;
        let mut operations = expression.operations(unit.encoding());
        let address = match operations.next().ok()?? {
            Operation::Address { address } => address,
            Operation::AddressIndex { index } => unit.address(index).ok()?,
            _ => return None,
        };
        // With more operations, the address may be the value of a pointer to another unit's variable.
        operations.next().ok()?.is_none().then_some(address)
    }
}
