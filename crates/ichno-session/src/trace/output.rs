//! The trace on disk: its metadata, and a file for each stream.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ichno_ctf::model::{EnvironmentValue, TraceClass, Version};
use ichno_ctf::write::{to_json, to_tsdl};

use super::file::{self, StreamFile};
use super::folder::Folder;
use super::rotation::{Contents, Deleted};
use super::schema::{HEAD_BYTES, Head, Owner};
use super::stream::Stream;
use crate::Error;

const SMALLEST_TRACE: u64 = 64 << 10;
const PACKET_BYTES: u64 = 256 << 10;

/// Packets that were just written, for showing them as they come.
#[derive(Debug, Default)]
pub struct Packets {
    pub folder: PathBuf,
    pub metadata: String,
    /// Consecutive packets of each file.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

/// A stream's file. Each is a CTF stream of its own, so deleting one leaves no gap in another.
struct Part {
    file: StreamFile,
    /// The header of the next packet, before its loss is added.
    next: Head,
    /// Only counted in a bounded trace.
    contents: Contents,
}

pub(super) struct Output {
    pub folder: Folder,
    pub trace: TraceClass,
    /// The metadata on disk lacks something that events need.
    pub is_metadata_stale: bool,
    max_bytes: Option<u64>,
    /// A stream is written when it holds this much.
    pub packet_bytes: usize,
    metadata_bytes: u64,
    template: Head,
    /// By the stream that writes it.
    open: BTreeMap<usize, Part>,
    closed: Vec<Part>,
    deleted: Deleted,
    /// Buffers for appending.
    scratch: [Vec<u8>; 2],
    pub live: Option<Packets>,
    pub kept: u64,
    pub rotated: u64,
}

impl Output {
    pub fn create(
        folder: &Path,
        max_bytes: Option<u64>,
        trace: TraceClass,
        is_live: bool,
    ) -> Result<Self, Error> {
        if max_bytes.is_some_and(|bytes| bytes < SMALLEST_TRACE) {
            return Err(Error::TraceTooSmall { smallest: SMALLEST_TRACE });
        }
        let mut output = Self {
            folder: Folder::claim(folder)?,
            is_metadata_stale: true,
            max_bytes,
            packet_bytes: max_bytes.map_or(PACKET_BYTES, |bytes| PACKET_BYTES.min(bytes / 32))
                as usize,
            metadata_bytes: 0,
            template: Head { uuid: trace.uuid.unwrap_or_default(), ..Head::default() },
            trace,
            open: BTreeMap::new(),
            closed: Vec::new(),
            deleted: Deleted::default(),
            scratch: Default::default(),
            live: is_live.then(|| Packets { folder: folder.to_owned(), ..Packets::default() }),
            kept: 0,
            rotated: 0,
        };
        output.write_metadata().inspect_err(|_| output.folder.abandon())?;
        Ok(output)
    }

    pub fn write_metadata(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.is_metadata_stale) {
            return Ok(());
        }
        const ONLY_CTF_1: &str = "the writer uses only what CTF 1.8 has";
        let text = match self.trace.version {
            // The kernel's names may be TSDL's keywords, or begin with an underscore.
            Version::Ctf1 if self.trace.environment_text("domain") == Some("kernel") => {
                to_tsdl(&self.trace.for_tsdl()).expect(ONLY_CTF_1)
            }
            Version::Ctf1 => to_tsdl(&self.trace).expect(ONLY_CTF_1),
            Version::Ctf2 => to_json(&self.trace),
        };
        self.metadata_bytes = text.len() as u64;
        self.make_room(0)?;
        file::replace(&self.folder.path, "metadata", text.as_bytes())?;
        if let Some(live) = &mut self.live {
            live.metadata = text;
        }
        Ok(())
    }

