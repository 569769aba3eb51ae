//! Tells the chunks of one trace from separate recordings that carry the same UUID.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::model::{Role, TraceClass};

use crate::file::DataFile;
use crate::packet::Packet;
use crate::trace::{Producer, Trace, host_name};
use crate::walk::Walker;

/// LTTng measures its clock's offset anew whenever it writes the metadata from the start.
const REMEASURED_NS: u128 = 1_000_000_000;

/// A folder's metadata and its stream files.
pub(crate) type Chunk<'a> = (&'a TraceClass, &'a [Arc<DataFile>]);

/// Whether two folders' metadata can be that of one recording.
pub(crate) fn describe_one_recording(a: &TraceClass, b: &TraceClass) -> bool {
    host_name(a) == host_name(b) && agree(a, b)
}

/// How much later `later`'s clock begins, if that is more than a new measurement explains.
pub(crate) fn clock_step(earlier: &TraceClass, later: &TraceClass) -> Option<i128> {
    let tolerance = if Producer::of(earlier).follows_lttng() { REMEASURED_NS } else { 0 };
    let mut steps =
        earlier.clocks.iter().zip(&later.clocks).map(|(a, b)| b.offset_ns() - a.offset_ns());
    steps.find(|step| step.unsigned_abs() > tolerance)
}

/// Whether `later` goes on with the recording of `earlier`, or repeats it. Some producers always
/// write one UUID, so their packets must show that.
pub(crate) fn continues(earlier: Chunk<'_>, later: Chunk<'_>) -> bool {
    if Producer::of(later.0).follows_lttng() {
        return true;
    }
    let step = clock_step(earlier.0, later.0);
    let trace = Arc::new(Trace::new(later.0.clone(), PathBuf::new()));
    let first_packet =
        |file: &Arc<DataFile>| Walker::new(trace.clone(), file.clone(), 0).next(&mut Vec::new());
    let key = |packet: &Packet| (packet.counters().stream, packet.head.value(Role::SequenceNumber));
    let mut firsts: HashMap<_, Vec<Packet>> = HashMap::new();
    for packet in earlier.1.iter().filter_map(first_packet) {
        firsts.entry(key(&packet)).or_default().push(packet);
    }
    let follows = |rival: &Packet, packet: &Packet| {
        // Only packets that name their stream and tell their time can be joined.
        let is_joinable = packet.head.value(Role::DataStreamId).is_some() && packet.begin.is_some();
        // Without packet numbers, the sign of a chunk is an offset that would turn its order round.
        let is_set_back = key(packet).1.is_none()
            && rival.end <= packet.begin
            && step.is_some_and(|step| step < 0);
        is_joinable && (is_set_back || (step.is_none() && rival.is_copy_of(packet)))
    };
    later.1.iter().filter_map(first_packet).all(|packet| {
        firsts
            .get(&key(&packet))
            .is_none_or(|rivals| rivals.iter().any(|rival| follows(rival, &packet)))
    })
}

pub(crate) fn class_count(class: &TraceClass) -> usize {
    class.streams.len() + class.events.len()
}

/// Whether the fuller of two classes describes the other's data too. Firmware may keep one UUID
/// across builds whose events differ.
fn agree(a: &TraceClass, b: &TraceClass) -> bool {
    let (part, whole) = if class_count(b) > class_count(a) { (a, b) } else { (b, a) };
    let streams: HashMap<_, _> = whole.streams.iter().map(|stream| (stream.id, stream)).collect();
    let events: HashMap<_, _> =
        whole.events.iter().map(|e| ((whole.streams[e.stream].id, e.id), e)).collect();
    let frequencies = |class: &TraceClass| -> HashSet<u64> {
        class.clocks.iter().map(|clock| clock.frequency).collect()
    };
    part.packet_header == whole.packet_header
        && frequencies(part).is_subset(&frequencies(whole))
        && part.streams.iter().all(|stream| streams.get(&stream.id) == Some(&stream))
        && part.events.iter().all(|event| {
            events.get(&(part.streams[event.stream].id, event.id)).is_some_and(|other| {
                (&event.name, &event.specific_context, &event.payload)
                    == (&other.name, &other.specific_context, &other.payload)
            })
        })
}
