//! Writes one stream. Packets keep their times, so losses keep their windows.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Field};
use ichno_ctf::model::{ClockScale, TraceClass};
use ichno_ctf::write::Encoder;
use ichno_stream::{Boundary, Chunk, Entry, Item, LossKind, Packet, Trace};

use super::schema::{HEADER_BYTES, Head};
use crate::error::{Error, cannot_write};

/// A longer packet is split.
const PACKET_BITS: u64 = 8 << 22;

pub struct Folder {
    pub path: PathBuf,
    pub class: TraceClass,
    pub streams: u64,
    pub events: u64,
    /// By stream class, where times are written as nanoseconds from `origin`; otherwise empty.
    pub scales: Vec<Option<ClockScale>>,
    pub origin: i64,
}

impl Folder {
    /// The value in the copy of a clock value of the stream class at `stream`.
    #[inline]
    fn cycles(&self, stream: usize, cycles: u64) -> u64 {
        let Some(Some(scale)) = self.scales.get(stream) else { return cycles };
        scale.to_ns(cycles).map_or(u64::MAX, |time| time.abs_diff(self.origin))
    }
}

type Folders = HashMap<*const Trace, Folder>;

fn folder<'a>(folders: &'a mut Folders, packet: &Packet) -> &'a mut Folder {
    folders.get_mut(&Arc::as_ptr(&packet.trace)).expect("each trace has one")
}

#[derive(Default)]
pub struct Output {
    file: Option<(File, PathBuf)>,
    /// The stream holds unprobed windows, which readers know by the name of its file.
    is_unprobed: bool,
    /// Of the open packet, or else of the last one.
    head: Head,
    /// The open packet, and where its context begins.
    open: Option<(Encoder, usize)>,
    /// The packet that is being copied, or was last.
    source: Option<Arc<Packet>>,
    /// While the open packet is empty: the end of the one before.
    may_begin: Option<u64>,
    /// What the next packet must show.
    missing: Missing,
    decoder: Decoder,
}

#[derive(Default)]
struct Missing {
    events: u64,
    packets: u64,
    cycles: (Option<u64>, Option<u64>),
}

