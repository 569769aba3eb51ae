//! Everything that is known of the open traces before any event is read.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ctf::model::EventRecordClass;

use crate::discover::{discover, sort_key};
use crate::error::Error;
use crate::grouping::group;
use crate::item::Item;
use crate::load::{Loaded, OpenOptions, load};
use crate::names::nearest;
use crate::note::Warning;
use crate::recording::is_unfinished;
use crate::source::SpecialFields;
use crate::stream::Stream;
use crate::trace::Trace;

#[derive(Debug)]
pub struct Catalog {
    pub traces: Vec<Arc<Trace>>,
    /// By rank.
    pub streams: Vec<Arc<Stream>>,
    /// By trace.
    pub(crate) special: Vec<Arc<SpecialFields>>,
    /// Damage and warnings from opening.
    pub(crate) notes: Vec<Item>,
}

impl Catalog {
    /// The size of all streams together.
    pub fn bytes(&self) -> u64 {
        self.streams.iter().map(|stream| stream.bytes()).sum()
    }

    pub(crate) fn open(roots: &[PathBuf], options: &OpenOptions) -> Result<Self, Error> {
        let mut notes = Vec::new();
        let folders = discover(roots, &mut notes)?;
        Ok(Self::new(load(folders, options, &mut notes)?, notes))
    }

    fn new(loaded: Vec<Loaded>, mut notes: Vec<Item>) -> Self {
        let mut traces = Vec::new();
        let mut streams = Vec::new();
        for (trace, files) in loaded {
            for file in &files {
                file.may_lose_tail.store(is_unfinished(trace.class()), Relaxed);
            }
            streams.extend(group(&trace, files, &mut notes));
            traces.push(trace);
        }
        // Babeltrace's order for events of equal time.
        streams.sort_by_cached_key(|stream| {
            let class = stream.trace.class();
            let host = class.environment_text("hostname").map(str::to_owned);
            (class.identity.uid.clone(), host, stream.class_id(), stream.id)
        });
        let ranked = streams.into_iter().enumerate();
        let streams: Vec<_> =
            ranked.map(|(rank, stream)| Arc::new(Stream { rank, ..stream })).collect();
        notes.extend(unrelated_clocks(&streams).map(Item::Warning));
        let special = traces.iter().map(|trace| Arc::new(SpecialFields::new(trace))).collect();
        Self { traces, streams, special, notes }
    }

    pub fn host_count(&self) -> usize {
        self.traces.iter().map(|trace| trace.host + 1).max().unwrap_or(0)
    }

    /// The numbers of the traces in and under the path `name`, or else of the host `name`.
    pub fn traces_named(&self, name: &str) -> Result<Vec<usize>, Error> {
        let numbers = |is_named: &dyn Fn(&Trace) -> bool| -> Vec<usize> {
            self.traces.iter().filter(|trace| is_named(trace)).map(|trace| trace.number).collect()
        };
        let mut found = Vec::new();
        if let Ok(folder) = std::path::absolute(name) {
            found = numbers(&|trace| Path::new(&sort_key(&trace.path)).starts_with(&folder));
        }
        if found.is_empty() {
            found = numbers(&|trace| trace.host_name() == Some(name));
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let paths = self.traces.iter().filter_map(|trace| trace.path.to_str());
        let names: Vec<_> = paths.chain(self.traces.iter().filter_map(|t| t.host_name())).collect();
        Err(Error::UnknownTrace { name: name.to_owned(), nearest: nearest(name, &names) })
    }

    /// Whether every stream's times count from the Unix epoch.
    pub fn has_epoch(&self) -> bool {
        let mut clocks = self.streams.iter().map(|stream| stream.trace.class().clock(stream.class));
        clocks.all(|clock| clock.is_some_and(|clock| clock.unix_epoch))
    }

    /// The event classes of all traces, in the order that [`Trace::first_class`] counts.
    pub fn classes(&self) -> impl Iterator<Item = (&Arc<Trace>, &EventRecordClass)> {
        self.traces.iter().flat_map(|trace| trace.class().events.iter().map(move |e| (trace, e)))
    }
}

fn unrelated_clocks(streams: &[Arc<Stream>]) -> Option<Warning> {
    let origin = |stream: &Stream| match stream.trace.class().clock(stream.class) {
        Some(clock) if clock.unix_epoch => "counts from the Unix epoch",
        Some(_) => "counts from an unknown origin",
        None => "has no clock",
    };
    let first = streams.first()?;
    let other = streams.iter().find(|stream| origin(stream) != origin(first))?;
    let [first, other] = [first, other].map(|s| format!("{} {}", s.path().display(), origin(s)));
    Some(Warning::new(format!(
        "{first}, but {other}\n  the order between their events may be wrong"
    )))
}
