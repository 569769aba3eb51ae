//! Tells the recorder of each program that this process is about to run.
//!
//! One that is static, or that has lost ichno's variables, never speaks for itself. The recorder can
//! then give it the kernel's probes, or say why it is not recorded.

use std::ffi::{CStr, c_char};

use ichno_capture::patch::{Request, request};
use ichno_ring::sys::{inode, variable_in};

use crate::client::Client;

/// # Safety
/// The arguments must be valid for `execve`.
pub unsafe fn announce(path: *const c_char, environment: *const *const c_char) {
    if path.is_null() {
        return;
    }
    // SAFETY: the caller vouches for both.
    let (path, is_reachable) = unsafe { (CStr::from_ptr(path), has_variables(environment)) };
    // A search of the PATH tries many that do not exist.
    if inode(path).is_none() {
        return;
    }
    let request =
        Request { kind: request::EXEC, numbers: [is_reachable.into(), 0, 0], name_bytes: 0 };
    // If the recorder does not answer, the new program finds that out for itself.
    let _ = Client::open().and_then(|client| client.ask(request, path.to_bytes()));
}

/// # Safety
/// `environment` must be null, or a list of strings that ends in null.
unsafe fn has_variables(environment: *const *const c_char) -> bool {
    const LIBRARY: &[u8] = b"/libichno-patch.so";
    // SAFETY: the caller vouches for the list.
    let value = |name| unsafe { variable_in(environment, name) };
    let names = [
        ichno_capture::patch::VARIABLE,
        ichno_ring::layout::VARIABLE,
        ichno_ring::socket::VARIABLE,
    ];
    names.into_iter().all(|name| value(name).is_some())
        && value(c"LD_PRELOAD")
            .is_some_and(|paths| paths.windows(LIBRARY.len()).any(|part| part == LIBRARY))
}
