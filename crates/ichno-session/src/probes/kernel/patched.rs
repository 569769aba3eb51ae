//! Finds the code that running processes have patched. A uprobe there would run the file's instruction
//! in place of the patch's, and crash the program.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ichno_symbols::Binary;

use crate::libraries::{self, Library};
use crate::target::maps::{self, Mapping};

/// A patch's jump has this many bytes besides any one of them.
const REACH: u64 = 4;
/// What a uprobe writes: `brk #5` or `int3`.
const BREAKPOINT: &[u8] =
    if ichno_capture::machine::IS_ARM { &[0xA0, 0x00, 0x20, 0xD4] } else { &[0xCC] };

pub(super) struct PatchedCode<'a> {
    content: &'a [u8],
    /// For each process that has ichno's runtime: its memory, if that can be read, and its mappings of the file.
    processes: Vec<(Option<File>, Vec<Mapping>)>,
}

impl<'a> PatchedCode<'a> {
    pub fn new(binary: &'a Binary, inode: u64, pids: impl IntoIterator<Item = u32>) -> Self {
        let processes = pids.into_iter().filter_map(|pid| {
            let mut mappings = maps::of_process(pid);
            let tid = libraries::find(Library::PatchRuntime, &mappings)?.tid;
            mappings.retain(|mapping| mapping.inode == inode || mapping.path == binary.path);
            Some((File::open(format!("/proc/{tid}/mem")).ok(), mappings))
        });
        Self { content: binary.content(), processes: processes.collect() }
    }

    /// Whether any of them has changed the code at this offset in the file.
    pub fn covers(&self, offset: u64) -> bool {
        let differs = |memory: &Option<File>, mapping: &Mapping| {
            let length = mapping.addresses.end - mapping.addresses.start;
            let end = (mapping.offset + length)
                .min(offset + REACH + BREAKPOINT.len() as u64)
                .min(self.content.len() as u64);
            let start = offset.saturating_sub(REACH).max(mapping.offset);
            if !(start..end).contains(&offset) {
                return false;
            }
            let original = &self.content[start as usize..end as usize];
            let mut found = vec![0; original.len()];
            let address = mapping.addresses.start + (start - mapping.offset);
            let is_read = memory
                .as_ref()
                .is_some_and(|memory| memory.read_exact_at(&mut found, address).is_ok());
            // Another probe of the kernel is no patch.
            !is_read
                || found
                    .chunks(BREAKPOINT.len())
                    .zip(original.chunks(BREAKPOINT.len()))
                    .any(|(found, original)| found != original && found != BREAKPOINT)
        };
        self.processes
            .iter()
            .any(|(memory, mappings)| mappings.iter().any(|mapping| differs(memory, mapping)))
    }
}
