//! Call frame information: how far functions reach, and where their frames are.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CfaRule, CieOrFde, DebugFrame,
    EhFrame, FrameDescriptionEntry, NativeEndian, Pointer, Reader, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow, Vendor,
};
use ichno_capture::{LocationExpression, machine};
use object::{Object, ObjectSection};

use crate::Binary;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;

pub(crate) struct Frames {
    bases: BaseAddresses,
    /// `.eh_frame` and `.debug_frame`.
    sections: [Vec<u8>; 2],
    /// By address: the code, the section, and the description's offset in it.
    index: Vec<(Range<u64>, usize, usize)>,
    /// The start of each function that has handlers or clean-ups, and the address of their table.
    exception_tables: Vec<(u64, u64)>,
}

pub(crate) struct Row {
    pub code: Range<u64>,
    /// The canonical frame address, as a register and an offset.
    pub frame: Option<(u16, i64)>,
    pub has_caller: bool,
}

impl Frames {
    pub fn load(binary: &Binary) -> Self {
        let file = binary.file();
        let debug = binary.debug_file();
        let sections = [file.section_by_name(".eh_frame"), debug.section_by_name(".debug_frame")];
        let address = sections[0].as_ref().map_or(0, ObjectSection::address);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let sections = sections.map(|section| {
            section.and_then(|s| s.uncompressed_data().ok()).unwrap_or_default().into_owned()
        });
        let mut index = Vec::new();
        let exception_tables = list(&eh_frame(&sections[0]), &bases, 0, &mut index);
        list(&debug_frame(&sections[1]), &bases, 1, &mut index);
        index.sort_unstable_by_key(|(range, ..)| range.start);
        Self { bases, sections, index, exception_tables }
    }

    /// The places at which the unwinder enters functions.
    pub fn landing_pads(&self, binary: &Binary) -> Vec<u64> {
        let mut pads = Vec::new();
        for &(function, table) in &self.exception_tables {
            // A table that cannot be read has given the pads before the fault.
            let _ =
                read_pads(Slice::new(binary.bytes_at(table), NativeEndian), function, &mut pads);
        }
        pads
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
            0 => rows(&eh_frame(bytes), &self.bases, offset),
            _ => rows(&debug_frame(bytes), &self.bases, offset),
        }
    }
}

/// Arm has an instruction of its own, for return addresses that are signed.
const VENDOR: Vendor = if machine::IS_ARM { Vendor::AArch64 } else { Vendor::Default };

pub(crate) fn eh_frame(bytes: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

pub(crate) fn debug_frame(bytes: &[u8]) -> DebugFrame<Slice<'_>> {
    let mut section = DebugFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

/// A thread's first function has none.
pub(crate) fn has_return_address<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
    entry: &FrameDescriptionEntry<Slice<'a>>,
    row: &UnwindTableRow<usize>,
) -> bool {
    let column = entry.cie().return_address_register();
    let has_rule = row.register(column) != RegisterRule::Undefined;
    if has_rule || !machine::IS_ARM {
        return has_rule;
    }
    // On Arm it needs no rule while it is in the link register, and gimli calls that undefined too.
    let undefines = |mut program: CallFrameInstructionIter<'_, Slice<'a>>| {
        let mut instructions = std::iter::from_fn(|| program.next().ok()?);
        instructions.any(|own| own == CallFrameInstruction::Undefined { register: column })
    };
    !undefines(entry.cie().instructions(section, bases))
        && !undefines(entry.instructions(section, bases))
}

/// Reads the call sites of a language-specific data area, as GCC and LLVM write it.
fn read_pads(mut table: Slice<'_>, function: u64, pads: &mut Vec<u64>) -> gimli::Result<()> {
    let omitted = gimli::DW_EH_PE_omit.0;
    if table.read_u8()? != omitted {
        return Ok(());
    }
    if table.read_u8()? != omitted {
        table.read_uleb128()?;
    }
    let is_variable = table.read_u8()? == gimli::DW_EH_PE_uleb128.0;
    let length = table.read_uleb128()?;
    let mut sites = table.split(length as usize)?;
    while !sites.is_empty() {
        let mut number =
            || if is_variable { sites.read_uleb128() } else { sites.read_u32().map(u64::from) };
        let _start = number()?;
        let _length = number()?;
        let pad = number()?;
        let _action = sites.read_uleb128()?;
        if pad != 0 {
            pads.push(function.wrapping_add(pad));
        }
    }
    Ok(())
}

/// Adds to `index`, and returns the exception tables.
fn list<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    number: usize,
    index: &mut Vec<(Range<u64>, usize, usize)>,
) -> Vec<(u64, u64)> {
    let mut tables = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address()..entry.end_address(), number, entry.offset()));
            if let Some(Pointer::Direct(table)) = entry.lsda() {
                tables.push((entry.initial_address(), table));
            }
        }
    }
    tables
}

fn rows<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
) -> Option<Vec<Row>> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let mut rows = Vec::new();
    let mut table = entry.rows(section, bases, &mut context).ok()?;
    while let Some(row) = table.next_row().ok()? {
        let frame = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
            CfaRule::Expression(_) => None,
        };
        let has_caller =
            !entry.is_signal_trampoline() && has_return_address(section, bases, &entry, row);
        rows.push(Row { code: row.start_address()..row.end_address(), frame, has_caller });
    }
    Some(rows)
}
