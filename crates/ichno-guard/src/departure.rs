//! Tells the recorder of a program that is about to run without ichno's variables.
//!
//! Such a program cannot speak for itself, and would be missing from the recording without a word.
//! `exec.c` stands before the C library's ways of starting one.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use ichno_ring::socket::{Address, Connection, Failure, Purpose};
use ichno_ring::sys::{self, KeepErrno};

static ADDRESS: OnceLock<Address> = OnceLock::new();

/// It runs when the guard is loaded, before the program can clear its environment.
pub fn prepare() {
    // The patch runtime sees every `execve`, and reports this itself.
    if sys::variable(ichno_capture::patch::VARIABLE).is_none()
        && let Some(address) = Address::from_environment()
    {
        ADDRESS.get_or_init(|| address);
    }
}

/// # Safety
/// The arguments must be valid for `execvpe`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_before_exec(name: *const c_char, environment: *const *const c_char) {
    let Some(address) = ADDRESS.get().filter(|_| !name.is_null()) else { return };
    let _errno = KeepErrno::new();
    // SAFETY: the caller vouches for both.
    let (name, memory) = unsafe {
        (CStr::from_ptr(name), sys::variable_in(environment, ichno_ring::layout::VARIABLE))
    };
    // A shell that searches the PATH tries many paths that do not exist.
    if memory.is_none() && (!name.to_bytes().contains(&b'/') || sys::inode(name).is_some()) {
        // A recorder that has ended or is stopped is no concern of the program's.
        let _ = announce(address, name);
    }
}

fn announce(address: &Address, name: &CStr) -> Result<(), Failure> {
    let (connection, _) = Connection::open(address, Purpose::Departure, false)?;
    connection.send(name.to_bytes_with_nul())?;
    connection.receive(&mut [0])
}
