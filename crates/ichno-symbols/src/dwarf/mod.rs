//! Debug information: its units and their entries. Whatever is damaged counts as absent.

mod functions;
mod location;
mod object;
mod scope;
mod types;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ::object::{Object as _, ObjectSection};
use foldhash::HashMap;
pub use functions::{Instance, Line};
use gimli::{AttributeValue, DwAt, DwTag, NativeEndian, Reader as _, UnitOffset, constants as dw};
pub use object::Object;
pub use scope::{Scope, Variable};

use crate::{Binary, search};

type Reader = gimli::EndianArcSlice<NativeEndian>;
type Attribute = AttributeValue<Reader>;

/// References that are followed, from one entry. Damaged ones may form a circle.
const HOPS: usize = 32;

pub struct Dwarf {
    /// The file's own, then those that it shares with other files.
    sections: Vec<Arc<gimli::Dwarf<Reader>>>,
    /// By section and offset.
    units: Vec<Unit>,
    /// The code of each unit, by address.
    ranges: OnceLock<Vec<(Range<u64>, usize)>>,
    /// Types and global variables by name, without namespaces and with them.
    named: OnceLock<HashMap<String, Vec<Die>>>,
}

struct Unit {
    /// Index into the sections, and offset.
    start: (usize, usize),
    header: gimli::UnitHeader<Reader>,
    parsed: OnceLock<Option<gimli::Unit<Reader>>>,
    instances: OnceLock<functions::Instances>,
    lines: OnceLock<Vec<functions::Row>>,
}

/// A debugging information entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Die {
    unit: usize,
    offset: UnitOffset,
}

fn sections(file: &::object::File<'_>) -> Option<gimli::Dwarf<Reader>> {
    file.section_by_name(".debug_info")?;
    let load = |id: gimli::SectionId| {
        let bytes = file.section_by_name(id.name()).map(|section| section.uncompressed_data());
        bytes.transpose().map(|bytes| Reader::new(bytes.unwrap_or_default().into(), NativeEndian))
    };
    gimli::Dwarf::load(load).ok()
}

impl Dwarf {
    pub(crate) fn load(binary: &Binary) -> Option<Self> {
        let file = binary.debug_file();
        let mut own = sections(&file)?;
        let shared = search::shared_debug_file(&binary.path, &file);
        own.sup = shared.and_then(|b| sections(&::object::File::parse(&*b).ok()?)).map(Arc::new);
        let shared = own.sup.clone();
        let sections: Vec<_> = [Arc::new(own)].into_iter().chain(shared).collect();
        let mut units = Vec::new();
        for (index, section) in sections.iter().enumerate() {
            let mut headers = section.units();
            while let Ok(Some(header)) = headers.next() {
                let start = (index, header.offset().as_debug_info_offset()?.0);
                let (parsed, instances, lines) = Default::default();
                units.push(Unit { start, header, parsed, instances, lines });
            }
        }
        Some(Self { sections, units, ranges: OnceLock::new(), named: OnceLock::new() })
    }

    fn unit(&self, index: usize) -> Option<gimli::UnitRef<'_, Reader>> {
        let Unit { start, header, parsed, .. } = &self.units[index];
        let sections = &self.sections[start.0];
        let unit = parsed.get_or_init(|| sections.unit(header.clone()).ok()).as_ref()?;
        Some(unit.unit_ref(sections))
    }

    fn root(&self, unit: usize) -> Die {
        Die { unit, offset: UnitOffset(self.units[unit].header.header_size()) }
    }

    fn unit_at(&self, address: u64) -> Option<usize> {
        let ranges = self.ranges.get_or_init(|| {
            let of = |unit| self.ranges(self.root(unit)).into_iter().map(move |r| (r, unit));
            let mut all: Vec<_> = (0..self.units.len()).flat_map(of).collect();
            all.sort_by_key(|(range, _)| range.start);
            all
        });
        let before = &ranges[..ranges.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, unit)| unit)
    }

    fn entry(&self, die: Die) -> Option<gimli::DebuggingInformationEntry<'_, '_, Reader>> {
        self.unit(die.unit)?.unit.entry(die.offset).ok()
    }

    fn tag(&self, die: Die) -> DwTag {
        self.entry(die).map_or(dw::DW_TAG_null, |entry| entry.tag())
    }

    fn own(&self, die: Die, name: DwAt) -> Option<Attribute> {
        self.entry(die)?.attr_value(name).ok()?
    }

    /// From the entry, or the declaration that it completes; with the entry that has it.
    fn attribute(&self, die: Die, name: DwAt) -> Option<(Die, Attribute)> {
        let origin = |&die: &Die| {
            let value = self.own(die, dw::DW_AT_abstract_origin);
            self.follow(die, value.or_else(|| self.own(die, dw::DW_AT_specification))?)
        };
        let mut chain = std::iter::successors(Some(die), origin).take(HOPS);
        chain.find_map(|die| Some((die, self.own(die, name)?)))
    }

    fn follow(&self, from: Die, reference: Attribute) -> Option<Die> {
        let place = match reference {
            AttributeValue::UnitRef(offset) => return Some(Die { offset, ..from }),
            AttributeValue::DebugInfoRef(offset) => (self.units[from.unit].start.0, offset.0),
            AttributeValue::DebugInfoRefSup(offset) => (1, offset.0),
            _ => return None,
        };
        let unit = self.units.partition_point(|unit| unit.start <= place).checked_sub(1)?;
        let start = self.units[unit].start;
        (start.0 == place.0).then(|| Die { unit, offset: UnitOffset(place.1 - start.1) })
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
        let ranges = || self.unit(die.unit)?.die_ranges(&self.entry(die)?).ok();
        let mut ranges = ranges();
        let all = std::iter::from_fn(|| ranges.as_mut()?.next().ok()?);
        // The linker leaves the code that it dropped at address 0.
        all.filter(|range| range.begin > 0).map(|range| range.begin..range.end).collect()
    }

    /// The types and global variables called `name`.
    fn named(&self, name: &str) -> &[Die] {
        let all = self.named.get_or_init(|| {
            let mut all = HashMap::default();
            (0..self.units.len()).for_each(|unit| self.index(self.root(unit), "", 0, &mut all));
            all
        });
        all.get(name).map_or(&[], Vec::as_slice)
    }

    fn index(&self, parent: Die, path: &str, depth: usize, all: &mut HashMap<String, Vec<Die>>) {
        for die in self.children(parent) {
            let tag = self.tag(die);
            let is_named = matches!(tag, dw::DW_TAG_variable | dw::DW_TAG_typedef)
                || matches!(tag, dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type)
                || types::is_record(tag);
            if !is_named && tag != dw::DW_TAG_namespace {
                continue;
            }
            let name = self.name(die).unwrap_or_default();
            if tag == dw::DW_TAG_namespace && depth < HOPS {
                let inner = if name.is_empty() { path.into() } else { format!("{path}{name}::") };
                self.index(die, &inner, depth + 1, all);
            } else if self.own(die, dw::DW_AT_declaration).is_none() || !path.is_empty() {
                let full = (!path.is_empty()).then(|| format!("{path}{name}"));
                full.into_iter().chain([name]).for_each(|n| all.entry(n).or_default().push(die));
            }
        }
    }
}
