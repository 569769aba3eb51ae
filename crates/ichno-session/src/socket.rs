//! The session's end of the socket at which programs ask for the shared memory and for patches.
//! `ichno_ring::socket` gives the greeting. Each program has a thread, so that none holds up another.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ichno_ring::Control;
use ichno_ring::socket::{FOLDER_BYTES, PID_DIGITS, Purpose, TOKEN_BYTES};
use rustix::fs::OFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::probes::{self, Prober};
use crate::remark::{Remarks, Unreached};
use crate::rings::Memory;
use crate::target::maps::path_of;
use crate::{Error, Remark};

/// A stranger who says nothing keeps a thread for this long.
const GREETING_TIME: Duration = Duration::from_secs(5);

/// Dropping it removes the socket's files.
pub(crate) struct Socket {
    name: String,
    server: Arc<Server>,
    /// Each is the folder of one.
    folders: Vec<OwnedFd>,
}

struct Server {
    program_secret: String,
    own_secret: String,
    /// A planner of dormant patches has none.
    memory: Option<(OwnedFd, Control)>,
    probes: Arc<Prober>,
    remarks: Remarks,
}

impl Socket {
    pub fn open(
        memory: Option<&Memory>,
        probes: Arc<Prober>,
        remarks: &Remarks,
    ) -> Result<Self, Error> {
        let [name, program_secret, own_secret] =
            [(); 3].map(|()| uuid::Uuid::new_v4().simple().to_string());
        let memory = memory.map(|memory| Ok((memory.file.try_clone()?, memory.control)));
        let memory = memory.transpose().map_err(Error::Socket)?;
        let server =
            Server { program_secret, own_secret, memory, probes, remarks: remarks.clone() };
        let socket = Self { name, server: server.into(), folders: Vec::new() };
        let address = SocketAddr::from_abstract_name(&socket.name);
        address
            .and_then(|address| socket.serve(UnixListener::bind_addr(&address)?))
            .map_err(Error::Socket)?;
        Ok(socket)
    }

    fn serve(&self, listener: UnixListener) -> io::Result<()> {
        let server = self.server.clone();
        std::thread::Builder::new().spawn(move || server.accept(&listener)).map(drop)
    }

    /// What a program needs for connecting, unless it is in another network namespace.
    pub fn address(&self) -> OsString {
        let Server { program_secret, own_secret, .. } = &*self.server;
        format!("{}{program_secret}{own_secret}{:0PID_DIGITS$}", self.name, std::process::id())
            .into()
    }

    /// The same, with a file in `folder`, which the program has at `its_path`. Without that file, only
    /// processes in other network namespaces are the worse off.
    pub fn address_with_file(&mut self, folder: &Path, its_path: &Path) -> OsString {
        let mut address = self.address();
        if its_path.as_os_str().len() <= FOLDER_BYTES && self.listen_in(folder).is_ok() {
            address.push(its_path);
        }
        address
    }

    fn listen_in(&mut self, folder: &Path) -> io::Result<()> {
        let open = |path: &Path, flags| {
            rustix::fs::open(path, flags | OFlags::PATH | OFlags::CLOEXEC, 0.into())
        };
        let folder = open(folder, OFlags::DIRECTORY)?;
        // This path is short enough for a socket's address.
        let short = path_of(&folder);
        remove_abandoned(&short)?;
        let listener = UnixListener::bind(short.join(&self.name))?;
        // A descendant may become another user. The secret keeps strangers out. The folder may be another
        // user's, who could have put something else in the socket's place.
        let bound = open(&short.join(&self.name), OFlags::NOFOLLOW);
        self.folders.push(folder);
        let bound = File::from(bound?);
        if bound.metadata()?.file_type().is_socket() {
            std::fs::set_permissions(path_of(&bound), std::fs::Permissions::from_mode(0o666))?;
        }
        self.serve(listener)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = std::fs::remove_file(path_of(folder).join(&self.name));
        }
    }
}

/// A session that was killed has left its file, at which nobody listens. A new one may not listen yet.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    let is_ours = |name: &[u8]| name.len() == TOKEN_BYTES && name.iter().all(u8::is_ascii_hexdigit);
    let is_old = |status: std::fs::Metadata| {
        status.file_type().is_socket()
            && status
                .modified()
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60))
    };
    for entry in std::fs::read_dir(folder)?.flatten() {
        if is_ours(entry.file_name().as_encoded_bytes())
            && entry.metadata().is_ok_and(is_old)
            && is_abandoned(&entry.path())
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// It does not wait, since the session at the other end may be stopped.
fn is_abandoned(path: &Path) -> bool {
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
    socket.and_then(|socket| rustix::net::connect(socket, &SocketAddrUnix::new(path)?))
        == Err(rustix::io::Errno::CONNREFUSED)
}

impl Server {
    fn note_life(&self) {
        if let Some((_, control)) = &self.memory {
            control.header.socket_is_stalled.store(0, Relaxed);
        }
    }

    fn accept(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            self.note_life();
            let server = self.clone();
            // A program that goes away in mid-request is no concern of the others.
            let served = client
                .and_then(|client| std::thread::Builder::new().spawn(move || server.serve(client)));
            if served.is_err() {
                // Descriptors or threads have run out, and may come back.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn serve(&self, mut client: UnixStream) -> io::Result<()> {
        let mut greeting = [0; TOKEN_BYTES + 1];
        client.set_read_timeout(Some(GREETING_TIME))?;
        client.read_exact(&mut greeting)?;
        let [secret @ .., purpose] = greeting;
        if secret != self.program_secret.as_bytes() {
            return Ok(());
        } else if purpose == Purpose::Memory as u8 {
            return self
                .send_memory(&client)
                .inspect_err(|_| self.remarks.add(Remark::MemoryStalled));
        } else if purpose == Purpose::Departure as u8 {
            return self.note_departure(client);
        }
        client.set_read_timeout(None)?;
        let served = client
            .write_all(self.own_secret.as_bytes())
            .and_then(|()| probes::serve(&self.probes, client));
        // The program may have given up only just now.
        self.note_life();
        served
    }

    fn note_departure(&self, mut client: UnixStream) -> io::Result<()> {
        client.write_all(self.own_secret.as_bytes())?;
        let mut name = Vec::new();
        BufReader::new((&client).take(libc::PATH_MAX as u64)).read_until(0, &mut name)?;
        name.pop();
        let program = OsString::from_vec(name).into();
        self.remarks.add(Remark::Unreached { program, reason: Unreached::EnvironmentLost });
        // The program has waited for this, so that the session cannot end before the remark is made.
        client.write_all(&[0])
    }

    fn send_memory(&self, client: &UnixStream) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let Some((memory, _)) = &self.memory else { return Ok(()) };
        let descriptors = [memory.as_fd()];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(
            client,
            &[IoSlice::new(self.own_secret.as_bytes())],
            &mut ancillary,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }
}