    /// Writes what the stream numbered `number` holds.
    pub fn flush(&mut self, number: usize, stream: &mut Stream) -> Result<(), Error> {
        stream.close_packet();
        if stream.packets.is_empty() {
            return Ok(());
        }
        self.write_metadata()?;
        // Room for the events, each packet's header, padding and index entry, and a tail.
        self.make_room(
            (stream.events.len() + 3 * HEAD_BYTES * stream.packets.len() + 4200) as u64,
        )?;
        let part = self.open.entry(number).or_insert_with(|| {
            let next = self.template;
            self.template.stream += 1;
            let name = match stream.packets[0].owner {
                Owner::Cpu { cpu, class } => {
                    let channel = if stream.is_for_windows {
                        "missed"
                    } else {
                        ["channel0", "stacks"][class as usize]
                    };
                    // As in LTTng, each of a bounded trace's files has a number after its CPU's.
                    let part = self.max_bytes.map(|_| format!("_{}", next.stream));
                    format!("{channel}_{cpu}{}", part.unwrap_or_default())
                }
                Owner::Thread(_) if stream.is_for_windows => format!("unprobed_{}", next.stream),
                Owner::Thread(_) => format!("stream_{}", next.stream),
            };
            let file = StreamFile::new(self.folder.path.join(name));
            Part { file, next, contents: Contents::default() }
        });

        let [bytes, pages] = &mut self.scratch;
        bytes.clear();
        let mut heads = Vec::new();
        let mut start = 0;
        for packet in &stream.packets {
            let events =
                &stream.events[std::mem::replace(&mut start, packet.events_end)..packet.events_end];
            let offset = bytes.len();
            let content_bytes = (packet.owner.head_bytes() + events.len()) as u64;
            let head = Head {
                begin: packet.begin,
                end: packet.end,
                content_bytes,
                bytes: file::padded(part.file.end + offset as u64, content_bytes),
                // Whatever a program claims, the numbers keep rising.
                sequence: part.next.sequence + packet.loss.chunks.min(u32::MAX.into()),
                discarded: part.next.discarded.saturating_add(packet.loss.events),
                owner: packet.owner,
                ..part.next
            };
            bytes.extend(head.to_bytes());
            bytes.extend(events);
            bytes.resize(offset + head.bytes as usize, 0);
            heads.push(head);
            part.next = Head { sequence: head.sequence + 1, ..head };
        }
        let end = part.file.end;
        let appended = part.file.append(&heads, bytes, pages);
        if part.file.end > end {
            self.kept += stream.packets.iter().map(|packet| packet.events).sum::<u64>();
        }
        appended?;
        if let Some(live) = &mut self.live {
            live.files.entry(part.file.path.clone()).or_default().extend(&*bytes);
        }
        if let Some(max_bytes) = self.max_bytes {
            for packet in &stream.packets {
                part.contents.count(packet);
            }
            if part.file.end >= max_bytes / 8 {
                part.file.close(true)?;
                self.closed.extend(self.open.remove(&number));
            }
        }
        stream.packets.clear();
        stream.events.clear();
        Ok(())
    }

    /// Gives the packets that were written since the last call to whoever shows them.
    pub fn show(&mut self, on_packets: &mut dyn FnMut(&Packets)) {
        if let Some(live) = self.live.as_mut().filter(|live| !live.files.is_empty()) {
            on_packets(live);
            live.files.clear();
        }
    }

    /// The mark comes last, so that a trace that has it has everything else.
    pub fn mark_finished(&mut self) -> Result<(), Error> {
        self.trace.environment.insert("ichno_finished".into(), EnvironmentValue::Integer(1));
        self.is_metadata_stale = true;
        self.write_metadata()
    }

    /// Deletes the files whose events are oldest until `bytes` more fit.
    fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        let Some(max_bytes) = self.max_bytes else { return Ok(()) };
        loop {
            let parts = || self.closed.iter().chain(self.open.values());
            let used: u64 = parts().map(|part| part.file.bytes()).sum();
            let oldest = parts().map(|part| (part.contents.end, part.next.stream)).min();
            let is_over = used + self.metadata_bytes + Deleted::MOST_BYTES + bytes > max_bytes;
            let Some((_, stream)) = oldest.filter(|_| is_over) else { return Ok(()) };
            let open = self
                .open
                .extract_if(.., |_, part| part.next.stream == stream)
                .map(|(_, part)| part);
            for mut part in
                open.chain(self.closed.extract_if(.., |part| part.next.stream == stream))
            {
                part.file.close(true)?;
                self.deleted.add(&part.contents, &self.folder.path, self.template)?;
                part.file.delete()?;
                self.kept -= part.contents.kept;
                self.rotated += part.contents.kept;
            }
        }
    }

    /// Closes every file. After a failure, their indexes may be incomplete and are dropped.
    pub fn close(&mut self, is_whole: bool) -> Result<(), Error> {
        let results: Vec<_> =
            self.open.values_mut().map(|part| part.file.close(is_whole)).collect();
        results.into_iter().collect()
    }
}
