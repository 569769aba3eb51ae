//! Opening, selecting and iterating.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::vec;

use ichno_ctf::model::ClockScale;
use wildmatch::WildMatch;

use crate::batch::{Batch, BatchItems};
use crate::catalog::Catalog;
use crate::chunk::Entry;
use crate::cursor::{Cursor, Piece, Rest};
use crate::error::Error;
use crate::fields::{Filter, Place};
use crate::item::Item;
use crate::load::OpenOptions;
use crate::merge::{BATCH_EVENTS, Merger};
use crate::names::nearest;
use crate::note::Warning;
use crate::source::{Detail, Source};
use crate::stream::Stream;
use crate::synchronization::Synchronization;
use crate::trace::{Correction, Trace};
use crate::watch::Watch;

/// The streams share this many bytes of blocks, within the bounds for one block.
const ALL_BLOCKS: u64 = 16 << 20;
const BLOCK: (u64, u64) = (1 << 10, 64 << 10);

/// Open traces and a selection of their events. Cloning is cheap, and each iteration starts anew.
#[derive(Clone, Debug)]
pub struct Reader {
    catalog: Arc<Catalog>,
    /// By trace.
    corrections: Vec<Correction>,
    /// The clocks were set to agree, so that times of two hosts can be compared.
    sync: Option<Arc<Synchronization>>,
    resyncs: bool,
    mapping: Option<Arc<(PathBuf, String)>>,
    pub(crate) range: (i64, i64),
    /// For each stream, the times at which all streams of its trace are active.
    intersection: Option<Arc<[(i64, i64)]>>,
    wanted: Option<Arc<[bool]>>,
    filter: Option<Arc<dyn Filter>>,
    warnings: Vec<Warning>,
    detail: Detail,
    watch: Arc<Watch>,
    pub(crate) starts: Arc<[Vec<u64>]>,
    batch_events: usize,
    /// Of a growing trace: the last event that the readers of its earlier rounds have given.
    pub(crate) previous: Option<Arc<Mutex<Option<Entry>>>>,
}

impl Reader {
    /// Opens every trace in and under `folders`. This reads metadata and packet headers: one a file for LTTng and
    /// ichno, and up to all of them for other tracers.
    ///
    /// # Errors
    /// If a folder cannot be read or holds no trace, or if no trace has usable metadata. Where
    /// only some metadata is unusable, that arrives as [`Item::Damage`].
    pub fn open<P: AsRef<Path>>(folders: impl IntoIterator<Item = P>) -> Result<Self, Error> {
        let roots: Vec<_> = folders.into_iter().map(|folder| folder.as_ref().to_owned()).collect();
        Self::open_with(&roots, &OpenOptions::default())
    }

