//! Finds traces: folders that hold a file named `metadata`, on disk or in an archive.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ichno_ctf::limits::METADATA_BYTES;

use crate::archive::{self, Unpacked};
use crate::error::Error;
use crate::file::DataFile;
use crate::item::Item;

pub(crate) struct Folder {
    pub metadata: DataFile,
    pub files: Vec<DataFile>,
}

/// Whether the user means a session on `lttng-relayd`.
pub fn is_relay(path: &Path) -> bool {
    ["net://", "net4://", "net6://"]
        .iter()
        .any(|scheme| path.as_os_str().as_encoded_bytes().starts_with(scheme.as_bytes()))
}

/// The trace folders under `roots`, each once, sorted by path.
pub(crate) fn discover(roots: &[PathBuf], notes: &mut Vec<Item>) -> Result<Vec<Folder>, Error> {
    let mut folders = Vec::new();
    let mut seen = HashSet::new();
    for root in roots {
        if is_relay(root) {
            return Err(Error::OnlyLive(root.clone()));
        }
        let status = fs::metadata(root).map_err(|cause| Error::unreadable(root, cause))?;
        if !status.is_dir() && !status.is_file() {
            return Err(Error::UnknownFile(root.clone()));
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
            if status.is_file() {
                folders.extend(open_file(&path, notes)?);
                continue;
            }
            match list(&path, &mut pending, notes) {
                Ok(folder) => folders.extend(folder),
                Err(error) if path == *root => return Err(Error::unreadable(root, error)),
                Err(error) => notes.push(unreadable(&path, error)),
            }
        }
        if folders.len() == found_before && (!repeated || folders.is_empty()) {
            return Err(Error::NoTrace(root.clone()));
        }
    }
    folders.sort_by_cached_key(|folder| sort_key(&folder.metadata.path));
    Ok(folders)
}

fn list(
    path: &Path,
    subfolders: &mut Vec<(PathBuf, fs::Metadata)>,
    notes: &mut Vec<Item>,
) -> io::Result<Option<Folder>> {
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let status = fs::metadata(path.join("metadata")).ok().filter(fs::Metadata::is_file);
    let metadata = status.map(|status| DataFile::new(path.join("metadata"), status.len()));
    let mut files = Vec::new();
    for entry in entries.iter().rev() {
        let is_stream = metadata.is_some() && may_be_stream(&entry.file_name());
        match fs::metadata(entry.path()) {
            Ok(status) if status.is_dir() => subfolders.push((entry.path(), status)),
            Ok(status) if is_stream && status.is_file() && status.len() > 0 => {
                files.push(DataFile::new(entry.path(), status.len()));
            }
            Err(error) if is_stream => notes.push(unreadable(&entry.path(), error)),
            _ => {}
        }
    }
    files.reverse();
    Ok(metadata.map(|metadata| Folder { metadata, files }))
}

pub(crate) fn may_be_stream(name: &OsStr) -> bool {
    name != "metadata" && !name.as_encoded_bytes().starts_with(b".")
}

/// The traces in a file, whose kind is told by its first bytes.
fn open_file(path: &Path, notes: &mut Vec<Item>) -> Result<Vec<Folder>, Error> {
    let mut start = Vec::new();
    let opened = File::open(path).and_then(|mut file| {
        (&file).take(512).read_to_end(&mut start)?;
        file.rewind()?;
        Ok(file)
    });
    let file = opened.map_err(|cause| Error::unreadable(path, cause))?;
    if ichno_perf::is_perf_data(&start) {
        return crate::perf::convert(path, &file, notes).map(into_folders);
    }
    let Some(Unpacked { files, damage }) = archive::unpack(path, file, &start)? else {
        return Err(Error::UnknownFile(path.to_owned()));
    };
    let folders = into_folders(files);
    if let Some(damage) = damage.first().filter(|_| folders.is_empty()) {
        return Err(Error::unreadable(path, io::Error::other(damage.clone())));
    }
    notes.extend(damage.into_iter().map(Item::Damage));
    Ok(folders)
}

fn into_folders(files: Vec<DataFile>) -> Vec<Folder> {
    let mut by_folder: BTreeMap<PathBuf, (Option<DataFile>, Vec<DataFile>)> = BTreeMap::new();
    for file in files {
        let (Some(folder), Some(name)) = (file.path.parent(), file.path.file_name()) else {
            continue;
        };
        let (metadata, streams) = by_folder.entry(folder.to_owned()).or_default();
        if name == "metadata" {
            *metadata = Some(file);
        } else if may_be_stream(name) && file.size > 0 {
            streams.push(file);
        }
    }
    let folder = |(metadata, files): (Option<_>, _)| Some(Folder { metadata: metadata?, files });
    by_folder.into_values().filter_map(folder).collect()
}

fn unreadable(path: &Path, cause: io::Error) -> Item {
    Item::warning(Error::unreadable(path, cause).to_string())
}

/// Orders paths byte by byte, however they were typed.
pub(crate) fn sort_key(path: &Path) -> std::ffi::OsString {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).into_os_string()
}

/// The bytes of a metadata file that is within the limit.
pub fn read_metadata(path: &Path) -> Result<Vec<u8>, Error> {
    let status = fs::metadata(path).map_err(|cause| Error::unreadable(path, cause))?;
    metadata_bytes(&DataFile::new(path.to_owned(), status.len()))
}

pub(crate) fn metadata_bytes(file: &DataFile) -> Result<Vec<u8>, Error> {
    let file = file.as_it_is_now().map_err(|cause| Error::unreadable(&file.path, cause))?;
    if file.size > METADATA_BYTES {
        return Err(Error::LongMetadata { path: file.path.clone() });
    }
    let block = file.read(0, file.size).map_err(|cause| Error::unreadable(&file.path, cause))?;
    Ok(block.data().to_vec())
}
