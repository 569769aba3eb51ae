//! How a recorder and those who follow its trace know of each other. `docs/formats.md` describes it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ichno_presence::{PROGRESS_FILE, Party};

pub(super) struct Presence {
    path: PathBuf,
    /// It holds the recorder's lock. Where a file system has no locks, nobody knows of anybody.
    folder: Option<File>,
    progress: Option<File>,
}

impl Presence {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.join(PROGRESS_FILE),
            folder: File::open(path).ok().filter(|folder| Party::Recorder.announce(folder)),
            progress: None,
        }
    }

    pub fn is_followed(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| Party::Follower.is_present(folder))
    }

    /// Says that the files have every event up to this value of the clock. Without it, a follower is only slower.
    pub fn tell_progress(&mut self, time: u64) {
        self.progress = self.progress.take().or_else(|| File::create(&self.path).ok());
        if let Some(file) = &self.progress {
            // A reader can tell a torn value by its copy.
            let _ = file.write_all_at([time.to_le_bytes(); 2].as_flattened(), 0);
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.progress.is_some() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
