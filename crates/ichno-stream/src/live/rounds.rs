//! Holds the packets of growing traces, and makes a reader of each new stretch of time.
//!
//! Traces and streams keep their numbers from round to round. A stream is known by its ids, so it goes on
//! across files and chunks, and a packet that comes twice is taken once.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ichno_ctf::model::{ClockScale, TraceClass};

use crate::cast::Cast;
use crate::catalog::Catalog;
use crate::chunk::Entry;
use crate::chunks::class_count;
use crate::error::Error;
use crate::file::DataFile;
use crate::item::Item;
use crate::load;
use crate::packet::{Order, Packet};
use crate::reader::Reader;
use crate::source::SpecialFields;
use crate::stage::Stage;
use crate::stream::{Stream, StreamFile};
use crate::trace::{Correction, Producer, Trace};
use crate::walk::Walker;

/// So many packets of one stream wait for their round at most. The rest are looked at later.
const WAITING: usize = 1 << 12;

struct Held {
    file: Arc<DataFile>,
    /// They include any damage before it.
    offsets: Range<u64>,
    order: Order,
    begin: i64,
    end: i64,
}

pub(super) struct LiveStream {
    trace: usize,
    class_id: u64,
    id: u64,
    cpu: Option<u64>,
    scale: ClockScale,
    /// It has no bytes, and gives the stream its name in a round without packets.
    name: Arc<DataFile>,
    /// The last one stays, for finding the losses before the next.
    packets: VecDeque<Held>,
    /// How many of those earlier rounds have begun, and up to which time.
    begun: usize,
    given_until: i64,
    /// No later packet has an event up to this time.
    pub known_until: i64,
    /// Until then, other streams' later events wait for this one's next packet.
    pub awaited_until: Option<Instant>,
}

impl LiveStream {
    fn is_full(&self) -> bool {
        self.packets.len() - self.begun >= WAITING
    }

    pub fn time(&self, cycles: u64) -> Option<i64> {
        self.scale.to_ns(cycles)
    }

    /// The time that its last packet covers.
    pub fn last_span_ns(&self) -> u64 {
        self.packets.back().map_or(0, |last| last.end.saturating_sub(last.begin).max(0) as u64)
    }
}

/// The trace, the stream class's id, and the stream's id or else its file.
type StreamKey = (usize, u64, Result<u64, PathBuf>);

#[derive(Default)]
pub struct Rounds {
    casts: Vec<Cast>,
    /// Each with the path of its metadata.
    classes: Vec<(TraceClass, PathBuf)>,
    metadata_bytes: Vec<usize>,
    /// For [`take`](Self::take): by folder, the last metadata and its trace.
    texts: HashMap<PathBuf, (String, usize)>,
    pub(super) traces: Vec<Arc<Trace>>,
    special: Vec<Arc<SpecialFields>>,
    pub(super) streams: Vec<LiveStream>,
    ranks: HashMap<StreamKey, usize>,
    pub(super) notes: Vec<Item>,
    previous: Arc<Mutex<Option<Entry>>>,
    /// The time that the rounds have reached.
    pub(super) until: Option<i64>,
}

impl Rounds {
    pub(super) fn new(casts: Vec<Cast>) -> Self {
        Self { casts, ..Self::default() }
    }

    /// A reader of packets that a recorder has just made, which goes on from the last one. `files` have whole
    /// packets of the trace in `folder`.
    pub fn take(
        &mut self,
        folder: &Path,
        metadata: &str,
        files: &BTreeMap<PathBuf, Vec<u8>>,
    ) -> Result<Reader, Error> {
        let trace = match self.texts.get(folder) {
            Some((text, trace)) if text == metadata => *trace,
            _ => {
                let trace = self.describe(&folder.join("metadata"), metadata.as_bytes())?;
                self.texts.insert(folder.to_owned(), (metadata.to_owned(), trace));
                trace
            }
        };
        for (path, bytes) in files {
            let file = Arc::new(DataFile::in_memory(path.clone(), bytes.clone()));
            let mut walker = Walker::new(self.traces[trace].clone(), file, 1 << 16);
            while let Some(packet) = walker.next(&mut Vec::new()) {
                let rank = self.stream_of(&packet)?;
                self.hold(rank, packet.offset, &packet);
            }
        }
        Ok(self.next(i64::MAX))
    }

