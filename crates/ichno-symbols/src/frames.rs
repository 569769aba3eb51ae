//! Call frame information: how far functions reach, and where their frames are.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, NativeEndian, RegisterRule,
    UnwindContext, UnwindSection,
};
use ichno_capture::LocationExpression;
use object::{Object, ObjectSection};

use crate::Binary;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;

pub(crate) struct Frames {
    bases: BaseAddresses,
    /// `.eh_frame` and `.debug_frame`.
    sections: [Vec<u8>; 2],
    /// By address: the code, the section, and the description's offset in it.
    index: Vec<(Range<u64>, usize, usize)>,
}

pub(crate) struct Row {
    pub code: Range<u64>,
    /// The canonical frame address, as a register and an offset.
    pub frame: Option<(u16, i64)>,
    pub has_caller: bool,
}

impl Frames {
    pub fn load(binary: &Binary) -> Self {
        let (file, debug) = (binary.file(), binary.debug_file());
        let sections = [file.section_by_name(".eh_frame"), debug.section_by_name(".debug_frame")];
        let address = sections[0].as_ref().map_or(0, ObjectSection::address);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let sections = sections.map(|section| {
            section.and_then(|s| s.uncompressed_data().ok()).unwrap_or_default().into_owned()
        });
        let mut index = Vec::new();
        list(&EhFrame::new(&sections[0], NativeEndian), &bases, 0, &mut index);
        list(&DebugFrame::new(&sections[1], NativeEndian), &bases, 1, &mut index);
        index.sort_unstable_by_key(|(range, ..)| range.start);
        Self { bases, sections, index }
    }

    fn find(&self, address: u64) -> Option<&(Range<u64>, usize, usize)> {
        let before = self.index.partition_point(|(range, ..)| range.start <= address);
        self.index[..before].last().filter(|(range, ..)| range.contains(&address))
    }

    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|(range, ..)| range.clone())
    }

    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.index.iter().map(|(range, ..)| range.clone())
    }

    /// The canonical frame address: the stack pointer before the call.
    pub fn frame(&self, address: u64) -> Option<LocationExpression> {
        let (register, offset) =
            self.rows(address)?.iter().find(|row| row.code.contains(&address))?.frame?;
        Some(LocationExpression::Register(register).plus(offset))
    }

    /// Those of the function at `address`, in order.
    pub fn rows(&self, address: u64) -> Option<Vec<Row>> {
        let &(_, section, offset) = self.find(address)?;
        let bytes = &self.sections[section];
        match section {
            0 => rows(&EhFrame::new(bytes, NativeEndian), &self.bases, offset),
            _ => rows(&DebugFrame::new(bytes, NativeEndian), &self.bases, offset),
        }
    }
}

fn list<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    number: usize,
    index: &mut Vec<(Range<u64>, usize, usize)>,
) {
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address()..entry.end_address(), number, entry.offset()));
        }
    }
}

fn rows<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
) -> Option<Vec<Row>> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    let (mut context, mut rows) = (UnwindContext::new(), Vec::new());
    let mut table = entry.rows(section, bases, &mut context).ok()?;
    while let Some(row) = table.next_row().ok()? {
        let frame = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
            CfaRule::Expression(_) => None,
        };
        let has_caller = !entry.is_signal_trampoline()
            && row.register(entry.cie().return_address_register()) != RegisterRule::Undefined;
        rows.push(Row { code: row.start_address()..row.end_address(), frame, has_caller });
    }
    Some(rows)
}
