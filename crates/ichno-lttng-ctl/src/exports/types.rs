//! The structures of LTTng's headers, and the memory that callers free.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;

use crate::codes;

pub const KERNEL: c_int = 1;
pub const PROGRAMS: c_int = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Domain {
    pub kind: c_int,
    pub buffers: c_int,
    rest: [u8; 300],
}

#[repr(C)]
pub struct Handle {
    pub session: [u8; 255],
    pub domain: Domain,
    rest: [u8; 16],
}

#[repr(C)]
pub struct Attributes {
    pub overwrite: c_int,
    pub subbuffer_bytes: u64,
    pub subbuffers: u64,
    pub switch_timer: c_uint,
    pub read_timer: c_uint,
    pub output: c_int,
    pub file_bytes: u64,
    pub files: u64,
    live_timer: [c_uint; 2],
    /// LTTng has a pointer here, which only its library follows.
    pub blocking_timeout: i64,
    rest: [u8; 268],
}

#[repr(C)]
pub struct Channel {
    pub name: [u8; 256],
    pub is_enabled: u32,
    pub attributes: Attributes,
    rest: [u8; 16],
}

#[repr(C)]
pub struct Event {
    pub kind: c_int,
    pub name: [u8; 256],
    pub level_kind: c_int,
    pub level: c_int,
    pub is_enabled: i32,
    pub pid: i32,
    rest: [u32; 3],
    extended: [u64; 37],
}

#[repr(C)]
pub struct Session {
    pub name: [u8; 255],
    pub path: [u8; 4096],
    pub is_enabled: u32,
    pub is_for_snapshots: u32,
    pub live_timer: c_uint,
    extended: u64,
}

const _: () = assert!(size_of::<Domain>() == 308 && size_of::<Handle>() == 580);
const _: () = assert!(
    size_of::<Channel>() == 624 && size_of::<Event>() == 584 && size_of::<Session>() == 4376
);

/// All zeros is a valid value.
pub trait Plain {}
impl Plain for Domain {}
impl Plain for Handle {}
impl Plain for Channel {}
impl Plain for Event {}
impl Plain for Session {}

/// Zeroed memory for the caller to free.
pub fn allocate<'a, T: Plain>(count: usize) -> Option<&'a mut [T]> {
    // SAFETY: it is aligned for any type, has that length, and zeros are valid.
    unsafe {
        let memory = libc::calloc(count.max(1), size_of::<T>()).cast::<T>();
        (!memory.is_null()).then(|| std::slice::from_raw_parts_mut(memory, count))
    }
}

pub fn allocate_one<'a, T: Plain>() -> Option<&'a mut T> {
    allocate(1)?.first_mut()
}

/// Gives the caller an array with one item for each `N` values, and returns its length.
pub fn list<T: Plain, const N: usize>(
    values: Result<Vec<OsString>, c_int>,
    out: Option<&mut *mut T>,
    fill: impl Fn(&mut T, &[OsString; N]),
) -> c_int {
    let made = values.and_then(|values| {
        let out = out.ok_or(codes::INVALID)?;
        let (rows, _) = values.as_chunks::<N>();
        let items = allocate(rows.len()).ok_or(codes::NO_MEMORY)?;
        for (item, row) in items.iter_mut().zip(rows) {
            fill(item, row);
        }
        *out = items.as_mut_ptr();
        Ok(rows.len() as c_int)
    });
    made.unwrap_or_else(|code| -code)
}

/// A string that a caller has passed.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    /// `None` for a null pointer, and for an empty string.
    pub fn get(&self) -> Option<&OsStr> {
        // SAFETY: only callers make these, and LTTng's headers ask them for a string or a null pointer.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        Some(OsStr::from_bytes(text.to_bytes())).filter(|text| !text.is_empty())
    }
}

pub fn read(field: &[u8]) -> &OsStr {
    OsStr::from_bytes(field.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// It leaves room for the null byte.
pub fn write(field: &mut [u8], text: &OsStr) {
    let length = text.len().min(field.len() - 1);
    field[..length].copy_from_slice(&text.as_bytes()[..length]);
}

pub fn number<T: std::str::FromStr + Default>(text: &OsStr) -> T {
    text.to_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}
