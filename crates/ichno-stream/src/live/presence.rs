//! Finds ichno's recorder of a trace, and tells it that it is followed. `ichno_ctf::presence` has the marks.

use std::fs::File;
use std::path::{Path, PathBuf};

use ichno_ctf::presence::{FOLLOWER_BYTE, PROGRESS_FILE, RECORDER_BYTE};
use nix::fcntl::{FcntlArg, fcntl};

/// A trace lies at most this far below its recording's folder.
const DEPTH: usize = 8;

pub(super) struct Recorder {
    path: PathBuf,
    /// It holds the follower's lock.
    folder: File,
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

impl Recorder {
    pub fn of(trace: &Path) -> Option<Self> {
        let real = trace.canonicalize().ok()?;
        let mut folders = real.ancestors().take(DEPTH).filter_map(|path| {
            Some(Self { path: path.to_owned(), folder: File::open(path).ok()? })
        });
        let recorder = folders.find(Self::is_running)?;
        let _ = fcntl(&recorder.folder, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK, FOLLOWER_BYTE)));
        Some(recorder)
    }

    pub fn is_running(&self) -> bool {
        let mut rival = lock(libc::F_WRLCK, RECORDER_BYTE);
        fcntl(&self.folder, FcntlArg::F_OFD_GETLK(&mut rival)).is_ok()
            && libc::c_int::from(rival.l_type) != libc::F_UNLCK
    }

    /// The value of its clock up to which it has written every event.
    pub fn progress(&self) -> Option<u64> {
        let bytes = std::fs::read(self.path.join(PROGRESS_FILE)).ok()?;
        let [value, copy] = bytes.as_chunks().0 else { return None };
        (value == copy).then(|| u64::from_le_bytes(*value))
    }
}
