//! The table of functions that Go's runtime keeps for its stack traces, and that no stripping removes.
//!
//! ```text
//! header │ names │ … │ (entry, offset of its record) for each function, last address │ records
//! ```

use std::ffi::CStr;
use std::ops::Range;

use object::{Object, ObjectSection};

use crate::Binary;

/// No name is longer, so a damaged table cannot make every function's name as long as the file.
const MAX_NAME_BYTES: usize = 4096;
const FLAG_ASSEMBLY: u8 = 1 << 2;

pub(super) struct Table {
    /// The N of the first Go 1.N that wrote this format.
    pub oldest_release: u32,
    pub functions: Vec<Entry>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub code: Range<u64>,
    pub name: String,
    /// `None` for assembly that does not declare it.
    pub argument_bytes: Option<u64>,
    /// Tables from before Go 1.18 do not say.
    pub is_assembly: bool,
}

pub(super) fn read(binary: &Binary) -> Option<Table> {
    let file = binary.file();
    // An external linker merges a position-independent program's table into the last of these.
    let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
    let section = names.iter().find_map(|name| file.section_by_name(name))?;
    let bytes = section.data().ok()?;
    let start = (0..bytes.len()).step_by(8).find(|&at| oldest_release(&bytes[at..]).is_some())?;
    let text_start = || {
        let pointer = |base: u64, offset| binary.pointer_at(base.checked_add(offset)?);
        let in_header = pointer(section.address(), start as u64 + 24).filter(|&text| text != 0);
        // Since Go 1.26 only the module's data has it, after a pointer, six slices and three words.
        in_header.or_else(|| pointer(file.section_by_name(".go.module")?.address(), 176))
    };
    parse(&bytes[start..], text_start)
}

/// `None` unless `table` begins with the header of a 64-bit program's table.
fn oldest_release(table: &[u8]) -> Option<u32> {
    let [magic, 0xFF, 0xFF, 0xFF, 0, 0, 1 | 2 | 4, 8, ..] = *table else { return None };
    match magic {
        0xFB => Some(2),
        0xFA => Some(16),
        0xF0 => Some(18),
        0xF1 => Some(20),
        _ => None,
    }
}

fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..size].copy_from_slice(bytes.get(offset..)?.get(..size)?);
    Some(u64::from_le_bytes(word))
}

fn parse(table: &[u8], text_start: impl FnOnce() -> Option<u64>) -> Option<Table> {
    let release = oldest_release(table)?;
    let part = |word: usize| table.get(number(table, 8 * word, 8)? as usize..);
    let (names, index, records) = match release {
        2 => (table, table.get(16..)?, table),
        16 => (part(3)?, part(7)?, part(7)?),
        _ => (part(4)?, part(8)?, part(8)?),
    };
    // Since Go 1.18, an entry is a 32-bit offset into the text, and no longer an address.
    let size = if release < 18 { 8 } else { 4 };
    let base = if release < 18 { 0 } else { text_start()? };
    let address = |at: usize| base.checked_add(number(index, 2 * size * at, size)?);
    let entry = |at: usize| {
        let record = records.get(number(index, (2 * at + 1) * size, size)? as usize..)?;
        let name = names.get(number(record, size, 4)? as usize..)?;
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        let name = CStr::from_bytes_until_nul(name).map_or(name, CStr::to_bytes);
        let flags = match release {
            18 => *record.get(37)?,
            20 => *record.get(41)?,
            _ => 0,
        };
        Some(Entry {
            code: address(at)?..address(at + 1)?,
            name: String::from_utf8_lossy(name).into_owned(),
            argument_bytes: (number(record, size + 4, 4)? as i32).try_into().ok(),
            is_assembly: flags & FLAG_ASSEMBLY != 0,
        })
    };
    let mut functions = Vec::new();
    // Names do not overlap, except that a wrapper shares that of its function.
    let mut name_budget = 2 * table.len();
    for at in 0..number(table, 8, 8)? as usize {
        let function = entry(at).filter(|function| function.code.start <= function.code.end)?;
        name_budget = name_budget.checked_sub(function.name.len())?;
        functions.push(function);
    }
    Some(Table { oldest_release: release, functions })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table in the format of Go 1.20, with one assembly function of 0x30 bytes.
    fn table() -> Vec<u8> {
        let mut bytes = vec![0xF1, 0xFF, 0xFF, 0xFF, 0, 0, 1, 8];
        bytes.extend([1_u64, 0, 0, 72, 0, 0, 0, 80].iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(b"main.f\0\0");
        let index = [0x10_u32, 12, 0x40];
        let record = [0x10, 0, 24, 0, 0, 0, 0, 0, 0, 0, u32::from(FLAG_ASSEMBLY) << 8];
        bytes.extend(index.iter().chain(&record).flat_map(|word| word.to_le_bytes()));
        bytes
    }

    #[test]
    fn entries_count_from_the_start_of_the_text() {
        let expected = Entry {
            code: 0x1010..0x1040,
            name: "main.f".into(),
            argument_bytes: Some(24),
            is_assembly: true,
        };
        assert_eq!(parse(&table(), || Some(0x1000)).unwrap().functions, [expected]);
    }

    #[test]
    fn a_table_that_is_cut_or_overstates_its_count_is_refused() {
        let mut table = table();
        for length in 0..table.len() - 2 {
            assert!(parse(&table[..length], || Some(0)).is_none(), "{length}");
        }
        table[8..16].fill(0xFF);
        assert!(parse(&table, || Some(0)).is_none());
    }
}
