//! CTF 2's metadata: a JSON text sequence (RFC 7464). This file reads the fragments.

mod field;
mod node;

use std::collections::{HashMap, HashSet};

use field::FieldParser;
use node::{Json, Node, Object};

use super::budget::Budget;
use super::{Error, Result, locate};
use crate::model::*;

pub(super) const RECORD_SEPARATOR: char = '\x1e';

/// Returns the trace class and, where the text is cut short, the error that says so.
pub(super) fn parse(text: &str) -> Result<(TraceClass, Option<Error>)> {
    let text = text.trim_end_matches('\0');
    let mut parser = Parser {
        fields: FieldParser { aliases: HashMap::new(), budget: Budget::new(text) },
        trace: TraceClass { version: Version::Ctf2, ..TraceClass::default() },
        seen: HashSet::new(),
        clocks: HashMap::new(),
        streams: HashMap::new(),
        events: HashSet::new(),
    };
    let mut start = 0;
    let mut cut = None;
    for fragment in text.split(RECORD_SEPARATOR) {
        if !fragment.trim().is_empty() {
            match Node::parse(text, start..start + fragment.len()) {
                Err(error) if error.is_cut => cut = Some(error),
                node => node?.object(|object| parser.fragment(object))?,
            }
        }
        start += fragment.len() + 1;
    }
    let mut trace = parser.trace;
    // Such metadata describes no byte of any stream.
    if trace.streams.is_empty() && trace.packet_header.is_none() {
        return Err(cut.unwrap_or_else(|| Error::new(text.len(), "there is no data stream class")));
    }
    locate::resolve(&mut trace)?;
    Ok((trace, cut))
}

struct Parser {
    fields: FieldParser,
    trace: TraceClass,
    /// The types of the fragments so far.
    seen: HashSet<String>,
    clocks: HashMap<String, usize>,
    streams: HashMap<u64, usize>,
    events: HashSet<(usize, u64)>,
}

impl Parser {
    fn fragment(&mut self, object: &mut Object<'_>) -> Result<()> {
        let attributes = object.attributes()?;
        let kind = object.require("type", Node::text)?;
        let fault = |message: &str| Err(Error::new(object.at, message));
        if self.seen.is_empty() != (kind == "preamble") {
            return fault("the first fragment, and no other, must be the preamble");
        }
        if !self.seen.insert(kind.to_owned()) && kind == "trace-class" {
            return fault("there are two trace classes");
        }
        match kind {
            "preamble" => self.preamble(object),
            "field-class-alias" => self.alias(object),
            "trace-class" => self.trace_class(object),
            "clock-class" => self.clock_class(object),
            "data-stream-class" => self.stream_class(object),
            "event-record-class" => self.event_class(object, attributes),
            _ => fault(&format!("`{kind}` is no fragment type")),
        }
    }