    pub fn open_with(folders: &[PathBuf], options: &OpenOptions) -> Result<Self, Error> {
        Catalog::open(folders, options).map(Self::with)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether it is one round of a trace that may still get more event classes.
    pub fn is_growing(&self) -> bool {
        self.previous.is_some()
    }

    /// Of the selected classes.
    pub fn field_names(&self) -> Vec<&str> {
        let selected = self.catalog.classes().enumerate().filter(|(number, _)| self.wants(*number));
        selected.flat_map(|(_, (trace, class))| Place::names(trace, class)).collect()
    }

    pub(crate) fn with(catalog: Catalog) -> Self {
        Self {
            corrections: vec![Correction::default(); catalog.traces.len()],
            sync: None,
            resyncs: false,
            mapping: None,
            catalog: Arc::new(catalog),
            range: (i64::MIN, i64::MAX),
            intersection: None,
            wanted: None,
            filter: None,
            warnings: Vec::new(),
            detail: Detail::Events,
            watch: Arc::default(),
            starts: Arc::default(),
            batch_events: BATCH_EVENTS,
            previous: None,
        }
    }

    /// Selects events at or after `time_ns`. Reading then seeks there, skipping whole packets.
    ///
    /// # Errors
    /// If a stream has no clock.
    pub fn begin(mut self, time_ns: i64) -> Result<Self, Error> {
        self.require_clocks()?;
        self.range.0 = time_ns;
        Ok(self)
    }

    /// Selects events at or before `time_ns`.
    ///
    /// # Errors
    /// If a stream has no clock.
    pub fn end(mut self, time_ns: i64) -> Result<Self, Error> {
        self.require_clocks()?;
        self.range.1 = time_ns;
        Ok(self)
    }

    /// Selects events whose name matches one of `globs`, in which `*` is any text and `?` any
    /// character. Losses stay, since nobody knows which events they held.
    ///
    /// # Errors
    /// If a name without wildcards is not in the metadata; the message has the nearest names.
    pub fn named<S: AsRef<str>>(
        mut self,
        globs: impl IntoIterator<Item = S>,
    ) -> Result<Self, Error> {
        let names: Vec<_> = self.catalog.classes().map(|(_, class)| class.name()).collect();
        let mut wanted = vec![false; names.len()];
        for glob in globs {
            let glob = glob.as_ref();
            let mut found = false;
            let pattern = WildMatch::new(glob);
            for (wanted, _) in wanted.iter_mut().zip(&names).filter(|(_, n)| pattern.matches(n)) {
                *wanted = true;
                found = true;
            }
            if !found && self.is_growing() {
                self.warnings.push(Warning::new(format!("no event matches `{glob}` so far")));
            } else if !found && glob.contains(['*', '?']) {
                self.warnings.push(Warning::new(format!("no event matches `{glob}`")));
            } else if !found {
                return Err(Error::UnknownEvent {
                    name: glob.to_owned(),
                    nearest: nearest(glob, &names),
                });
            }
        }
        self.wanted = Some(wanted.into());
        Ok(self)
    }

    /// Narrows the selected times, which the caller knows to have a clock.
    pub fn within(self, (begin, end): (i64, i64)) -> Self {
        Self { range: (self.range.0.max(begin), self.range.1.min(end)), ..self }
    }

    /// Whether events of the class with this number are selected.
    pub fn wants(&self, class: usize) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted[class])
    }

    /// Narrows the selection to the classes whose numbers `keep` accepts.
    pub fn narrowed(self, keep: impl Fn(usize) -> bool) -> Self {
        let classes = 0..self.catalog.classes().count();
        Self { wanted: Some(classes.map(|n| self.wants(n) && keep(n)).collect()), ..self }
    }

    pub fn filtered(self, filter: Arc<dyn Filter>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// All events of the selected times, for a caller that applies the filter by itself.
    pub fn unselected(&self) -> (Self, Option<Arc<dyn Filter>>) {
        (Self { wanted: None, filter: None, ..self.clone() }, self.filter.clone())
    }

    pub fn detailed(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub fn watched(self, watch: Arc<Watch>) -> Self {
        Self { watch, ..self }
    }

    /// What cancels the reading of `other` then cancels this one too.
    pub fn watched_with(self, other: &Self) -> Self {
        self.watched(other.watch.clone())
    }

    /// For work whose cost is for each batch, and not only for each event.
    pub fn in_batches_of(self, batch_events: usize) -> Self {
        Self { batch_events, ..self }
    }

    /// Looks for the events after bytes that were lost or added.
    pub fn resyncing(self, resyncs: bool) -> Self {
        Self { resyncs, ..self }
    }

    /// Reads the user's file that says what the events mean. Only the model understands its text.
    pub fn with_mapping(self, path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|cause| Error::unreadable(path, cause))?;
        Ok(Self { mapping: Some((path.to_owned(), text).into()), ..self })
    }

    pub fn mapping(&self) -> Option<&(PathBuf, String)> {
        self.mapping.as_deref()
    }

    /// Adds `offset_ns` to every time. Call it before anything that selects by time.
    pub fn shifted(mut self, offset_ns: i128) -> Self {
        for correction in &mut self.corrections {
            correction.offset_ns += offset_ns;
        }
        self
    }

    /// The same, for the traces under the path `name` or from the host `name`.
    pub fn with_trace_offset(mut self, name: &str, offset_ns: i128) -> Result<Self, Error> {
        for trace in self.catalog.traces_named(name)? {
            self.corrections[trace].offset_ns += offset_ns;
        }
        Ok(self)
    }

    /// Applies what was estimated from this reader's times. Call it once, after any offsets.
    pub fn synchronized(mut self, sync: Synchronization) -> Self {
        for (correction, trace) in self.corrections.iter_mut().zip(&self.catalog.traces) {
            if let Some(host) = sync.of_host(trace.host) {
                correction.offset_ns += i128::from(host.offset_ns);
                correction.drift = host.drift;
            }
        }
        Self { sync: Some(Arc::new(sync)), ..self }
    }

    pub fn synchronization(&self) -> Option<&Synchronization> {
        self.sync.as_deref()
    }

    pub fn correction(&self, trace: &Trace) -> Correction {
        self.corrections[trace.number]
    }

    /// The clock of `stream`, as this reader corrects it.
    pub fn scale(&self, stream: &Stream) -> Option<ClockScale> {
        stream.trace.scale(stream.class, self.correction(&stream.trace))
    }

    /// Adds a remark to the first items.
    pub fn with_warning(mut self, message: String) -> Self {
        self.warnings.push(Warning::new(message));
        self
    }

    /// The selected times; both ends are included.
    pub fn range(&self) -> (i64, i64) {
        self.range
    }

    /// Every event of the traces, whatever was selected.
    pub fn whole(&self) -> Self {
        let (reader, _) = self.unselected();
        Self { range: (i64::MIN, i64::MAX), intersection: None, starts: Arc::default(), ..reader }
    }

    /// Selects, in each trace, the times at which all of its streams are active.
    pub fn intersected(mut self) -> Result<Self, Error> {
        self.require_clocks()?;
        let mut ranges = std::collections::HashMap::new();
        let key = |stream: &Stream| Arc::as_ptr(&stream.trace);
        for stream in &self.catalog.streams {
            let Some((begin, end)) = self.extent(stream) else { continue };
            let range = ranges.entry(key(stream)).or_insert((begin, end));
            *range = (range.0.max(begin), range.1.min(end));
            if range.0 > range.1 {
                return Err(Error::NoIntersection(stream.trace.path.clone()));
            }
        }
        let range = |stream: &Arc<Stream>| ranges.get(&key(stream)).copied().unwrap_or(self.range);
        self.intersection = Some(self.catalog.streams.iter().map(range).collect());
        Ok(self)
    }

    /// The selected items of all streams, by time. Events of equal time go by stream.
    pub fn items(&self) -> Items {
        Items::new(self.merger())
    }

    /// Splits the selection into parts that can be read independently, on any thread. Together
    /// they hold each item once. Each is about `bytes` of one stream, in whole packets; a stream
    /// whose packets do not give the clock's full value stays in one part.
    pub fn partitions(&self, bytes: u64) -> impl Iterator<Item = Partition> + Send + use<> {
        let notes = self.opening_notes();
        let opening = (!notes.is_empty()).then_some(Partition { rest: None, notes });
        let parts = self.sources(BLOCK.1).flat_map(move |source| {
            let mut rest = Rest::new(source);
            std::iter::from_fn(move || rest.split(bytes))
        });
        opening
            .into_iter()
            .chain(parts.map(|rest| Partition { rest: Some(rest), notes: Vec::new() }))
    }

    /// The selected events of one stream, from the selection's beginning to the stream's end.
    pub fn read_on(&self, stream: &Arc<Stream>) -> impl Iterator<Item = Batch> + use<> {
        let mut source = self.source(stream, BLOCK.1);
        source.end = i64::MAX;
        source.watch = Arc::default();
        Partition { rest: Some(Rest::new(Arc::new(source))), notes: Vec::new() }.batches()
    }

    pub(crate) fn merger(&self) -> Merger {
        let block_bytes =
            (ALL_BLOCKS / self.catalog.streams.len().max(1) as u64).clamp(BLOCK.0, BLOCK.1);
        let cursors = self.sources(block_bytes).map(|source| Cursor::new(Rest::new(source)));
        let mut merger = Merger::new(cursors, self.opening_notes());
        merger.previous = self.previous.as_ref().and_then(|previous| *previous.lock().ok()?);
        merger.batch_events = self.batch_events;
        merger
    }

    fn opening_notes(&self) -> Vec<Item> {
        let warnings = self.warnings.iter().cloned().map(Item::Warning);
        self.catalog.notes.iter().cloned().chain(warnings).collect()
    }

    pub(crate) fn sources(&self, block_bytes: u64) -> vec::IntoIter<Arc<Source>> {
        let source = |stream| Arc::new(self.source(stream, block_bytes));
        self.catalog.streams.iter().map(source).collect::<Vec<_>>().into_iter()
    }

    fn source(&self, stream: &Arc<Stream>, block_bytes: u64) -> Source {
        let active = self.intersection.as_ref().map_or(self.range, |ranges| ranges[stream.rank]);
        Source {
            begin: self.range.0.max(active.0),
            end: self.range.1.min(active.1),
            wanted: self.wanted.clone(),
            filter: self.filter.clone(),
            detail: self.detail,
            watch: self.watch.clone(),
            starts: self.starts.get(stream.rank).cloned().unwrap_or_default(),
            ..self.whole_source(stream, block_bytes)
        }
    }

    fn whole_source(&self, stream: &Arc<Stream>, block_bytes: u64) -> Source {
        let special = self.catalog.special[stream.trace.number].clone();
        let correction = self.correction(&stream.trace);
        let source = Source::new(stream.clone(), special, correction, block_bytes);
        Source { resyncs: self.resyncs, ..source }
    }

    /// The times that the packets and events of `stream` cover, whatever is selected.
    pub fn extent(&self, stream: &Arc<Stream>) -> Option<(i64, i64)> {
        let mut source = self.whole_source(stream, BLOCK.1);
        let mut first = Cursor::new(Rest::new(Arc::new(source.clone())));
        while first.extent.is_none() && first.next().is_some() {}
        let mut extent = first.extent?;
        // Selecting nothing skips to the last packets.
        source.begin = i64::MAX;
        let mut cursors = vec![Cursor::new(Rest::new(Arc::new(source)))];
        while let Some(mut cursor) = cursors.pop() {
            while let Some(piece) = cursor.next() {
                if let Piece::Fork(_, fork) = piece {
                    cursors.push(*fork);
                }
            }
            extent.1 = cursor.extent.map_or(extent.1, |(_, end)| end.max(extent.1));
        }
        Some(extent)
    }

    pub(crate) fn require_clocks(&self) -> Result<(), Error> {
        match self.catalog.streams.iter().find(|stream| self.scale(stream).is_none()) {
            Some(stream) => Err(Error::NoClock(stream.path().to_owned())),
            None => Ok(()),
        }
    }
}

/// Part of a selection; see [`Reader::partitions`].
#[derive(Clone, Debug)]
pub struct Partition {
    pub(crate) rest: Option<Rest>,
    pub(crate) notes: Vec<Item>,
}

impl Partition {
    /// This part's items, by time.
    pub fn items(&self) -> Items {
        Items::new(self.merger())
    }

    pub fn batches(&self) -> impl Iterator<Item = Batch> + use<> {
        let mut merger = self.merger();
        std::iter::from_fn(move || merger.next_batch())
    }

    fn merger(&self) -> Merger {
        Merger::new(self.rest.clone().map(Cursor::new), self.notes.clone())
    }
}

/// An iterator over [`Item`]s, which stay valid after it moves on.
#[derive(Debug)]
pub struct Items {
    merger: Merger,
    batch: BatchItems,
}

impl Items {
    fn new(merger: Merger) -> Self {
        Self { merger, batch: BatchItems::default() }
    }
}

impl Iterator for Items {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        loop {
            match self.batch.next() {
                None => self.batch = self.merger.next_batch()?.into_items(),
                item => return item,
            }
        }
    }
}
