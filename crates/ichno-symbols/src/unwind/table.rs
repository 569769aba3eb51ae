//! One file's call frame information. Nothing else of the file is read, so loading it is quick.

use std::ops::Range;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, FrameDescriptionEntry, NativeEndian,
    UnwindContext, UnwindSection,
};
use ichno_capture::machine;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadRef};

use super::rule::{Registers, Rule, Step};
use crate::frames;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;

/// The code at a program's entry ends within this many bytes.
const ENTRY_BYTES: u64 = 128;

/// The start of each function, and the offset of its description.
type Index = Vec<(u64, usize)>;

pub struct Table {
    /// The offsets in the file that are loaded, each with its address.
    segments: Vec<(Range<u64>, u64)>,
    entry: u64,
    /// Where signal handlers return to, in Arm's vDSO. That code has no rules.
    signal_return: Option<u64>,
    bases: BaseAddresses,
    eh_frame: Vec<u8>,
    /// The linker's own index of that. Where there is none, one is made.
    eh_frame_hdr: Vec<u8>,
    eh_index: Index,
    debug_frame: Vec<u8>,
    debug_index: Index,
    rules: HashMap<u64, Option<Rule>>,
}

impl Table {
    pub fn read(file: &std::fs::File) -> Option<Self> {
        Self::parse(&object::ReadCache::new(file))
    }

    pub fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let file = object::File::parse(data).ok().filter(|file| file.is_64())?;
        let [(eh_address, eh_frame), (header_address, eh_frame_hdr), (_, debug_frame)] =
            [".eh_frame", ".eh_frame_hdr", ".debug_frame"].map(|name| {
                let section = file.section_by_name(name);
                let loaded = section.and_then(|section| {
                    Some((section.address(), section.uncompressed_data().ok()?.into_owned()))
                });
                loaded.unwrap_or_default()
            });
        let segments = file.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let bases =
            BaseAddresses::default().set_eh_frame(eh_address).set_eh_frame_hdr(header_address);
        let unindexed: &[u8] = if eh_frame_hdr.is_empty() { &eh_frame } else { &[] };
        let signal_return = (machine::IS_ARM && eh_frame.is_empty())
            .then(|| file.dynamic_symbols().find(|own| own.name() == Ok("__kernel_rt_sigreturn")));
        Some(Self {
            signal_return: signal_return.flatten().map(|symbol| symbol.address()),
            segments: segments.collect(),
            entry: file.entry(),
            eh_index: index(&frames::eh_frame(unindexed), &bases),
            debug_index: index(&frames::debug_frame(&debug_frame), &bases),
            bases,
            eh_frame,
            eh_frame_hdr,
            debug_frame,
            rules: HashMap::default(),
        })
    }

    /// The address, as the file counts them, of its byte at `offset`.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (offsets, address) =
            self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    /// `None` where the file has no rule for the code at `address`.
    pub fn step(
        &mut self,
        address: u64,
        registers: &mut Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<Step> {
        if !self.rules.contains_key(&address) {
            self.rules.insert(address, self.find_rule(address));
        }
        match &self.rules[&address] {
            Some(rule) => Some(rule.apply(registers, read)),
            // The loader's entry has none.
            None => (self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_BYTES)
                .then_some(Step::Outermost),
        }
    }

    fn find_rule(&self, address: u64) -> Option<Rule> {
        // A return address is looked up by the byte before it, and that code is two instructions.
        if self.signal_return.is_some_and(|start| address.wrapping_sub(start).wrapping_add(1) <= 8)
        {
            return Some(Rule::of_arm_signal_frame());
        }
        let eh_frame = frames::eh_frame(&self.eh_frame);
        let debug_frame = frames::debug_frame(&self.debug_frame);
        let by_header = || {
            let header =
                EhFrameHdr::new(&self.eh_frame_hdr, NativeEndian).parse(&self.bases, 8).ok()?;
            // gimli's own `fde_for_address` overflows where the header is damaged.
            let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
            let offset = entry.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize;
            let entry =
                eh_frame.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset);
            entry.ok().filter(|entry| entry.contains(address))
        };
        match by_header().or_else(|| self.look_up(&eh_frame, &self.eh_index, address)) {
            Some(entry) => self.rule(&eh_frame, &entry, address),
            None => self.rule(
                &debug_frame,
                &self.look_up(&debug_frame, &self.debug_index, address)?,
                address,
            ),
        }
    }

    fn look_up<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        index: &Index,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address)].last()?;
        section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()
            .filter(|entry| entry.contains(address))
    }

    fn rule<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        entry: &FrameDescriptionEntry<Slice<'a>>,
        address: u64,
    ) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let has_caller = frames::has_return_address(section, &self.bases, entry, row);
        Rule::new(row, section, has_caller, entry.is_signal_trampoline())
    }
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Index::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
