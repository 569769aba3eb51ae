//! Asks the recorder for patches.

use std::ffi::CStr;
use std::sync::OnceLock;

use ichno_capture::patch::{Plain, Reply, Request, VARIABLE, WORD};

use crate::memory::syscall;

/// The socket's name and the secret, kept because the program may clear its environment.
static ADDRESS: OnceLock<[[u8; WORD]; 2]> = OnceLock::new();

/// Returns whether a recorder has patches for this process.
pub fn prepare() -> bool {
    // SAFETY: the name is a C string, and the value is one or null.
    let value =
        unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    // SAFETY: it has no precondition.
    let is_secure = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    matches!(value.map(|value| value.to_bytes().as_chunks()), Some((&[name, secret], []))
        if !is_secure && ADDRESS.set([name, secret]).is_ok())
}

/// Raw calls throughout, since a cancellation must not strike here.
pub struct Connection(u64);

impl Connection {
    /// `None` if the recorder is gone.
    pub fn ask(request: Request, path: &[u8]) -> Option<(Self, Reply)> {
        let [name, secret] = ADDRESS.get()?;
        let mut address = [0_u8; 3 + WORD];
        address[0] = libc::AF_UNIX as u8;
        address[3..].copy_from_slice(name);
        let (mut peer, mut size) =
            (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as u32);
        // SAFETY: the pointers are to locals of the sizes that are given.
        let connection = unsafe {
            let socket = syscall(
                libc::SYS_socket,
                [libc::AF_UNIX as u64, (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as u64, 0, 0, 0, 0],
            );
            let connection = Self(socket.try_into().ok()?);
            (syscall(
                libc::SYS_connect,
                [connection.0, address.as_ptr() as u64, address.len() as u64, 0, 0, 0],
            ) == 0)
                .then_some(())?;
            let option = [libc::SOL_SOCKET, libc::SO_PEERCRED].map(|number| number as u64);
            syscall(
                libc::SYS_getsockopt,
                [connection.0, option[0], option[1], &raw mut peer as u64, &raw mut size as u64, 0],
            );
            // Once the recorder has ended, any user can take its name, and the answer is code.
            [0, libc::geteuid()].contains(&peer.uid).then_some(connection)?
        };
        let (request, mut reply) = (
            Request { secret: *secret, path_bytes: path.len() as u64, ..request },
            Reply::default(),
        );
        for bytes in [request.bytes(), path] {
            connection.transfer(
                libc::SYS_sendto,
                bytes.as_ptr() as u64,
                bytes.len(),
                libc::MSG_NOSIGNAL,
            )?;
        }
        connection.read(reply.bytes_mut()).map(|()| (connection, reply))
    }

    pub fn read(&self, bytes: &mut [u8]) -> Option<()> {
        self.transfer(libc::SYS_recvfrom, bytes.as_mut_ptr() as u64, bytes.len(), 0)
    }

    fn transfer(&self, call: libc::c_long, start: u64, bytes: usize, flags: i32) -> Option<()> {
        let mut done = 0;
        while done < bytes as u64 {
            // SAFETY: both callers give a slice, which is mutable if it is read into.
            match unsafe {
                syscall(call, [self.0, start + done, bytes as u64 - done, flags as u64, 0, 0])
            } {
                count @ 1.. => done += count as u64,
                error if error == -i64::from(libc::EINTR) => {}
                _ => return None,
            }
        }
        Some(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this connection's.
        unsafe { syscall(libc::SYS_close, [self.0, 0, 0, 0, 0, 0]) };
    }
}
