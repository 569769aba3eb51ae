//! Events and their values, as the crate offers them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, View};
use ichno_ctf::model::{FieldClass, IntegerClass, Member};

use crate::scan::{Chunk, Entry, NO_TIME};

/// One event. It keeps the block of the file that holds it, and decodes values when asked.
#[derive(Clone)]
pub struct Event {
    chunk: Arc<Chunk>,
    index: u32,
}

/// A field's value. A variant is the value of its selected option.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// An optional field without content.
    None,
    /// A boolean.
    Bool(bool),
    /// An integer, signed or not, or a bit array.
    Integer(i128),
    /// A floating point number of any format whose value an `f64` holds exactly.
    Float(f64),
    /// A number too wide for [`Integer`](Self::Integer) or [`Float`](Self::Float), in decimal.
    Wide(String),
    /// An integer with every label that names it, or a bit map with its active flags.
    Labelled(i128, Vec<String>),
    /// A string. Bytes that are no valid text become U+FFFD.
    Text(String),
    /// A BLOB.
    Bytes(Vec<u8>),
    /// An array.
    List(Vec<Value>),
    /// A structure's members, in order.
    Struct(Vec<(String, Value)>),
}

impl Event {
    pub(crate) fn new(chunk: Arc<Chunk>, index: u32) -> Self {
        Self { chunk, index }
    }

    fn entry(&self) -> &Entry {
        &self.chunk.entries[self.index as usize]
    }

    /// Nanoseconds from the clock's origin; `None` where the stream has no clock.
    pub fn time_ns(&self) -> Option<i64> {
        Some(self.entry().time).filter(|&time| time != NO_TIME)
    }

    /// The event class's name; empty where the metadata gives none.
    pub fn name(&self) -> &str {
        self.chunk.class(self.entry()).name.as_deref().unwrap_or_default()
    }

    /// The first file of the event's stream.
    pub fn stream_path(&self) -> &Path {
        self.chunk.stream.path()
    }

    /// The payload's fields, in order.
    pub fn fields(&self) -> Vec<(String, Value)> {
        let mut decoder = Decoder::default();
        let [.., payload] = self.chunk.fields(&mut decoder, self.entry());
        payload.iter().flat_map(Field::members).map(named).collect()
    }

    /// The fields of the packet's context, the stream's event context and the event's own, in that
    /// order. The packet's sizes, times and counters are left out.
    pub fn context(&self) -> Vec<(String, Value)> {
        let mut decoder = Decoder::default();
        let packet = self.chunk.packet.context(&mut decoder);
        let packet = packet.iter().flat_map(Field::members).filter(|(m, _)| !m.class.has_role());
        let mut all: Vec<_> = packet.map(named).collect();
        let [common, specific, _] = self.chunk.fields(&mut decoder, self.entry());
        all.extend(common.iter().chain(&specific).flat_map(Field::members).map(named));
        all
    }

    /// The field called `name` in the payload or, failing that, in the innermost context with one.
    pub fn get(&self, name: &str) -> Option<Value> {
        let find = |root: Option<Field<'_>>| {
            root?.members().find(|(member, _)| *member.name == *name).map(|(_, field)| value(field))
        };
        let mut decoder = Decoder::default();
        let own = self.chunk.fields(&mut decoder, self.entry()).into_iter().rev().find_map(find);
        own.or_else(|| find(self.chunk.packet.context(&mut decoder)))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("time_ns", &self.time_ns())
            .field("name", &self.name())
            .field("context", &self.context())
            .field("fields", &self.fields())
            .finish()
    }
}

fn named((member, field): (&Member, Field<'_>)) -> (String, Value) {
    (member.name.to_string(), value(field))
}

fn value(field: Field<'_>) -> Value {
    match field.view() {
        View::Integer(number) => match field.class {
            FieldClass::Integer(IntegerClass { mappings: Some(_), .. })
            | FieldClass::BitArray { flags: Some(_), .. } => {
                Value::Labelled(number, field.labels().iter().map(ToString::to_string).collect())
            }
            _ => Value::Integer(number),
        },
        View::WideInteger(number) => Value::Wide(number.to_string()),
        View::Boolean(boolean) => Value::Bool(boolean),
        View::Float(number) => Value::Float(number),
        View::WideFloat(number) => Value::Wide(number.to_decimal()),
        View::Text(text) => Value::Text(String::from_utf8_lossy(&text).into_owned()),
        View::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        View::Structure => Value::Struct(field.members().map(named).collect()),
        View::Array(elements) => Value::List(elements.map(value).collect()),
        View::Optional(content) => content.map_or(Value::None, value),
        View::Variant(_, content) => value(content),
    }
}
