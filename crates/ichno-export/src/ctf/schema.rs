//! The classes of a rewritten trace: its own fields, under headers that any selection fits.

use std::collections::HashMap;

use ichno_ctf::PACKET_MAGIC;
use ichno_ctf::model::*;
use ichno_ctf::read::MetadataError;
use ichno_ctf::write::{WriteError, to_json, to_tsdl};
use ichno_stream::ClassKey;

/// What a packet's header and context begin with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    pub class: u64,
    pub stream: u64,
    pub bits: u64,
    pub times: (u64, u64),
    pub sequence: u64,
    pub discarded: u64,
}

pub const HEADER_BYTES: usize = 20;
const HEADER: [Role; 3] = [Role::Magic, Role::DataStreamClassId, Role::DataStreamId];
/// Those of the clock come last.
const CONTEXT: [Role; 6] = [
    Role::TotalLength,
    Role::ContentLength,
    Role::SequenceNumber,
    Role::DiscardedEvents,
    Role::Timestamp,
    Role::EndTimestamp,
];

impl Head {
    pub fn header(&self) -> Vec<u8> {
        [&PACKET_MAGIC.to_le_bytes()[..], &self.class.to_le_bytes(), &self.stream.to_le_bytes()]
            .concat()
    }

    pub fn context(&self, has_clock: bool) -> Vec<u8> {
        let Self { bits, sequence, discarded, times, .. } = *self;
        let words = [bits.next_multiple_of(8), bits, sequence, discarded, times.0, times.1];
        words[..if has_clock { 6 } else { 4 }].iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}

fn members(scope: Scope, roles: &[Role]) -> Vec<Member> {
    let member = |&role: &Role| {
        let length = if role == Role::Magic || role == Role::EventRecordClassId { 32 } else { 64 };
        let class = IntegerClass::new(Some(FixedLength::new(length, ByteOrder::Little, 8)), false);
        let class = FieldClass::Integer(IntegerClass { roles: vec![role], ..class });
        Member::new(role.tsdl_name(scope).expect("the scope has this role"), class)
    };
    roles.iter().map(member).collect()
}

pub fn rewritten(old: &TraceClass, version: Version) -> TraceClass {
    let mut new = TraceClass { version, ..old.clone() };
    // With the old identity, readers would take both for chunks of one trace.
    new.uuid = None;
    new.identity.uid = None;
    new.packet_header = Some(FieldClass::structure(members(Scope::PacketHeader, &HEADER)));
    for stream in &mut new.streams {
        let timed = usize::from(stream.clock.is_some());
        let mut context = members(Scope::PacketContext, &CONTEXT[..4 + 2 * timed]);
        let own = stream.packet_context.iter().flat_map(FieldClass::members);
        context.extend(own.filter(|member| !member.class.has_role()).cloned());
        stream.packet_context = Some(FieldClass::structure(context));
        let header =
            members(Scope::EventHeader, &[Role::EventRecordClassId, Role::Timestamp][..1 + timed]);
        stream.event_header = Some(FieldClass::structure(header));
    }
    if new.events.iter().any(|event| event.id > u32::MAX.into()) {
        renumber(&mut new);
    }
    new
}

/// Numbers the event classes from 0, in the environment's keys too.
fn renumber(trace: &mut TraceClass) {
    let mut new_ids = HashMap::new();
    for (event, id) in trace.events.iter_mut().zip(0..) {
        new_ids.insert(event.id, id);
        event.id = id;
    }
    for (key, value) in std::mem::take(&mut trace.environment) {
        let key = match ClassKey::parse(&key) {
            Some(old) => new_ids.get(&old.class_id).map(|&id| old.for_class(id)),
            None => Some(key),
        };
        if let Some(key) = key {
            trace.environment.insert(key, value);
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Inexpressible {
    #[error("{0}\n  use --ctf 2")]
    InTsdl(WriteError),
    #[error("this version cannot name what a length or a variant depends on{}", hint(*.0))]
    Dependency(Version),
    #[error("this version cannot describe the trace's fields ({cause}){}", hint(*version))]
    Fields { version: Version, cause: MetadataError },
}

fn hint(version: Version) -> &'static str {
    if version == Version::Ctf1 { "\n  try --ctf 2" } else { "" }
}

/// Fails unless the text, when read, takes every length and option from where `class` does.
pub fn metadata(class: &TraceClass) -> Result<String, Inexpressible> {
    let version = class.version;
    let text = match version {
        Version::Ctf1 => to_tsdl(&class.for_tsdl()).map_err(Inexpressible::InTsdl)?,
        Version::Ctf2 => to_json(class),
    };
    match ichno_ctf::read::parse(text.as_bytes()) {
        Ok(read) if dependencies(&read.class) == dependencies(class) => Ok(text),
        Ok(_) => Err(Inexpressible::Dependency(version)),
        Err(cause) => Err(Inexpressible::Fields { version, cause }),
    }
}

fn dependencies(class: &TraceClass) -> Vec<(&FieldLocation, Vec<&Range>)> {
    let mut found = Vec::new();
    for root in class.roots() {
        root.walk(&mut |field| {
            let options =
                if let FieldClass::Variant { options, .. } = field { &options[..] } else { &[] };
            found.extend(
                field
                    .location()
                    .map(|location| (location, options.iter().flat_map(|o| &o.ranges).collect())),
            );
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_a_class_follow_its_new_id() {
        let event = |id| EventRecordClass { id, ..EventRecordClass::default() };
        let entry = |(key, n): (&str, i128)| (key.to_owned(), EnvironmentValue::Integer(n));
        let old = [("ichno_cost_ns_0", 1), ("ichno_probe_4294967296_line", 2), ("ichno_format", 3)];
        let new = [("ichno_cost_ns_1", 1), ("ichno_probe_0_line", 2), ("ichno_format", 3)];
        let trace = TraceClass {
            events: vec![event(1 << 32), event(0)],
            environment: old.map(entry).into(),
            ..TraceClass::default()
        };
        assert_eq!(rewritten(&trace, Version::Ctf2).environment, new.map(entry).into());
    }
}
