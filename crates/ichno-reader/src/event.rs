//! One event.

use std::fmt;
use std::path::Path;

use ichno_ctf::decode::{Decoder, Field};
use ichno_ctf::model::Scope;

use crate::value::{Value, named, value};

/// One event. It keeps its own bytes, and decodes values when asked.
#[derive(Clone)]
pub struct Event(pub(crate) ichno_stream::Event);

impl Event {
    /// Nanoseconds from the clock's origin; `None` where the stream has no clock.
    pub fn time_ns(&self) -> Option<i64> {
        self.0.time_ns()
    }

    /// The event class's name; empty where the metadata gives none.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The name of the host that recorded the event, if its trace gives one.
    pub fn host(&self) -> Option<&str> {
        self.0.trace().host_name()
    }

    /// The folder of the event's trace.
    pub fn trace_path(&self) -> &Path {
        &self.0.trace().path
    }

    /// The first file of the event's stream.
    pub fn stream_path(&self) -> &Path {
        self.0.stream_path()
    }

    /// The payload's fields, in order.
    pub fn fields(&self) -> Vec<(String, Value)> {
        let mut decoder = Decoder::default();
        self.0
            .scope(&mut decoder, Scope::Payload)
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
            let root = self.0.scope(&mut decoder, scope);
            let members = root.iter().flat_map(Field::members);
            all.extend(members.filter(|(member, _)| !member.class.has_role()).map(named));
        }
        all
    }

    /// The field called `name` in the payload or, failing that, in the innermost context with one.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.0.field(&mut Decoder::default(), name).map(value)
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
