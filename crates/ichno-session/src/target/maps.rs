//! The files that a process has mapped, and how to open those very files.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Process};

use super::processes::{living_process, living_thread};

/// The inode of the pid namespace that the machine starts with.
const MACHINE_NAMESPACE: u64 = 0xEFFF_FFFC;

const SYSTEM_FOLDERS: [&str; 8] =
    ["/usr", "/lib", "/lib64", "/bin", "/sbin", "/opt", "/nix", "/snap"];

/// A stretch of a process's memory that holds a file.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// A thread of the process.
    pub(crate) tid: u32,
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    /// As the process saw it when it mapped the file.
    pub path: PathBuf,
    /// The path no longer leads to this file.
    pub is_deleted: bool,
    pub(crate) is_code: bool,
    pub(crate) is_writable: bool,
}

/// Empty once the process has ended, and for one that ichno may not look at.
pub fn of_process(pid: u32) -> Vec<Mapping> {
    living_process(pid).and_then(|process| read(&process).ok()).unwrap_or_default()
}

fn read(process: &Process) -> procfs::ProcResult<Vec<Mapping>> {
    Ok(files(process.pid as u32, process.maps()?))
}

/// Those of a thread's mappings that hold a file.
pub(crate) fn files(tid: u32, maps: MemoryMaps) -> Vec<Mapping> {
    let files = maps.into_iter().filter_map(|map| {
        let MMapPath::Path(path) = map.pathname else { return None };
        let mapping = Mapping::new(tid, map.address.0..map.address.1, map.offset, map.inode, path);
        let [is_code, is_writable] =
            [MMPermissions::EXECUTE, MMPermissions::WRITE].map(|right| map.perms.contains(right));
        Some(Mapping { is_code, is_writable, ..mapping })
    });
    files.collect()
}

/// The first mapping of each file that has code.
pub(crate) fn loaded_files(mappings: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    let runs = mappings.chunk_by(|one, next| one.inode == next.inode);
    runs.filter(|run| run.iter().any(|mapping| mapping.is_code)).map(|run| &run[0])
}

/// The path by which the process has started its program, which may no longer lead there.
pub fn program(pid: u32) -> Option<PathBuf> {
    program_of(&living_process(pid)?)
}

pub(crate) fn program_of(process: &Process) -> Option<PathBuf> {
    let path = process.exe().ok()?;
    Some(without_deletion_mark(&path).unwrap_or(path))
}

fn without_deletion_mark(path: &Path) -> Option<PathBuf> {
    path.to_str()?.strip_suffix(" (deleted)").map(PathBuf::from)
}

/// Where the process's own root folder is.
pub fn root(pid: u32) -> PathBuf {
    format!("/proc/{}/root", living_thread(pid).unwrap_or(pid)).into()
}

/// The way to a file that ichno has open.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The way to a path as the process would follow it.
pub fn path_in(pid: u32, path: &Path) -> PathBuf {
    match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
        (Ok(own), _) => Path::new(&format!("/proc/{pid}")).join(own),
        (_, Ok(absolute)) => root(pid).join(absolute),
        _ => Path::new(&format!("/proc/{pid}/cwd")).join(path),
    }
}

impl Mapping {
    /// `path` is as the kernel gives it.
    pub(crate) fn new(
        tid: u32,
        addresses: Range<u64>,
        offset: u64,
        inode: u64,
        path: PathBuf,
    ) -> Self {
        let living_path = without_deletion_mark(&path);
        Self {
            tid,
            addresses,
            offset,
            inode,
            is_deleted: living_path.is_some(),
            path: living_path.unwrap_or(path),
            is_code: true,
            is_writable: false,
        }
    }

    /// Opens the file that is mapped, whatever is now at its path.
    pub fn open(&self) -> io::Result<File> {
        let Self { tid, addresses, .. } = self;
        // Only this link always leads there, but it takes privilege.
        if let Ok(file) =
            File::open(format!("/proc/{tid}/map_files/{:x}-{:x}", addresses.start, addresses.end))
        {
            return Ok(file);
        }
        let paths =
            [format!("/proc/{tid}/exe").into(), path_in(*tid, &self.path), self.path.clone()];
        let descriptors =
            std::fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten().flatten();
        let is_it = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.ino() == self.inode)
        };
        match paths.iter().cloned().chain(descriptors.map(|entry| entry.path())).find(is_it) {
            Some(path) => File::open(path),
            None if self.is_deleted => Err(io::Error::other(
                "it has been deleted or replaced, and only root can still read it",
            )),
            // A file system that is stacked on another can give the same file two numbers.
            None => File::open(&paths[1]),
        }
    }
}

/// Whether a process other than `members` maps the file, as far as that can be known.
pub(crate) fn is_mapped_outside(file: &File, path: &Path, members: &BTreeSet<u32>) -> bool {
    let Ok(status) = file.metadata() else { return true };
    // A process that ichno cannot see is taken to map the system's files, and no others.
    let may_be_hidden = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    let sees_all = std::fs::metadata("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace.ino() == MACHINE_NAMESPACE);
    let is_it = |mapping: &Mapping| {
        mapping.inode == status.ino() || (mapping.path == path && !mapping.is_deleted)
    };
    let mut others = procfs::process::all_processes().into_iter().flatten().flatten();
    (may_be_hidden && !sees_all)
        || others.any(|process| {
            !members.contains(&(process.pid as u32))
                && match read(&process) {
                    Ok(mappings) => mappings.iter().any(is_it),
                    Err(procfs::ProcError::NotFound(_)) => false,
                    Err(_) => may_be_hidden,
                }
        })
}

/// Tells where processes have their files, even after they have ended.
#[derive(Clone, Default)]
pub struct Mappings(Arc<Mutex<HashMap<u32, Vec<Mapping>>>>);

impl Mappings {
    pub(crate) fn remember(&self, pid: u32, mappings: Vec<Mapping>) {
        if !mappings.is_empty() {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(pid, mappings);
        }
    }

    pub fn of(&self, pid: u32) -> Vec<Mapping> {
        self.remember(pid, of_process(pid));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&pid).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_program_is_read_as_it_runs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("app");
        assert!(
            std::process::Command::new("cp")
                .arg("/bin/sleep")
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        let mut child = std::process::Command::new(&path).arg("60").spawn().unwrap();
        let find = || of_process(child.id()).into_iter().find(|mapping| mapping.path == path);
        while find().is_none() {}
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, "another").unwrap();
        let mapping = find().unwrap();
        let length = mapping.open().unwrap().metadata().unwrap().len();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(
            (mapping.is_deleted, length),
            (true, std::fs::metadata("/bin/sleep").unwrap().len())
        );
    }
}