    fn preamble(&mut self, object: &mut Object<'_>) -> Result<()> {
        object.require("version", |node| match node.unsigned()? {
            2 => Ok(()),
            _ => Err(node.expected("version 2")),
        })?;
        self.trace.uuid = object.get("uuid", |node| {
            let byte = |node: &Node<'_>| u8::try_from(node.integer().ok()?).ok();
            let bytes: Option<Vec<u8>> = node.array()?.iter().map(byte).collect();
            let uuid = bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok());
            uuid.ok_or_else(|| node.expected("16 bytes"))
        })?;
        Ok(())
    }

    fn alias(&mut self, object: &mut Object<'_>) -> Result<()> {
        let name = object.require("name", Node::text)?;
        let class = object.require("field-class", |node| self.fields.parse(node, 0))?;
        match self.fields.aliases.insert(name.to_owned(), class) {
            Some(_) => Err(Error::new(object.at, format!("two aliases are named `{name}`"))),
            None => Ok(()),
        }
    }

    fn trace_class(&mut self, object: &mut Object<'_>) -> Result<()> {
        self.trace.identity = identity(object)?;
        for (key, node) in object.get("environment", Node::entries)?.unwrap_or_default() {
            let value = match node.value {
                Json::Integer(value) => EnvironmentValue::Integer(value),
                _ => EnvironmentValue::Text(node.string()?),
            };
            self.trace.environment.insert(key.to_string(), value);
        }
        self.trace.packet_header =
            self.root(object, "packet-header-field-class", Scope::PacketHeader, false)?;
        Ok(())
    }

    fn clock_class(&mut self, object: &mut Object<'_>) -> Result<()> {
        let mut clock = ClockClass::new(object.require("id", Node::text)?);
        clock.identity = identity(object)?;
        clock.description = object.get("description", Node::string)?;
        clock.frequency = object.require("frequency", |node| match node.unsigned()? {
            0 => Err(node.expected("a frequency above 0")),
            frequency => Ok(frequency),
        })?;
        let origin = object.get("origin", |node| match node.value {
            Json::Object(_) => node.object(identity).map(|_| false),
            _ => node.one_of(&[("unix-epoch", true)]),
        })?;
        clock.unix_epoch = origin.unwrap_or(false);
        object.get("offset-from-origin", |node| {
            node.object(|offset| {
                clock.offset_seconds = offset.get("seconds", Node::integer)?.unwrap_or(0);
                clock.offset_cycles = offset.get("cycles", Node::unsigned)?.unwrap_or(0).into();
                Ok(())
            })
        })?;
        clock.precision = object.get("precision", Node::unsigned)?;
        object.get("accuracy", Node::unsigned)?;
        if self.clocks.insert(clock.id.clone(), self.trace.clocks.len()).is_some() {
            return Err(Error::new(object.at, format!("two clocks have the id `{}`", clock.id)));
        }
        self.trace.clocks.push(clock);
        Ok(())
    }

    fn stream_class(&mut self, object: &mut Object<'_>) -> Result<()> {
        identity(object)?;
        let id = object.get("id", Node::unsigned)?.unwrap_or(0);
        if self.streams.insert(id, self.trace.streams.len()).is_some() {
            return Err(Error::new(object.at, format!("two data stream classes have the id {id}")));
        }
        let clock = object.get("default-clock-class-id", |node| {
            let found = self.clocks.get(node.text()?).copied();
            found.ok_or_else(|| node.expected("the id of an earlier clock class"))
        })?;
        let mut root = |scope: Scope| {
            self.root(object, &format!("{}-field-class", scope.json_name()), scope, clock.is_some())
        };
        let stream = DataStreamClass {
            id,
            clock,
            packet_context: root(Scope::PacketContext)?,
            event_header: root(Scope::EventHeader)?,
            common_context: root(Scope::CommonContext)?,
        };
        self.trace.streams.push(stream);
        Ok(())
    }

    fn event_class(
        &mut self,
        object: &mut Object<'_>,
        attributes: Option<&Node<'_>>,
    ) -> Result<()> {
        let id = object.get("id", Node::unsigned)?.unwrap_or(0);
        let stream_id = object.get("data-stream-class-id", Node::unsigned)?.unwrap_or(0);
        let Some(&stream) = self.streams.get(&stream_id) else {
            let message = format!("no earlier data stream class has the id {stream_id}");
            return Err(Error::new(object.at, message));
        };
        if !self.events.insert((stream, id)) {
            return Err(Error::new(
                object.at,
                format!("two event record classes have the id {id}"),
            ));
        }
        let attribute = |name| attributes.and_then(|all| tracer_attribute(all, name));
        let level = attribute("log-level");
        let event = EventRecordClass {
            id,
            stream,
            name: identity(object)?.name,
            log_level: LOG_LEVELS.iter().position(|name| Some(*name) == level).map(|n| n as u8),
            emf_uri: attribute("emf-uri").map(str::to_owned),
            specific_context: self.root(
                object,
                "specific-context-field-class",
                Scope::SpecificContext,
                false,
            )?,
            payload: self.root(object, "payload-field-class", Scope::Payload, false)?,
        };
        self.trace.events.push(event);
        Ok(())
    }

    fn root(
        &mut self,
        object: &mut Object<'_>,
        name: &str,
        scope: Scope,
        has_clock: bool,
    ) -> Result<Option<FieldClass>> {
        object.get(name, |node| {
            let root = self.fields.parse(node, 0)?;
            if !matches!(root, FieldClass::Structure { .. }) {
                return Err(node.expected("a structure"));
            }
            for role in Role::ALL.into_iter().filter(|&role| root.find_role(role).is_some()) {
                let problem = match role.tsdl_name(scope) {
                    None => &format!("cannot be in the {}", scope.json_name()),
                    Some(_) if role.reads_clock() && !has_clock => "needs a default clock class",
                    Some(_) => continue,
                };
                return Err(Error::new(
                    node.at,
                    format!("the role `{}` {problem}", role.json_name()),
                ));
            }
            Ok(root)
        })
    }
}

fn identity(object: &mut Object<'_>) -> Result<Identity> {
    Ok(Identity {
        namespace: object.get("namespace", Node::string)?,
        name: object.get("name", Node::string)?,
        uid: object.get("uid", Node::string)?,
    })
}

/// CTF 2 has no log levels, so LTTng and Babeltrace keep them under their own namespaces.
fn tracer_attribute<'n>(attributes: &'n Node<'n>, name: &str) -> Option<&'n str> {
    let known = ["lttng.org,2009", "babeltrace.org,2020"];
    let namespaces = attributes.entries().ok()?.iter().filter(|(key, _)| known.contains(&&**key));
    let mut entries = namespaces.filter_map(|(_, node)| node.entries().ok()).flatten();
    entries.find(|(key, _)| key == name)?.1.text().ok()
}
