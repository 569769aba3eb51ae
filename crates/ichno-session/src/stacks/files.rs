//! The files whose code is in some stack. Each is opened once, while a process still has it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use ichno_symbols::unwind::Table;
use procfs::process::{MMapPath, Process};

use crate::target::maps::{self, Mapping};
use crate::versions::Status;

pub(super) const VDSO: &str = "[vdso]";

/// What the namer needs of a file.
pub(super) struct CodeFile {
    pub number: usize,
    pub path: PathBuf,
    /// Of the process that was first seen to run it.
    pub root: PathBuf,
    pub content: Content,
}

pub(super) enum Content {
    Open(File),
    Copied(Vec<u8>),
    Unreadable,
}

#[derive(Default)]
pub(super) struct Files {
    /// Each has a table if it is a 64-bit ELF file.
    pub all: Vec<(Arc<CodeFile>, Option<Table>)>,
    /// The last version of each, by its path and inode.
    known: HashMap<(PathBuf, u64), (Option<Status>, usize)>,
}

impl Files {
    /// The number of the file that is mapped there.
    pub fn find(&mut self, mapping: &Mapping) -> usize {
        let is_vdso = mapping.path.as_os_str() == VDSO;
        let file = (!is_vdso).then(|| mapping.open().ok()).flatten();
        let status = file.as_ref().and_then(|file| Status::of(file).ok());
        let key = (mapping.path.clone(), mapping.inode);
        if let Some(&(known, number)) = self.known.get(&key)
            && (status.is_none() || status == known)
        {
            return number;
        }
        let (table, content) = match (file, is_vdso.then(own_vdso).flatten()) {
            (Some(file), _) => (Table::read(&file), Content::Open(file)),
            (_, Some(bytes)) => (Table::parse(&bytes[..]), Content::Copied(bytes)),
            _ => (None, Content::Unreadable),
        };
        let number = self.all.len();
        let file = CodeFile { number, path: key.0.clone(), root: maps::root(mapping.tid), content };
        self.all.push((file.into(), table));
        self.known.insert(key, (status, number));
        number
    }
}

/// The kernel gives every 64-bit process the same.
fn own_vdso() -> Option<Vec<u8>> {
    let process = Process::myself().ok()?;
    let (start, end) =
        process.maps().ok()?.into_iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}
