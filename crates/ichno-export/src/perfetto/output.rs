//! Writes packets, and describes each track before its first event.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use ichno_analysis::walk::{Identity, World};
use ichno_reader::Error;
use prost::Message;

use super::schema::*;
use crate::destination::cannot_write;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Track {
    Thread(u32),
    Cpu(u32),
    /// By its name.
    Loss(String),
}

pub struct Output<'a> {
    file: File,
    path: &'a Path,
    buffer: Vec<u8>,
    /// Used again for each event.
    event: Vec<u8>,
    /// Each track's id, and for a thread the name and the process that it was described with.
    tracks: HashMap<Track, (u64, String, Option<u32>)>,
    processes: HashSet<i32>,
}

impl<'a> Output<'a> {
    pub fn create(path: &'a Path) -> Result<Self, Error> {
        let file = File::create_new(path).map_err(cannot_write(path))?;
        Ok(Self {
            file,
            path,
            buffer: Vec::new(),
            event: Vec::new(),
            tracks: HashMap::new(),
            processes: HashSet::new(),
        })
    }

    pub fn packet(&mut self, packet: TracePacket) {
        let trace = Trace { packet: Some(TracePacket { trusted_packet_sequence_id: 1, ..packet }) };
        trace.encode(&mut self.buffer).expect("a vector grows");
        if let Some(packet) = trace.packet.filter(|packet| !packet.track_event.is_empty()) {
            self.event = packet.track_event;
        }
    }

    /// `fields` is more of `event`, already encoded. Times are not negative.
    pub fn event(&mut self, time: i64, event: &TrackEvent, fields: &[u8]) {
        let mut track_event = std::mem::take(&mut self.event);
        track_event.clear();
        event.encode(&mut track_event).expect("a vector grows");
        track_event.extend_from_slice(fields);
        let timestamp = Some(time.max(0) as u64);
        self.packet(TracePacket {
            timestamp,
            track_event,
            sequence_flags: NEEDS_STATE,
            ..TracePacket::default()
        });
    }

    pub fn track(&mut self, track: Track, world: &World) -> u64 {
        let thread = if let Track::Thread(index) = track {
            Some(&world.threads[index as usize])
        } else {
            None
        };
        let known = self.tracks.get(&track);
        let uuid = known.map_or(self.tracks.len() as u64 + 1, |known| known.0);
        if known.is_some_and(|(_, name, _)| thread.is_none_or(|thread| thread.name == *name)) {
            return uuid;
        }
        // Perfetto refuses a thread that changes its process.
        let pid = known.map_or(thread.and_then(|thread| thread.pid), |known| known.2);
        let host = |host: u32| {
            if world.hosts.len() > 1 {
                format!("{}: ", world.hosts[host as usize])
            } else {
                String::new()
            }
        };
        let mut descriptor = TrackDescriptor { uuid, ..TrackDescriptor::default() };
        match (&track, thread) {
            (_, Some(thread)) if let Identity::Tid { host: number, tid } = thread.identity => {
                // Linux's ids have 22 bits, which leaves room to tell hosts apart.
                let [pid, tid] =
                    [pid.unwrap_or(tid), tid].map(|id| id.wrapping_add(number << 22) as i32);
                if self.processes.insert(pid) || pid == tid {
                    let process =
                        Some(ProcessDescriptor { pid, process_name: host(number) + &thread.name });
                    self.describe(TrackDescriptor {
                        uuid: 1 << 40 | u64::from(pid as u32),
                        process,
                        ..TrackDescriptor::default()
                    });
                }
                descriptor.thread =
                    Some(ThreadDescriptor { pid, tid, thread_name: thread.name.clone() });
            }
            (_, Some(thread)) => descriptor.name = host(thread.host) + &thread.name,
            (Track::Cpu(cpu), _) => {
                let cpu = &world.cpus[*cpu as usize];
                descriptor.name = format!("{}CPU {}", host(cpu.host), cpu.number);
            }
            (Track::Loss(name), _) => descriptor.name = name.clone(),
            (Track::Thread(_), None) => {}
        }
        self.describe(descriptor);
        self.tracks.insert(
            track,
            (uuid, thread.map(|thread| thread.name.clone()).unwrap_or_default(), pid),
        );
        uuid
    }

    fn describe(&mut self, descriptor: TrackDescriptor) {
        self.packet(TracePacket {
            track_descriptor: Some(descriptor.into()),
            ..TracePacket::default()
        });
    }

    /// Writes, if at least `bytes` wait.
    pub fn flush(&mut self, bytes: usize) -> Result<(), Error> {
        if self.buffer.len() >= bytes {
            self.file.write_all(&self.buffer).map_err(cannot_write(self.path))?;
            self.buffer.clear();
        }
        Ok(())
    }
}
