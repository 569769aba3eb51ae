//! The classes of the kernel's trace. `docs/formats.md` describes them.

use std::collections::BTreeMap;

use ichno_bpf::events::{Description, I32, Integer, U8, U32, text};
use ichno_ctf::model::*;

use super::schema::{self, Context};

/// The ids of the stream classes.
pub(super) const EVENTS: u32 = 0;
pub(super) const STACKS: u32 = 1;
/// The ids of the event classes in a stream of stacks.
pub(super) const SAMPLE: u16 = 0;
pub(super) const STACK_OF_EVENT: u16 = 1;
pub(super) const FUNCTION: Integer = Integer { bytes: 3, ..U8 };

/// The kernel's trace shares the clock of the programs', and both get the same `ichno_recording`.
pub(super) fn trace_class(programs: &mut TraceClass) -> TraceClass {
    let recording = programs.uuid.unwrap_or_default().to_string();
    programs.environment.insert("ichno_recording".into(), EnvironmentValue::Text(recording));
    let mut trace = programs.clone();
    schema::new_identity(&mut trace);
    let system = rustix::system::uname();
    // Trace Compass chooses how to read a kernel's events by the tracer's name and version.
    let texts = [
        ("domain", "kernel"),
        ("sysname", "Linux"),
        ("kernel_release", &system.release().to_string_lossy()),
        ("kernel_version", &system.version().to_string_lossy()),
        ("machine", &system.machine().to_string_lossy()),
        ("tracer_name", "lttng-modules"),
        ("recorder", "ichno"),
    ];
    trace
        .environment
        .extend(texts.map(|(key, text)| (key.to_owned(), EnvironmentValue::Text(text.into()))));
    let numbers = [("tracer_major", 2), ("tracer_minor", 13), ("tracer_patchlevel", 0)];
    trace
        .environment
        .extend(numbers.map(|(key, number)| (key.to_owned(), EnvironmentValue::Integer(number))));

    let stream = &mut trace.streams[0];
    let members = stream.packet_context.iter().flat_map(FieldClass::members);
    let mut packet_context =
        Vec::from_iter(members.filter(|member| member.class.has_role()).cloned());
    packet_context.push(schema::context(Context::CpuId));
    stream.packet_context = Some(FieldClass::structure(packet_context));
    stream.common_context = Some(FieldClass::structure(thread_members()));
    trace
}

fn thread_members() -> Vec<Member> {
    vec![I32.member("tid"), I32.member("pid")]
}

pub(super) fn event_class(id: u16, stream: u32, description: &Description) -> EventRecordClass {
    let context = &description.context;
    EventRecordClass {
        id: id.into(),
        stream: stream as usize,
        name: Some(description.name.clone()),
        specific_context: (!context.is_empty()).then(|| FieldClass::structure(context.clone())),
        payload: Some(FieldClass::structure(description.payload.clone())),
        ..EventRecordClass::default()
    }
}

/// Adds the streams of stacks if need be, and gives their functions these labels, by number. The
/// stack is in the streams' context, so that the labels are written only once.
pub(super) fn describe_stacks(trace: &mut TraceClass, labels: &[String]) {
    if trace.streams.len() == 1 {
        trace.streams.push(DataStreamClass { id: STACKS.into(), ..trace.streams[0].clone() });
        let classes = [
            (SAMPLE, "ichno:sample", U32.member("period_ns")),
            (STACK_OF_EVENT, "ichno:stack", text("event", None)),
        ];
        for (id, name, member) in classes {
            let description =
                Description { name: name.to_owned(), context: Vec::new(), payload: vec![member] };
            trace.events.push(event_class(id, STACKS, &description));
        }
    }
    let mut ranges = BTreeMap::<&str, Vec<Range>>::new();
    for (label, number) in labels.iter().zip(0..) {
        ranges.entry(label).or_default().push((number, number));
    }
    let mappings = Vec::from_iter(
        ranges.into_iter().map(|(label, ranges)| Mapping { label: label.into(), ranges }),
    );
    let mappings = (!mappings.is_empty()).then(|| Mappings::new(mappings));
    let stack = FieldClass::Array {
        element: FieldClass::Integer(IntegerClass { mappings, ..FUNCTION.class() }).into(),
        length: Length::Dynamic(FieldLocation::sibling("depth".into())),
        minimum_alignment: 8,
        cast_from: None,
    };
    let mut members = thread_members();
    members.extend([Integer { bytes: 2, ..U8 }.member("depth"), Member::new("stack", stack)]);
    trace.streams[STACKS as usize].common_context = Some(FieldClass::structure(members));
}
