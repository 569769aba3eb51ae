//! Opening, selecting and iterating.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::vec;

use wildmatch::WildMatch;

use crate::cast::Cast;
use crate::catalog::Catalog;
use crate::fields::Filter;
use crate::lane::{Lane, Piece, Rest};
use crate::merge::{BATCH_EVENTS, Batch, BatchItems, Merger};
use crate::scan::Entry;
use crate::slice::Slice;
use crate::source::{Detail, Source};
use crate::stream::Stream;
use crate::watch::Watch;
use crate::{Error, Item, Warning};

/// The streams share this many bytes of blocks, within the bounds for one block.
const ALL_BLOCKS: u64 = 16 << 20;
const BLOCK: (u64, u64) = (1 << 10, 64 << 10);

/// Open traces and a selection of their events. Cloning is cheap, and each iteration starts anew.
#[derive(Clone, Debug)]
pub struct Reader {
    catalog: Arc<Catalog>,
    pub(crate) shift_ns: i128,
    pub(crate) range: (i64, i64),
    /// For each stream, the times at which all streams of its trace are active.
    intersection: Option<Arc<[(i64, i64)]>>,
    wanted: Option<Arc<[bool]>>,
    filter: Option<Arc<dyn Filter>>,
    warnings: Vec<Warning>,
    detail: Detail,
    watch: Arc<Watch>,
    starts: Arc<[Vec<u64>]>,
    batch_events: usize,
    /// The event before the first, where this reader continues another.
    pub(crate) previous: Option<Entry>,
}

pub fn catalog(reader: &Reader) -> &Catalog {
    &reader.catalog
}

impl Reader {
    /// Opens every trace in and under `folders`. This reads metadata and one packet header a file.
    ///
    /// # Errors
    /// If a folder cannot be read or holds no trace, or if no trace has usable metadata. Where
    /// only some metadata is unusable, that arrives as [`Item::Damage`].
    pub fn open<P: AsRef<Path>>(folders: impl IntoIterator<Item = P>) -> Result<Self, Error> {
        let roots: Vec<_> = folders.into_iter().map(|folder| folder.as_ref().to_owned()).collect();
        Self::open_cast(&roots, &[])
    }

    #[doc(hidden)]
    pub fn open_cast(folders: &[PathBuf], casts: &[Cast]) -> Result<Self, Error> {
        Catalog::open(folders, casts).map(Self::with)
    }

    pub(crate) fn with(catalog: Catalog) -> Self {
        Self {
            catalog: Arc::new(catalog),
            shift_ns: 0,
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
            let (glob, mut found) = (glob.as_ref(), false);
            let pattern = WildMatch::new(glob);
            for (wanted, _) in wanted.iter_mut().zip(&names).filter(|(_, n)| pattern.matches(n)) {
                (*wanted, found) = (true, true);
            }
            if !found && glob.contains(['*', '?']) {
                self.warnings.push(Warning::new(format!("no event matches `{glob}`")));
            } else if !found {
                return Err(Error(format!("no event is named `{glob}`{}", nearest(glob, &names))));
            }
        }
        self.wanted = Some(wanted.into());
        Ok(self)
    }

    /// Narrows the selected times, which the caller knows to have a clock.
    #[doc(hidden)]
    pub fn within(self, (begin, end): (i64, i64)) -> Self {
        Self { range: (self.range.0.max(begin), self.range.1.min(end)), ..self }
    }

