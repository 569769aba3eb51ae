//! Gathers the units of a binary: its own, those that `dwz` shares, and those that were split off.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use gimli::{DebugTypeSignature, NativeEndian, SectionId, UnitSectionOffset, UnitType};
use object::{Object, ObjectSection};

use super::functions::{Instances, Row};
use super::{Die, Reader};
use crate::debug_files::DebugSearch;
use crate::{Binary, MissingDebugInfo};

type Sections = gimli::Dwarf<Reader>;
type Package = gimli::DwarfPackage<Reader>;

/// The index of the sections that `dwz` shares between files, if there are any.
const SUPPLEMENTARY: usize = 1;

#[derive(Default)]
pub(super) struct Units {
    /// The file's own, then the supplementary file's, then those of each split unit.
    sections: Vec<Arc<Sections>>,
    /// In the order of their `start`.
    pub all: Vec<Unit>,
    /// The type that each type unit defines.
    pub signatures: HashMap<DebugTypeSignature, Die>,
}

pub(super) struct Unit {
    /// An index into the sections, and the offset in them.
    start: (usize, UnitSectionOffset),
    pub header: gimli::UnitHeader<Reader>,
    pub role: Role,
    parsed: OnceLock<Option<gimli::Unit<Reader>>>,
    pub instances: OnceLock<Instances>,
    pub lines: OnceLock<Vec<Row>>,
}

/// With `-gsplit-dwarf`, the binary keeps a skeleton of each unit, which has its addresses and its
/// line table. The entries go into a split unit in another file.
pub(super) enum Role {
    Whole,
    /// With the index of its split unit, or the reason why that was not found.
    Skeleton(Result<usize, MissingDebugInfo>),
    Split {
        skeleton: usize,
    },
}

impl Units {
    pub fn load(binary: &Binary) -> Option<Self> {
        let file = binary.debug_file();
        let mut own = whole_sections(&file)?;
        let shared = binary.debug_search.supplementary_file(binary.debug_path(), &file);
        own.sup = shared
            .and_then(|shared| whole_sections(&object::File::parse(&*shared.bytes).ok()?))
            .map(Arc::new);
        let own = Arc::new(own);
        let mut units = Self::default();
        units.add(own.clone());
        if let Some(shared) = &own.sup {
            units.add(shared.clone());
        }
        // A split unit takes its addresses from this section.
        if file.section_by_name(".debug_addr").is_some() {
            units.add_split_units(binary, &own);
        }
        Some(units)
    }

    /// The unit is parsed when it is first asked for.
    pub fn parsed(&self, index: usize) -> Option<gimli::UnitRef<'_, Reader>> {
        let unit = &self.all[index];
        let sections = &self.sections[unit.start.0];
        let parsed = unit.parsed.get_or_init(|| sections.unit(unit.header.clone()).ok());
        Some(parsed.as_ref()?.unit_ref(sections))
    }

    /// The entry at `offset` in the `.debug_info` that holds `unit`.
    pub fn entry_beside(&self, unit: usize, offset: gimli::DebugInfoOffset) -> Option<Die> {
        self.entry_in(self.all[unit].start.0, offset)
    }

    pub fn supplementary_entry(&self, offset: gimli::DebugInfoOffset) -> Option<Die> {
        self.sections[0].sup.as_ref()?;
        self.entry_in(SUPPLEMENTARY, offset)
    }

    fn entry_in(&self, sections: usize, offset: gimli::DebugInfoOffset) -> Option<Die> {
        let place = (sections, offset.into());
        let index = self.all.partition_point(|unit| unit.start <= place).checked_sub(1)?;
        let unit = Some(&self.all[index]).filter(|unit| unit.start.0 == sections)?;
        Some(Die { unit: index, offset: offset.to_unit_offset(&unit.header)? })
    }

    fn add(&mut self, sections: Arc<Sections>) {
        // DWARF 4 keeps type units in a section of their own, and DWARF 5 among the others.
        let mut type_headers = sections.type_units();
        let type_headers = std::iter::from_fn(|| type_headers.next().ok()?);
        for header in headers(&sections).chain(type_headers) {
            if let UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset } = header.type_()
            {
                let die = Die { unit: self.all.len(), offset: type_offset };
                self.signatures.entry(type_signature).or_insert(die);
            }
            self.all.push(Unit {
                start: (self.sections.len(), header.offset()),
                header,
                role: Role::Whole,
                parsed: OnceLock::new(),
                instances: OnceLock::new(),
                lines: OnceLock::new(),
            });
        }
        self.sections.push(sections);
    }

    fn add_split_units(&mut self, binary: &Binary, own: &Sections) {
        let is_skeleton = |&index: &usize| {
            let may_be = match self.all[index].header.type_() {
                UnitType::Skeleton(_) => true,
                _ => self.all[index].header.version() < 5,
            };
            may_be && self.parsed(index).is_some_and(|unit| unit.dwo_id.is_some())
        };
        let skeletons: Vec<_> = (0..self.all.len()).filter(is_skeleton).collect();
        if skeletons.is_empty() {
            return;
        }
        let files = binary.debug_search.packages(binary.debug_path());
        let packages: Vec<_> = files.filter_map(|file| package(&file.bytes)).collect();
        for skeleton in skeletons {
            let Some(unit) = self.parsed(skeleton) else { continue };
            let found = find_split_unit(unit, &packages, &binary.debug_search);
            let split = found.map(|(sections, unit)| self.add_split_unit(skeleton, sections, unit));
            self.all[skeleton].role = Role::Skeleton(split);
        }
        for package in &packages {
            let rows = 1..=package.tu_index.unit_count();
            for sections in rows.map_while(|row| package.tu_sections(row, own).ok()) {
                self.add(Arc::new(sections));
            }
        }
    }

    /// Adds all the units of `sections`, and returns the index of `unit` among them.
    fn add_split_unit(
        &mut self,
        skeleton: usize,
        sections: Sections,
        unit: gimli::Unit<Reader>,
    ) -> usize {
        let start = (self.sections.len(), unit.header.offset());
        self.add(Arc::new(sections));
        let index = self.all.partition_point(|other| other.start < start);
        self.all[index].role = Role::Split { skeleton };
        self.all[index].parsed = Some(unit).into();
        index
    }
}

