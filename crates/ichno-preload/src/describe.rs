//! Turns a provider's descriptors into the event descriptions that the recorder reads.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use ichno_ring::class::{Describer, FieldType, Kind, Shape};

use crate::abi::*;

/// # Safety
/// `text` must be a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text).to_bytes() }
}

/// # Safety
/// `first` must point to `count` valid pointers.
pub unsafe fn each<'a, T: 'a>(first: *const *const T, count: usize) -> impl Iterator<Item = &'a T> {
    // SAFETY: the caller vouches for them.
    (0..count).filter_map(move |index| unsafe { first.add(index).read().as_ref() })
}

/// # Safety
/// `event` must belong to a loaded provider of one of the [`PROVIDER_MAJORS`].
pub unsafe fn describe(event: &EventDescription, out: &mut Describer<'_>) {
    // SAFETY: LTTng's macros have built every pointer. The level and the URI are weak references.
    unsafe {
        let level =
            event.loglevel.as_ref().and_then(|level| level.as_ref()).unwrap_or(&DEFAULT_LOG_LEVEL);
        out.event(
            &[bytes((*event.probe_desc).provider_name), b":", bytes(event.event_name)],
            *level as u8,
        );
        if let Some(uri) = event.model_emf_uri.as_ref().filter(|uri| !uri.is_null()) {
            out.emf_uri(bytes(*uri));
        }
        let class = &*event.tp_class;
        for field in
            each(class.fields, class.nr_fields).filter(|field| !bit(field._nowrite_nofilter, 0))
        {
            out.field(&[bytes(field.name)], field_type(field.r#type));
            if *field.r#type == TYPE_ENUM {
                labels(&*(*field.r#type.cast::<EnumType>()).desc, out);
            }
        }
    }
}

/// # Safety
/// `kind` must point to the first member of one of LTTng's type structures.
unsafe fn field_type(kind: *const c_int) -> FieldType {
    // The recorder refuses a field of no size, and counts its events as lost.
    let unsupported = FieldType::new(Kind::Unsigned, 0);
    let blob = |shape| FieldType { shape, ..FieldType::new(Kind::Byte, 1) };
    let number = |kind, bits: u32, reversed: bool| {
        let native = FieldType::new(kind, bits as usize / 8);
        FieldType { big_endian: native.big_endian != reversed, ..native }
    };
    // SAFETY: the first member tells which structure this is.
    unsafe {
        let list = |element, encoding, shape| {
            let element = field_type(element);
            FieldType {
                kind: if encoding == ENCODING_NONE { element.kind } else { Kind::Character },
                shape,
                ..element
            }
        };
        match *kind {
            TYPE_INTEGER => {
                let IntegerType { size, _signed_reversed: flags, base, .. } = *kind.cast();
                let kind = if bit(flags, 0) { Kind::Signed } else { Kind::Unsigned };
                FieldType { base: base as u8, ..number(kind, size, bit(flags, 1)) }
            }
            TYPE_FLOAT => {
                let FloatType { exp_dig, mant_dig, _reversed: flags, .. } = *kind.cast();
                number(Kind::Float, exp_dig + mant_dig, bit(flags, 0))
            }
            TYPE_STRING => FieldType::new(Kind::String, 1),
            TYPE_ENUM => field_type((*kind.cast::<EnumType>()).container_type),
            TYPE_ARRAY => {
                let ArrayType { elem_type, length, encoding, .. } = *kind.cast();
                list(elem_type, encoding, Shape::Array(length))
            }
            // The macros always put a sequence's or a blob's length in the field just before it.
            TYPE_SEQUENCE => {
                let SequenceType { elem_type, encoding, .. } = *kind.cast();
                list(elem_type, encoding, Shape::Sequence)
            }
            TYPE_FIXED_BLOB => {
                let length = (*kind.cast::<FixedBlobType>()).length.try_into();
                length.map_or(unsupported, |length| blob(Shape::Array(length)))
            }
            TYPE_VARIABLE_BLOB => blob(Shape::Sequence),
            // No macro makes any other type.
            _ => unsupported,
        }
    }
}

/// # Safety
/// `description` must belong to a loaded provider.
unsafe fn labels(description: &EnumDescription, out: &mut Describer<'_>) {
    let mut next = 0_u64;
    // SAFETY: LTTng's macros have built the entries.
    unsafe {
        for entry in each(description.entries, description.nr_entries as usize) {
            let is_automatic = entry.options & ENTRY_IS_AUTOMATIC != 0;
            let lowest = if is_automatic { next } else { entry.start.value };
            let highest = if is_automatic { next } else { entry.end.value };
            out.label(bytes(entry.string), lowest, highest);
            next = highest.wrapping_add(1);
        }
    }
}
