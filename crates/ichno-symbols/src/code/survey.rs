//! Every place in a file's code at which control can arrive other than by falling through.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, elf};

use super::{Exits, Flow, ends_flow, flow, instructions, native};
use crate::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// A symbol or the unwind information says that code begins here.
    Start,
    /// Its address is in data or in a register, so anything can lead here.
    Pointer,
    /// From the jump at this address.
    Jump(u64),
    /// From the call that returns to this address.
    Call(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub address: u64,
    pub way: Way,
}

/// It errs toward finding too many arrivals, which costs a patch and harms nothing.
#[derive(Default)]
pub struct Survey {
    code: Vec<Range<u64>>,
    /// By address.
    arrivals: Vec<Arrival>,
    /// Functions that compute jumps from their own labels, whose targets cannot be listed.
    opaque: Vec<Range<u64>>,
    /// Bytes between functions that nothing runs: each run's start and end.
    pub padding: BTreeMap<u64, u64>,
    /// The loader writes to the code, and would write over a patch.
    pub is_relocated: bool,
}

/// Data that the code names. Any of it may be the table of a `switch`.
type Tables = BTreeSet<u64>;

impl Survey {
    pub fn new(binary: &Binary) -> Self {
        let (mut survey, extents) = Self::begin(binary);
        let mut tables = Tables::new();
        for section in survey.code.clone() {
            survey.sweep_section(binary, section, &extents, &mut tables);
        }
        survey.read_tables(binary, &tables);
        survey.find_pointers(binary);
        survey.add_pointers(binary.frames().landing_pads(binary));
        survey.finish()
    }

    /// Of one small function and the padding after it. This serves only where nothing is known to
    /// enter that function but by a call.
    pub fn of_function(binary: &Binary, extent: Range<u64>) -> Self {
        let (mut survey, extents) = Self::begin(binary);
        let next = extents.iter().map(|other| other.start).find(|&start| start >= extent.end);
        let end = next.unwrap_or(extent.end).min(extent.end.saturating_add(16));
        survey.sweep_section(binary, extent.start..end, &[extent], &mut Tables::new());
        survey.finish()
    }

    /// With the extents of all functions, by address.
    fn begin(binary: &Binary) -> (Self, Vec<Range<u64>>) {
        let mut survey = Self::default();
        for section in
            binary.file().sections().filter(|section| section.kind() == SectionKind::Text)
        {
            survey.code.push(section.address()..section.address().saturating_add(section.size()));
        }
        let functions = binary.functions.iter();
        let mut extents: Vec<_> = functions
            .map(|function| function.address..function.address.saturating_add(function.size))
            .collect();
        extents.extend(binary.frames().extents());
        extents.sort_unstable_by_key(|extent| (extent.start, extent.end));
        extents.dedup();
        survey.arrivals.extend(
            extents.iter().map(|extent| Arrival { address: extent.start, way: Way::Start }),
        );
        (survey, extents)
    }