impl Output {
    pub fn note(&mut self, item: &Item, folders: &mut Folders) -> Result<(), Error> {
        match item {
            Item::Loss(loss) => {
                self.is_unprobed |= loss.stream().holds_unprobed_windows();
                let is_events =
                    matches!(loss.kind(), LossKind::DiscardedEvents | LossKind::EarlierEvents);
                let total =
                    if is_events { &mut self.missing.events } else { &mut self.missing.packets };
                *total = total.saturating_add(loss.count());
                let stream = loss.stream();
                let folder = &folders[&Arc::as_ptr(&stream.trace)];
                let copied = |cycles: Option<u64>| Some(folder.cycles(stream.class, cycles?));
                let (begin, end) = loss.cycles();
                self.missing.cycles = self.missing.cycles.max((copied(begin), copied(end)));
            }
            // What could not be read is missing from the copy too, which must say so.
            Item::Damage(damage) if !damage.is_jump() => {
                self.close(None)?;
                self.missing.packets = self.missing.packets.max(1);
            }
            Item::Boundary(Boundary { stream, packet: Some(packet), is_end, cycles, .. }) => {
                self.is_unprobed |= stream.holds_unprobed_windows();
                let cycles =
                    cycles.map(|cycles| folder(folders, packet).cycles(packet.head.stream, cycles));
                if !is_end {
                    self.begin(packet, cycles.unwrap_or(self.head.times.1), folders)?;
                } else if self.is_copying(packet) {
                    self.close(cycles)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn event(
        &mut self,
        chunk: &Chunk,
        entry: &Entry,
        folders: &mut Folders,
    ) -> Result<(), Error> {
        let cycles = folder(folders, &chunk.packet).cycles(chunk.packet.head.stream, entry.cycles);
        // barectf may stamp an event before its packet's beginning.
        if self
            .may_begin
            .take()
            .is_some_and(|earliest| (earliest..self.head.times.0).contains(&cycles))
        {
            self.head.times = (cycles, cycles);
        }
        let bits = self.open.as_ref().map(|(encoder, _)| encoder.position());
        let packet = &chunk.packet;
        if bits.is_none_or(|bits| bits > PACKET_BITS)
            || !self.is_copying(packet)
            || cycles < self.head.times.1
        {
            self.close(None)?;
            if cycles < self.head.times.1 {
                // Time may not run backwards within a stream, so another one goes on from here.
                self.file = None;
            }
            self.begin(packet, cycles, folders)?;
        }
        let folder = folder(folders, packet);
        let (encoder, _) = self.open.as_mut().expect("one was begun");
        encoder.align(8);
        encoder.append(&(folder.class.events[entry.record.class as usize].id as u32).to_le_bytes());
        if folder.class.streams[packet.head.stream].clock.is_some() {
            encoder.append(&cycles.to_le_bytes());
        }
        for root in chunk.fields(&mut self.decoder, entry).into_iter().flatten() {
            encoder.copy(root);
        }
        self.may_begin = None;
        self.head.times.1 = cycles;
        folder.events += 1;
        Ok(())
    }

    pub fn finish(mut self, folders: &mut Folders) -> Result<(), Error> {
        self.close(None)?;
        if let Some(packet) =
            self.source.clone().filter(|_| self.missing.events > 0 || self.missing.packets > 0)
        {
            self.begin(&packet, self.missing.cycles.1.unwrap_or(0), folders)?;
        }
        self.close(None)
    }

    fn is_copying(&self, packet: &Arc<Packet>) -> bool {
        self.source.as_ref().is_some_and(|source| Arc::ptr_eq(source, packet))
    }

    fn begin(
        &mut self,
        packet: &Arc<Packet>,
        cycles: u64,
        folders: &mut Folders,
    ) -> Result<(), Error> {
        self.close(None)?;
        let missing = std::mem::take(&mut self.missing);
        if self.file.is_none() {
            let folder = folder(folders, packet);
            let stem = if self.is_unprobed { "unprobed" } else { "stream" };
            let path = folder.path.join(format!("{stem}_{}", folder.streams));
            self.file = Some((File::create_new(&path).map_err(cannot_write(&path))?, path));
            self.head = Head {
                class: folder.class.streams[packet.head.stream].id,
                stream: folder.streams,
                ..Head::default()
            };
            folder.streams += 1;
            // A loss shows as the difference from a packet before it.
            if let Some(before) = missing.cycles.0 {
                self.begin(packet, before.min(cycles), folders)?;
                self.close(None)?;
            }
        }
        let cycles = cycles.max(self.head.times.1);
        self.may_begin = Some(self.head.times.1);
        self.head.times = (cycles, cycles);
        self.head.sequence = self.head.sequence.wrapping_add(missing.packets);
        self.head.discarded = self.head.discarded.wrapping_add(missing.events);

        let stream = &folder(folders, packet).class.streams[packet.head.stream];
        let mut encoder = Encoder::default();
        encoder.append(&[0; HEADER_BYTES]);
        for context in stream.packet_context.iter() {
            encoder.align(context.alignment());
        }
        let context_at = encoder.position() as usize / 8;
        encoder.append(&self.head.context(stream.clock.is_some()));
        let context = packet.context(&mut self.decoder);
        let own =
            context.iter().flat_map(Field::members).filter(|(member, _)| !member.class.has_role());
        for (_, field) in own {
            encoder.copy(field);
        }
        self.open = Some((encoder, context_at));
        self.source = Some(packet.clone());
        Ok(())
    }

    fn close(&mut self, end: Option<u64>) -> Result<(), Error> {
        let (Some((encoder, at)), Some((file, path)), Some(source)) =
            (self.open.take(), &mut self.file, &self.source)
        else {
            return Ok(());
        };
        self.may_begin = None;
        self.head.bits = encoder.position();
        self.head.times.1 = self.head.times.1.max(end.unwrap_or(0));
        let mut bytes = encoder.finish();
        let context = self.head.context(source.trace.class().clock(source.head.stream).is_some());
        bytes[..HEADER_BYTES].copy_from_slice(&self.head.header());
        bytes[at..at + context.len()].copy_from_slice(&context);
        self.head.sequence = self.head.sequence.wrapping_add(1);
        file.write_all(&bytes).map_err(cannot_write(path))
    }
}
