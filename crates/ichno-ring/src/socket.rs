//! A program's end of the recorder's Unix socket.
//!
//! The socket has an abstract name, which reaches into other mount namespaces, and a path beside
//! ichno's libraries, which reaches into other network namespaces. Anyone can connect, and anyone
//! can take the name once the recorder has ended, so each side shows a secret.
//!
//! ```text
//! variable:  name │ program's secret │ recorder's secret │ its pid │ folder, which may be empty
//! program:   its secret │ u8 purpose │ ...
//! recorder:  its secret, with the memory's descriptor if that is the purpose │ ...
//! ```
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::time::Duration;

use crate::sandbox::{SystemCall, allows};
use crate::sys::{self, Descriptor};

pub const VARIABLE: &CStr = c"ICHNO_SOCKET";
/// The length of the name, and of each secret.
pub const TOKEN_BYTES: usize = 32;
/// The longest folder that leaves a socket's address room for the name.
pub const FOLDER_BYTES: usize = 106 - TOKEN_BYTES;
/// The recorder's pid has this many digits, with zeros before it.
pub const PID_DIGITS: usize = 10;
/// A program gives up on a recorder that runs, and is silent for this long.
const PATIENCE: Duration = Duration::from_millis(250);
/// After each wait of this length, it looks whether the recorder is stopped.
const WAIT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Memory = 0,
    Patches = 1,
    /// The name of a program follows, as a C string. It is about to run without ichno's variables.
    Departure = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A seccomp filter forbids using a socket.
    Forbidden,
    /// The recorder has ended, or its socket is out of reach.
    Unreachable,
    /// The recorder is stopped or slow.
    Stalled,
}

/// A copy of the variable, since the program may clear its environment.
#[derive(Clone, Copy)]
pub struct Address {
    name: [u8; TOKEN_BYTES],
    own_secret: [u8; TOKEN_BYTES],
    recorder_secret: [u8; TOKEN_BYTES],
    recorder_pid: [u8; PID_DIGITS],
    folder: [u8; FOLDER_BYTES],
    folder_length: usize,
}

impl Address {
    pub fn from_environment() -> Option<Self> {
        Self::parse(sys::variable(VARIABLE)?)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (name, rest) = text.split_first_chunk()?;
        let (own_secret, rest) = rest.split_first_chunk()?;
        let (recorder_secret, rest) = rest.split_first_chunk()?;
        let (recorder_pid, rest) = rest.split_first_chunk()?;
        let mut folder = [0; FOLDER_BYTES];
        folder.get_mut(..rest.len())?.copy_from_slice(rest);
        Some(Self {
            name: *name,
            own_secret: *own_secret,
            recorder_secret: *recorder_secret,
            recorder_pid: *recorder_pid,
            folder,
            folder_length: rest.len(),
        })
    }
}

pub struct Connection {
    socket: Descriptor,
    /// The user has chosen to let the program wait for the recorder.
    may_block: bool,
    recorder_pid: [u8; PID_DIGITS],
}

impl Connection {
    /// Connects and exchanges the secrets. The descriptor is the shared memory's, if that was asked for.
    pub fn open(
        address: &Address,
        purpose: Purpose,
        may_block: bool,
    ) -> Result<(Self, Option<Descriptor>), Failure> {
        if !allows(SystemCall::Socket) {
            return Err(Failure::Forbidden);
        }
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
        // SAFETY: the result is a new descriptor or an error.
        let socket = unsafe { Descriptor::own(libc::socket(libc::AF_UNIX, kind, 0).into()) };
        let socket = socket.ok_or(Failure::Unreachable)?;
        let connection = Self { socket, may_block, recorder_pid: address.recorder_pid };
        connection.limit_waits();
        let folder = &address.folder[..address.folder_length];
        match connection.connect(&[&[0], &address.name]) {
            Err(Failure::Unreachable) if !folder.is_empty() => {
                connection.connect(&[folder, b"/", &address.name])?;
            }
            result => result?,
        }
        connection.send(&address.own_secret)?;
        connection.send(&[purpose as u8])?;
        let mut secret = [0; TOKEN_BYTES];
        let memory = connection.receive_with_descriptor(&mut secret)?;
        if secret != address.recorder_secret {
            return Err(Failure::Unreachable);
        }
        Ok((connection, memory))
    }

