//! How a recorder and those who follow its trace know of each other. `docs/formats.md` describes it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ichno_ctf::presence::{FOLLOWER_BYTE, PROGRESS_FILE, RECORDER_BYTE};
use nix::fcntl::{FcntlArg, fcntl};

pub(super) struct Presence {
    path: PathBuf,
    /// It holds the recorder's lock. Where a file system has no locks, nobody knows of anybody.
    folder: Option<File>,
    progress: Option<File>,
}

fn lock(kind: libc::c_int, byte: i64) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}

impl Presence {
    pub fn new(path: &Path) -> Self {
        let is_locked = |folder: &File| {
            fcntl(folder, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK, RECORDER_BYTE))).is_ok()
        };
        Self {
            path: path.join(PROGRESS_FILE),
            folder: File::open(path).ok().filter(is_locked),
            progress: None,
        }
    }

    pub fn is_followed(&self) -> bool {
        let mut rival = lock(libc::F_WRLCK, FOLLOWER_BYTE);
        self.folder
            .as_ref()
            .is_some_and(|folder| fcntl(folder, FcntlArg::F_OFD_GETLK(&mut rival)).is_ok())
            && libc::c_int::from(rival.l_type) != libc::F_UNLCK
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
