//! The event classes of the trace, and the bytes of its events. All numbers are little-endian.

use std::collections::HashSet;

use byteorder::ByteOrder;
use ichno_ctf::model::{
    self, ClockClass, DataStreamClass, Encoding, EnvironmentValue, EventRecordClass, FieldClass,
    FieldLocation, FixedLength, IntegerClass, Length, Member, Role, TraceClass,
};
use linux_perf_event_reader::{PerfEventAttr, PerfEventType, SampleFormat, SampleRecord};

use crate::bytes::until_zero;
use crate::header::Header;
use crate::tracepoints::{Field, Shape};

/// The classes of the records about threads. Those of the samples follow, by attribute.
pub(crate) const COMM: u32 = 0;
pub(crate) const FORK: u32 = 1;
pub(crate) const EXIT: u32 = 2;
pub(crate) const FIRST_SAMPLE: u32 = 3;

/// The numbers that a sample may have: the flag, the name, the bytes and whether it is signed.
const SAMPLED: [(SampleFormat, &str, usize, bool); 8] = [
    (SampleFormat::IP, "perf_ip", 8, false),
    (SampleFormat::TID, "perf_tid", 4, true),
    (SampleFormat::TID, "perf_pid", 4, true),
    (SampleFormat::ID.union(SampleFormat::IDENTIFIER), "perf_id", 8, false),
    (SampleFormat::STREAM_ID, "perf_stream_id", 8, false),
    (SampleFormat::PERIOD, "perf_period", 8, false),
    (SampleFormat::ADDR, "perf_addr", 8, false),
    (SampleFormat::CALLCHAIN, "perf_callchain_size", 4, false),
];

fn integer(bytes: usize, is_signed: bool, is_hex: bool) -> IntegerClass {
    let bits = FixedLength::new(8 * bytes as u32, model::ByteOrder::Little, 8);
    IntegerClass {
        display_base: if is_hex { 16 } else { 10 },
        ..IntegerClass::new(Some(bits), is_signed)
    }
}

fn number(name: &str, bytes: usize, is_signed: bool) -> Member {
    let is_hex = name == "perf_ip" || name == "perf_addr";
    Member::new(name, FieldClass::Integer(integer(bytes, is_signed, is_hex)))
}

fn with_role(name: &str, bytes: usize, role: Role) -> Member {
    let mapped_clock = role.reads_clock().then(|| "perf_clock".into());
    let class = IntegerClass { roles: vec![role], mapped_clock, ..integer(bytes, false, false) };
    Member::new(name, FieldClass::Integer(class))
}

fn array(element: IntegerClass, length: Length) -> FieldClass {
    let element = FieldClass::Integer(element).into();
    FieldClass::Array { element, length, minimum_alignment: 8, cast_from: None }
}

fn counted_by(name: &str) -> Length {
    Length::Dynamic(FieldLocation::new(model::Scope::Payload, vec![name.into()]))
}

fn text() -> FieldClass {
    FieldClass::String { length: None, encoding: Encoding::Utf8 }
}

/// Whether every sample tells its CPU, which then has a stream of its own.
pub(crate) fn has_cpus(header: &Header) -> bool {
    header.attributes.iter().all(|attribute| attribute.sample_format.contains(SampleFormat::CPU))
}

/// The fields of an attribute's tracepoint, if it has one that the file describes.
pub(crate) fn tracepoint_fields(header: &Header, attribute: &PerfEventAttr) -> Vec<Field> {
    let PerfEventType::Tracepoint(id) = attribute.type_ else { return Vec::new() };
    let described =
        header.tracepoints.get(&id).filter(|_| attribute.sample_format.contains(SampleFormat::RAW));
    let mut fields = described.map(|tracepoint| tracepoint.fields.clone()).unwrap_or_default();
    let mut names: HashSet<_> = SAMPLED.iter().map(|sampled| sampled.1.to_owned()).collect();
    for (index, field) in fields.iter_mut().enumerate() {
        if !names.insert(field.name.clone()) {
            field.name += &format!("_{index}");
        }
    }
    fields
}

/// `header` has only the attributes that were known at the first sample.
pub(crate) fn trace_class(header: &Header) -> TraceClass {
    let id = |name| number(name, 4, true);
    let relatives = || vec![id("pid"), id("ppid"), id("tid"), id("ptid")];
    let mut payloads = vec![
        ("perf_comm".to_owned(), vec![id("pid"), id("tid"), Member::new("comm", text())]),
        ("perf_fork".to_owned(), relatives()),
        ("perf_exit".to_owned(), relatives()),
    ];
    for (index, attribute) in header.attributes.iter().enumerate() {
        let name = match attribute.type_ {
            PerfEventType::Tracepoint(id) if let Some(known) = header.tracepoints.get(&id) => {
                known.name.clone()
            }
            _ => header.names.get(index).cloned().unwrap_or_else(|| format!("event_{index}")),
        };
        payloads.push((name, sample_members(attribute, &tracepoint_fields(header, attribute))));
    }
    let event = |((name, members), id)| EventRecordClass {
        id,
        name: Some(name),
        payload: Some(FieldClass::structure(members)),
        ..EventRecordClass::default()
    };

    let mut context = vec![
        with_role("timestamp_begin", 8, Role::Timestamp),
        with_role("timestamp_end", 8, Role::EndTimestamp),
        with_role("packet_size", 8, Role::TotalLength),
        with_role("packet_seq_num", 8, Role::SequenceNumber),
        with_role("events_discarded", 8, Role::DiscardedEvents),
    ];
    context.extend(has_cpus(header).then(|| number("cpu_id", 4, false)));
    let event_header = vec![
        with_role("id", 4, Role::EventRecordClassId),
        with_role("timestamp", 8, Role::Timestamp),
    ];
    let packet_header = vec![
        with_role("magic", 4, Role::Magic),
        with_role("stream_instance_id", 4, Role::DataStreamId),
    ];
    let mut clock = ClockClass::new("perf_clock");
    clock.unix_epoch = header.epoch_offset_ns.is_some();
    clock.shift(header.epoch_offset_ns.unwrap_or(0));
    let fixed = [("tracer_name", "perf"), ("domain", "kernel"), ("sysname", "Linux")];
    let entries = header.environment.iter().map(|(key, text)| (*key, &**text)).chain(fixed);
    TraceClass {
        environment: entries
            .map(|(key, text)| (key.into(), EnvironmentValue::Text(text.into())))
            .collect(),
        packet_header: Some(FieldClass::structure(packet_header)),
        clocks: vec![clock],
        streams: vec![DataStreamClass {
            clock: Some(0),
            packet_context: Some(FieldClass::structure(context)),
            event_header: Some(FieldClass::structure(event_header)),
            ..DataStreamClass::default()
        }],
        events: payloads.into_iter().zip(0..).map(event).collect(),
        ..TraceClass::default()
    }
}

