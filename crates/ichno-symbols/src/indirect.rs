//! Indirect functions, such as `memcpy`, whose code is chosen for the processor at load time.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::{Binary, Function};

/// The choice is known only for a library that ichno itself has loaded.
pub(crate) fn resolve(binary: &Binary, function: &Function) -> Function {
    let chosen = || {
        let address = chosen_address(binary, &function.symbol)?;
        let size = binary.extent(address)?.end - address;
        Some(Function { address, size, is_indirect: false, ..function.clone() })
    };
    function.is_indirect.then(chosen).flatten().unwrap_or_else(|| function.clone())
}

fn chosen_address(binary: &Binary, symbol: &str) -> Option<u64> {
    let path = CString::new(binary.path.as_os_str().as_bytes()).ok()?;
    let symbol = CString::new(symbol).ok()?;
    // SAFETY: the names are C strings, nothing new is loaded, and a handle is a `link_map`, which
    // begins with the library's base.
    unsafe {
        let handle: *mut c_void = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let base = *handle.cast::<u64>().as_ref()?;
        let address = libc::dlsym(handle, symbol.as_ptr()) as u64;
        libc::dlclose(handle);
        address.checked_sub(base).filter(|address| binary.span().contains(address))
    }
}