    fn finish(mut self) -> Self {
        self.arrivals.sort_unstable_by_key(|arrival| arrival.address);
        let padding = std::mem::take(&mut self.padding).into_iter();
        self.padding =
            padding.filter(|&(start, end)| self.arrivals(start..end).is_empty()).collect();
        self
    }

    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }

    fn add_pointers(&mut self, addresses: Vec<u64>) {
        self.arrivals
            .extend(addresses.into_iter().map(|address| Arrival { address, way: Way::Pointer }));
    }

    fn sweep_section(
        &mut self,
        binary: &Binary,
        section: Range<u64>,
        extents: &[Range<u64>],
        tables: &mut Tables,
    ) {
        let inside =
            extents.iter().filter(|extent| section.contains(&extent.start) && !extent.is_empty());
        let mut done = section.start;
        let mut falls_through = true;
        for extent in inside.cloned().chain(Some(section.end..section.end)) {
            if done < extent.start {
                let mut between = instructions(binary, done..extent.start);
                if !falls_through && between.all(|filler| native::is_filler(&filler)) {
                    self.padding.insert(done, extent.start);
                } else {
                    self.sweep(binary, done..extent.start, tables);
                }
            }
            if done < extent.end {
                falls_through = self.sweep(binary, done.max(extent.start)..extent.end, tables);
                done = extent.end;
            }
        }
    }

    /// Returns whether its last instruction falls through.
    fn sweep(&mut self, binary: &Binary, extent: Range<u64>, tables: &mut Tables) -> bool {
        let mut computes_jump = false;
        let mut names_label = false;
        let mut falls_through = true;
        let names = native::Names::new(binary, extent.clone());
        for instruction in instructions(binary, extent.clone()) {
            for address in names.of(&instruction).into_iter() {
                if self.is_code(address) {
                    names_label |= extent.contains(&address) && address != extent.start;
                    self.arrivals.push(Arrival { address, way: Way::Pointer });
                } else if native::may_name_table(&instruction) {
                    tables.insert(address);
                }
            }
            match flow(&instruction) {
                Flow::Call(address) => {
                    self.arrivals.push(Arrival { address, way: Way::Call(instruction.next_ip()) });
                }
                Flow::Jump(address) | Flow::Branch(address) => {
                    self.arrivals.push(Arrival { address, way: Way::Jump(instruction.ip()) });
                }
                Flow::IndirectJump => computes_jump = true,
                _ => {}
            }
            falls_through = !ends_flow(&instruction);
        }
        if computes_jump && names_label {
            self.opaque.push(extent);
        }
        falls_through
    }

    /// A `switch` in position-independent code has a table of distances from that table's start.
    fn read_tables(&mut self, binary: &Binary, tables: &Tables) {
        let ends = tables.iter().skip(1).copied().chain([u64::MAX]);
        for (&table, end) in tables.iter().zip(ends) {
            let entries =
                binary.bytes_at(table).as_chunks().0.iter().take(((end - table) / 4) as usize);
            let places =
                entries.map(|entry| table.wrapping_add_signed(i32::from_ne_bytes(*entry).into()));
            self.add_pointers(places.take_while(|&place| self.is_code(place)).collect());
        }
    }

    /// In position-independent code, every pointer is an addend, in a relocation or in its place.
    fn find_pointers(&mut self, binary: &Binary) {
        let file = binary.file();
        let exported = file.dynamic_symbols().map(|symbol| symbol.address());
        self.add_pointers(exported.filter(|&address| self.is_code(address)).collect());
        let has_packed_relocations = file.section_by_name(".relr.dyn").is_some();
        for section in file.sections() {
            if section.address() == 0 || section.kind() == SectionKind::Text {
                continue;
            }
            let is_writable = matches!(section.flags(), object::SectionFlags::Elf { sh_flags }
                if sh_flags & u64::from(elf::SHF_WRITE) != 0);
            let bytes = section.data().unwrap_or_default();
            let bytes =
                bytes.get(section.address().wrapping_neg() as usize % 8..).unwrap_or_default();
            let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
            if section.name() == Ok(".rela.dyn") {
                self.is_relocated |= words.clone().step_by(3).any(|place| self.is_code(place));
                self.add_pointers(
                    words.skip(2).step_by(3).filter(|&word| self.is_code(word)).collect(),
                );
            } else if !binary.is_relocatable || (is_writable && has_packed_relocations) {
                self.add_pointers(words.filter(|&word| self.is_code(word)).collect());
            }
        }
    }

    pub fn arrivals(&self, range: Range<u64>) -> &[Arrival] {
        let first = self.arrivals.partition_point(|arrival| arrival.address < range.start);
        let rest = &self.arrivals[first..];
        &rest[..rest.partition_point(|arrival| arrival.address < range.end)]
    }

    pub fn is_opaque(&self, address: u64) -> bool {
        self.opaque.iter().any(|extent| extent.contains(&address))
    }

    /// Whether other functions run some of this one's code, so that its exits end their calls too.
    pub fn is_shared(&self, exits: &Exits) -> bool {
        let holds = |address: u64| exits.extents.iter().any(|extent| extent.contains(&address));
        let arrivals = exits.extents.iter().flat_map(|extent| self.arrivals(extent.clone()));
        arrivals.filter(|arrival| arrival.address != exits.extents[0].start).any(|arrival| {
            match arrival.way {
                Way::Jump(from) => !holds(from),
                Way::Call(_) => true,
                Way::Start => exits.extents.iter().all(|extent| extent.start != arrival.address),
                Way::Pointer => false,
            }
        })
    }

    /// The addresses to which calls of the function return, if all are known and nothing else leads there.
    pub fn return_sites(&self, function: u64) -> Option<Vec<u64>> {
        let mut sites = Vec::new();
        for arrival in self.arrivals(function..function + 1) {
            match arrival.way {
                Way::Start => {}
                Way::Call(site) if self.arrivals(site..site + 1).is_empty() => sites.push(site),
                _ => return None,
            }
        }
        Some(sites).filter(|sites| !sites.is_empty())
    }
}
