//! Writes packets. Each run is a machine of its own to Perfetto, so that its ids stay as they are.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use prost::Message;
use prost::encoding::{message, uint32, uint64};

use super::schema::*;
use crate::error::{Error, cannot_write};

const BUFFER_BYTES: usize = 1 << 18;

pub struct Output<'a> {
    file: File,
    path: &'a Path,
    buffer: Vec<u8>,
    pub error: Option<Error>,
}

impl<'a> Output<'a> {
    pub fn create(path: &'a Path) -> Result<Self, Error> {
        let file = File::create_new(path).map_err(cannot_write(path))?;
        Ok(Self { file, path, buffer: Vec::new(), error: None })
    }

    pub fn packet(&mut self, run: u32, packet: TracePacket) {
        let sequence = sequence(run, packet.track_descriptor.is_some());
        let packet =
            TracePacket { trusted_packet_sequence_id: sequence, machine_id: run, ..packet };
        message::encode(PACKET_TAG, &packet, &mut self.buffer);
        self.flush_if_full();
    }

    /// `fields` is more of `event`, already encoded. This is nearly every packet, so it is written
    /// field by field, without the empty ones of a whole [`TracePacket`].
    pub fn event(&mut self, run: u32, time: i64, event: &TrackEvent, fields: &[u8]) {
        nested(PACKET_TAG, &mut self.buffer, |out| {
            uint64::encode(TIMESTAMP_TAG, &(time.max(0) as u64), out);
            uint32::encode(SEQUENCE_TAG, &sequence(run, false), out);
            uint32::encode(SEQUENCE_FLAGS_TAG, &NEEDS_STATE, out);
            if run > 0 {
                uint32::encode(MACHINE_TAG, &run, out);
            }
            nested(TRACK_EVENT_TAG, out, |out| {
                event.encode_raw(out);
                out.extend_from_slice(fields);
            });
        });
        self.flush_if_full();
    }

    #[inline]
    fn flush_if_full(&mut self) {
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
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

/// Perfetto gives an event without a thread to the last thread that its sequence described, so
/// descriptions have a sequence of their own.
fn sequence(run: u32, is_description: bool) -> u32 {
    2 * run + 1 + u32::from(is_description)
}
