//! Fields as Perfetto's debug annotations.

use std::collections::{HashMap, HashSet};

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass, Scope};
use ichno_model::Survey;
use ichno_stream::{Decoded, Place};
use prost::Message;
use prost::encoding::uint64;

use super::schema::*;

/// What the track already tells.
const OF_THE_THREAD: [&str; 5] = ["vpid", "vtid", "pid", "tid", "procname"];

/// For each class, its fields and the ids of their names.
pub struct Annotations(Vec<Vec<(Place, u64)>>);

impl Annotations {
    pub fn new(survey: &Survey) -> (Self, Vec<InternedName>) {
        let all = || survey.reader().catalog().classes().zip(&survey.meanings);
        let mut entry_fields = HashSet::new();
        for ((trace, class), meaning) in all() {
            if let Some((true, label)) = meaning.call_end() {
                for name in Place::names(trace, class) {
                    entry_fields.extend([
                        (meaning.call_kind(), label, name),
                        (meaning.call_kind(), None, name),
                    ]);
                }
            }
        }
        let mut ids = HashMap::new();
        let mut classes = Vec::new();
        for ((trace, class), meaning) in all() {
            let mut fields = Vec::new();
            for (place, name, _) in Place::every(trace, class) {
                let is_payload = place.scope() == Scope::Payload;
                if !is_payload && OF_THE_THREAD.contains(&name) {
                    continue;
                }
                let is_hidden =
                    Place::find(trace, class, name).is_some_and(|inner| inner.0 != place);
                // A slice has one value for each name, and gets the fields of both its events.
                let is_taken = matches!(meaning.call_end(), Some((false, label))
                    if entry_fields.contains(&(meaning.call_kind(), label, name)));
                let end = if is_taken { "end." } else { "" };
                let context = if is_hidden && !is_payload { "context." } else { "" };
                let next = ids.len() as u64 + 1;
                fields.push((place, *ids.entry(format!("{end}{context}{name}")).or_insert(next)));
            }
            classes.push(fields);
        }
        let mut names: Vec<_> =
            ids.into_iter().map(|(name, iid)| InternedName { iid, name }).collect();
        names.sort_by_key(|name| name.iid);
        (Self(classes), names)
    }

    pub fn encode(&self, event: &Decoded<'_>, out: &mut Vec<u8>) {
        for &(place, name_iid) in &self.0[event.class_number()] {
            let field = event.get(place);
            nested(DEBUG_ANNOTATIONS_TAG, out, |out| {
                uint64::encode(NAME_IID_TAG, &name_iid, out);
                // Nearly all fields are one of the first two, which need no message of their own.
                match field.class {
                    FieldClass::Integer(IntegerClass {
                        bits: Some(bits), mappings: None, ..
                    }) if bits.length <= 64 => {
                        integer(field.class, field.bits()).encode(out);
                    }
                    FieldClass::String { .. } if let View::Text(bytes) = field.view() => {
                        text(STRING_TAG, &String::from_utf8_lossy(&bytes), out);
                    }
                    _ => annotation(field).encode_raw(out),
                }
            });
        }
    }
}

pub fn named(name: &str, value: AnnotationValue) -> DebugAnnotation {
    DebugAnnotation { name: name.to_owned(), value: Some(value), ..DebugAnnotation::default() }
}

/// `bits` are sign-extended if the class is signed.
#[inline]
fn integer(class: &FieldClass, bits: u64) -> AnnotationValue {
    let is_hex = matches!(class, FieldClass::Integer(IntegerClass { display_base: 16, .. }));
    let is_negative = class.is_signed() && (bits as i64) < 0;
    if is_hex && !is_negative {
        AnnotationValue::Pointer(bits)
    } else if class.is_signed() {
        AnnotationValue::Int(bits as i64)
    } else {
        AnnotationValue::Uint(bits)
    }
}

fn annotation(field: Field<'_>) -> DebugAnnotation {
    let mut annotation = DebugAnnotation::default();
    let Some(field) = field.content() else { return annotation };
    annotation.value = Some(match field.view() {
        View::Integer(number) if let Some(mappings) = field.class.mappings() => {
            let mut text = String::with_capacity(64);
            let mut add =
                |label: &str| text.extend([if text.is_empty() { "" } else { ", " }, label]);
            if matches!(field.class, FieldClass::Integer(_)) {
                for label in mappings.labels(number) {
                    add(label);
                }
            } else {
                for flag in field.labels() {
                    add(flag);
                }
            }
            text.extend([" (", itoa::Buffer::new().format(number), ")"]);
            AnnotationValue::String(text)
        }
        View::Integer(number) if field.class.fits_word(number) => {
            integer(field.class, number as u64)
        }
        View::Integer(number) => AnnotationValue::String(number.to_string()),
        View::WideInteger(number) => AnnotationValue::String(number.to_string()),
        View::Boolean(boolean) => AnnotationValue::Bool(boolean),
        View::Float(number) => AnnotationValue::Double(number),
        View::WideFloat(number) => AnnotationValue::String(number.to_decimal()),
        View::Text(text) => AnnotationValue::String(String::from_utf8_lossy(&text).into_owned()),
        View::Blob(bytes) => {
            AnnotationValue::String(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
        }
        View::Array(elements) if elements.len() == 0 => AnnotationValue::String("[]".to_owned()),
        View::Array(elements) => {
            return DebugAnnotation {
                array_values: elements.map(self::annotation).collect(),
                ..annotation
            };
        }
        _ => {
            let members = field.members().map(|(m, field)| DebugAnnotation {
                name: m.name.to_string(),
                ..self::annotation(field)
            });
            return DebugAnnotation { dict_entries: members.collect(), ..annotation };
        }
    });
    annotation
}
