//! The marks by which ichno's recorder and the followers of its trace know of each other.
//! `docs/formats.md` describes them.
//!
//! This crate is internal to ichno and has no stable API.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};

/// While the recording is followed, this file in its folder holds a value of its clock, twice. Every event
/// up to that has been written. Each is 64 bits, little-endian.
pub const PROGRESS_FILE: &str = ".progress";

/// Each holds a shared lock of an open file description on its own byte of the recording's folder.
#[derive(Clone, Copy)]
pub enum Party {
    Recorder = 0,
    Follower = 1,
}

impl Party {
    /// Marks it as present for as long as `folder` is open. That fails where there are no locks.
    pub fn announce(self, folder: &File) -> bool {
        fcntl(folder, FcntlArg::F_OFD_SETLK(&self.lock(libc::F_RDLCK))).is_ok()
    }

    pub fn is_present(self, folder: &File) -> bool {
        let mut rival = self.lock(libc::F_WRLCK);
        fcntl(folder, FcntlArg::F_OFD_GETLK(&mut rival)).is_ok()
            && libc::c_int::from(rival.l_type) != libc::F_UNLCK
    }

    fn lock(self, kind: libc::c_int) -> libc::flock {
        libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self as _,
            l_len: 1,
            l_pid: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_is_present_until_it_closes_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = [(); 2].map(|()| File::open(&folder).unwrap());
        assert!(Party::Recorder.announce(&own));
        assert!(Party::Recorder.is_present(&other));
        assert!(!Party::Follower.is_present(&other));
        drop(own);
        assert!(!Party::Recorder.is_present(&other));
    }
}