fn sample_members(attribute: &PerfEventAttr, fields: &[Field]) -> Vec<Member> {
    let present = SAMPLED.iter().filter(|(flags, ..)| attribute.sample_format.intersects(*flags));
    let mut members: Vec<_> =
        present.map(|&(_, name, bytes, is_signed)| number(name, bytes, is_signed)).collect();
    if attribute.sample_format.contains(SampleFormat::CALLCHAIN) {
        let frames = array(integer(8, false, true), counted_by("perf_callchain_size"));
        members.push(Member::new("perf_callchain", frames));
    }
    members.extend(tracepoint_members(fields));
    members
}

fn tracepoint_members(fields: &[Field]) -> Vec<Member> {
    let mut members = Vec::new();
    for Field { name, size, is_signed, is_pointer, shape, .. } in fields {
        let class = match *shape {
            Shape::Number => FieldClass::Integer(integer(*size, *is_signed, *is_pointer)),
            Shape::Array(each) => {
                array(integer(each, *is_signed, *is_pointer), Length::Static((size / each) as u64))
            }
            Shape::Text | Shape::Elsewhere { is_text: true, .. } => text(),
            Shape::Elsewhere { .. } => {
                let mut length = format!("{name}_length");
                while fields.iter().any(|own| own.name == length) {
                    length.push('_');
                }
                members.push(number(&length, 4, false));
                array(integer(1, false, true), counted_by(&length))
            }
        };
        members.push(Member::new(name, class));
    }
    members
}

/// `None` if the sample is shorter than its tracepoint's fields.
pub(crate) fn encode_sample<B: ByteOrder>(
    sample: &SampleRecord<'_>,
    attribute: &PerfEventAttr,
    fields: &[Field],
    out: &mut Vec<u8>,
) -> Option<()> {
    let frames = sample.callchain.map_or(0, |frames| frames.len());
    let [tid, pid] = [sample.tid, sample.pid].map(|id| id.map(|id| id as u64));
    let values = [
        sample.ip,
        tid,
        pid,
        sample.id,
        sample.stream_id,
        sample.period,
        sample.addr,
        Some(frames as u64),
    ];
    for ((flags, _, bytes, _), value) in SAMPLED.into_iter().zip(values) {
        if attribute.sample_format.intersects(flags) {
            out.extend(&value.unwrap_or(0).to_le_bytes()[..bytes]);
        }
    }
    for index in 0..frames {
        out.extend(sample.callchain?.get(index)?.to_le_bytes());
    }
    let raw = sample.raw.map(|raw| raw.as_slice()).unwrap_or_default();
    for field in fields {
        let mut bytes = raw.get(field.offset..field.offset + field.size)?;
        if let Shape::Elsewhere { is_relative, .. } = field.shape {
            let place = B::read_u32(bytes) as usize;
            let start = (place & 0xFFFF) + if is_relative { field.offset + field.size } else { 0 };
            bytes = raw.get(start..start + (place >> 16))?;
        }
        match field.shape {
            Shape::Number => {
                out.extend(&B::read_uint(bytes, field.size).to_le_bytes()[..field.size])
            }
            Shape::Array(each) => {
                for element in bytes.chunks_exact(each) {
                    out.extend(&B::read_uint(element, each).to_le_bytes()[..each]);
                }
            }
            Shape::Text | Shape::Elsewhere { is_text: true, .. } => encode_text(bytes, out),
            Shape::Elsewhere { .. } => {
                out.extend((bytes.len() as u32).to_le_bytes());
                out.extend(bytes);
            }
        }
    }
    Some(())
}

pub(crate) fn encode_text(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(until_zero(bytes));
    out.push(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_is_added_leaves_a_tracepoints_own_field_its_name() {
        let field = |name: &str, shape| Field {
            name: name.into(),
            offset: 0,
            size: 4,
            is_signed: false,
            is_pointer: false,
            shape,
        };
        let data = field("data", Shape::Elsewhere { is_text: false, is_relative: false });
        let members = tracepoint_members(&[data, field("data_length", Shape::Number)]);
        let names: Vec<_> = members.iter().map(|member| &*member.name).collect();
        assert_eq!(names, ["data_length_", "data", "data_length"]);
    }
}
