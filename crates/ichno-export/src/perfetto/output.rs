//! Writes packets. Each run is a machine of its own to Perfetto, so that its ids stay as they are.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use prost::Message;

use super::schema::*;
use crate::error::{Error, cannot_write};

const BUFFER_BYTES: usize = 1 << 18;

pub struct Output<'a> {
    file: File,
    path: &'a Path,
    buffer: Vec<u8>,
    /// Used again for each event.
    event: Vec<u8>,
    pub error: Option<Error>,
}

impl<'a> Output<'a> {
    pub fn create(path: &'a Path) -> Result<Self, Error> {
        let file = File::create_new(path).map_err(cannot_write(path))?;
        Ok(Self { file, path, buffer: Vec::new(), event: Vec::new(), error: None })
    }

    pub fn packet(&mut self, run: u32, packet: TracePacket) {
        // Perfetto gives an event without a thread to the last thread that its sequence described.
        let sequence = 2 * run + 1 + u32::from(packet.track_descriptor.is_some());
        let packet =
            TracePacket { trusted_packet_sequence_id: sequence, machine_id: run, ..packet };
        prost::encoding::message::encode(PACKET_TAG, &packet, &mut self.buffer);
        if !packet.track_event.is_empty() {
            self.event = packet.track_event;
        }
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    /// `fields` is more of `event`, already encoded.
    pub fn event(&mut self, run: u32, time: i64, event: &TrackEvent, fields: &[u8]) {
        let mut track_event = std::mem::take(&mut self.event);
        track_event.clear();
        event.encode(&mut track_event).expect("a vector grows");
        track_event.extend_from_slice(fields);
        let timestamp = Some(time.max(0) as u64);
        let packet = TracePacket {
            timestamp,
            track_event,
            sequence_flags: NEEDS_STATE,
            ..TracePacket::default()
        };
        self.packet(run, packet);
    }

    pub fn describe(&mut self, run: u32, time: i64, descriptor: TrackDescriptor) {
        let timestamp = Some(time.max(0) as u64);
        let track_descriptor = Some(descriptor.into());
        self.packet(run, TracePacket { timestamp, track_descriptor, ..TracePacket::default() });
    }

    fn flush(&mut self) {
        if let Err(cause) = self.file.write_all(&self.buffer) {
            self.error.get_or_insert(cannot_write(self.path)(cause));
        }
        self.buffer.clear();
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.flush();
        self.error.map_or(Ok(()), Err)
    }
}
