//! The events of `tracef` and `tracelog`, whose text `shim/log.c` has formatted.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use ichno_ring::class::{FieldType, Kind, Shape};
use ichno_tracer::internal::{Class, Site, emit};

use crate::abi::Tracepoint;
use crate::describe::bytes;
use crate::resting::{Rest, enlist, rest};

/// There is a site for each level of `tracelog`, and then one for `tracef`.
static SITES: [Site; 16] = [const { Site::new() }; 16];
const TRACEF: usize = 15;
/// `tracef` logs at the least severe level.
const LEVEL_DEBUG: usize = 14;

fn class(index: usize, tracepoint: &Tracepoint) -> Option<Class> {
    SITES[index].class(|out| {
        // SAFETY: the shim defines both names.
        let name = unsafe { [bytes(tracepoint.provider_name), b":", bytes(tracepoint.event_name)] };
        out.event(&name, index.min(LEVEL_DEBUG) as u8);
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

/// It also switches the tracepoint off if no recorder wants it.
#[unsafe(no_mangle)]
pub extern "C" fn ichno_log_is_enabled(index: usize, tracepoint: &Tracepoint) -> bool {
    static RESTS: [OnceLock<Rest>; 16] = [const { OnceLock::new() }; _];
    let is_enabled = class(index, tracepoint).is_some();
    if !is_enabled && *RESTS[index].get_or_init(|| enlist(&tracepoint.state)) != Rest::Never {
        rest(&tracepoint.state, &SITES[index]);
    }
    is_enabled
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
    let line = line.to_ne_bytes();
    let length_field = length.to_ne_bytes();
    // SAFETY: the caller vouches for the strings and the message.
    let parts: [&[u8]; 7] = unsafe {
        [
            &line,
            bytes(file),
            &[0],
            bytes(function),
            &[0],
            &length_field,
            std::slice::from_raw_parts(message, length as usize),
        ]
    };
    // An event of `tracef` has only the message and its length.
    let parts = if index == TRACEF { &parts[5..] } else { &parts[..] };
    emit(class, parts.iter().map(|part| part.len()).sum(), |out| {
        for part in parts {
            out.put(part);
        }
    });
}
