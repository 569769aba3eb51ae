//! Walks the packets of one file, and finds the next one after damage.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ichno_ctf::decode::{Decoder, Fault, Window};
use ichno_ctf::limits::RECORD_BYTES;
use ichno_ctf::model::{Role, extend_clock};

use crate::file::{Block, DataFile};
use crate::index;
use crate::note::Damage;
use crate::packet::{Counters, Owner, Packet};
use crate::recording::ichno_format;
use crate::resync::Resync;
use crate::trace::Trace;

/// What is read for the header of a large packet.
const PROBE: u64 = 512;
/// What is read at a time while searching, and the longest header that a search accepts.
const SEARCH: u64 = 1 << 16;
const PAGE: u64 = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Walker {
    trace: Arc<Trace>,
    file: Arc<DataFile>,
    /// Small packets are read this many bytes at a time.
    block_bytes: u64,
    /// The last read, which may hold the events too.
    pub block: Option<Arc<Block>>,
    decoder: Decoder,
    /// Of the next packet.
    pub offset: u64,
    previous: Option<Previous>,
    /// Where several streams share the file, the one whose packets are wanted.
    pub owner: Option<Owner>,
    /// Several streams may share the file.
    pub is_shared: bool,
    /// The last packet that was given.
    previous_own: Option<Counters>,
    /// Bytes may be missing anywhere, as on a serial line.
    pub resyncs: bool,
    resync: Option<Box<Resync>>,
}

#[derive(Clone, Copy, Debug)]
struct Previous {
    counters: Counters,
    offset: u64,
    size: u64,
    content_end: u64,
    foreign_uuid: bool,
}

pub(crate) struct NoPacket;

/// Why no packet begins at some offset.
enum Flaw {
    Short,
    /// A size of 0; with the length of the header in bytes.
    Unwritten(u64),
    Invalid(String),
}

impl Walker {
    pub fn new(trace: Arc<Trace>, file: Arc<DataFile>, block_bytes: u64) -> Self {
        Self {
            trace,
            offset: file.first,
            file,
            block_bytes,
            block: None,
            decoder: Decoder::default(),
            previous: None,
            owner: None,
            is_shared: false,
            previous_own: None,
            resyncs: false,
            resync: None,
        }
    }

    /// Skips packets whose end `is_early`, as far as an index that proves right allows.
    pub fn seek(&mut self, is_early: impl Fn(u64) -> bool) {
        if let Some(hint) = index::find(&self.file.path, is_early)
            && (self.file.first..self.file.size).contains(&hint.offset)
            && let Ok(Ok(packet)) = self.packet_at(hint.offset, SEARCH)
            && packet.begin == Some(hint.begin)
        {
            self.offset = hint.offset;
        }
    }

    /// The next packet. What had to be skipped to reach it goes to `damage`.
    pub fn next(&mut self, damage: &mut Vec<Damage>) -> Option<Packet> {
        self.try_next(damage).unwrap_or_else(|error| {
            damage.push(Damage::at(&self.file.path, self.offset, error, "the rest was not read"));
            self.offset = self.file.size;
            None
        })
    }

    fn try_next(&mut self, damage: &mut Vec<Damage>) -> io::Result<Option<Packet>> {
        loop {
            if let Some(mut resync) = self.resync.take() {
                let packet = resync.next(damage)?;
                self.resync = Some(resync);
                return Ok(packet);
            }
            let Some(mut packet) = self.next_in_file(damage)? else { return Ok(None) };
            if self.owner.is_some_and(|owner| owner != packet.owner()) {
                continue;
            }
            if self.resyncs && packet.is_endless() {
                self.resync = Some(Box::new(Resync::new(packet)?));
                continue;
            }
            self.check_times(&mut packet);
            self.previous_own = Some(packet.counters());
            return Ok(Some(packet));
        }
    }