fn headers(sections: &Sections) -> impl Iterator<Item = gimli::UnitHeader<Reader>> + use<> {
    let mut headers = sections.units();
    std::iter::from_fn(move || headers.next().ok()?)
}

fn find_split_unit(
    skeleton: gimli::UnitRef<'_, Reader>,
    packages: &[Package],
    search: &DebugSearch,
) -> Result<(Sections, gimli::Unit<Reader>), MissingDebugInfo> {
    let with_unit = |sections: Sections| {
        let mut units = headers(&sections).filter_map(|header| sections.unit(header).ok());
        let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
        unit.copy_relocated_attributes(&skeleton);
        drop(units);
        Some((sections, unit))
    };
    let in_package =
        |package: &Package| with_unit(package.find_cu(skeleton.dwo_id?, skeleton.dwarf).ok()??);
    if let Some(found) = packages.iter().find_map(in_package) {
        return Ok(found);
    }
    let to_path = |text: Reader| PathBuf::from(OsStr::from_bytes(text.bytes()));
    let name = skeleton.dwo_name().ok().flatten().and_then(|name| skeleton.attr_string(name).ok());
    let name = name.map(to_path).unwrap_or_default();
    let folder = skeleton.comp_dir.clone().map(to_path).unwrap_or_default();
    let mut reason = MissingDebugInfo::SplitFileAbsent { path: folder.join(&name) };
    for file in search.split_files(&folder, &name) {
        if let Some(found) = split_sections(&file.bytes, skeleton.dwarf).and_then(with_unit) {
            return Ok(found);
        }
        reason = MissingDebugInfo::SplitFileStale { path: file.path };
    }
    Err(reason)
}

fn whole_sections(file: &object::File<'_>) -> Option<Sections> {
    file.section_by_name(".debug_info")?;
    let load = |id: SectionId| {
        let bytes = file.section_by_name(id.name()).map(|section| section.uncompressed_data());
        bytes.transpose().map(|bytes| Reader::new(bytes.unwrap_or_default().into(), NativeEndian))
    };
    Sections::load(load).ok()
}

/// No linker has seen a `.dwo` file, so each of its type units may still be a section of its own.
fn split_section(file: &object::File<'_>, id: SectionId) -> gimli::Result<Reader> {
    let mut bytes = Vec::new();
    let mut end = 0;
    for section in file.sections().filter(|section| section.name().ok() == id.dwo_name()) {
        // Sections that overlap could add up to far more than the file.
        let Some((start, size)) = section.file_range().filter(|range| range.0 >= end) else {
            continue;
        };
        end = start.saturating_add(size);
        bytes.extend_from_slice(&section.uncompressed_data().or(Err(gimli::Error::Io))?);
    }
    Ok(Reader::new(bytes.into(), NativeEndian))
}

fn split_sections(bytes: &[u8], parent: &Sections) -> Option<Sections> {
    let file = object::File::parse(bytes).ok()?;
    let mut sections = Sections::load(|id| split_section(&file, id)).ok()?;
    sections.make_dwo(parent);
    Some(sections)
}

fn package(bytes: &[u8]) -> Option<Package> {
    let file = object::File::parse(bytes).ok()?;
    let empty = Reader::new(Arc::default(), NativeEndian);
    Package::load(|id| split_section(&file, id), empty).ok()
}
