//! Finds ichno's recorder of a trace, and tells it that it is followed.

use std::fs::File;
use std::path::{Path, PathBuf};

use ichno_presence::{PROGRESS_FILE, Party};

/// A trace lies at most this far below its recording's folder.
const DEPTH: usize = 8;

pub(super) struct Recorder {
    path: PathBuf,
    /// It holds the follower's lock.
    folder: File,
}

impl Recorder {
    pub fn of(trace: &Path) -> Option<Self> {
        let real = trace.canonicalize().ok()?;
        let mut folders = real.ancestors().take(DEPTH).filter_map(|path| {
            Some(Self { path: path.to_owned(), folder: File::open(path).ok()? })
        });
        let recorder = folders.find(Self::is_running)?;
        Party::Follower.announce(&recorder.folder);
        Some(recorder)
    }

    pub fn is_running(&self) -> bool {
        Party::Recorder.is_present(&self.folder)
    }

    /// The value of its clock up to which it has written every event.
    pub fn progress(&self) -> Option<u64> {
        let bytes = std::fs::read(self.path.join(PROGRESS_FILE)).ok()?;
        let [value, copy] = bytes.as_chunks().0 else { return None };
        (value == copy).then(|| u64::from_le_bytes(*value))
    }
}
