//! The messages and fields of Perfetto's `perfetto_trace.proto` that ichno writes.

use prost::encoding::{WireType, encode_key, encode_varint};
use prost::{Message, Oneof};

/// A file is any number of packets, each with this tag.
pub const PACKET_TAG: u32 = 1;
/// Of the fields of a packet that holds a [`TrackEvent`].
pub const TIMESTAMP_TAG: u32 = 8;
pub const SEQUENCE_TAG: u32 = 10;
pub const TRACK_EVENT_TAG: u32 = 11;
pub const SEQUENCE_FLAGS_TAG: u32 = 13;
pub const MACHINE_TAG: u32 = 98;

/// Writes a message whose length is known only once `write` has written its fields.
#[inline]
pub fn nested(tag: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(tag, WireType::LengthDelimited, out);
    out.push(0);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        let mut prefix = Vec::new();
        encode_varint(length as u64, &mut prefix);
        out.splice(start - 1..start, prefix);
    }
}

/// Writes a string that is only borrowed.
#[inline]
pub fn text(tag: u32, text: &str, out: &mut Vec<u8>) {
    nested(tag, out, |out| out.extend_from_slice(text.as_bytes()));
}

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

#[derive(Message)]
pub struct TracePacket {
    /// As [`Bundle`](super::ftrace::Bundle) encodes them.
    #[prost(bytes = "vec", tag = 1)]
    pub ftrace_events: Vec<u8>,
    #[prost(message, optional, boxed, tag = 2)]
    pub process_tree: Option<Box<ProcessTree>>,
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
    #[prost(message, optional, tag = 66)]
    pub perf_sample: Option<PerfSample>,
    #[prost(uint32, tag = 98)]
    pub machine_id: u32,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, required, tag = 1)]
    pub cpu: u32,
    #[prost(uint32, required, tag = 2)]
    pub pid: u32,
    #[prost(uint32, required, tag = 3)]
    pub tid: u32,
    #[prost(uint64, tag = 4)]
    pub callstack_iid: u64,
}

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;
pub const DEBUG_ANNOTATIONS_TAG: u32 = 4;

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = 9)]
    pub kind: i32,
    #[prost(uint64, tag = 10)]
    pub name_iid: u64,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(string, tag = 23)]
    pub name: String,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, tag = 1)]
    pub name_iid: u64,
    #[prost(oneof = "AnnotationValue", tags = "2, 3, 4, 5, 6, 7")]
    pub value: Option<AnnotationValue>,
    #[prost(string, tag = 10)]
    pub name: String,
    #[prost(message, repeated, tag = 11)]
    pub dict_entries: Vec<DebugAnnotation>,
    #[prost(message, repeated, tag = 12)]
    pub array_values: Vec<DebugAnnotation>,
}

/// Of the fields of a [`DebugAnnotation`] that has a plain value.
pub const NAME_IID_TAG: u32 = 1;
pub const STRING_TAG: u32 = 6;

#[derive(Oneof)]
pub enum AnnotationValue {
    #[prost(bool, tag = 2)]
    Bool(bool),
    #[prost(uint64, tag = 3)]
    Uint(u64),
    #[prost(int64, tag = 4)]
    Int(i64),
    #[prost(double, tag = 5)]
    Double(f64),
    #[prost(string, tag = 6)]
    String(String),
    #[prost(uint64, tag = 7)]
    Pointer(u64),
}

#[derive(Clone, Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 2)]
    pub event_names: Vec<InternedName>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedName>,
    #[prost(message, repeated, tag = 5)]
    pub function_names: Vec<InternedName>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<StackFrame>,
    #[prost(message, repeated, tag = 7)]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 17)]
    pub mapping_paths: Vec<InternedName>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
}

#[derive(Clone, Message)]
pub struct StackFrame {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint64, tag = 2)]
    pub function_name_id: u64,
    #[prost(uint64, tag = 3)]
    pub mapping_id: u64,
    #[prost(uint64, tag = 4)]
    pub rel_pc: u64,
}

#[derive(Clone, Message)]
pub struct Callstack {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    /// The outermost comes first.
    #[prost(uint64, repeated, packed = "false", tag = 2)]
    pub frame_ids: Vec<u64>,
}

#[derive(Clone, Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint64, repeated, packed = "false", tag = 7)]
    pub path_string_ids: Vec<u64>,
}

#[derive(Clone, Message)]
pub struct InternedName {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = 5)]
    pub parent_uuid: u64,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(int32, required, tag = 2)]
    pub tid: i32,
    #[prost(string, tag = 5)]
    pub thread_name: String,
}

#[derive(Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = 1)]
    pub processes: Vec<TreeProcess>,
    #[prost(message, repeated, tag = 2)]
    pub threads: Vec<TreeThread>,
}

#[derive(Message)]
pub struct TreeProcess {
    #[prost(int32, required, tag = 1)]
    pub pid: i32,
    #[prost(string, repeated, tag = 3)]
    pub cmdline: Vec<String>,
}

#[derive(Message)]
pub struct TreeThread {
    #[prost(int32, required, tag = 1)]
    pub tid: i32,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(int32, required, tag = 3)]
    pub tgid: i32,
}
