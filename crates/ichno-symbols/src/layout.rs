//! What a file's program headers say, which is known without reading the rest of it.

use std::fs::File;
use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef, elf};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// From the first address to the last that the loader maps.
    pub span: Range<u64>,
    /// The segments that are executable and not writable.
    pub read_only_code: Vec<Range<u64>>,
    pub dynamic_section: Option<u64>,
    /// The table by which an unwinder finds a function's call frame information.
    pub unwind_table: Option<u64>,
    /// The dynamic loader's path.
    pub interpreter: Option<Vec<u8>>,
}

impl Layout {
    /// `None` unless it is a 64-bit ELF file.
    pub fn read(file: &File) -> Option<Self> {
        Self::parse(&ReadCache::new(file))
    }

    pub(crate) fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let mut layout = Self::default();
        let mut span: Option<Range<u64>> = None;
        for segment in header.program_headers(endian, data).ok()? {
            let start = segment.p_vaddr(endian);
            let end = start.saturating_add(segment.p_memsz(endian));
            match segment.p_type(endian) {
                elf::PT_LOAD => {
                    span = Some(
                        span.map_or(start..end, |span| span.start.min(start)..span.end.max(end)),
                    );
                    if segment.p_flags(endian) & (elf::PF_X | elf::PF_W) == elf::PF_X {
                        layout.read_only_code.push(start..end);
                    }
                }
                elf::PT_DYNAMIC => layout.dynamic_section = Some(start),
                elf::PT_GNU_EH_FRAME => layout.unwind_table = Some(start),
                elf::PT_INTERP => {
                    layout.interpreter = segment.interpreter(endian, data).ok()?.map(Vec::from)
                }
                _ => {}
            }
        }
        Some(Self { span: span?, ..layout })
    }
}
