//! The session's end of the socket at which programs ask for the shared memory and for patches.
//! `ichno_ring::socket` gives the greeting. Each program has a thread, so that none holds up another.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ichno_ring::Control;
use ichno_ring::socket::{FOLDER_BYTES, PID_DIGITS, Purpose, TOKEN_BYTES, VARIABLE};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::probes::{self, Prober};
use crate::remark::{Remarks, Unreached};
use crate::rings::Memory;
use crate::target::Environment;
use crate::{Error, Remark};

/// A stranger who says nothing keeps a thread for this long.
const GREETING_TIME: Duration = Duration::from_secs(5);

/// Dropping it removes the socket's file.
pub(crate) struct Socket {
    path: Option<PathBuf>,
}

struct Server {
    program_secret: String,
    own_secret: String,
    memory: OwnedFd,
    control: Control,
    probes: Arc<Prober>,
    remarks: Remarks,
}

impl Socket {
    pub fn open(
        folder: Option<&Path>,
        memory: &Memory,
        probes: Arc<Prober>,
        remarks: &Remarks,
        environment: &mut Environment,
    ) -> Result<Self, Error> {
        let [name, program_secret, own_secret] =
            [(); 3].map(|()| uuid::Uuid::new_v4().simple().to_string());
        let address = SocketAddr::from_abstract_name(&name).map_err(Error::Socket)?;
        let mut listeners = vec![UnixListener::bind_addr(&address).map_err(Error::Socket)?];
        let pid = std::process::id();
        let mut value =
            OsString::from(format!("{name}{program_secret}{own_secret}{pid:0PID_DIGITS$}"));
        let mut path = None;
        // Without a file, only processes in other network namespaces are the worse off, and they say so.
        if let Some(folder) = folder.filter(|folder| folder.as_os_str().len() <= FOLDER_BYTES)
            && let Ok(listener) = listen_in(folder, &name)
        {
            listeners.push(listener);
            value.push(folder);
            path = Some(folder.join(&name));
        }
        environment.set(VARIABLE, value);
        let control = memory.control;
        let memory = memory.file.try_clone().map_err(Error::Socket)?;
        let server = Arc::new(Server {
            program_secret,
            own_secret,
            memory,
            control,
            probes,
            remarks: remarks.clone(),
        });
        for listener in listeners {
            let server = server.clone();
            std::thread::Builder::new()
                .spawn(move || server.accept(&listener))
                .map_err(Error::Socket)?;
        }
        Ok(Self { path })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn listen_in(folder: &Path, name: &str) -> io::Result<UnixListener> {
    // A session that was killed has left its file, at which nobody listens. A new one may not listen yet.
    for entry in std::fs::read_dir(folder)?.flatten() {
        let is_old = |status: std::fs::Metadata| {
            status.file_type().is_socket()
                && status
                    .modified()
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 60))
        };
        if entry.metadata().is_ok_and(is_old) && is_abandoned(&entry.path()) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    let listener = UnixListener::bind(folder.join(name))?;
    // A descendant may become another user. The secret keeps strangers out.
    std::fs::set_permissions(folder.join(name), std::fs::Permissions::from_mode(0o666))?;
    Ok(listener)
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
    fn accept(self: Arc<Self>, listener: &UnixListener) {
        for client in listener.incoming() {
            self.control.header.socket_is_stalled.store(0, Relaxed);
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
        self.control.header.socket_is_stalled.store(0, Relaxed);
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
        let descriptors = [self.memory.as_fd()];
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
