//! Every place in a file's code at which control can arrive other than by falling through.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};
use object::{Object, ObjectSection, SectionKind, elf};

use super::{instructions, target};
use crate::Binary;

/// It errs toward finding too many targets, which costs a patch and harms nothing.
#[derive(Default)]
pub struct Survey {
    code: Vec<Range<u64>>,
    /// Sorted.
    targets: Vec<u64>,
    /// Functions that compute jumps from their own labels, whose targets cannot be listed.
    opaque: Vec<Range<u64>>,
    /// Bytes between functions that nothing runs: each run's start and end.
    pub padding: BTreeMap<u64, u64>,
    /// The loader writes to the code, and would write over a patch.
    pub is_relocated: bool,
}

/// Whether the next instruction is not reached from this one, or only by a return.
pub fn ends_flow(instruction: &Instruction) -> bool {
    !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        || instruction.mnemonic() == Mnemonic::Hlt
}

impl Survey {
    pub fn new(binary: &Binary) -> Self {
        let file = binary.file();
        let range = |section: &object::Section<'_, '_>| {
            section.address()..section.address().saturating_add(section.size())
        };
        let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        let mut survey =
            Self { code: code.map(|section| range(&section)).collect(), ..Self::default() };
        let mut extents: Vec<_> =
            binary.functions.iter().map(|f| f.address..f.address.saturating_add(f.size)).collect();
        extents.extend(binary.frames().extents());
        extents.sort_unstable_by_key(|extent| (extent.start, extent.end));
        survey.targets.extend(extents.iter().map(|extent| extent.start));

        // Data that the code names, and whether a function that names it has a computed jump.
        let mut tables = BTreeMap::new();
        for section in survey.code.clone() {
            let inside = extents
                .iter()
                .filter(|extent| section.contains(&extent.start) && !extent.is_empty());
            let (mut done, mut falls_through) = (section.start, true);
            for extent in inside.cloned().chain(Some(section.end..section.end)) {
                if done < extent.start {
                    let is_filler =
                        |i: Instruction| matches!(i.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
                    if !falls_through && instructions(binary, done..extent.start).all(is_filler) {
                        survey.padding.insert(done, extent.start);
                    } else {
                        survey.sweep(binary, done..extent.start, &mut tables);
                    }
                }
                if done < extent.end {
                    falls_through =
                        survey.sweep(binary, done.max(extent.start)..extent.end, &mut tables);
                    done = extent.end;
                }
            }
        }
        let ends = tables.keys().skip(1).copied().chain([u64::MAX]);
        for ((&table, _), end) in tables.iter().zip(ends).filter(|((_, is_used), _)| **is_used) {
            let entries =
                binary.bytes_at(table).as_chunks().0.iter().take(((end - table) / 4) as usize);
            let places =
                entries.map(|entry| table.wrapping_add_signed(i32::from_ne_bytes(*entry).into()));
            survey.targets.extend(
                places.take_while(|place| survey.code.iter().any(|code| code.contains(place))),
            );
        }
        survey.find_pointers(binary);
        survey.targets.sort_unstable();
        survey.targets.dedup();
        let padding = std::mem::take(&mut survey.padding).into_iter();
        survey.padding = padding.filter(|&(start, end)| !survey.has_target(start..end)).collect();
        survey
    }

    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|code| code.contains(&address))
    }

    /// Returns whether its last instruction falls through.
    fn sweep(
        &mut self,
        binary: &Binary,
        extent: Range<u64>,
        tables: &mut BTreeMap<u64, bool>,
    ) -> bool {
        let (mut data, mut computes_jump, mut names_label, mut falls_through) =
            (Vec::new(), false, false, true);
        for instruction in instructions(binary, extent.clone()) {
            let named = match instruction.op1_kind() {
                _ if instruction.mnemonic() == Mnemonic::Lea
                    && instruction.is_ip_rel_memory_operand() =>
                {
                    Some(instruction.ip_rel_memory_address())
                }
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
                    if !binary.is_relocatable =>
                {
                    Some(instruction.immediate(1))
                }
                _ => None,
            };
            match named {
                Some(label) if self.is_code(label) => {
                    names_label |= extent.contains(&label) && label != extent.start;
                    self.targets.push(label);
                }
                Some(table) if instruction.mnemonic() == Mnemonic::Lea => data.push(table),
                _ => self.targets.extend(target(&instruction)),
            }
            computes_jump |= instruction.is_jmp_near_indirect();
            falls_through = !ends_flow(&instruction);
        }
        data.into_iter().for_each(|table| *tables.entry(table).or_default() |= computes_jump);
        self.opaque.extend((computes_jump && names_label).then_some(extent));
        falls_through
    }

    /// In position-independent code, every pointer is an addend, in a relocation or in its place.
    fn find_pointers(&mut self, binary: &Binary) {
        let file = binary.file();
        let has_packed_relocations = file.section_by_name(".relr.dyn").is_some();
        for section in file
            .sections()
            .filter(|section| section.address() != 0 && section.kind() != SectionKind::Text)
        {
            let is_writable = matches!(section.flags(), object::SectionFlags::Elf { sh_flags }
                if sh_flags & u64::from(elf::SHF_WRITE) != 0);
            let bytes = section.data().unwrap_or_default();
            let bytes =
                bytes.get(section.address().wrapping_neg() as usize % 8..).unwrap_or_default();
            let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
            let is_relocations = section.name() == Ok(".rela.dyn");
            if is_relocations {
                self.is_relocated |= words.clone().step_by(3).any(|place| self.is_code(place));
            }
            let found: Vec<_> = match () {
                () if is_relocations => {
                    words.skip(2).step_by(3).filter(|&word| self.is_code(word)).collect()
                }
                () if !binary.is_relocatable || (is_writable && has_packed_relocations) => {
                    words.filter(|&word| self.is_code(word)).collect()
                }
                () => continue,
            };
            self.targets.extend(found);
        }
    }

    pub fn has_target(&self, range: Range<u64>) -> bool {
        self.targets
            .get(self.targets.partition_point(|&place| place < range.start))
            .is_some_and(|place| range.contains(place))
    }

    pub fn is_opaque(&self, address: u64) -> bool {
        self.opaque.iter().any(|extent| extent.contains(&address))
    }
}
