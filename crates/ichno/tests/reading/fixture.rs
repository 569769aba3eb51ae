//! Small LTTng-like traces, written byte by byte, and a way to run the command on them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const HEADER_BYTES: usize = 76;
pub const PACKET_BYTES: usize = 256;
pub const EVENT_BYTES: usize = 17;
pub const MODERN: &str = r#"tracer_name = "lttng-ust"; tracer_major = 2; tracer_minor = 13;"#;

/// `time` is the event header's timestamp type. Event 0 is `tick`, and event 1 is `tock`.
pub fn metadata(environment: &str, clock: &str, time: &str) -> String {
    format!(
        r#"/* CTF 1.8 */
typealias integer {{ size = 8; }} := u8;
typealias integer {{ size = 32; }} := u32;
typealias integer {{ size = 64; }} := u64;
trace {{
    major = 1; minor = 8; byte_order = le; uuid = "07070707-0707-0707-0707-070707070707";
    packet.header := struct {{ u32 magic; u8 uuid[16]; u64 stream_instance_id; }};
}};
env {{ {environment} }};
clock {{ name = c; {clock} }};
stream {{
    packet.context := struct {{
        u64 timestamp_begin; u64 timestamp_end; u64 content_size; u64 packet_size;
        u64 packet_seq_num; u32 events_discarded; u32 cpu_id;
    }};
    event.header := struct {{ u8 id; {time} }};
}};
event {{ name = "tick"; id = 0; fields := struct {{ u64 n; }}; }};
event {{ name = "tock"; id = 1; fields := struct {{ u64 n; }}; }};
"#
    )
}

pub const FULL: &str = "u64 timestamp;";
pub const SHORT: &str = "u32 timestamp; u32 high_bits_that_nobody_reads;";

#[derive(Clone, Default)]
pub struct Packet {
    pub stream: u64,
    pub begin: u64,
    pub end: u64,
    pub sequence: u64,
    pub discarded: u32,
    /// Each event's `n` is its true time, and its id that time's lowest bit.
    pub times: Vec<u64>,
}

impl Packet {
    pub fn new(sequence: u64, begin: u64, end: u64, times: &[u64]) -> Self {
        Self { sequence, begin, end, times: times.to_vec(), ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let content = HEADER_BYTES + EVENT_BYTES * self.times.len();
        let size = content.next_multiple_of(PACKET_BYTES);
        let words =
            [self.stream, self.begin, self.end, 8 * content as u64, 8 * size as u64, self.sequence];
        let mut bytes = [&0xC1FC_1FC1_u32.to_le_bytes()[..], &[7; 16]].concat();
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes.extend(
            [self.discarded, self.stream as u32].iter().flat_map(|word| word.to_le_bytes()),
        );
        for time in &self.times {
            bytes.push(*time as u8 & 1);
            bytes.extend([time.to_le_bytes(); 2].as_flattened());
        }
        bytes.resize(size, 0);
        bytes
    }
}

/// Packet `k` covers `1000k` to `1000k + 900`, with events at 100, 200 and 300 past that plus `stream`.
pub fn regular(stream: u64, numbers: std::ops::Range<u64>) -> Vec<Packet> {
    let packet = |k: u64| Packet {
        stream,
        ..Packet::new(k, 1000 * k, 1000 * k + 900, &[100, 200, 300].map(|t| 1000 * k + t + stream))
    };
    numbers.map(packet).collect()
}

pub fn sorted_times<'a>(packets: impl IntoIterator<Item = &'a Packet>) -> Vec<u64> {
    let mut times: Vec<_> = packets.into_iter().flat_map(|packet| packet.times.clone()).collect();
    times.sort_unstable();
    times
}

pub struct Trace(TempDir);

impl Trace {
    pub fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("trâce 追跡 ").tempdir().unwrap())
    }

    pub fn with(metadata: &str) -> Self {
        let trace = Self::empty();
        trace.write("metadata", metadata);
        trace
    }

    pub fn new() -> Self {
        Self::with(&metadata(MODERN, "", FULL))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn stream(&self, name: &str, packets: &[Packet]) -> &Self {
        self.write(name, packets.iter().flat_map(Packet::bytes).collect::<Vec<_>>())
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> &Self {
        let mut bytes = fs::read(self.path(name)).unwrap();
        change(&mut bytes);
        self.write(name, bytes)
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).arg(".").current_dir(self.root()).env("TZ", "UTC");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(ICHNO, arguments))
    }

    /// The events' `n`, after checking that each has that time.
    pub fn times(&self, arguments: &[&str]) -> (Vec<u64>, Run) {
        let run = self.run(&[&["print", "--json"], arguments].concat());
        let time = |event: &Value| {
            assert_eq!(event["time_ns"], event["fields"]["n"]);
            event["time_ns"].as_u64().unwrap()
        };
        (run.json().iter().map(time).collect(), run)
    }

    #[track_caller]
    pub fn assert_clean(&self, expected: &[u64]) {
        let (times, run) = self.times(&[]);
        assert_eq!((&*run.stderr, run.status, &*times), ("", 0, expected));
        assert_eq!(self.info()["events"], expected.len());
    }

    pub fn info(&self) -> Value {
        self.run(&["info", "--json"]).json().remove(0)
    }
}

pub const ICHNO: &str = env!("CARGO_BIN_EXE_ichno");

#[derive(Debug, PartialEq)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        Self {
            status: output
                .status
                .code()
                .unwrap_or_else(|| panic!("{command:?} was killed: {stderr}")),
            stdout,
            stderr,
        }
    }

    pub fn json(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn assert_says(&self, status: i32, text: &str) {
        assert!(
            self.status == status && self.stderr.contains(text),
            "{}: {}",
            self.status,
            self.stderr
        );
    }
}
