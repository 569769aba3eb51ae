//! Sorts a trace's files into streams, and sets stray files aside.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ichno_ctf::PACKET_MAGIC;
use ichno_ctf::model::Role;

use crate::discover::sort_key;
use crate::file::DataFile;
use crate::recording::ichno_format;
use crate::trace::Trace;
use crate::walk::Walker;
use crate::{Damage, Item, Warning};

#[derive(Debug)]
pub struct Stream {
    /// Its place among all open streams, which orders events of equal time.
    pub rank: usize,
    pub trace: Arc<Trace>,
    /// Index into the trace class's streams.
    pub class: usize,
    pub id: u64,
    /// In the order of their first packets.
    pub(crate) files: Vec<StreamFile>,
}

#[derive(Debug)]
pub(crate) struct StreamFile {
    pub file: Arc<DataFile>,
    /// The first packet's [`order`](crate::packet::Packet::order).
    pub order: (Option<u64>, Option<u64>),
    /// Its place in the order of paths.
    pub precedence: usize,
}

impl Stream {
    pub fn path(&self) -> &Path {
        &self.files[0].file.path
    }

    pub fn class_id(&self) -> u64 {
        self.trace.class().streams[self.class].id
    }

    /// Whether its gaps are windows in which a process ran without its probes.
    pub fn holds_unprobed_windows(&self) -> bool {
        let name = self.path().file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"unprobed_") && ichno_format(self.trace.class()) >= 2
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|entry| entry.file.size).sum()
    }
}

/// The streams of `trace`, not yet ranked.
pub(crate) fn group(
    trace: &Arc<Trace>,
    mut files: Vec<DataFile>,
    notes: &mut Vec<Item>,
) -> Vec<Stream> {
    files.sort_by_cached_key(|file| sort_key(&file.path));
    let probes: Vec<_> = files.into_iter().map(|file| Probe::new(trace, file)).collect();
    let sound_stems: HashSet<_> =
        probes.iter().filter(|p| p.first.is_some() && !p.is_text).map(Probe::stem).collect();

    let mut streams: Vec<Stream> = Vec::new();
    let mut joinable = BTreeMap::new();
    let mut next_ids = BTreeMap::new();
    for (precedence, probe) in probes.into_iter().enumerate() {
        // A ruined stream is told from a stray file by its name: `ch_1` beside a sound `ch_0`.
        let is_foreign = probe.is_text || (probe.first.is_none() && !probe.has_magic);
        let is_blank = probe.first.is_none() && probe.damage.is_empty();
        if is_foreign
            && !is_blank
            && !sound_stems.is_empty()
            && !sound_stems.contains(&probe.stem())
        {
            let message =
                format!("{} is no CTF stream, and was ignored", probe.file.path.display());
            notes.push(Item::Warning(Warning::new(message)));
            continue;
        }
        let Some(First { class, id, order, is_timed, oddity }) = probe.first else {
            notes.extend(probe.damage.into_iter().map(Item::Damage));
            continue;
        };
        notes.extend(oddity.map(|oddity| {
            let outcome = "it was read all the same; is it from this trace?";
            Item::Warning(Warning::new(format!(
                "{}: {oddity}\n  {outcome}",
                probe.file.path.display()
            )))
        }));
        // Files continue one another only if their packets name the stream and can be ordered.
        let index = match id.filter(|_| is_timed) {
            Some(id) => *joinable.entry((class, id)).or_insert(streams.len()),
            None => streams.len(),
        };
        if index == streams.len() {
            let next_id: &mut u64 = next_ids.entry(class).or_default();
            let id = id.unwrap_or(*next_id);
            *next_id += 1;
            streams.push(Stream { rank: 0, trace: trace.clone(), class, id, files: Vec::new() });
        }
        streams[index].files.push(StreamFile { file: probe.file, order, precedence });
    }
    for stream in &mut streams {
        stream.files.sort_by_key(|entry| entry.order);
    }
    streams
}

struct Probe {
    file: Arc<DataFile>,
    first: Option<First>,
    damage: Vec<Damage>,
    has_magic: bool,
    /// It begins with lines of text, which real events hardly can: numbers hold control bytes.
    is_text: bool,
}

struct First {
    class: usize,
    id: Option<u64>,
    order: (Option<u64>, Option<u64>),
    is_timed: bool,
    oddity: Option<&'static str>,
}

impl Probe {
    fn new(trace: &Arc<Trace>, file: DataFile) -> Self {
        let file = Arc::new(file);
        let mut damage = Vec::new();
        let packet = Walker::new(trace.clone(), file.clone(), 0).next(&mut damage);
        let magic = trace.plan.magic();
        let (mut has_magic, mut is_text) = (true, false);
        if packet.is_none() || magic.is_none() {
            // A file that cannot be read is no stray: the walker has reported it as damage.
            if let Ok(block) = file.read(0, 1024) {
                has_magic = magic.is_some_and(|magic| block.data().starts_with(&magic));
                let is_textual = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
                is_text = !has_magic && block.data().iter().all(is_textual);
            }
        }
        let first = packet.map(|packet| First {
            class: packet.head.stream,
            id: packet.head.value(Role::DataStreamId),
            order: packet.order(),
            is_timed: packet.begin.is_some(),
            oddity: match packet.head.value(Role::Magic) {
                Some(magic) if magic != u64::from(PACKET_MAGIC) => {
                    Some("its magic number has another byte order than the metadata says")
                }
                _ => packet.head.foreign_uuid.then_some("it has another UUID than the metadata"),
            },
        });
        Self { file, first, damage, has_magic, is_text }
    }

    /// The path without the numbers that tell CPUs, threads and rotations apart.
    fn stem(&self) -> PathBuf {
        let name = self.file.path.file_name().unwrap_or_default().to_string_lossy();
        self.file.path.with_file_name(name.replace(|c: char| c.is_ascii_digit(), "") + "*")
    }
}
