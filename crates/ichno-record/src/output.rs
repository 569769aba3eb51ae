//! The trace on disk: its metadata, and a file for each stream.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ichno_ctf::model::{TraceClass, Version};
use ichno_ctf::write::{to_json, to_tsdl};

use crate::Error;
use crate::file::{self, StreamFile};
use crate::rotation::{Contents, Deleted};
use crate::schema::{HEAD_BYTES, Head};
use crate::stream::Stream;

const SMALLEST_TRACE: u64 = 64 << 10;
const PACKET_BYTES: u64 = 256 << 10;

/// Packets that were just written, for showing them as they come.
#[derive(Debug, Default)]
pub struct Live {
    pub metadata: String,
    /// Consecutive packets of each file.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

/// A stream's file. Each is a CTF stream of its own, so deleting one leaves no gap in another.
struct Part {
    file: StreamFile,
    /// The header of the next packet, before its gap is added.
    next: Head,
    /// Only counted in a bounded trace.
    contents: Contents,
}

pub(crate) struct Output {
    folder: PathBuf,
    made_folder: bool,
    max_bytes: Option<u64>,
    /// A stream is written when it holds this much.
    pub packet_bytes: usize,
    /// The event classes and settings in the metadata on disk, and its size.
    metadata: (usize, u64),
    template: Head,
    /// By the stream that writes it.
    open: BTreeMap<usize, Part>,
    closed: Vec<Part>,
    deleted: Deleted,
    /// Buffers for appending.
    scratch: [Vec<u8>; 2],
    pub live: Option<Live>,
    pub kept: u64,
    pub rotated: u64,
}

impl Output {
    pub fn create(
        folder: &Path,
        max_bytes: Option<u64>,
        trace: &TraceClass,
        is_live: bool,
    ) -> Result<Self, Error> {
        if max_bytes.is_some_and(|bytes| bytes < SMALLEST_TRACE) {
            return Err(Error::Setup("a trace's size must be at least 64 KiB".into()));
        }
        let made_folder = !folder.exists();
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        let taken = |what| {
            Error::Setup(format!(
                "{} already holds {what}\n  choose a new folder, or remove it",
                folder.display()
            ))
        };
        if holds_trace(folder, 4) {
            return Err(taken("a trace"));
        }
        // Readers would take other files for streams.
        let is_visible_file = |entry: fs::DirEntry| {
            !entry.path().is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        if fs::read_dir(folder).map_err(Error::writing(folder))?.flatten().any(is_visible_file) {
            return Err(taken("other files"));
        }
        // Of two recorders that start at once, only one makes this.
        fs::create_dir(folder.join("index")).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => taken("a trace"),
            _ => Error::writing(folder)(error),
        })?;
        let mut output = Self {
            folder: folder.to_owned(),
            made_folder,
            max_bytes,
            packet_bytes: max_bytes.map_or(PACKET_BYTES, |bytes| PACKET_BYTES.min(bytes / 32))
                as usize,
            metadata: (usize::MAX, 0),
            template: Head { uuid: trace.uuid.unwrap_or_default(), ..Head::default() },
            open: BTreeMap::new(),
            closed: Vec::new(),
            deleted: Deleted::default(),
            scratch: Default::default(),
            live: is_live.then(Live::default),
            kept: 0,
            rotated: 0,
        };
        output.write_metadata(trace).inspect_err(|_| output.abandon())?;
        Ok(output)
    }

    /// Removes what `create` made, where nothing was recorded.
    pub fn abandon(&self) {
        let _ = fs::remove_file(self.folder.join("metadata"));
        let _ = fs::remove_dir(self.folder.join("index"));
        let _ = self.made_folder.then(|| fs::remove_dir(&self.folder));
    }

    fn write_metadata(&mut self, trace: &TraceClass) -> Result<(), Error> {
        let items = trace.events.len() + trace.environment.len();
        if self.metadata.0 != items {
            let text = match trace.version {
                Version::Ctf1 => to_tsdl(trace).expect("the recorder uses only what CTF 1.8 has"),
                Version::Ctf2 => to_json(trace),
            };
            file::replace(&self.folder, "metadata", text.as_bytes())?;
            self.metadata = (items, text.len() as u64);
            self.live.iter_mut().for_each(|live| live.metadata.clone_from(&text));
        }
        Ok(())
    }

    /// Writes what the stream numbered `number` holds.
    pub fn flush(
        &mut self,
        number: usize,
        stream: &mut Stream,
        trace: &TraceClass,
    ) -> Result<(), Error> {
        stream.close_packet();
        if stream.packets.is_empty() {
            return Ok(());
        }
        self.write_metadata(trace)?;
        // Room for the events, each packet's header, padding and index entry, and a tail.
        self.make_room(
            (stream.events.len() + 3 * HEAD_BYTES * stream.packets.len() + 4200) as u64,
        )?;
        let part = self.open.entry(number).or_insert_with(|| {
            let next = self.template;
            self.template.stream += 1;
            let file = StreamFile::new(self.folder.join(format!("stream_{}", next.stream)));
            Part { file, next, contents: Contents::default() }
        });

        let [bytes, pages] = &mut self.scratch;
        bytes.clear();
        let (mut heads, mut start) = (Vec::new(), 0);
        for packet in &stream.packets {
            let events =
                &stream.events[std::mem::replace(&mut start, packet.events_end)..packet.events_end];
            let (offset, content_bytes) = (bytes.len(), (HEAD_BYTES + events.len()) as u64);
            let head = Head {
                begin: packet.begin,
                end: packet.end,
                content_bytes,
                bytes: file::padded(part.file.end + offset as u64, content_bytes),
                // Whatever a program claims, the numbers keep rising.
                sequence: part.next.sequence + packet.gap.packets.min(u32::MAX.into()),
                discarded: part.next.discarded.saturating_add(packet.gap.events),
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
            stream.packets.iter().for_each(|packet| part.contents.count(packet));
            if part.file.end >= max_bytes / 8 {
                part.file.close(true)?;
                self.closed.extend(self.open.remove(&number));
            }
        }
        stream.packets.clear();
        stream.events.clear();
        Ok(())
    }

    /// Deletes the files whose events are oldest until `bytes` more fit.
    fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        let Some(max_bytes) = self.max_bytes else { return Ok(()) };
        loop {
            let parts = || self.closed.iter().chain(self.open.values());
            let used: u64 = parts().map(|part| part.file.bytes()).sum();
            let oldest = parts().map(|part| (part.contents.end, part.next.stream)).min();
            let is_over = used + self.metadata.1 + Deleted::MOST_BYTES + bytes > max_bytes;
            let Some((_, stream)) = oldest.filter(|_| is_over) else { return Ok(()) };
            let open = self
                .open
                .extract_if(.., |_, part| part.next.stream == stream)
                .map(|(_, part)| part);
            for mut part in
                open.chain(self.closed.extract_if(.., |part| part.next.stream == stream))
            {
                part.file.close(true)?;
                self.deleted.add(&part.contents, &self.folder, self.template)?;
                part.file.delete()?;
                (self.kept, self.rotated) =
                    (self.kept - part.contents.kept, self.rotated + part.contents.kept);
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

/// LTTng's traces lie up to four folders down.
fn holds_trace(folder: &Path, depth: u32) -> bool {
    let subfolders = || {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|e| e.file_type().is_ok_and(|t| t.is_dir()))
    };
    folder.join("metadata").exists()
        || (depth > 0 && subfolders().any(|entry| holds_trace(&entry.path(), depth - 1)))
}
