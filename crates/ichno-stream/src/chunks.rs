//! Tells the chunks of one trace from separate recordings that carry the same UUID.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::model::{ClockClass, Role, TraceClass};

use crate::file::DataFile;
use crate::packet::Packet;
use crate::trace::{Producer, Trace, host_name};
use crate::walk::Walker;

/// LTTng measures its clock's offset anew whenever it writes the metadata from the start.
const REMEASURED_NS: u128 = 1_000_000_000;

/// Whether two folders' metadata can be that of one recording.
pub(crate) fn describe_one_recording(a: &TraceClass, b: &TraceClass) -> bool {
    let tolerance = if Producer::of(a).follows_lttng() { REMEASURED_NS } else { 0 };
    let is_near =
        |(a, b): (&ClockClass, &ClockClass)| a.offset_ns().abs_diff(b.offset_ns()) <= tolerance;
    host_name(a) == host_name(b) && a.clocks.iter().zip(&b.clocks).all(is_near) && agree(a, b)
}

/// Whether the `later` files begin a recording of their own. Some producers always write one UUID,
/// so for each stream in both sets, the packets' numbers must show a continuation, or their bytes
/// a copy.
pub(crate) fn start_again(
    class: &TraceClass,
    earlier: &[Arc<DataFile>],
    later: &[Arc<DataFile>],
) -> bool {
    if Producer::of(class).follows_lttng() {
        return false;
    }
    let trace = Arc::new(Trace::new(class.clone(), PathBuf::new()));
    let first_packet =
        |file: &Arc<DataFile>| Walker::new(trace.clone(), file.clone(), 0).next(&mut Vec::new());
    let number = |packet: &Packet| packet.head.value(Role::SequenceNumber);
    let mut firsts: HashMap<_, Vec<Packet>> = HashMap::new();
    for packet in earlier.iter().filter_map(first_packet) {
        firsts.entry((packet.counters().stream, number(&packet))).or_default().push(packet);
    }
    later.iter().filter_map(first_packet).any(|packet| {
        let rivals = firsts.get(&(packet.counters().stream, number(&packet)));
        rivals.is_some_and(|rivals| !rivals.iter().any(|rival| is_copy(rival, &packet)))
    })
}

fn is_copy(a: &Packet, b: &Packet) -> bool {
    // Only packets that name their stream and tell their time are later found to be duplicates.
    let is_joinable = a.head.value(Role::DataStreamId).is_some() && a.begin.is_some();
    let start = |packet: &Packet| packet.file.read(packet.offset, packet.size.min(1 << 16)).ok();
    is_joinable && start(a).zip(start(b)).is_some_and(|(a, b)| a.data() == b.data())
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
