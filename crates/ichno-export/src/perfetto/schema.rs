//! The messages and fields of Perfetto's `perfetto_trace.proto` that ichno writes.

use prost::{Message, Oneof};

/// A file is any number of these, end to end.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = 1)]
    pub packet: Option<TracePacket>,
}

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    /// An encoded [`TrackEvent`], so that its parts can be made on different threads.
    #[prost(bytes = "vec", tag = 11)]
    pub track_event: Vec<u8>,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
}

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;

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
    #[prost(oneof = "Value", tags = "2, 3, 4, 5, 6, 7")]
    pub value: Option<Value>,
    #[prost(string, tag = 10)]
    pub name: String,
    #[prost(message, repeated, tag = 11)]
    pub dict_entries: Vec<DebugAnnotation>,
    #[prost(message, repeated, tag = 12)]
    pub array_values: Vec<DebugAnnotation>,
}

#[derive(Oneof)]
pub enum Value {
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

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 2)]
    pub event_names: Vec<InternedName>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedName>,
}

#[derive(Message)]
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
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(int32, tag = 2)]
    pub tid: i32,
    #[prost(string, tag = 5)]
    pub thread_name: String,
}
