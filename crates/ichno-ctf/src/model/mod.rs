//! What a metadata stream describes, whichever language it was written in.

mod clock;
mod field;
mod mappings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use clock::{ClockClass, ClockScale, Drift, extend_clock};
pub use field::*;
pub use mappings::{Mapping, Mappings, Range};
pub use uuid::Uuid;

/// Shared, because an alias repeats its names at every use.
pub type Name = Arc<str>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    Ctf1,
    Ctf2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceClass {
    pub version: Version,
    /// What packet headers repeat to show that they belong to this metadata.
    pub uuid: Option<Uuid>,
    pub identity: Identity,
    pub environment: BTreeMap<String, EnvironmentValue>,
    pub packet_header: Option<FieldClass>,
    pub clocks: Vec<ClockClass>,
    pub streams: Vec<DataStreamClass>,
    /// The event record classes of all data stream classes.
    pub events: Vec<EventRecordClass>,
}

impl TraceClass {
    pub fn environment_text(&self, key: &str) -> Option<&str> {
        match self.environment.get(key)? {
            EnvironmentValue::Text(text) => Some(text),
            EnvironmentValue::Integer(_) => None,
        }
    }

    pub fn environment_integer(&self, key: &str) -> Option<i128> {
        match self.environment.get(key)? {
            EnvironmentValue::Integer(value) => Some(*value),
            EnvironmentValue::Text(_) => None,
        }
    }

    /// The root field class of one of `event`'s scopes.
    pub fn root<'a>(&'a self, event: &'a EventRecordClass, scope: Scope) -> Option<&'a FieldClass> {
        let stream = &self.streams[event.stream];
        match scope {
            Scope::PacketHeader => &self.packet_header,
            Scope::PacketContext => &stream.packet_context,
            Scope::EventHeader => &stream.event_header,
            Scope::CommonContext => &stream.common_context,
            Scope::SpecificContext => &event.specific_context,
            Scope::Payload => &event.payload,
        }
        .as_ref()
    }

    /// The clock of the stream class at `stream`.
    pub fn clock(&self, stream: usize) -> Option<&ClockClass> {
        Some(&self.clocks[self.streams.get(stream)?.clock?])
    }

    /// The root field class of every scope.
    pub fn roots(&self) -> impl Iterator<Item = &FieldClass> {
        let streams = self.streams.iter();
        let streams = streams.flat_map(|s| [&s.packet_context, &s.event_header, &s.common_context]);
        let events = self.events.iter().flat_map(|e| [&e.specific_context, &e.payload]);
        [&self.packet_header].into_iter().chain(streams).chain(events).flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvironmentValue {
    Integer(i128),
    Text(String),
}

impl fmt::Display for EnvironmentValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataStreamClass {
    pub id: u64,
    /// Index into [`TraceClass::clocks`].
    pub clock: Option<usize>,
    pub packet_context: Option<FieldClass>,
    pub event_header: Option<FieldClass>,
    pub common_context: Option<FieldClass>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventRecordClass {
    pub id: u64,
    /// Index into [`TraceClass::streams`].
    pub stream: usize,
    pub name: Option<String>,
    /// Index into [`LOG_LEVELS`].
    pub log_level: Option<u8>,
    pub emf_uri: Option<String>,
    pub specific_context: Option<FieldClass>,
    pub payload: Option<FieldClass>,
}

impl EventRecordClass {
    /// Empty where the metadata gives none.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}

/// LTTng's log levels, as CTF 2 attributes spell them.
pub const LOG_LEVELS: [&str; 15] = [
    "emergency",
    "alert",
    "critical",
    "error",
    "warning",
    "notice",
    "info",
    "debug:system",
    "debug:program",
    "debug:process",
    "debug:module",
    "debug:unit",
    "debug:function",
    "debug:line",
    "debug",
];

/// A root field, in decoding order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    PacketHeader,
    PacketContext,
    EventHeader,
    CommonContext,
    SpecificContext,
    Payload,
}

impl Scope {
    pub const ALL: [Self; 6] = [
        Self::PacketHeader,
        Self::PacketContext,
        Self::EventHeader,
        Self::CommonContext,
        Self::SpecificContext,
        Self::Payload,
    ];

    /// The scopes that hold an event's data, in the order in which a name is looked up.
    pub const NAMED: [Self; 4] =
        [Self::Payload, Self::SpecificContext, Self::CommonContext, Self::PacketContext];

    pub fn json_name(self) -> &'static str {
        match self {
            Self::PacketHeader => "packet-header",
            Self::PacketContext => "packet-context",
            Self::EventHeader => "event-record-header",
            Self::CommonContext => "event-record-common-context",
            Self::SpecificContext => "event-record-specific-context",
            Self::Payload => "event-record-payload",
        }
    }

    pub fn tsdl_name(self) -> &'static str {
        match self {
            Self::PacketHeader => "trace.packet.header",
            Self::PacketContext => "stream.packet.context",
            Self::EventHeader => "stream.event.header",
            Self::CommonContext => "stream.event.context",
            Self::SpecificContext => "event.context",
            Self::Payload => "event.fields",
        }
    }
}
