//! Takes a folder for a new trace, and never one that holds something.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::Error;

/// LTTng's traces lie up to this many folders down.
const DEEPEST_TRACE: u32 = 4;

pub(super) struct Folder {
    pub path: PathBuf,
    is_new: bool,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self, Error> {
        let is_new = !path.exists();
        fs::create_dir_all(path).map_err(Error::writing(path))?;
        if holds_trace(path, DEEPEST_TRACE) {
            return Err(Error::HoldsTrace { folder: path.to_owned() });
        }
        // Readers would take other files for streams.
        let is_visible_file = |entry: fs::DirEntry| {
            !entry.path().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        if fs::read_dir(path).map_err(Error::writing(path))?.flatten().any(is_visible_file) {
            return Err(Error::HoldsOtherFiles { folder: path.to_owned() });
        }
        // Of two sessions that start at once, only one makes this.
        fs::create_dir(path.join("index")).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::HoldsTrace { folder: path.to_owned() },
            _ => Error::writing(path)(error),
        })?;
        Ok(Self { path: path.to_owned(), is_new })
    }

    /// For a trace that is never written there.
    pub fn unused(path: &Path) -> Self {
        Self { path: path.to_owned(), is_new: false }
    }

    /// For a folder that holds only the folders of its traces.
    pub fn drop_index(&self) {
        let _ = fs::remove_dir(self.path.join("index"));
    }

    /// Removes what was made, where nothing was recorded.
    pub fn abandon(&self) {
        let _ = fs::remove_file(self.path.join("metadata"));
        let _ = fs::remove_dir(self.path.join("index"));
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn holds_trace(folder: &Path, depth: u32) -> bool {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folder.join("metadata").exists()
        || (depth > 0 && subfolders.any(|entry| holds_trace(&entry.path(), depth - 1)))
}
