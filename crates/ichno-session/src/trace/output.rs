//! The trace on disk: its metadata, and a file for each stream.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ichno_ctf::model::{EnvironmentValue, TraceClass, Version};
use ichno_ctf::write::{to_json, to_tsdl};

use super::file::{self, StreamFile};
use super::folder::Folder;
use super::held::Held;
use super::kept::KeptEvents;
use super::rotation::{Contents, Deleted};
use super::schema::{HEAD_BYTES, Head, Layout, Owner};
use super::stream::{Batch, Stream};
use crate::Error;

const SMALLEST_TRACE: u64 = 64 << 10;
const PACKET_BYTES: u64 = 256 << 10;
const FINISHED: &str = "ichno_finished";

/// Packets that were just made, for showing them as they come.
#[derive(Debug, Default)]
pub struct Packets {
    pub folder: PathBuf,
    pub metadata: String,
    /// Consecutive packets of each file.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Storage {
    /// The oldest files are deleted to stay within this.
    pub max_bytes: Option<u64>,
    /// Each stream's newest packets, up to this size, stay in memory until they are asked for.
    pub held_bytes: Option<u64>,
    /// Nothing is written but copies of those.
    pub is_only_copied: bool,
    /// New packets are collected for showing.
    pub is_live: bool,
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
    storage: Storage,
    /// A stream is written when it holds this much.
    pub packet_bytes: usize,
    metadata_bytes: u64,
    template: Head,
    /// Both are by the stream that writes it.
    open: BTreeMap<usize, Part>,
    held: BTreeMap<usize, Held>,
    /// Packets that begin by this time are written, and not held.
    released_until: Option<u64>,
    closed: Vec<Part>,
    deleted: Deleted,
    pub retained: KeptEvents,
    /// Buffers for appending.
    scratch: [Vec<u8>; 2],
    pub live: Option<Packets>,
    pub kept: u64,
    pub rotated: u64,
    pub overwritten: u64,
}

impl Output {
    pub fn create(folder: &Path, storage: Storage, trace: TraceClass) -> Result<Self, Error> {
        if storage.max_bytes.is_some_and(|bytes| bytes < SMALLEST_TRACE) {
            return Err(Error::TraceTooSmall { smallest: SMALLEST_TRACE });
        }
        let shares =
            [storage.max_bytes.map(|bytes| bytes / 32), storage.held_bytes.map(|bytes| bytes / 8)];
        let mut output = Self {
            folder: if storage.is_only_copied {
                Folder::unused(folder)
            } else {
                Folder::claim(folder)?
            },
            is_metadata_stale: true,
            storage,
            packet_bytes: shares.into_iter().flatten().fold(PACKET_BYTES, u64::min) as usize,
            metadata_bytes: 0,
            template: Head { uuid: trace.uuid.unwrap_or_default(), ..Head::default() },
            trace,
            open: BTreeMap::new(),
            held: BTreeMap::new(),
            released_until: None,
            closed: Vec::new(),
            deleted: Deleted::default(),
            retained: KeptEvents::default(),
            scratch: Default::default(),
            live: storage
                .is_live
                .then(|| Packets { folder: folder.to_owned(), ..Packets::default() }),
            kept: 0,
            rotated: 0,
            overwritten: 0,
        };
        output.write_metadata().inspect_err(|_| output.folder.abandon())?;
        Ok(output)
    }