    fn next_in_file(&mut self, damage: &mut Vec<Damage>) -> io::Result<Option<Packet>> {
        if self.offset >= self.file.size {
            return Ok(None);
        }
        let found = match self.packet_at(self.offset, RECORD_BYTES)? {
            // What a tracer has not finished writing is left for the next reading.
            Ok(packet) if packet.size > self.file.size - self.offset && self.file.is_growing() => {
                None
            }
            Err(Flaw::Short) if self.file.is_growing() => None,
            Ok(packet) => Some(packet),
            Err(flaw) => self.recover(flaw, damage)?,
        };
        let Some(mut packet) = found else {
            self.offset = self.file.size;
            return Ok(None);
        };
        if self.resyncs && !packet.is_endless() {
            self.check_for_lost_bytes(&mut packet)?;
        }
        self.check_size(&mut packet)?;
        self.check_uuid(&mut packet);
        let Packet { offset, size, content, .. } = packet;
        self.previous = Some(Previous {
            counters: packet.counters(),
            offset,
            size,
            content_end: offset + content.div_ceil(8),
            foreign_uuid: packet.head.foreign_uuid,
        });
        self.offset = offset + size;
        Ok(Some(packet))
    }

    /// The packet at `offset`, as the file has it now, if all of it is there.
    pub fn whole_packet_at(&mut self, offset: u64) -> Result<Option<Packet>, NoPacket> {
        self.block = None;
        if offset >= self.file.size {
            return Ok(None);
        }
        match self.packet_at(offset, SEARCH) {
            Ok(Ok(packet)) => {
                Ok(Some(packet).filter(|packet| packet.size <= self.file.size - offset))
            }
            Ok(Err(Flaw::Short)) | Err(_) => Ok(None),
            Ok(Err(_)) => Err(NoPacket),
        }
    }

    /// The offset of the first packet after a place that has none.
    pub fn find_after(&mut self, offset: u64) -> Option<u64> {
        Some(self.search(offset + 1..self.file.size).ok()??.offset)
    }

    fn packet_at(&mut self, offset: u64, most: u64) -> io::Result<Result<Packet, Flaw>> {
        let left = self.file.size - offset;
        let mut needed = 1;
        let (head, block) = loop {
            let block = match &self.block {
                Some(block) if block.holds(offset, offset + needed) => block.clone(),
                _ => {
                    let small = self.previous.is_some_and(|last| last.size <= self.block_bytes / 4);
                    let length = (2 * needed).max(if small { self.block_bytes } else { PROBE });
                    self.block.insert(self.file.read(offset, length.min(most))?).clone()
                }
            };
            let window = Window::new(block.padded_from(offset), 0, 8 * (block.end() - offset));
            match self.trace.plan.packet_head(&mut self.decoder, &window) {
                Ok(head) => break (head, block),
                Err(Fault::Short { needed: bits }) => needed = bits.div_ceil(8),
                Err(fault) => return Ok(Err(Flaw::Invalid(fault.to_string()))),
            }
            if needed > left {
                return Ok(Err(Flaw::Short));
            } else if needed > most {
                return Ok(Err(Flaw::Invalid(format!(
                    "it is past the limit of {} MiB",
                    most >> 20
                ))));
            }
        };

        let head_length = head.length.div_ceil(8);
        let mut flaws = Vec::new();
        let (total, content) =
            match (head.value(Role::TotalLength), head.value(Role::ContentLength)) {
                (Some(total), content) => (total, content.unwrap_or(total)),
                // Nothing else could tell where a next packet begins.
                (None, Some(content))
                    if (1..head.length).contains(&content) && self.trace.plan.magic().is_none() =>
                {
                    let cause =
                        format!("a packet claims {content} bits, fewer than its header has");
                    flaws.push(Damage::at(
                        &self.file.path,
                        offset,
                        cause,
                        "it was read to the file's end",
                    ));
                    (8 * left, 8 * left)
                }
                (None, Some(content)) => (content.saturating_add(7) & !7, content),
                (None, None) => (8 * left, 8 * left),
            };
        if content == 0 {
            return Ok(Err(Flaw::Unwritten(head_length)));
        }
        if total % 8 != 0 || content > total || content < head.length {
            let length = head.length;
            let sizes = format!("{length} bits of header, {content} of content, {total} in all");
            return Ok(Err(Flaw::Invalid(format!("its sizes are impossible: {sizes}"))));
        }
        let clock = self.previous_own.and_then(|previous| previous.begin).unwrap_or(0);
        let begin = head.reading(Role::Timestamp).map(|t| extend_clock(clock, t.value, t.length));
        // `lttng-crash` leaves 0 as the end of a packet that was still open.
        let end = head.reading(Role::EndTimestamp).filter(|t| t.value != 0 || begin == Some(0));
        Ok(Ok(Packet {
            trace: self.trace.clone(),
            head_bytes: block.padded_from(offset)[..head_length as usize].into(),
            first_event: head.length,
            head,
            file: self.file.clone(),
            offset,
            size: total / 8,
            content,
            is_cut: false,
            begin,
            end: end.map(|t| extend_clock(begin.unwrap_or(0), t.value, t.length)),
            flaws,
        }))
    }

