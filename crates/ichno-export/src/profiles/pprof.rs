//! The messages and fields of pprof's `profile.proto` that ichno writes. The file is compressed by gzip.

use std::fs::File;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use ichno_analysis::profile::Profile;
use prost::Message;

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    /// The other messages give each string by its index here.
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = 1)]
    kind: i64,
    #[prost(int64, tag = 2)]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    value: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = 1)]
    key: i64,
    #[prost(int64, tag = 2)]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 2)]
    name: i64,
    #[prost(int64, tag = 4)]
    filename: i64,
}

pub fn pprof(profile: &Profile, file: File) -> io::Result<usize> {
    let mut out = Pprof { string_table: vec![String::new()], ..Pprof::default() };
    let mut indexes = HashMap::from_iter([(String::new(), 0)]);
    let mut index = |text: &str| {
        *indexes.entry(text.to_owned()).or_insert_with(|| {
            out.string_table.push(text.to_owned());
            out.string_table.len() as i64 - 1
        })
    };
    let (counted, timed) = if profile.is_off_cpu { ("waits", "delay") } else { ("samples", "cpu") };
    out.sample_type = [(counted, "count"), (timed, "nanoseconds")]
        .map(|(kind, unit)| ValueType { kind: index(kind), unit: index(unit) })
        .into();
    for (function, id) in profile.stacks.functions.iter().zip(1..) {
        out.function.push(Function {
            id,
            name: index(&function.name),
            filename: index(&function.file),
        });
        out.location.push(Location { id, line: vec![Line { function_id: id }] });
    }
    for &((thread, stack), weight) in &profile.weights {
        out.sample.push(Sample {
            location_id: profile
                .stacks
                .numbers(stack)
                .iter()
                .map(|&function| u64::from(function) + 1)
                .collect(),
            value: [weight.count.into(), weight.ns]
                .map(|amount| amount.try_into().unwrap_or(i64::MAX))
                .into(),
            label: vec![Label {
                key: index("thread"),
                text: index(profile.entities.thread(thread).name()),
            }],
        });
    }
    let mut zipped = GzEncoder::new(file, Compression::fast());
    zipped.write_all(&out.encode_to_vec())?;
    zipped.finish().map(|_| out.sample.len())
}
