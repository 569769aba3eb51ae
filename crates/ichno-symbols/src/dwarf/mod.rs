//! Debug information: its units and their entries. Whatever is damaged counts as absent.

mod format;
mod functions;
mod globals;
mod go;
mod location;
mod object;
mod scope;
mod types;
mod units;

use std::ops::Range;
use std::sync::OnceLock;

pub use format::Format;
pub use functions::{Instance, Line};
use gimli::{AttributeValue, DwAt, DwTag, NativeEndian, Reader as _, UnitOffset, constants as dw};
pub use object::Object;
pub use scope::{Scope, Variable};
use units::{Role, Units};

use crate::{Binary, MissingDebugInfo};

type Reader = gimli::EndianArcSlice<NativeEndian>;
type Attribute = AttributeValue<Reader>;

/// How many references are followed from one entry. Damaged ones may form a circle.
const HOPS: usize = 32;

pub struct Dwarf {
    units: Units,
    /// The code of each unit, in address order.
    ranges: OnceLock<Vec<(Range<u64>, usize)>>,
    names: OnceLock<globals::NameIndex>,
}

/// A debugging information entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Die {
    unit: usize,
    offset: UnitOffset,
}

impl Dwarf {
    pub(crate) fn load(binary: &Binary) -> Option<Self> {
        Some(Self { units: Units::load(binary)?, ranges: OnceLock::new(), names: OnceLock::new() })
    }

    fn unit(&self, index: usize) -> Option<gimli::UnitRef<'_, Reader>> {
        self.units.parsed(index)
    }

    /// The unit that has the line table for this one.
    fn line_unit(&self, index: usize) -> usize {
        match self.units.all[index].role {
            Role::Split { skeleton } => skeleton,
            _ => index,
        }
    }

    fn root(&self, unit: usize) -> Die {
        Die { unit, offset: UnitOffset(self.units.all[unit].header.header_size()) }
    }

    /// The unit that describes the code at `address`. It is a skeleton only if the rest is missing.
    fn unit_at(&self, address: u64) -> Option<usize> {
        let ranges = self.ranges.get_or_init(|| {
            let mut all = Vec::new();
            for (index, unit) in self.units.all.iter().enumerate() {
                let described = match unit.role {
                    Role::Split { .. } => continue,
                    Role::Skeleton(Ok(split)) => split,
                    _ => index,
                };
                all.extend(self.ranges(self.root(index)).into_iter().map(|code| (code, described)));
            }
            all.sort_by_key(|(range, _)| range.start);
            all
        });
        let before = &ranges[..ranges.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, unit)| unit)
    }

    /// Why the code at `address` is not described, if its `.dwo` file is the cause.
    pub fn missing_split_file(&self, address: u64) -> Option<&MissingDebugInfo> {
        match &self.units.all[self.unit_at(address)?].role {
            Role::Skeleton(Err(reason)) => Some(reason),
            _ => None,
        }
    }

    fn entry(&self, die: Die) -> Option<gimli::DebuggingInformationEntry<'_, '_, Reader>> {
        self.unit(die.unit)?.unit.entry(die.offset).ok()
    }

    fn tag(&self, die: Die) -> DwTag {
        self.entry(die).map_or(dw::DW_TAG_null, |entry| entry.tag())
    }

    /// An attribute of this very entry.
    fn own(&self, die: Die, name: DwAt) -> Option<Attribute> {
        self.entry(die)?.attr_value(name).ok()?
    }

    fn is_declaration(&self, die: Die) -> bool {
        self.own(die, dw::DW_AT_declaration).is_some()
    }

    /// Looks in the entry and in those that it completes, and also returns the one that has it.
    fn attribute(&self, die: Die, name: DwAt) -> Option<(Die, Attribute)> {
        let origin = |&die: &Die| {
            let links = [dw::DW_AT_abstract_origin, dw::DW_AT_specification, dw::DW_AT_signature];
            self.follow(die, links.into_iter().find_map(|link| self.own(die, link))?)
        };
        let mut chain = std::iter::successors(Some(die), origin).take(HOPS);
        chain.find_map(|die| Some((die, self.own(die, name)?)))
    }

    fn follow(&self, from: Die, reference: Attribute) -> Option<Die> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(Die { offset, ..from }),
            AttributeValue::DebugInfoRef(offset) => self.units.entry_beside(from.unit, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.units.supplementary_entry(offset),
            AttributeValue::DebugTypesRef(signature) => {
                self.units.signatures.get(&signature).copied()
            }
            _ => None,
        }
    }

    fn type_of(&self, die: Die) -> Option<Die> {
        let (die, value) = self.attribute(die, dw::DW_AT_type)?;
        self.follow(die, value)
    }

    fn number(&self, die: Die, name: DwAt) -> Option<u64> {
        self.attribute(die, name)?.1.udata_value()
    }

    fn text(&self, unit: usize, value: Attribute) -> Option<String> {
        Some(self.unit(unit)?.attr_string(value).ok()?.to_string_lossy().ok()?.into_owned())
    }

    fn name(&self, die: Die) -> Option<String> {
        let (die, value) = self.attribute(die, dw::DW_AT_name)?;
        self.text(die.unit, value)
    }

    fn linkage_name(&self, die: Die) -> Option<String> {
        let (die, value) = self.attribute(die, dw::DW_AT_linkage_name)?;
        self.text(die.unit, value)
    }

    fn children(&self, die: Die) -> Vec<Die> {
        let mut all = Vec::new();
        if let Some(unit) = self.unit(die.unit)
            && let Ok(mut tree) = unit.entries_tree(Some(die.offset))
            && let Ok(root) = tree.root()
        {
            let mut children = root.children();
            while let Ok(Some(child)) = children.next() {
                all.push(Die { offset: child.entry().offset(), ..die });
            }
        }
        all
    }

    fn ranges(&self, die: Die) -> Vec<Range<u64>> {
        // gimli adds a size to its address without a check.
        if let Some(AttributeValue::Udata(size)) = self.own(die, dw::DW_AT_high_pc)
            && let Some(AttributeValue::Addr(start)) = self.own(die, dw::DW_AT_low_pc)
            && start.checked_add(size).is_none()
        {
            return Vec::new();
        }
        let ranges = || self.unit(die.unit)?.die_ranges(&self.entry(die)?).ok();
        let mut ranges = ranges();
        let all = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
        // The linker leaves the code that it dropped at address 0.
        all.filter(|range| range.begin > 0).map(|range| range.begin..range.end).collect()
    }
}
