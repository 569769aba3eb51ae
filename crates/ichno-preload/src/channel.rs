//! The one channel that every probe writes to.
//!
//! A probe reserves the size that it has computed, writes field by field and commits. Alignment is
//! ignored: the ring is packed, and the commit gives the true end.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ptr;

use ichno_tracer::internal::{Class, Site, commit, reserve};

use crate::abi::*;
use crate::describe::describe;
use crate::resting::Switches;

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
pub struct ProviderEvent {
    recorder: EventRecorder,
    pub site: Site,
    description: *const EventDescription,
    pub switches: Switches,
    pub common: Event,
}

impl ProviderEvent {
    /// The parts point at one another, so it is never moved; `Box::from_raw` frees it.
    pub fn allocate(description: *const EventDescription) -> *mut Self {
        let event = Box::into_raw(Box::new(Self {
            recorder: EventRecorder {
                struct_size: size_of::<EventRecorder>() as u32,
                parent: ptr::null(),
                r#priv: 0,
                chan: &BUFFER,
            },
            site: Site::new(),
            description,
            switches: Switches::default(),
            common: Event {
                struct_size: size_of::<Event>() as u32,
                r#priv: 0,
                r#type: 0,
                child: ptr::null(),
                enabled: 1,
                eval_filter: 0,
                run_filter: 0,
            },
        }));
        // SAFETY: it was just allocated.
        unsafe {
            (*event).common.child = event.cast();
            (*event).recorder.parent = &raw const (*event).common;
        }
        event
    }

    /// # Safety
    /// Its provider must still be loaded.
    #[inline(always)]
    pub unsafe fn class(&self) -> Option<Class> {
        // SAFETY: the caller vouches for it.
        self.site.class(|out| unsafe { describe(&*self.description, out) })
    }
}

/// From here to the commit, `client_priv` is where the next field goes.
unsafe extern "C" fn event_reserve(context: &mut WriteContext) -> c_int {
    // SAFETY: the probe has put there the recorder that `allocate` made.
    let event = unsafe { &*context.client_priv.cast::<ProviderEvent>() };
    // SAFETY: the provider's own probe is running.
    let Some(class) = (unsafe { event.class() }) else {
        event.switches.rest(&event.site);
        return -libc::EPERM;
    };
    let reservation = reserve(class, context.data_size);
    context.client_priv = reservation.data;
    context.r#priv = reservation.writer.cast();
    if reservation.data.is_null() { -libc::ENOBUFS } else { 0 }
}

unsafe extern "C" fn event_commit(context: &mut WriteContext) {
    // SAFETY: both come from the reservation, which the probe has filled.
    unsafe { commit(context.r#priv.cast(), context.client_priv) }
}

/// Returns the place of the next field, and moves past its `length` bytes.
fn advance(context: &mut WriteContext, length: usize) -> *mut u8 {
    let next = context.client_priv.wrapping_add(length);
    std::mem::replace(&mut context.client_priv, next)
}

/// Copies short data without calling `memcpy`. Two moves of N bytes that overlap cover any length
/// from N to 2N.
#[inline(always)]
unsafe fn copy(target: *mut u8, source: *const u8, length: usize) {
    // SAFETY: the caller vouches for `length` bytes on both sides, and each part lies within them.
    unsafe {
        let ends = |part: usize| {
            target.copy_from_nonoverlapping(source, part);
            target.add(length - part).copy_from_nonoverlapping(source.add(length - part), part);
        };
        match length {
            4..=8 => ends(4),
            9..=16 => ends(8),
            17..=32 => ends(16),
            0 => {}
            _ => target.copy_from_nonoverlapping(source, length),
        }
    }
}

unsafe extern "C" fn event_write(
    context: &mut WriteContext,
    source: *const u8,
    length: usize,
    _: usize,
) {
    // SAFETY: the probe has reserved what it writes, and `source` has `length` bytes.
    unsafe { copy(advance(context, length), source, length) }
}

/// If the string shrank since the probe measured it, the recorder counts the event as malformed.
unsafe extern "C" fn event_strcpy(
    context: &mut WriteContext,
    source: *const c_char,
    length: usize,
) {
    let target = advance(context, length);
    let Some(text) = length.checked_sub(1) else { return };
    // SAFETY: as for `event_write`; the length counts the terminator.
    unsafe {
        target.add(text).write(0);
        copy(target, source.cast(), text);
    }
}

/// Fills `length` bytes with a string that may be shorter.
unsafe extern "C" fn event_pstrcpy_pad(
    context: &mut WriteContext,
    source: *const c_char,
    length: usize,
) {
    let target = advance(context, length);
    if length > 0 {
        // SAFETY: the probe has reserved what it writes, and `source` is not read past its end.
        unsafe {
            let used = libc::strnlen(source, length);
            copy(target, source.cast(), used);
            target.add(used).write_bytes(0, length - used);
        }
    }
}