    fn recover(&mut self, flaw: Flaw, damage: &mut Vec<Damage>) -> io::Result<Option<Packet>> {
        let offset = self.offset;
        let blank_from = offset + if let Flaw::Unwritten(header) = flaw { header } else { 0 };
        // The previous packet's size may be what is wrong, so its padding is searched too.
        let mut found = self.search(self.previous.map_or(offset, |p| p.content_end)..offset)?;
        if found.is_none() && self.file.next_nonzero(blank_from)?.is_none() {
            return Ok(None);
        }
        if found.is_none() {
            found = self.search(offset + 1..self.file.size)?;
        }
        let cause = match flaw {
            Flaw::Short => {
                format!("the file ends {} bytes into a packet header", self.file.size - offset)
            }
            Flaw::Unwritten(_) => "bad packet header: its size is 0".to_owned(),
            Flaw::Invalid(cause) => format!("bad packet header: {cause}"),
        };
        let outcome = match &found {
            Some(packet) => format!("reading goes on at the packet at offset {}", packet.offset),
            None => format!("no packet was found in the last {} bytes", self.file.size - offset),
        };
        let resumed = found.as_ref().map_or(self.file.size, |packet| packet.offset);
        let skipped = resumed.saturating_sub(offset);
        damage.push(Damage::at(&self.file.path, offset, cause, &outcome).skipping(skipped));
        Ok(found)
    }

    /// Empties a packet that the next one does not follow where it should. Nothing tells which of
    /// its bytes were lost or added, so any of its events may be false.
    fn check_for_lost_bytes(&mut self, packet: &mut Packet) -> io::Result<()> {
        let Packet { offset, size, .. } = *packet;
        let end = offset.saturating_add(size);
        if self.trace.plan.magic().is_none()
            || end == self.file.size
            || (end < self.file.size && self.packet_at(end, SEARCH)?.is_ok())
        {
            return Ok(());
        }
        let inside = offset + packet.head.length.div_ceil(8)..end.min(self.file.size);
        let Some(next) = self.search(inside)? else { return Ok(()) };
        packet.size = next.offset - offset;
        packet.content = packet.head.length;
        let cause = format!("{} of this packet's {size} bytes are missing", size - packet.size);
        let outcome = format!("its other {} bytes were skipped", packet.size);
        let damage = Damage::at(&self.file.path, offset, cause, &outcome);
        packet.flaws.push(damage.skipping(packet.size));
        Ok(())
    }

    /// Trims a packet that claims bytes which are missing, or which belong to later packets.
    fn check_size(&mut self, packet: &mut Packet) -> io::Result<()> {
        let Packet { offset, size, .. } = *packet;
        let left = self.file.size - offset;
        let content = packet.content.div_ceil(8);
        let is_usual = self.previous.is_some_and(|previous| previous.size == size);
        if size <= left && (is_usual || size - content < content.min(PAGE)) {
            return Ok(());
        }
        // ichno writes new packets into the padding of an empty last one, and may be killed meanwhile.
        if size == left
            && packet.content == packet.head.length
            && ichno_format(self.trace.class()) > 0
        {
            return Ok(());
        }
        let sound = if content <= left { content } else { packet.head.length.div_ceil(8) };
        let (cause, outcome) = match self.search(offset + sound.max(1)..offset + size.min(left))? {
            Some(inner) if size > left || inner.counters().begin >= packet.begin => {
                packet.size = inner.offset - offset;
                let cause = format!(
                    "a packet claims {size} bytes, but another begins after {}",
                    packet.size
                );
                (cause, "both were read")
            }
            _ if size > left => {
                packet.size = left;
                let cause = format!("the file ends {left} bytes into this packet of {size}");
                (
                    cause,
                    "its whole events were read; was the trace copied while it was being recorded?",
                )
            }
            _ => return Ok(()),
        };
        packet.is_cut = content > packet.size;
        packet.content = packet.content.min(8 * packet.size);
        packet.flaws.push(Damage::at(&self.file.path, offset, cause, outcome));
        Ok(())
    }

