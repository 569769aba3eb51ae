//! An event's payload, as the arguments of a call or as a JSON object.

use std::io::Write;

use ichno_ctf::decode::{Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass, Scope};
use ichno_model::Survey;
use ichno_stream::{Decoded, Place};

use crate::buffer::Buffer;
use crate::json;

/// For each class, the fields that are shown.
pub struct Payloads(Vec<Vec<(Place, String)>>);

impl Payloads {
    pub fn new(survey: &Survey) -> Self {
        let classes = survey.reader().catalog().classes().zip(&survey.meanings);
        let shown = classes.map(|((trace, class), meaning)| {
            let fields = Place::every(trace, class).filter(|(place, ..)| {
                place.scope() == Scope::Payload && !meaning.names_call(*place)
            });
            fields.map(|(place, name, _)| (place, name.to_owned())).collect()
        });
        Self(shown.collect())
    }

    pub fn write_text(&self, event: &Decoded<'_>, out: &mut Vec<u8>) {
        let fields = self.0[event.class_number()].iter();
        members(fields.map(|(place, name)| (&**name, event.get(*place))), out);
    }

    pub fn write_json(&self, event: &Decoded<'_>, out: &mut Vec<u8>) {
        let mut buffer = Buffer::default();
        let fields = self.0[event.class_number()].iter();
        json::object(&mut buffer, fields.map(|(place, name)| ("", &**name, event.get(*place))));
        out.extend_from_slice(buffer.as_bytes());
    }
}

fn members<'a>(all: impl Iterator<Item = (&'a str, Field<'a>)>, out: &mut Vec<u8>) {
    for (index, (name, field)) in all.enumerate() {
        _ = write!(out, "{}{} = ", if index > 0 { ", " } else { "" }, name.escape_debug());
        value(field, out);
    }
}

fn value(field: Field<'_>, out: &mut Vec<u8>) {
    let Some(field) = field.content() else { return out.push(b'-') };
    let is_hex = matches!(field.class, FieldClass::Integer(IntegerClass { display_base: 16, .. }));
    _ = match field.view() {
        View::Integer(_) if let [label] = field.labels()[..] => {
            write!(out, "{}", label.escape_debug())
        }
        View::Integer(number) if is_hex && number >= 0 => write!(out, "{number:#X}"),
        View::Integer(number) => write!(out, "{number}"),
        View::WideInteger(number) => write!(out, "{number}"),
        View::Boolean(boolean) => write!(out, "{boolean}"),
        View::Float(number) => write!(out, "{number:?}"),
        View::WideFloat(number) => write!(out, "{}", number.to_decimal()),
        View::Text(text) => write!(out, "{:?}", String::from_utf8_lossy(&text)),
        View::Blob(bytes) => write!(out, "{bytes:?}"),
        View::Array(elements) => {
            out.push(b'[');
            for (index, element) in elements.enumerate() {
                out.extend_from_slice(if index > 0 { b", " } else { b"" });
                value(element, out);
            }
            write!(out, "]")
        }
        _ => {
            out.push(b'{');
            members(field.members().map(|(member, field)| (&*member.name, field)), out);
            write!(out, "}}")
        }
    };
}
