//! The one channel that every probe writes to.
//!
//! A probe reserves the size that it has computed, writes field by field and commits. Alignment is
//! ignored: the ring is packed, and the commit gives the true end.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ptr;

use ichno_tracer::internal::{Class, commit, reserve};

use crate::abi::*;

static SESSION: Session =
    Session { struct_size: size_of::<Session>() as u32, r#priv: 0, active: 1 };
static CHANNEL: Channel = Channel {
    struct_size: size_of::<Channel>() as u32,
    r#priv: 0,
    r#type: 0,
    child: 0,
    enabled: 1,
    session: &SESSION,
};
static BUFFER: ChannelBuffer = ChannelBuffer {
    struct_size: size_of::<ChannelBuffer>() as u32,
    parent: &CHANNEL,
    r#priv: 0,
    ops: &OPERATIONS,
};
static OPERATIONS: ChannelOperations = ChannelOperations {
    struct_size: size_of::<ChannelOperations>() as u32,
    r#priv: 0,
    event_reserve,
    event_commit,
    event_write,
    event_strcpy,
    event_pstrcpy_pad,
};

/// What a probe gets as its data. The recorder comes first, so a pointer to it is one to the whole.
#[repr(C)]
pub struct EnabledEvent {
    recorder: EventRecorder,
    class: Class,
    pub common: Event,
}

impl EnabledEvent {
    /// The parts point at one another, so it is never moved; `Box::from_raw` frees it.
    pub fn allocate(class: Class) -> *mut Self {
        let (parent, child) = (ptr::null(), ptr::null());
        let event = Box::into_raw(Box::new(Self {
            recorder: EventRecorder {
                struct_size: size_of::<EventRecorder>() as u32,
                parent,
                r#priv: 0,
                chan: &BUFFER,
            },
            class,
            common: Event {
                struct_size: size_of::<Event>() as u32,
                r#priv: 0,
                r#type: 0,
                child,
                enabled: 1,
                eval_filter: 0,
                run_filter: 0,
            },
        }));
        // SAFETY: it was just allocated.
        unsafe {
            ((*event).common.child, (*event).recorder.parent) =
                (event.cast(), &raw const (*event).common)
        };
        event
    }
}

/// From here to the commit, `client_priv` is where the next field goes.
unsafe extern "C" fn event_reserve(context: &mut WriteContext) -> c_int {
    // SAFETY: the probe has put there the recorder that `allocate` made.
    let reservation =
        reserve(unsafe { (*context.client_priv.cast::<EnabledEvent>()).class }, context.data_size);
    (context.client_priv, context.r#priv) = (reservation.data, reservation.writer.cast());
    if reservation.data.is_null() { -libc::ENOBUFS } else { 0 }
}

unsafe extern "C" fn event_commit(context: &mut WriteContext) {
    // SAFETY: both come from the reservation, which the probe has filled.
    unsafe { commit(context.r#priv.cast(), context.client_priv) }
}

fn advance(context: &mut WriteContext, length: usize) -> *mut u8 {
    let next = context.client_priv.wrapping_add(length);
    std::mem::replace(&mut context.client_priv, next)
}

unsafe extern "C" fn event_write(
    context: &mut WriteContext,
    source: *const u8,
    length: usize,
    _: usize,
) {
    let target = advance(context, length);
    // SAFETY: the probe has reserved what it writes, and `source` has `length` bytes.
    unsafe {
        // A constant length is one instruction, where a variable one is a call.
        match length {
            0 => {}
            4 => target.copy_from_nonoverlapping(source, 4),
            8 => target.copy_from_nonoverlapping(source, 8),
            _ => target.copy_from_nonoverlapping(source, length),
        }
    }
}

/// Fills `length` bytes with the string, and then with `padding`.
unsafe fn write_text(
    context: &mut WriteContext,
    source: *const c_char,
    length: usize,
    padding: u8,
) {
    let target = advance(context, length);
    if length > 0 {
        // SAFETY: the probe has reserved what it writes, and `source` is not read past its end.
        unsafe {
            let used = libc::strnlen(source, length);
            target.copy_from_nonoverlapping(source.cast(), used);
            if used < length {
                target.add(used).write_bytes(padding, length - used);
            }
        }
    }
}

unsafe extern "C" fn event_strcpy(
    context: &mut WriteContext,
    source: *const c_char,
    length: usize,
) {
    // SAFETY: as for `write_text`; the length counts the terminator.
    unsafe {
        // As in LTTng, a string that shrank since it was measured keeps its length.
        write_text(context, source, length.saturating_sub(1), b'#');
        advance(context, 1).write(0);
    }
}

unsafe extern "C" fn event_pstrcpy_pad(
    context: &mut WriteContext,
    source: *const c_char,
    length: usize,
) {
    // SAFETY: as for `write_text`.
    unsafe { write_text(context, source, length, 0) }
}