    /// Takes the metadata of a trace, or of a chunk of one. Returns the trace's number.
    pub(super) fn describe(&mut self, path: &Path, bytes: &[u8]) -> Result<usize, Error> {
        let parsed = ichno_ctf::read::parse(bytes)
            .map_err(|cause| Error::Metadata { path: path.to_owned(), cause: Box::new(cause) });
        let class = parsed?.class;
        let is_same = |(known, known_path): &(TraceClass, PathBuf)| {
            let has_own_id = class.identity.uid.is_some() && Producer::of(&class).follows_lttng();
            known.identity == class.identity && (has_own_id || known_path == path)
        };
        let number = self.classes.iter().position(is_same).unwrap_or(self.classes.len());
        match self.classes.get_mut(number) {
            None => self.classes.push((class, path.to_owned())),
            // An archived chunk may have older metadata, with fewer classes or fewer labels in them.
            Some((known, _)) if class_count(&class) < class_count(known) => return Ok(number),
            Some((known, known_path))
                if class_count(&class) == class_count(known)
                    && known_path != path
                    && bytes.len() <= self.metadata_bytes[number] =>
            {
                return Ok(number);
            }
            Some(known) => *known = (class, path.to_owned()),
        }
        self.metadata_bytes.resize(self.classes.len(), 0);
        self.metadata_bytes[number] = bytes.len();
        let mut classes = self.classes.clone();
        for cast in &self.casts {
            if let Err(error) = cast.apply(classes.iter_mut().map(|(class, _)| class)) {
                self.notes.push(Item::warning(format!("so far, {error}")));
            }
        }
        self.traces = load::traces(classes, None, &mut self.notes)?;
        self.special =
            self.traces.iter().map(|trace| Arc::new(SpecialFields::new(trace))).collect();
        Ok(number)
    }

    /// The rank of the packet's stream, which may be new.
    pub(super) fn stream_of(&mut self, packet: &Packet) -> Result<usize, Error> {
        let Packet { trace, file, .. } = packet;
        let (class, id) = packet.counters().stream;
        let class_id = trace.class().streams[class].id;
        let key = (
            trace.number,
            class_id,
            id.filter(|_| packet.begin.is_some()).ok_or_else(|| file.path.clone()),
        );
        if let Some(&rank) = self.ranks.get(&key) {
            return Ok(rank);
        } else if packet.is_endless() {
            return Err(Error::NoPackets(file.path.clone()));
        }
        let scale = trace
            .scale(class, Correction::default())
            .ok_or_else(|| Error::NoClock(file.path.clone()))?;
        self.ranks.insert(key, self.streams.len());
        self.streams.push(LiveStream {
            trace: trace.number,
            class_id,
            id: id.unwrap_or(self.streams.len() as u64),
            cpu: packet.context_number("cpu_id"),
            scale,
            name: DataFile::in_memory(file.path.clone(), Vec::new()).into(),
            packets: VecDeque::new(),
            begun: 0,
            given_until: i64::MIN,
            known_until: i64::MIN,
            awaited_until: None,
        });
        Ok(self.streams.len() - 1)
    }

    pub(super) fn has_room(&self, rank: usize) -> bool {
        !self.streams[rank].is_full()
    }

    /// `start` is where the packet before it in its file ends. Returns whether it is new.
    pub(super) fn hold(&mut self, rank: usize, start: u64, packet: &Packet) -> bool {
        let stream = &mut self.streams[rank];
        let order = packet.order();
        let is_after = |last: &Held| {
            last.order < order || (last.file.is_same_as(&packet.file) && last.offsets.end <= start)
        };
        if !stream.packets.back().is_none_or(is_after) {
            return false;
        }
        let [begin, end] = [packet.begin, packet.end]
            .map(|cycles| cycles.and_then(|cycles| stream.time(cycles)).unwrap_or(i64::MIN));
        stream.known_until = stream.known_until.max(end);
        stream.packets.push_back(Held {
            file: packet.file.clone(),
            offsets: start..packet.offset + packet.size,
            order,
            begin,
            end,
        });
        true
    }

    /// The latest time up to which a round can go, for the sake of the streams that are awaited.
    pub(super) fn bound(&self) -> i64 {
        let now = Instant::now();
        let awaited = self
            .streams
            .iter()
            .filter(|stream| stream.is_full() || stream.awaited_until > Some(now));
        awaited.map(|stream| stream.known_until).min().unwrap_or(i64::MAX)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.streams.iter().any(LiveStream::is_full)
    }

    /// The latest time that any stream has reached.
    pub(super) fn known_until(&self) -> i64 {
        self.streams.iter().map(|stream| stream.known_until).max().unwrap_or(i64::MIN)
    }

