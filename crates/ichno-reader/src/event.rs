//! Events and their values, as the crate offers them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, Record, View, Window};
use ichno_ctf::model::{EventRecordClass, Member, Scope};

use crate::packet::Packet;
use crate::scan::{Chunk, Entry, NO_TIME};
use crate::stream::Stream;

/// One event. It keeps its own bytes, and decodes values when asked.
#[derive(Clone)]
pub struct Event {
    stream: Arc<Stream>,
    packet: Arc<Packet>,
    entry: Entry,
    /// Where `bytes` lie in the packet, in bits.
    origin: u64,
    bytes: Box<[u8]>,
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
    #[doc(hidden)]
    pub fn new(chunk: &Chunk, entry: &Entry) -> Self {
        let Record { class, start, body, end } = entry.record;
        let (origin, bytes) = chunk.record_bytes(entry.record);
        let [start, body, end] = [start, body, end].map(|position| position - (start & !7));
        Self {
            stream: chunk.stream.clone(),
            packet: chunk.packet.clone(),
            entry: Entry { record: Record { class, start, body, end }, ..*entry },
            origin,
            bytes: bytes.into(),
        }
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (&Arc<Stream>, &Arc<Packet>, &Entry) {
        (&self.stream, &self.packet, &self.entry)
    }

    #[doc(hidden)]
    pub fn class_number(&self) -> usize {
        self.packet.trace.first_class + self.entry.record.class as usize
    }

    #[doc(hidden)]
    pub fn class(&self) -> &EventRecordClass {
        &self.packet.trace.class().events[self.entry.record.class as usize]
    }

    fn window(&self) -> Window<'_> {
        Window::new(&self.bytes, self.origin, self.entry.record.end.into())
    }

    /// Those of the common context, where they alone decide its values.
    #[doc(hidden)]
    pub fn context_bytes(&self) -> Option<&[u8]> {
        self.packet.trace.plan.context_bytes(&self.packet.head, &self.window(), self.entry.record)
    }

    #[doc(hidden)]
    pub fn scope<'a>(&'a self, decoder: &'a mut Decoder, scope: Scope) -> Option<Field<'a>> {
        let Packet { trace, head, .. } = &*self.packet;
        let record = self.entry.record;
        let window = self.window();
        match scope {
            Scope::PacketHeader => self.packet.header(decoder),
            Scope::PacketContext => self.packet.context(decoder),
            Scope::EventHeader => trace.plan.event_header(decoder, head, &window, record),
            _ => trace.plan.event_fields(decoder, head, &window, record)
                [scope as usize - Scope::CommonContext as usize],
        }
    }

    /// What [`get`](Self::get) finds.
    #[doc(hidden)]
    pub fn field<'a>(&'a self, decoder: &'a mut Decoder, name: &str) -> Option<Field<'a>> {
        let (scope, index) = Scope::NAMED.into_iter().find_map(|scope| {
            let members = self.packet.trace.class().root(self.class(), scope)?.members();
            Some((scope, members.iter().position(|member| *member.name == *name)?))
        })?;
        Some(self.scope(decoder, scope)?.member(index))
    }

    /// Nanoseconds from the clock's origin; `None` where the stream has no clock.
    pub fn time_ns(&self) -> Option<i64> {
        Some(self.entry.time).filter(|&time| time != NO_TIME)
    }

    /// The event class's name; empty where the metadata gives none.
    pub fn name(&self) -> &str {
        self.class().name()
    }

    /// The first file of the event's stream.
    pub fn stream_path(&self) -> &Path {
        self.stream.path()
    }

    /// The payload's fields, in order.
    pub fn fields(&self) -> Vec<(String, Value)> {
        let mut decoder = Decoder::default();
        self.scope(&mut decoder, Scope::Payload)
            .iter()
            .flat_map(Field::members)
            .map(named)
            .collect()
    }

    /// The fields of the packet's context, the stream's event context and the event's own, in that
    /// order. The packet's sizes, times and counters are left out.
    pub fn context(&self) -> Vec<(String, Value)> {
        let mut decoder = Decoder::default();
        let mut all = Vec::new();
        for scope in [Scope::PacketContext, Scope::CommonContext, Scope::SpecificContext] {
            let root = self.scope(&mut decoder, scope);
            let members = root.iter().flat_map(Field::members);
            all.extend(members.filter(|(member, _)| !member.class.has_role()).map(named));
        }
        all
    }

    /// The field called `name` in the payload or, failing that, in the innermost context with one.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.field(&mut Decoder::default(), name).map(value)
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
        View::Integer(number) if field.class.mappings().is_some() => {
            Value::Labelled(number, field.labels().iter().map(ToString::to_string).collect())
        }
        View::Integer(number) => Value::Integer(number),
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
