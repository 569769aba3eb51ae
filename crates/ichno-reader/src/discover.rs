//! Finds traces: folders that hold a file named `metadata`.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ichno_ctf::limits::METADATA_BYTES;

use crate::file::DataFile;
use crate::{Error, Item, Warning};

pub(crate) struct Folder {
    pub metadata: PathBuf,
    pub files: Vec<DataFile>,
}

/// The trace folders under `roots`, each once, sorted by path.
pub(crate) fn discover(roots: &[PathBuf], notes: &mut Vec<Item>) -> Result<Vec<Folder>, Error> {
    let mut folders = Vec::new();
    let mut seen = HashSet::new();
    for root in roots {
        let status = fs::metadata(root).map_err(|error| Error::io(root, &error))?;
        if !status.is_dir() {
            let root = root.display();
            return Err(Error(format!("{root} is a file\n  give the folder that holds the trace")));
        }
        let found_before = folders.len();
        let mut repeated = false;
        let mut pending = vec![(root.clone(), status)];
        while let Some((path, status)) = pending.pop() {
            // Links may form a loop, and one root may lie inside another.
            if !seen.insert((status.dev(), status.ino())) {
                repeated = true;
                continue;
            }
            match list(&path, &mut pending, notes) {
                Ok(folder) => folders.extend(folder),
                Err(error) if path == *root => return Err(Error::io(root, &error)),
                Err(error) => notes.push(unreadable(&path, &error)),
            }
        }
        if folders.len() == found_before && (!repeated || folders.is_empty()) {
            let hint = "a CTF trace is a folder with a file named `metadata`";
            return Err(Error(format!("no trace found under {}\n  {hint}", root.display())));
        }
    }
    folders.sort_by_cached_key(|folder| sort_key(&folder.metadata));
    Ok(folders)
}

fn list(
    path: &Path,
    subfolders: &mut Vec<(PathBuf, fs::Metadata)>,
    notes: &mut Vec<Item>,
) -> io::Result<Option<Folder>> {
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let is_trace = path.join("metadata").is_file();
    let mut files = Vec::new();
    for entry in entries.iter().rev() {
        let name = entry.file_name();
        let is_stream =
            is_trace && name != "metadata" && !name.as_encoded_bytes().starts_with(b".");
        match fs::metadata(entry.path()) {
            Ok(status) if status.is_dir() => subfolders.push((entry.path(), status)),
            Ok(status) if is_stream && status.is_file() && status.len() > 0 => {
                files.push(DataFile::new(entry.path(), status.len()));
            }
            Err(error) if is_stream => notes.push(unreadable(&entry.path(), &error)),
            _ => {}
        }
    }
    files.reverse();
    Ok(is_trace.then(|| Folder { metadata: path.join("metadata"), files }))
}

fn unreadable(path: &Path, error: &io::Error) -> Item {
    Item::Warning(Warning::new(Error::io(path, error).0))
}

/// Orders paths byte by byte, however they were typed.
pub(crate) fn sort_key(path: &Path) -> std::ffi::OsString {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).into_os_string()
}

/// The bytes of a metadata file that is within the limit.
pub fn read_metadata(path: &Path) -> Result<Vec<u8>, Error> {
    let fail = |error| Error::io(path, &error);
    if fs::metadata(path).map_err(fail)?.len() > METADATA_BYTES {
        let limit = METADATA_BYTES >> 20;
        return Err(Error(format!("{} is past the limit of {limit} MiB", path.display())));
    }
    fs::read(path).map_err(fail)
}