    /// Whether events of the class with this number are selected.
    #[doc(hidden)]
    pub fn wants(&self, class: usize) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted[class])
    }

    /// Narrows the selection to the classes whose numbers `keep` accepts.
    #[doc(hidden)]
    pub fn narrowed(self, keep: impl Fn(usize) -> bool) -> Self {
        let classes = 0..self.catalog.classes().count();
        Self { wanted: Some(classes.map(|n| self.wants(n) && keep(n)).collect()), ..self }
    }

    #[doc(hidden)]
    pub fn filtered(self, filter: Arc<dyn Filter>) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// All events of the selected times, for a caller that applies the filter by itself.
    #[doc(hidden)]
    pub fn unselected(&self) -> (Self, Option<Arc<dyn Filter>>) {
        (Self { wanted: None, filter: None, ..self.clone() }, self.filter.clone())
    }

    #[doc(hidden)]
    pub fn detailed(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    #[doc(hidden)]
    pub fn watched(self, watch: Arc<Watch>) -> Self {
        Self { watch, ..self }
    }

    /// For work whose cost is for each batch, and not only for each event.
    #[doc(hidden)]
    pub fn in_batches_of(self, batch_events: usize) -> Self {
        Self { batch_events, ..self }
    }

    /// Selects one of the [`slices`](crate::slice::slices) of a reader like this one.
    #[doc(hidden)]
    pub fn sliced(self, slice: Slice) -> Self {
        Self { range: slice.range, starts: slice.starts.into(), ..self }
    }

    /// Adds `offset_ns` to every time. Call it before anything that selects by time.
    #[doc(hidden)]
    pub fn shifted(self, offset_ns: i128) -> Self {
        Self { shift_ns: offset_ns, ..self }
    }

    #[doc(hidden)]
    pub fn shift_ns(&self) -> i128 {
        self.shift_ns
    }

    /// Selects, in each trace, the times at which all of its streams are active.
    #[doc(hidden)]
    pub fn intersected(mut self) -> Result<Self, Error> {
        self.require_clocks()?;
        let mut ranges = std::collections::HashMap::new();
        let key = |stream: &Stream| Arc::as_ptr(&stream.trace);
        for stream in &self.catalog.streams {
            let Some((begin, end)) = self.extent(stream) else { continue };
            let range = ranges.entry(key(stream)).or_insert((begin, end));
            *range = (range.0.max(begin), range.1.min(end));
            if range.0 > range.1 {
                let path = stream.trace.path.display();
                return Err(Error(format!("the streams of {path} are never all active at once")));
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

    pub(crate) fn merger(&self) -> Merger {
        let block_bytes =
            (ALL_BLOCKS / self.catalog.streams.len().max(1) as u64).clamp(BLOCK.0, BLOCK.1);
        let lanes = self.sources(block_bytes).map(|source| Lane::new(Rest::new(source)));
        let mut merger = Merger::new(lanes, self.opening_notes());
        (merger.previous, merger.batch_events) = (self.previous, self.batch_events);
        merger
    }

    fn opening_notes(&self) -> Vec<Item> {
        let warnings = self.warnings.iter().cloned().map(Item::Warning);
        self.catalog.notes.iter().cloned().chain(warnings).collect()
    }

    pub(crate) fn sources(&self, block_bytes: u64) -> vec::IntoIter<Arc<Source>> {
        let source = |stream: &Arc<Stream>| {
            let mut source = Source::new(stream.clone(), self.shift_ns, block_bytes);
            let active =
                self.intersection.as_ref().map_or(self.range, |ranges| ranges[stream.rank]);
            (source.begin, source.end) = (self.range.0.max(active.0), self.range.1.min(active.1));
            (source.wanted, source.filter) = (self.wanted.clone(), self.filter.clone());
            (source.detail, source.watch) = (self.detail, self.watch.clone());
            source.starts = self.starts.get(stream.rank).cloned().unwrap_or_default();
            Arc::new(source)
        };
        self.catalog.streams.iter().map(source).collect::<Vec<_>>().into_iter()
    }

    /// The times that the packets and events of `stream` cover, whatever is selected.
    pub(crate) fn extent(&self, stream: &Arc<Stream>) -> Option<(i64, i64)> {
        let mut source = Source::new(stream.clone(), self.shift_ns, BLOCK.1);
        let mut first = Lane::new(Rest::new(Arc::new(source.clone())));
        while first.extent.is_none() && first.next().is_some() {}
        let mut extent = first.extent?;
        // Selecting nothing skips to the last packets.
        source.begin = i64::MAX;
        let mut lanes = vec![Lane::new(Rest::new(Arc::new(source)))];
        while let Some(mut lane) = lanes.pop() {
            while let Some(piece) = lane.next() {
                if let Piece::Fork(_, fork) = piece {
                    lanes.push(*fork);
                }
            }
            extent.1 = lane.extent.map_or(extent.1, |(_, end)| end.max(extent.1));
        }
        Some(extent)
    }

    pub(crate) fn require_clocks(&self) -> Result<(), Error> {
        match self.catalog.streams.iter().find(|s| s.trace.scale(s.class, 0).is_none()) {
            Some(stream) => Err(Error(format!(
                "cannot select by time: {} has no clock",
                stream.path().display()
            ))),
            None => Ok(()),
        }
    }
}

/// A second line that offers the names most like `wrong`.
pub fn nearest(wrong: &str, names: &[&str]) -> String {
    let likeness = |name: &str| match name.contains(wrong) {
        true => 1.0,
        false => strsim::normalized_damerau_levenshtein(wrong, name),
    };
    let mut scored: Vec<_> = names.iter().map(|name| (likeness(name), *name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    let best: Vec<_> =
        scored.iter().take(3).map(|(_, name)| format!("`{}`", name.escape_debug())).collect();
    if best.is_empty() {
        String::new()
    } else {
        format!("\n  the nearest names are {}", best.join(", "))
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

    #[doc(hidden)]
    pub fn batches(&self) -> impl Iterator<Item = Batch> + use<> {
        let mut merger = self.merger();
        std::iter::from_fn(move || merger.next_batch())
    }

    fn merger(&self) -> Merger {
        Merger::new(self.rest.clone().map(Lane::new), self.notes.clone())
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