    pub fn write_metadata(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.is_metadata_stale) {
            return Ok(());
        }
        let text = metadata(&self.trace);
        if !self.storage.is_only_copied {
            self.metadata_bytes = text.len() as u64;
            self.make_room(0)?;
            file::replace(&self.folder.path, "metadata", text.as_bytes())?;
        }
        if let Some(live) = &mut self.live {
            live.metadata = text;
        }
        Ok(())
    }

    /// Writes or holds what the stream numbered `number` has.
    pub fn flush(&mut self, number: usize, stream: &mut Stream) -> Result<(), Error> {
        stream.close_packet();
        let Some(first) = stream.batch.packets.first() else { return Ok(()) };
        self.write_metadata()?;
        let Some(most_bytes) = self.storage.held_bytes else {
            self.write(number, stream.is_for_windows, &stream.batch)?;
            stream.batch.clear();
            return Ok(());
        };
        let held = self.held.entry(number).or_insert_with(|| {
            let head = Head { stream: number as u64, ..self.template };
            Held::new(file_name(first.owner, stream.is_for_windows, head.stream, false), head)
        });
        if let Some(live) = &mut self.live {
            let bytes = live.files.entry(self.folder.path.join(&held.name)).or_default();
            stream.batch.encode(&mut { held.next }, bytes, |_, size| size);
        }
        self.overwritten += held.push(&stream.batch, most_bytes as usize);
        if Some(first.begin) <= self.released_until {
            self.write_held(number)?;
        }
        stream.batch.clear();
        Ok(())
    }

    fn write(&mut self, number: usize, is_for_windows: bool, batch: &Batch) -> Result<(), Error> {
        let Some(first) = batch.packets.first() else { return Ok(()) };
        // Room for the events, each packet's header, padding and index entry, and a tail.
        self.make_room((batch.events.len() + 3 * HEAD_BYTES * batch.packets.len() + 4200) as u64)?;
        let part = self.open.entry(number).or_insert_with(|| {
            let next = self.template;
            self.template.stream += 1;
            let name = file_name(
                first.owner,
                is_for_windows,
                next.stream,
                self.storage.max_bytes.is_some(),
            );
            Part {
                file: StreamFile::new(self.folder.path.join(name)),
                next,
                contents: Contents::default(),
            }
        });
        let [bytes, pages] = &mut self.scratch;
        bytes.clear();
        let end = part.file.end;
        let heads =
            batch.encode(&mut part.next, bytes, |offset, size| file::padded(end + offset, size));
        let appended = part.file.append(&heads, bytes, pages);
        if part.file.end > end {
            self.kept += batch.event_count();
        }
        appended?;
        if let Some(live) = self.live.as_mut().filter(|_| self.storage.held_bytes.is_none()) {
            live.files.entry(part.file.path.clone()).or_default().extend(&*bytes);
        }
        if let Some(max_bytes) = self.storage.max_bytes {
            for packet in &batch.packets {
                part.contents.count(packet);
            }
            if part.file.end >= max_bytes / 8 {
                part.file.close(true)?;
                self.closed.extend(self.open.remove(&number));
            }
        }
        Ok(())
    }

    /// Writes the events that `--keep` has newly retained.
    pub fn flush_retained(&mut self, layout: &Layout) -> Result<(), Error> {
        self.write_metadata()?;
        let shown = self.live.as_mut().map(|live| (&*self.folder.path, &mut live.files));
        self.retained.pack(layout, self.template, shown);
        if self.storage.is_only_copied { Ok(()) } else { self.retained.write(&self.folder.path) }
    }

    fn write_held(&mut self, number: usize) -> Result<(), Error> {
        let Some(held) = self.held.get_mut(&number) else { return Ok(()) };
        let is_for_windows = WINDOW_FILES.iter().any(|stem| held.name.starts_with(stem));
        for batch in held.take() {
            self.write(number, is_for_windows, &batch)?;
        }
        Ok(())
    }

    /// Whether events from `time` on have been overwritten, and not yet told of.
    pub fn has_overwritten_since(&self, time: u64) -> bool {
        self.held.values().any(|held| held.overwritten_until() >= Some(time))
    }

    /// Writes what is held from `begin` on, and whatever comes until `end`.
    pub fn release(&mut self, begin: u64, end: u64) -> Result<(), Error> {
        if self.storage.is_only_copied {
            return Ok(());
        }
        self.released_until = self.released_until.max(Some(end));
        self.forget_before(begin);
        for number in Vec::from_iter(self.held.keys().copied()) {
            self.write_held(number)?;
        }
        Ok(())
    }

    pub fn forget_before(&mut self, time: u64) {
        self.overwritten +=
            self.held.values_mut().map(|held| held.forget_before(time)).sum::<u64>();
    }

    /// Writes a finished trace of what is held from `begin` on, and returns its number of events.
    pub fn copy(&self, folder: &Path, begin: u64) -> Result<u64, Error> {
        Folder::claim(folder)?.drop_index();
        let mut trace = self.trace.clone();
        file::replace(folder, "metadata", metadata(&trace).as_bytes())?;
        self.retained.copy(folder)?;
        let mut count = self.retained.count;
        for held in self.held.values() {
            let (bytes, events) = held.copy(begin);
            if !bytes.is_empty() {
                file::replace(folder, &held.name, &bytes)?;
            }
            count += events;
        }
        trace.environment.insert(FINISHED.into(), EnvironmentValue::Integer(1));
        file::replace(folder, "metadata", metadata(&trace).as_bytes())?;
        Ok(count)
    }

    /// The mark comes last, so that a trace that has it has everything else.
    pub fn mark_finished(&mut self) -> Result<(), Error> {
        self.trace.environment.insert(FINISHED.into(), EnvironmentValue::Integer(1));
        self.is_metadata_stale = true;
        self.write_metadata()
    }

    /// After the finished files have been moved away, the streams go on in new ones.
    pub fn begin_chunk(&mut self) -> Result<(), Error> {
        self.folder = Folder::claim(&self.folder.path)?;
        for part in self.open.values_mut() {
            part.file = StreamFile::new(part.file.path.clone());
            part.contents = Contents::default();
        }
        self.closed.clear();
        self.deleted.begin_chunk();
        self.trace.environment.remove(FINISHED);
        self.is_metadata_stale = true;
        self.write_metadata()?;
        self.retained.write(&self.folder.path)
    }

    /// Deletes the files whose events are oldest until `bytes` more fit.
    fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        let Some(max_bytes) = self.storage.max_bytes else { return Ok(()) };
        loop {
            let parts =
                || self.closed.iter().chain(self.open.values()).filter(|part| part.file.end > 0);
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
        let mut results: Vec<_> =
            self.open.values_mut().map(|part| part.file.close(is_whole)).collect();
        results.push(self.retained.close(is_whole));
        results.into_iter().collect()
    }
}

/// How the files of windows begin, in the kernel's trace and in the programs'.
const WINDOW_FILES: [&str; 2] = ["missed", "unprobed"];

fn file_name(owner: Owner, is_for_windows: bool, stream: u64, is_bounded: bool) -> String {
    let Owner::Cpu { cpu, class } = owner else {
        return format!("{}_{stream}", if is_for_windows { WINDOW_FILES[1] } else { "stream" });
    };
    let channel =
        if is_for_windows { WINDOW_FILES[0] } else { ["channel0", "stacks"][class as usize] };
    // As in LTTng, each of a bounded trace's files has a number after its CPU's.
    if is_bounded { format!("{channel}_{cpu}_{stream}") } else { format!("{channel}_{cpu}") }
}

fn metadata(trace: &TraceClass) -> String {
    const ONLY_CTF_1: &str = "the writer uses only what CTF 1.8 has";
    match trace.version {
        // The kernel's names may be TSDL's keywords, or begin with an underscore.
        Version::Ctf1 if trace.environment_text("domain") == Some("kernel") => {
            to_tsdl(&trace.for_tsdl()).expect(ONLY_CTF_1)
        }
        Version::Ctf1 => to_tsdl(trace).expect(ONLY_CTF_1),
        Version::Ctf2 => to_json(trace),
    }
}
