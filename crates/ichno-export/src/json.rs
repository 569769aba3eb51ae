//! JSON Lines: one object an event. `docs/print.md` gives the form of each value.

use std::io::{self, Write};
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, View};
use ichno_stream::{Batch, Chunk, Entry, Item, NO_TIME, Reader, Trace};
use serde_json::json;

use crate::buffer::Buffer;
use crate::clock::{Clock, TimeFormat};
use crate::lines::{self, Lines};

/// Writes the events to `out`, and hands every other item to `note`. Each event names its host
/// and its trace if several traces are open, or if it `names_origin` anyway.
pub fn write(
    reader: &Reader,
    names_origin: bool,
    out: &mut (dyn Write + Send),
    note: &mut (dyn FnMut(Item) + Send),
) -> io::Result<()> {
    let traces = &reader.catalog().traces;
    let origin = |trace: &Arc<Trace>| {
        if !names_origin && traces.len() == 1 {
            return String::new();
        }
        format!(
            ",\"host\":{},\"trace\":{}",
            json!(trace.host_name()),
            json!(trace.path.to_string_lossy())
        )
    };
    let origins: &[String] = &Vec::from_iter(traces.iter().map(origin));
    let new_worker = || {
        let mut clock = Clock::new(TimeFormat::Rfc3339, ",\"time\":\"");
        let mut decoders = <[Decoder; 2]>::default();
        move |batch: Batch, lines: &mut Lines| {
            lines.fill(&batch, |out, chunk, entry| {
                let chunk = &batch.chunks[chunk];
                let origin = &origins[chunk.stream.trace.number];
                event(out, &mut clock, &mut decoders, (chunk, &chunk.entries[entry]), origin);
            });
        }
    };
    lines::write(reader, new_worker, out, note)
}

fn event(
    out: &mut Buffer,
    clock: &mut Clock,
    decoders: &mut [Decoder; 2],
    (chunk, entry): (&Chunk, &Entry),
    origin: &str,
) {
    if entry.time == NO_TIME {
        out.push("{\"time_ns\":null,\"time\":null,\"name\":");
    } else {
        out.push("{\"time_ns\":");
        out.short(|out| out.signed(entry.time));
        clock.write(out, entry.time, |out| out.push(b"Z\",\"name\":"));
    }
    string(out, chunk.class(entry).name());
    out.push(origin);

    let [for_packet, for_event] = decoders;
    let [common, specific, payload] = chunk.fields(for_event, entry);
    let scopes =
        [("packet.", chunk.packet.context(for_packet)), ("stream.", common), ("", specific)];
    let members = scopes.iter().enumerate().flat_map(|(depth, (prefix, root))| {
        let shown = root.iter().flat_map(Field::members).filter(|(m, _)| !m.class.has_role());
        shown.map(move |(member, field)| {
            // An inner scope keeps the plain name, and the value that it hides is not lost.
            let inner = scopes[depth + 1..].iter().flat_map(|(_, root)| root);
            let is_hidden = inner.flat_map(|r| r.class.members()).any(|m| m.name == member.name);
            (if is_hidden { *prefix } else { "" }, &*member.name, field)
        })
    });
    out.push(",\"context\":");
    object(out, members);
    out.push(",\"fields\":");
    match payload {
        Some(payload) => value(out, payload),
        None => out.push("{}"),
    }
    out.push("}\n");
}

pub(crate) fn object<'a>(
    out: &mut Buffer,
    members: impl Iterator<Item = (&'a str, &'a str, Field<'a>)>,
) {
    list(out, *b"{}", members, |out, (prefix, name, field)| {
        match prefix {
            "" => string(out, name),
            _ => string(out, &format!("{prefix}{name}")),
        }
        out.push(":");
        value(out, field);
    });
}

fn list<T>(
    out: &mut Buffer,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Buffer, T),
) {
    out.push([open]);
    for (index, item) in items.enumerate() {
        out.short(|out| out.put(b",", usize::from(index > 0)));
        write(out, item);
    }
    out.push([close]);
}

fn string(out: &mut Buffer, text: &str) {
    serde_json::to_writer(out, text).expect("a buffer takes any string");
}

fn value(out: &mut Buffer, field: Field<'_>) {
    let is_labelled = field.class.mappings().is_some();
    if is_labelled {
        out.push("{\"value\":");
    }
    match field.view() {
        View::Integer(number) => out.push(itoa::Buffer::new().format(number)),
        View::WideInteger(number) => out.push(number.to_string()),
        View::Boolean(boolean) => out.push(if boolean { "true" } else { "false" }),
        View::Float(number) if number.is_finite() => {
            out.push(zmij::Buffer::new().format_finite(number))
        }
        View::Float(number) if number.is_nan() => out.push("\"NaN\""),
        View::Float(number) => {
            out.push(if number < 0.0 { "\"-Infinity\"" } else { "\"Infinity\"" })
        }
        View::WideFloat(number) => out.push(number.to_decimal()),
        View::Text(text) => string(out, &String::from_utf8_lossy(&text)),
        View::Blob(bytes) => {
            list(out, *b"[]", bytes.iter(), |out, &byte| out.short(|out| out.unsigned(byte.into())))
        }
        View::Structure => {
            object(out, field.members().map(|(member, field)| ("", &*member.name, field)))
        }
        View::Array(elements) => list(out, *b"[]", elements, value),
        View::Optional(None) => out.push("null"),
        View::Optional(Some(content)) | View::Variant(_, content) => value(out, content),
    }
    if is_labelled {
        out.push(",\"labels\":");
        list(out, *b"[]", field.labels().into_iter(), |out, label| string(out, label));
        out.push("}");
    }
}
