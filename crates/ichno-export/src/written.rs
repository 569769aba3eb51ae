//! The files and folders that an export makes.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::error::{Error, cannot_write};

/// A file or a trace that was written.
#[derive(Debug, Serialize)]
pub struct Written {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// For a table of events.
    pub event: Option<String>,
    pub rows: u64,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Error> {
    let entries = std::fs::create_dir_all(path).and_then(|()| path.read_dir());
    if entries.map_err(cannot_write(path))?.next().is_some() {
        return Err(Error::NotEmpty(path.to_owned()));
    }
    Ok(())
}