    fn check_uuid(&self, packet: &mut Packet) {
        // A whole file with another UUID draws a warning when it is opened.
        let has_changed = self.previous.is_some_and(|previous| {
            previous.foreign_uuid != packet.head.foreign_uuid
                && (packet.head.foreign_uuid || previous.offset == 0)
        });
        if has_changed {
            let cause = "the UUID changes at this packet";
            let outcome = "it was read all the same";
            packet.flaws.push(Damage::at(&self.file.path, packet.offset, cause, outcome));
        }
    }

    fn check_times(&self, packet: &mut Packet) {
        let previous = self.previous_own.filter(|p| p.stream == packet.counters().stream);
        let earlier = previous.and_then(|previous| previous.begin);
        let path = &self.file.path;
        let offset = packet.offset;
        let Some(begin) = packet.begin else { return };
        if let Some(earlier) = earlier.filter(|&earlier| earlier > begin) {
            let cause = format!(" {} cycles at this packet", earlier - begin);
            packet.flaws.push(Damage::jump(
                path,
                offset,
                cause,
                "its events were read in the order of the file",
            ));
        }
        if let Some(end) = packet.end.filter(|&end| end < begin) {
            let cause = format!(": a packet ends {} cycles before it begins", begin - end);
            packet.flaws.push(Damage::jump(
                path,
                offset,
                cause,
                "its events were read, but their times may be wrong",
            ));
            packet.end = None;
        }
    }

    /// The first packet of this stream that begins in `range`.
    fn search(&mut self, range: Range<u64>) -> io::Result<Option<Packet>> {
        let Some(magic) = self.trace.plan.magic() else { return self.search_by_size(range) };
        let mut offset = range.start;
        while offset < range.end {
            let length = SEARCH.min(range.end - offset);
            let block = self.file.read(offset, length + magic.len() as u64 - 1)?;
            for position in memchr::memmem::find_iter(block.data(), &magic) {
                self.block = Some(block.clone());
                if let Some(packet) = self.candidate(offset + position as u64)? {
                    return Ok(Some(packet));
                }
            }
            offset += length;
        }
        Ok(None)
    }

    /// Without a magic number, only packets of one size, laid end to end, can be recognized.
    fn search_by_size(&mut self, range: Range<u64>) -> io::Result<Option<Packet>> {
        let Some(Previous { offset, size, counters, .. }) = self.previous else {
            let mut sizes = (4..32).map(|power| 1 << power).filter(|size| range.contains(size));
            return sizes.try_fold(None, |found, size| match found {
                None => Ok(self.candidate(size)?.filter(|packet| packet.size == size)),
                found => Ok(found),
            });
        };
        let first = offset + (range.start - offset).max(1).next_multiple_of(size);
        for offset in (first..range.end).step_by(size as usize) {
            let fits = |packet: &Packet| packet.size == size && packet.begin >= counters.begin;
            if let Some(packet) = self.candidate(offset)?.filter(fits) {
                return Ok(Some(packet));
            }
        }
        Ok(None)
    }

    fn candidate(&mut self, offset: u64) -> io::Result<Option<Packet>> {
        let stream = self.previous.map(|p| p.counters.stream).filter(|_| !self.is_shared);
        let may_be_foreign = self.previous.is_some_and(|previous| previous.foreign_uuid);
        Ok(self.packet_at(offset, SEARCH)?.ok().filter(|packet| {
            (may_be_foreign || !packet.head.foreign_uuid)
                && stream.is_none_or(|stream| stream == packet.counters().stream)
        }))
    }
}
