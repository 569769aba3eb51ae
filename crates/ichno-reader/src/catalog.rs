//! Everything that is known of the open traces before any event is read.

use std::path::PathBuf;
use std::sync::Arc;

use ichno_ctf::model::EventRecordClass;

use crate::cast::Cast;
use crate::stream::{self, Stream};
use crate::trace::{self, Trace};
use crate::{Error, Item, Warning, discover};

#[derive(Debug)]
pub struct Catalog {
    pub traces: Vec<Arc<Trace>>,
    /// By rank.
    pub streams: Vec<Arc<Stream>>,
    /// Damage and warnings from opening.
    pub(crate) notes: Vec<Item>,
}

impl Catalog {
    pub(crate) fn open(roots: &[PathBuf], casts: &[Cast]) -> Result<Self, Error> {
        let mut notes = Vec::new();
        let folders = discover::discover(roots, &mut notes)?;
        Ok(Self::new(trace::load(folders, casts, &mut notes)?, notes))
    }

    pub(crate) fn new(loaded: Vec<trace::Loaded>, mut notes: Vec<Item>) -> Self {
        let (mut traces, mut streams) = (Vec::new(), Vec::new());
        for (trace, files) in loaded {
            streams.extend(stream::group(&trace, files, &mut notes));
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
        Self { traces, streams, notes }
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
