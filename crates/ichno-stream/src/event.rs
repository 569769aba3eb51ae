//! An event that outlives its batch.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field, Record, Window};
use ichno_ctf::model::{EventRecordClass, Scope};

use crate::chunk::{Chunk, Entry, NO_TIME};
use crate::packet::Packet;
use crate::stream::Stream;
use crate::trace::Trace;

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

impl Event {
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

    pub fn parts(&self) -> (&Arc<Stream>, &Arc<Packet>, &Entry) {
        (&self.stream, &self.packet, &self.entry)
    }

    pub fn class_number(&self) -> usize {
        self.packet.trace.first_class + self.entry.record.class as usize
    }

    pub fn class(&self) -> &EventRecordClass {
        &self.packet.trace.class().events[self.entry.record.class as usize]
    }

    fn window(&self) -> Window<'_> {
        Window::new(&self.bytes, self.origin, self.entry.record.end.into())
    }

    /// Those of the common context, where they alone decide its values.
    pub fn context_bytes(&self) -> Option<&[u8]> {
        self.packet.trace.plan.context_bytes(&self.packet.head, &self.window(), self.entry.record)
    }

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

    /// The field called `name` in the payload or, failing that, in the innermost context with one.
    pub fn field<'a>(&'a self, decoder: &'a mut Decoder, name: &str) -> Option<Field<'a>> {
        self.field_in(decoder, Scope::NAMED, name)
    }

    /// The field called `name` in the first of these scopes that has one.
    pub fn field_in<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        scopes: impl IntoIterator<Item = Scope>,
        name: &str,
    ) -> Option<Field<'a>> {
        let (scope, index) = scopes.into_iter().find_map(|scope| {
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

    pub fn trace(&self) -> &Trace {
        &self.packet.trace
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:?}", self.name(), self.time_ns())
    }
}
