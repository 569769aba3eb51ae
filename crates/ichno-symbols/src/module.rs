//! Links a kernel module's file at the addresses where the kernel has loaded it.
//!
//! A module is an object file. Its symbols count from their sections, and its debug information
//! has holes that relocations fill. After linking, it reads like any program.

use object::elf::{SHF_ALLOC, SHF_COMPRESSED, SHT_SYMTAB, SectionHeader64, Sym64};
use object::read::elf::{ElfFile64, ElfSection64, FileHeader, SectionHeader};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, pod,
};

type File<'a> = ElfFile64<'a, Endianness>;

/// Sections that are not loaded get addresses from here on, where no kernel has code or data.
const NOWHERE: u64 = 0x1000;

/// `loaded_at` gives the address of a section by its name. `None` is a damaged file.
pub fn link_module(bytes: &[u8], loaded_at: &dyn Fn(&str) -> Option<u64>) -> Option<Vec<u8>> {
    let file = File::parse(bytes).ok()?;
    let endian = file.endian();
    let addresses = place_sections(&file, loaded_at)?;
    let mut linked = bytes.to_vec();
    let mut headers: Vec<SectionHeader64<Endianness>> =
        file.elf_section_table().iter().copied().collect();
    for section in file.sections() {
        let header = &mut headers[section.index().0];
        header.sh_addr.set(endian, addresses[section.index().0]);
        if header.sh_type(endian) == SHT_SYMTAB {
            let (offset, size) = section.file_range()?;
            let table = linked.get_mut(offset as usize..)?.get_mut(..size as usize)?;
            for symbol in pod::slice_from_all_bytes_mut::<Sym64<Endianness>>(table).ok()? {
                let start = addresses.get(usize::from(symbol.st_shndx.get(endian))).unwrap_or(&0);
                symbol.st_value.set(endian, start.wrapping_add(symbol.st_value.get(endian)));
            }
        } else if section.name().is_ok_and(|name| name.starts_with(".debug_")) {
            // It may have been compressed, so its new content goes at the file's end.
            let content = relocated(&file, &section, &addresses)?;
            header.sh_flags.set(endian, header.sh_flags(endian) & !u64::from(SHF_COMPRESSED));
            header.sh_offset.set(endian, linked.len() as u64);
            header.sh_size.set(endian, content.len() as u64);
            linked.extend(content);
        }
    }
    let table = pod::bytes_of_slice(&headers);
    let start = file.elf_header().e_shoff(endian) as usize;
    linked.get_mut(start..)?.get_mut(..table.len())?.copy_from_slice(table);
    Some(linked)
}

/// The address of each section, by its index. Those that take no memory stay at 0.
fn place_sections(file: &File<'_>, loaded_at: &dyn Fn(&str) -> Option<u64>) -> Option<Vec<u64>> {
    let mut addresses = vec![0; file.elf_section_table().len()];
    let mut unused = NOWHERE;
    for section in file.sections() {
        if section.elf_section_header().sh_flags(file.endian()) & u64::from(SHF_ALLOC) != 0 {
            addresses[section.index().0] = loaded_at(section.name().ok()?).unwrap_or(unused);
            unused = unused.checked_add(section.size())?;
        }
    }
    Some(addresses)
}

fn relocated(
    file: &File<'_>,
    section: &ElfSection64<'_, '_, Endianness>,
    addresses: &[u64],
) -> Option<Vec<u8>> {
    let mut content = section.uncompressed_data().ok()?.into_owned();
    for (offset, relocation) in section.relocations() {
        if let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
            (relocation.kind(), relocation.target())
        {
            let symbol = file.symbol_by_index(index).ok()?;
            let start = symbol.section_index().map_or(Some(&0), |own| addresses.get(own.0))?;
            let value =
                start.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
            let width = usize::from(relocation.size() / 8);
            let hole = content.get_mut(offset as usize..)?.get_mut(..width)?;
            hole.copy_from_slice(value.to_le_bytes().get(..width)?);
        }
    }
    Some(content)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::{Binary, Pattern};

    const SOURCE: &str = "int calls;
        int first(int n) { return calls += n; }
        __attribute__((section(\".init.text\"))) int start(void) { return 0; }
        int second(int n) {
            return calls -= n;
        }";

    #[test]
    fn functions_lines_and_variables_lie_where_their_sections_were_loaded() {
        const TEXT: u64 = 0xffff_ffff_c010_0000;
        const BSS: u64 = 0xffff_ffff_c020_0000;
        for compression in ["-gz=none", "-gz=zlib"] {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("m.c"), SOURCE).unwrap();
            let mut compiler = Command::new("cc");
            compiler.args(["-c", "-g", "-O2", compression, "m.c"]).current_dir(&folder);
            assert!(compiler.status().unwrap().success());
            let path = folder.path().join("m.o");
            let loaded_at = |name: &str| match name {
                ".text" => Some(TEXT),
                ".bss" => Some(BSS),
                _ => None,
            };
            let linked = link_module(&std::fs::read(&path).unwrap(), &loaded_at).unwrap();
            let binary = Binary::parse_alone(&path, linked).unwrap();
            let address = |name| binary.find(&Pattern::new([name]))[0].0.address;
            assert_eq!((address("first"), binary.symbol("calls")), (TEXT, Some(BSS)));
            assert!(address("start") < 1 << 20);
            let dwarf = binary.dwarf().unwrap();
            let second = dwarf.function_at(address("second")).unwrap();
            assert_eq!(dwarf.declared(second).unwrap().number, 4);
            assert!(!binary.bytes_at(address("second")).is_empty());
        }
    }
}
