//! Knows a file by its content, so that a rebuilt one never gets what was planned for the old.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

/// Some file systems count time this coarsely, in seconds.
const COARSEST_TICK: i64 = 2;

/// What a write to a file changes, unless it comes in the same tick of the clock as the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Status {
    /// With its device.
    pub inode: (u64, u64),
    bytes: u64,
    changed: (i64, i64),
}

impl Status {
    pub fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        let changed = (status.ctime(), status.ctime_nsec());
        Ok(Self { inode: (status.dev(), status.ino()), bytes: status.len(), changed })
    }

    /// Whether every later write will change it.
    fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed.0 + COARSEST_TICK < now.as_secs() as i64
    }
}

pub(crate) fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

pub(crate) fn has_content(file: &File, content: &[u8]) -> bool {
    const PART: usize = 1 << 16;
    let mut buffer = vec![0; PART];
    file.metadata().is_ok_and(|status| status.len() == content.len() as u64)
        && content.chunks(PART).zip((0..).step_by(PART)).all(|(part, offset)| {
            let buffer = &mut buffer[..part.len()];
            file.read_exact_at(buffer, offset).is_ok() && buffer == part
        })
}

/// What was worked out for a file.
pub(crate) trait Derived {
    /// The content from which it was, if that is still held.
    fn content(&self) -> Option<&[u8]>;
}

struct Version<T> {
    /// While the file has this, it need not be read again.
    status: Option<Status>,
    value: Arc<T>,
}

type History<T> = Arc<Mutex<Vec<Version<T>>>>;

/// A value for each content that each path has had.
pub(crate) struct Versions<T>(Mutex<HashMap<PathBuf, History<T>>>);

impl<T: Derived> Versions<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Only those who ask for the same path wait while `derive` runs.
    pub fn get(&self, path: &Path, file: &File, derive: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let history = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(path.to_owned())
            .or_default()
            .clone();
        let mut history = history.lock().unwrap_or_else(PoisonError::into_inner);
        let status = Status::of(file).ok().filter(Status::is_settled);
        if let Some(known) = history.iter().find(|known| status.is_some() && known.status == status)
        {
            return known.value.clone();
        }
        history.retain(|known| known.status.is_some() || known.value.content().is_some());
        let is_same = |known: &&mut Version<T>| {
            known.value.content().is_some_and(|content| has_content(file, content))
        };
        if let Some(known) = history.iter_mut().find(is_same) {
            known.status = status;
            return known.value.clone();
        }
        let value = derive();
        history.push(Version { status, value: value.clone() });
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Derived for Vec<u8> {
        fn content(&self) -> Option<&[u8]> {
            Some(self)
        }
    }

    #[test]
    fn a_file_that_is_rewritten_in_place_at_once_is_another_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app");
        let versions = Versions::<Vec<u8>>::new();
        let mut derived = 0;
        for content in ["old", "new", "old", "new"] {
            std::fs::write(&path, content).unwrap();
            let file = File::open(&path).unwrap();
            let value = versions.get(&path, &file, || {
                derived += 1;
                read(&file).unwrap().into()
            });
            assert_eq!(*value, content.as_bytes());
        }
        assert_eq!(derived, 2);
    }
}