    /// Whether a round up to `until` would give anything.
    pub(super) fn has_news(&self, until: i64) -> bool {
        let has_news = |stream: &LiveStream| {
            let is_under_way = stream
                .packets
                .range(..stream.begun)
                .next_back()
                .is_some_and(|last| last.end > stream.given_until);
            (is_under_way && until > stream.given_until)
                || stream.packets.get(stream.begun).is_some_and(|next| next.begin <= until)
        };
        !self.notes.is_empty() || self.streams.iter().any(has_news)
    }

    /// The events up to `until` that no earlier round has given.
    pub(super) fn next(&mut self, until: i64) -> Reader {
        let stages = self.advance(until);
        let mut reader = self.reader(|rank| Some(stages[rank]));
        reader.previous = Some(self.previous.clone());
        self.forget_before(until);
        reader
    }

    /// All the events that are still held, up to `until`.
    pub(super) fn history(&mut self, until: i64) -> Reader {
        self.advance(until);
        let mut reader = self.reader(|_| None).within((i64::MIN, until));
        reader.previous = Some(Arc::default());
        reader
    }

    /// By rank.
    fn advance(&mut self, until: i64) -> Vec<Stage> {
        let mut stages = Vec::new();
        let mut is_late = false;
        for stream in &mut self.streams {
            let last = stream.packets.range(..stream.begun).next_back();
            // What this stream has begun is finished before anything later of it.
            let until = if last.is_some_and(|last| last.end > stream.given_until) {
                until.max(stream.given_until)
            } else {
                until
            };
            stages.push(Stage {
                scale: stream.scale,
                given: last.map(|last| (last.order, stream.given_until)),
                until,
            });
            let count = stream
                .packets
                .range(stream.begun..)
                .take_while(|packet| packet.begin <= until)
                .count();
            let is_foreign = self.traces[stream.trace].producer != Producer::Ichno;
            is_late |=
                is_foreign && count > 0 && Some(stream.packets[stream.begun].end) < self.until;
            stream.begun += count;
            stream.given_until = until.max(if count == 0 { stream.given_until } else { i64::MIN });
        }
        if is_late {
            self.notes.push(Item::warning(
                "some events were written after later ones of other streams had been read, and come out of order\n  \
                 LTTng writes an idle CPU's events late; give its channel a --switch-timer",
            ));
        }
        self.until = self.until.max(Some(until.min(self.known_until())));
        stages
    }

    /// Drops the packets that have been given and end by `time`.
    pub(super) fn forget_before(&mut self, time: i64) {
        for stream in &mut self.streams {
            while stream.begun > 1 && stream.packets[1].end <= time.min(stream.given_until) {
                stream.packets.pop_front();
                stream.begun -= 1;
            }
        }
    }

    fn reader(&mut self, stage: impl Fn(usize) -> Option<Stage>) -> Reader {
        let streams = self.streams.iter().enumerate().map(|(rank, stream)| {
            let trace = self.traces[stream.trace].clone();
            let class = trace
                .class()
                .streams
                .iter()
                .position(|class| class.id == stream.class_id)
                .unwrap_or(0);
            let stage = stage(rank);
            let last = stream.packets.range(..stream.begun).next_back();
            let is_idle = stage.zip(last).is_some_and(|(stage, last)| {
                stage.given.is_some_and(|(order, time)| last.order <= order && last.end <= time)
            });
            let mut files =
                if is_idle { Vec::new() } else { files(stream.packets.range(..stream.begun)) };
            if files.is_empty() {
                files.push(StreamFile {
                    file: stream.name.clone(),
                    order: (None, None),
                    precedence: 0,
                    owner: None,
                    bytes: 0,
                });
            }
            Arc::new(Stream { rank, trace, class, id: stream.id, cpu: stream.cpu, files, stage })
        });
        Reader::with(Catalog {
            traces: self.traces.clone(),
            streams: streams.collect(),
            special: self.special.clone(),
            notes: std::mem::take(&mut self.notes),
        })
    }
}

/// One for each run of packets that follow one another in a file.
fn files<'a>(packets: impl Iterator<Item = &'a Held>) -> Vec<StreamFile> {
    let packets: Vec<_> = packets.collect();
    let runs = packets.chunk_by(|one, next| {
        one.file.is_same_as(&next.file) && one.offsets.end == next.offsets.start
    });
    let file = |(precedence, run): (usize, &[&Held])| {
        let offsets = run[0].offsets.start..run[run.len() - 1].offsets.end;
        StreamFile {
            bytes: offsets.end - offsets.start,
            file: run[0].file.part(offsets).into(),
            order: run[0].order,
            precedence,
            owner: None,
        }
    };
    runs.enumerate().map(file).collect()
}
