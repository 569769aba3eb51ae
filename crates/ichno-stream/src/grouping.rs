//! Sorts a trace's files into streams, and sets stray files aside.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::PACKET_MAGIC;
use ichno_ctf::model::Role;

use crate::discover::sort_key;
use crate::file::DataFile;
use crate::item::Item;
use crate::note::Damage;
use crate::packet::{Owner, Packet};
use crate::stream::{Stream, StreamFile};
use crate::trace::Trace;
use crate::walk::Walker;

/// One of several files is taken to hold one stream if this many packets of it agree.
const TELLING_PACKETS: usize = 64;
/// Each stream of a shared file passes over the others' packets, so their number is limited.
const STREAMS_IN_A_FILE: usize = 256;

/// The streams of `trace`, not yet ranked.
pub(crate) fn group(
    trace: &Arc<Trace>,
    mut files: Vec<Arc<DataFile>>,
    notes: &mut Vec<Item>,
) -> Vec<Stream> {
    files.sort_by_cached_key(|file| sort_key(&file.path));
    let is_only_file = files.len() == 1;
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
            notes.push(Item::warning(message));
            continue;
        }
        let Some(first) = probe.first else {
            notes.extend(probe.damage.into_iter().map(Item::Damage));
            continue;
        };
        if let Some(oddity) = oddity(&first) {
            let path = probe.file.path.display();
            let outcome = "it was read all the same; is it from this trace?";
            notes.push(Item::warning(format!("{path}: {oddity}\n  {outcome}")));
        }
        let shares = shares(&first, is_only_file, notes);
        let is_shared = shares.len() > 1;
        for (packet, bytes) in shares {
            let owner = packet.owner();
            let Owner { class, id, cpu } = owner;
            // Files continue one another only if their packets name the stream and can be ordered.
            let index = match id.filter(|_| packet.begin.is_some()) {
                Some(id) => {
                    let key = (class, id, cpu.filter(|_| is_shared));
                    *joinable.entry(key).or_insert(streams.len())
                }
                None => streams.len(),
            };
            if index == streams.len() {
                let next_id: &mut u64 = next_ids.entry(class).or_default();
                let id = id.unwrap_or(*next_id);
                *next_id += 1;
                let trace = trace.clone();
                streams.push(Stream {
                    rank: 0,
                    trace,
                    class,
                    id,
                    cpu,
                    files: Vec::new(),
                    stage: None,
                });
            }
            streams[index].files.push(StreamFile {
                file: probe.file.clone(),
                order: packet.order(),
                precedence,
                owner: is_shared.then_some(owner),
                bytes,
            });
        }
    }
    for stream in &mut streams {
        stream.files.sort_by_key(|entry| entry.order);
    }
    streams
}

fn oddity(first: &Packet) -> Option<&'static str> {
    match first.head.value(Role::Magic) {
        Some(magic) if magic != u64::from(PACKET_MAGIC) => {
            Some("its magic number has another byte order than the metadata says")
        }
        _ => first.head.foreign_uuid.then_some("it has another UUID than the metadata"),
    }
}

/// The first packet and the bytes of each stream in the file that begins with `first`. Firmware
/// with several CPUs and one output writes all their packets to it, each with its own counters.
fn shares(first: &Packet, is_only_file: bool, notes: &mut Vec<Item>) -> Vec<(Packet, u64)> {
    let Packet { trace, file, .. } = first;
    let whole = vec![(first.clone(), file.size)];
    let Owner { id, cpu, .. } = first.owner();
    let can_differ = id.is_some() || cpu.is_some() || trace.class().streams.len() > 1;
    if trace.producer.follows_lttng() || !can_differ {
        return whole;
    }
    let mut walker = Walker::new(trace.clone(), file.clone(), 1 << 16);
    walker.is_shared = true;
    let mut shares: BTreeMap<Owner, (Packet, u64)> = BTreeMap::new();
    let mut previous: Option<(Owner, Option<u64>)> = None;
    // One buffer's packets are numbered in one series, whichever CPU opened each of them.
    let mut is_one_series = true;
    let mut count = 0;
    while (is_only_file || shares.len() > 1 || count < TELLING_PACKETS)
        && let Some(packet) = walker.next(&mut Vec::new())
    {
        count += 1;
        let owner = packet.owner();
        let number = packet.head.value(Role::SequenceNumber);
        if let Some((before, earlier)) = previous.filter(|(before, _)| *before != owner) {
            let goes_on = earlier.zip(number).is_some_and(|(earlier, number)| earlier < number);
            is_one_series &= goes_on && (before.class, before.id) == (owner.class, owner.id);
        }
        previous = Some((owner, number));
        let size = packet.size;
        shares.entry(owner).or_insert((packet, 0)).1 += size;
        if shares.len() > STREAMS_IN_A_FILE {
            notes.push(Item::warning(format!(
                "{} holds packets of more than {STREAMS_IN_A_FILE} CPUs or streams, which is the \
                 limit\n  it was read as one stream, so its counts of loss may be wrong",
                file.path.display()
            )));
            return whole;
        }
    }
    if is_one_series { whole } else { shares.into_values().collect() }
}

struct Probe {
    file: Arc<DataFile>,
    first: Option<Packet>,
    damage: Vec<Damage>,
    has_magic: bool,
    /// It begins with lines of text, which real events hardly can: numbers hold control bytes.
    is_text: bool,
}

impl Probe {
    fn new(trace: &Arc<Trace>, file: Arc<DataFile>) -> Self {
        let mut damage = Vec::new();
        let packet = Walker::new(trace.clone(), file.clone(), 0).next(&mut damage);
        let magic = trace.plan.magic();
        let mut has_magic = true;
        let mut is_text = false;
        if packet.is_none() || magic.is_none() {
            // A file that cannot be read is no stray: the walker has reported it as damage.
            if let Ok(block) = file.read(0, 1024) {
                has_magic = magic.is_some_and(|magic| block.data().starts_with(&magic));
                let is_textual = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
                is_text = !has_magic && block.data().iter().all(is_textual);
            }
        }
        Self { file, first: packet, damage, has_magic, is_text }
    }

    /// The path without the numbers that tell CPUs, threads and rotations apart.
    fn stem(&self) -> PathBuf {
        let name = self.file.path.file_name().unwrap_or_default().to_string_lossy();
        self.file.path.with_file_name(name.replace(|c: char| c.is_ascii_digit(), "") + "*")
    }
}