    fn limit_waits(&self) {
        let timeout = libc::timeval { tv_sec: 0, tv_usec: WAIT.as_micros() as _ };
        for option in [libc::SO_RCVTIMEO, libc::SO_SNDTIMEO] {
            let value = (&raw const timeout).cast();
            let size = size_of_val(&timeout) as libc::socklen_t;
            // SAFETY: the value is a local of the size that is given.
            unsafe {
                libc::setsockopt(self.socket.number(), libc::SOL_SOCKET, option, value, size)
            };
        }
    }

    /// Repeats a raw call that a signal has interrupted, or whose wait may go on.
    fn retry(&self, mut call: impl FnMut(c_int) -> libc::c_long) -> Result<usize, Failure> {
        let deadline = sys::monotonic_ns() + PATIENCE.as_nanos() as u64;
        loop {
            if let Ok(count) = call(self.socket.number()).try_into() {
                return Ok(count);
            }
            match sys::errno() {
                libc::EINTR | libc::EAGAIN if self.may_block => {}
                libc::EINTR | libc::EAGAIN
                    if sys::monotonic_ns() < deadline && !self.is_recorder_stopped() => {}
                libc::EINTR | libc::EAGAIN => return Err(Failure::Stalled),
                _ => return Err(Failure::Unreachable),
            }
        }
    }

    /// From another pid namespace this cannot be seen, and only the deadline ends a wait.
    fn is_recorder_stopped(&self) -> bool {
        let digits = self.recorder_pid.iter().skip_while(|&&digit| digit == b'0');
        let mut path = [0; 32];
        for (cell, &byte) in path.iter_mut().zip(b"/proc/".iter().chain(digits).chain(b"/stat")) {
            *cell = byte;
        }
        let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
        Descriptor::open(path, libc::O_RDONLY)
            .is_some_and(|file| is_stopped(file.read(&mut [0; 64])))
    }

    fn connect(&self, path_parts: &[&[u8]]) -> Result<(), Failure> {
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
        let mut length = size_of_val(&address.sun_family);
        for (cell, &byte) in address.sun_path.iter_mut().zip(path_parts.iter().copied().flatten()) {
            *cell = byte as _;
            length += 1;
        }
        // SAFETY: the address is a local of at least that length.
        self.retry(|socket| unsafe {
            libc::syscall(libc::SYS_connect, socket, &raw const address, length)
        })?;
        Ok(())
    }

    pub fn send(&self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let flags = libc::MSG_NOSIGNAL;
            // SAFETY: the kernel reads only the slice.
            let count = self.retry(|socket| unsafe {
                libc::syscall(
                    libc::SYS_sendto,
                    socket,
                    bytes.as_ptr(),
                    bytes.len(),
                    flags,
                    0_usize,
                    0,
                )
            })?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    /// Fills `buffer`.
    pub fn receive(&self, buffer: &mut [u8]) -> Result<(), Failure> {
        self.receive_with_descriptor(buffer).map(drop)
    }

    fn receive_with_descriptor(
        &self,
        mut buffer: &mut [u8],
    ) -> Result<Option<Descriptor>, Failure> {
        let mut descriptor = None;
        while !buffer.is_empty() {
            let mut part =
                libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
            let mut ancillary = [0_u64; 3];
            // SAFETY: all zeros is a valid header.
            let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
            header.msg_iov = &raw mut part;
            header.msg_iovlen = 1;
            header.msg_control = ancillary.as_mut_ptr().cast();
            header.msg_controllen = size_of_val(&ancillary) as _;
            // SAFETY: the header points to the buffer and to a local, with their sizes.
            let count = self.retry(|socket| unsafe {
                libc::syscall(libc::SYS_recvmsg, socket, &raw mut header, libc::MSG_CMSG_CLOEXEC)
            })?;
            if count == 0 {
                return Err(Failure::Unreachable);
            }
            // SAFETY: the kernel has filled in the header, and a descriptor that it passes is new.
            unsafe {
                if let Some(message) = libc::CMSG_FIRSTHDR(&raw const header).as_ref()
                    && message.cmsg_type == libc::SCM_RIGHTS
                {
                    descriptor =
                        Descriptor::own(libc::CMSG_DATA(message).cast::<c_int>().read().into());
                }
            }
            buffer = &mut buffer[count..];
        }
        Ok(descriptor)
    }
}

/// In `/proc/PID/stat`, the state follows the name, which is in parentheses and can hold anything.
fn is_stopped(stat: &[u8]) -> bool {
    stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" T "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_state_is_not_read_from_the_name() {
        assert!(super::is_stopped(b"7 (ichno) T 1 7 7"));
        assert!(!super::is_stopped(b"7 (a) T b) S 1 7 7"));
    }
}
