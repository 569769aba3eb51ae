//! The folder in which one user's sessions have their sockets and locks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use ichno_session::maps::path_of;
use rustix::process::geteuid;

use crate::Error;

const LONGEST_NAME: usize = 254;
const SOCKET: &str = "socket";
const LOCK: &str = "lock";

pub(crate) struct Registry(File);

/// While it exists, no other process can have the session's name.
pub(crate) struct Claim {
    registry: Registry,
    stem: String,
    _lock: File,
}

/// A name can be longer than a socket's address.
fn stem(name: &str) -> String {
    // FNV-1a, which is the same in every release.
    let hash = name.bytes().fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    });
    format!("{hash:016x}")
}

impl Registry {
    pub fn open() -> Result<Self, Error> {
        let path = ichno_session::home().join(format!("ichno-{}.sessions", geteuid().as_raw()));
        let open = || {
            match fs::DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let folder = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY)
                .open(&path)?;
            let status = folder.metadata()?;
            if status.uid() != geteuid().as_raw() || status.mode() & 0o077 != 0 {
                return Err(io::Error::other(
                    "another user can enter it\n  ICHNO_HOME chooses another folder",
                ));
            }
            Ok(Self(folder))
        };
        open().map_err(Error::doing(format_args!("use {}", path.display())))
    }

    /// It goes through the open folder, so it is short, and nobody can exchange a part of it.
    pub fn path(&self, name: &str) -> PathBuf {
        path_of(&self.0).join(name)
    }

    /// `None` if no process listens.
    pub fn connect(&self, name: &str) -> Option<UnixStream> {
        UnixStream::connect(self.path(&format!("{}.{SOCKET}", stem(name)))).ok()
    }

    pub fn connect_to_all(&self) -> impl Iterator<Item = UnixStream> {
        let paths =
            fs::read_dir(self.path("")).into_iter().flatten().flatten().map(|entry| entry.path());
        let sockets =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == SOCKET));
        sockets.filter_map(|path| UnixStream::connect(path).ok())
    }

    pub fn claim(self, name: &str) -> Result<(Claim, UnixListener), Error> {
        if name.is_empty()
            || name.len() > LONGEST_NAME
            || name.contains(|c: char| c == '/' || c.is_control())
        {
            return Err(Error::BadName);
        }
        let stem = stem(name);
        let [lock_path, socket_path] =
            [LOCK, SOCKET].map(|kind| self.path(&format!("{stem}.{kind}")));
        let lock = loop {
            let lock = File::create(&lock_path).map_err(Error::doing("make the session's lock"))?;
            if lock.try_lock().is_err() {
                return Err(Error::Exists(name.to_owned()));
            }
            // A session that has just ended has removed the file that was opened.
            if lock.metadata().is_ok_and(|status| status.nlink() > 0) {
                break lock;
            }
        };
        let _ = fs::remove_file(&socket_path);
        let listener =
            UnixListener::bind(&socket_path).map_err(Error::doing("make the session's socket"))?;
        Ok((Claim { registry: self, stem, _lock: lock }, listener))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for kind in [SOCKET, LOCK] {
            let _ = fs::remove_file(self.registry.path(&format!("{}.{kind}", self.stem)));
        }
    }
}
