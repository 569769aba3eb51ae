//! An event's fields as text: on one line, or as a tree.

use std::fmt::Write;

use ichno_ctf::decode::{Decoder, Field, View};
use ichno_ctf::model::{FieldClass, Scope};
use ichno_stream::Event;
use serde_json::{Value, json};

use crate::numbers::{Cell, Number, series};
use crate::rows::Merge;

const LINE_BYTES: usize = 400;
const TEXT_BYTES: usize = 16 << 10;
/// Of one array, and of the whole tree.
const ELEMENTS: usize = 256;
const NODES: usize = 4096;
const CURVE_CELLS: u64 = 512;

pub fn line(event: &Event) -> String {
    let mut out = String::new();
    let mut decoder = Decoder::default();
    if let Some(payload) = event.scope(&mut decoder, Scope::Payload) {
        list(
            &mut out,
            payload.members().map(|(member, field)| (Some(&*member.name), field)),
            LINE_BYTES,
        );
    }
    shortened(out, LINE_BYTES)
}

fn shortened(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most));
        text.push('…');
    }
    text
}

fn list<'a>(
    out: &mut String,
    fields: impl Iterator<Item = (Option<&'a str>, Field<'a>)>,
    most: usize,
) {
    for (index, (name, field)) in fields.enumerate() {
        if out.len() > most {
            break;
        }
        out.push_str(if index > 0 { ", " } else { "" });
        out.extend(name.into_iter().flat_map(|name| [name, " = "]));
        write(out, field, most);
    }
}

/// Floats get all their digits, unlike in `ichno print`.
fn write(out: &mut String, field: Field<'_>, most: usize) {
    let Some(field) = field.content() else { return out.push_str("none") };
    let labels = field.labels();
    if !labels.is_empty() {
        *out += &labels.iter().map(|label| &***label).collect::<Vec<_>>().join(" | ");
        out.push_str(" (");
    }
    let is_hex = matches!(field.class, FieldClass::Integer(class) if class.display_base == 16);
    let _ = match field.view() {
        View::Integer(number @ 0..) if is_hex => write!(out, "{number:#X}"),
        View::Integer(number) => write!(out, "{number}"),
        View::WideInteger(number) => write!(out, "{number}"),
        View::Boolean(boolean) => write!(out, "{boolean}"),
        View::Float(number) if field.class.fixed_length().is_some_and(|bits| bits.length == 32) => {
            write!(out, "{:?}", number as f32)
        }
        View::Float(number) => write!(out, "{number:?}"),
        View::WideFloat(number) => write!(out, "{}", number.to_decimal()),
        View::Text(text) => {
            write!(out, "{:?}", String::from_utf8_lossy(&text[..text.len().min(most + 4)]))
        }
        View::Blob(bytes) => bytes.iter().take(most).try_for_each(|byte| write!(out, "{byte:02x}")),
        View::Array(elements) => {
            out.push('[');
            list(out, elements.map(|element| (None, element)), most);
            out.write_char(']')
        }
        _ => {
            out.push_str("{ ");
            list(out, field.members().map(|(member, field)| (Some(&*member.name), field)), most);
            out.write_str(" }")
        }
    };
    out.push_str(if labels.is_empty() { "" } else { ")" });
}

/// The payload's nodes, and the contexts'.
pub fn tree(event: &Event) -> Value {
    let mut room = NODES;
    let mut nodes = |scopes: &[Scope]| {
        let mut nodes = Vec::new();
        for &scope in scopes {
            let mut decoder = Decoder::default();
            let members =
                event.scope(&mut decoder, scope).into_iter().flat_map(|root| root.members());
            let shown = members.filter(|(member, _)| !member.class.has_role());
            nodes.extend(shown.map(|(member, field)| node(json!(*member.name), field, &mut room)));
        }
        nodes
    };
    json!([nodes(&Scope::NAMED[..1]), nodes(&Scope::NAMED[1..])])
}

/// An array of numbers, by index.
fn curve(field: Field<'_>, length: usize) -> Option<Value> {
    let mut cells = Vec::new();
    for (element, index) in field.elements().filter(|_| length > 1)?.zip(0..) {
        Cell::new(index, Number::of(element)?, 0).push_to(&mut cells, length as u64 / CURVE_CELLS);
    }
    Some(series(&cells, 0))
}

/// `key` is a member's name or an element's index.
fn node(key: Value, field: Field<'_>, room: &mut usize) -> Value {
    let field = field.content().unwrap_or(field);
    let mut text = String::new();
    let length = field.elements().map_or(field.members().len(), Iterator::count);
    let most = if length > 0 { LINE_BYTES } else { TEXT_BYTES };
    write(&mut text, field, most);
    let shown = length.min(*room).min(if field.elements().is_some() { ELEMENTS } else { NODES });
    *room -= shown;
    let members = field.members().map(|(member, field)| (json!(*member.name), field));
    let elements = field
        .elements()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, field)| (json!(index), field));
    let children: Vec<_> =
        members.chain(elements).take(shown).map(|(key, field)| node(key, field, room)).collect();
    json!({
        "key": key,
        "text": shortened(text, most),
        "is_number": Number::of(field).is_some(),
        "length": length,
        "children": children,
        "curve": curve(field, length),
    })
}
