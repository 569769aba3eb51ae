//! The events of `tracef` and `tracelog`, whose text `shim/log.c` has formatted.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use ichno_ring::class::{FieldType, Kind, Shape};
use ichno_tracer::internal::{Class, Site, emit};

use crate::abi::Tracepoint;
use crate::describe::bytes;

/// One for each level of `tracelog`, and then `tracef`.
static SITES: [Site; 16] = [const { Site::new() }; 16];
const TRACEF: usize = 15;

fn class(index: usize, tracepoint: &Tracepoint) -> Option<Class> {
    SITES[index].class(|out| {
        // SAFETY: the shim defines both names.
        let [provider, event] =
            [tracepoint.provider_name, tracepoint.event_name].map(|name| unsafe { bytes(name) });
        out.event(&[provider, b":", event], index.min(14) as u8);
        if index != TRACEF {
            out.field(&[b"line"], FieldType::new(Kind::Signed, 4));
            out.field(&[b"file"], FieldType::new(Kind::String, 1));
            out.field(&[b"func"], FieldType::new(Kind::String, 1));
        }
        out.counted_field(
            b"msg",
            FieldType { shape: Shape::Sequence, ..FieldType::new(Kind::Character, 1) },
        );
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ichno_log_is_enabled(index: usize, tracepoint: &Tracepoint) -> bool {
    class(index, tracepoint).is_some()
}

/// # Safety
/// `message` must have `length` bytes, and `file` and `function` must be C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ichno_log(
    index: usize,
    tracepoint: &Tracepoint,
    file: *const c_char,
    line: c_int,
    function: *const c_char,
    message: *const u8,
    length: u32,
) {
    let Some(class) = class(index, tracepoint) else { return };
    // SAFETY: the caller vouches for them.
    let (file, function, message) = unsafe {
        (bytes(file), bytes(function), std::slice::from_raw_parts(message, length as usize))
    };
    let parts: [&[u8]; 7] =
        [&line.to_ne_bytes(), file, &[0], function, &[0], &length.to_ne_bytes(), message];
    let parts = &parts[if index == TRACEF { 5 } else { 0 }..];
    emit(class, parts.iter().map(|part| part.len()).sum(), |out| {
        parts.iter().for_each(|part| out.put(part))
    });
}
