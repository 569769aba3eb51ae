//! The functions behind `ichno.h`, whose structures these mirror.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::class::{Describer, FieldType, Kind, Shape};

use crate::event::{Class, commit, reserve};
use crate::site::{Site, find_class};
use crate::writer::{Reservation, Writer};

#[repr(C)]
pub struct Event {
    site: Site,
    declaration: Declaration,
}

#[repr(C)]
struct Declaration {
    level: u32,
    name: *const c_char,
    /// Up to one without a name.
    fields: *const Field,
}

/// As the first release's header declares one. It is looked up once, so it cannot be attached to later.
#[repr(C)]
pub struct FirstEvent {
    /// It is 0 if the event is disabled and 1 before its first hit. Otherwise its low half is the class.
    state: AtomicU32,
    level: u32,
    name: *const c_char,
    fields: *const Field,
}

#[repr(C)]
struct Field {
    name: *const c_char,
    kind: u8,
    bytes: u8,
    base: u8,
    shape: u8,
    count: u32,
    /// Null, or up to one without a name.
    labels: *const Label,
}

#[repr(C)]
struct Label {
    name: *const c_char,
    value: i64,
}

/// The entries of a list whose first member is a name, with that name.
///
/// # Safety
/// `first` must be null, or point to entries that end with a null name.
unsafe fn entries<'a, T: 'a>(first: *const T) -> impl Iterator<Item = (&'a [u8], &'a T)> {
    // SAFETY: the caller vouches for the list, and nothing after its end is read.
    (0..).map_while(move |index| unsafe {
        let entry = first.wrapping_add(index).as_ref()?;
        let name = std::ptr::from_ref(entry).cast::<*const c_char>().read().as_ref()?;
        Some((CStr::from_ptr(name).to_bytes(), entry))
    })
}

/// # Safety
/// `event` must be one that `ICHNO_EVENT` declared.
unsafe fn describe(event: &Declaration, out: &mut Describer<'_>) {
    // SAFETY: the macro builds the name and the lists.
    unsafe {
        out.event(&[CStr::from_ptr(event.name).to_bytes()], event.level as u8);
        for (name, field) in entries(event.fields) {
            let kind = Kind::from_number(field.kind).unwrap_or(Kind::Unsigned);
            let shape = [Shape::Scalar, Shape::Array(field.count), Shape::Sequence]
                [usize::from(field.shape) % 3];
            out.counted_field(
                name,
                FieldType { base: field.base, shape, ..FieldType::new(kind, field.bytes.into()) },
            );
            for (name, label) in entries(field.labels) {
                out.label(name, label.value as u64, label.value as u64);
            }
        }
    }
}

/// Returns whether the event is enabled.
///
/// # Safety
/// `event` must be one that `ICHNO_EVENT` declared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ichno_look_up(event: &Event) -> bool {
    // SAFETY: the caller vouches for it.
    event.site.class(|out| unsafe { describe(&event.declaration, out) }).is_some()
}

/// # Safety
/// As for [`ichno_look_up`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ichno_resolve(
    &FirstEvent { ref state, level, name, fields }: &FirstEvent,
) -> bool {
    // SAFETY: the caller vouches for it.
    let class = find_class(&|out| unsafe { describe(&Declaration { level, name, fields }, out) });
    state.store(class.map_or(0, |class| 1 << 16 | u32::from(class.0)), Relaxed);
    class.is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn ichno_reserve(class: u32, size: usize) -> Reservation {
    reserve(Class(class as u16), size)
}

/// # Safety
/// As for [`commit`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ichno_commit(writer: *const Writer, end: *mut u8) {
    // SAFETY: the caller's promise is the same.
    unsafe { commit(writer, end) }
}

#[unsafe(no_mangle)]
pub extern "C" fn ichno_snapshot() {
    crate::snapshot();
}
