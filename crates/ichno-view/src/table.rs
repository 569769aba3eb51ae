//! The event table: rows by their number among the events that a filter leaves.

use std::cell::Cell;
use std::sync::Arc;

use ichno_ctf::model::Scope;
use ichno_export::{TimeFormat, format_time};
use ichno_model::{Facts, Model, Observer, Seen};
use ichno_stream::{Decoded, Event, Filter, Reader};
use serde_json::{Value, json};

use crate::cache::{Cache, Work};
use crate::detail;
use crate::error::Error;
use crate::index::Index;
use crate::scan::{Part, Pass, Segment, Source};

/// A filter keeps the rows of a segment that has so few, or a page would read a segment for each.
const FEW: usize = 32;
const FEW_BYTES: u32 = 1024;
/// Events with the same time are looked for in at most so many segments.
const TIED_SEGMENTS: usize = 3;

/// What is known of the event that the user points at.
#[derive(Clone, Copy)]
pub struct Click {
    pub thread: Option<u32>,
    pub class: Option<u32>,
    /// The step that is selected, so that each click takes the next of several that look the same.
    pub after: Option<u64>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct TableFilter {
    /// Globs, with commas between.
    pub event: String,
    pub condition: String,
}

impl TableFilter {
    pub fn is_empty(&self) -> bool {
        self.event.trim().is_empty() && self.condition.trim().is_empty()
    }
}

struct Test {
    named: Reader,
    filter: Option<Arc<dyn Filter>>,
}

impl Test {
    fn depth(&self, class: usize) -> Scope {
        let is_read = self.named.wants(class)
            && self.filter.as_ref().is_some_and(|filter| filter.applies(class));
        if is_read { Scope::Payload } else { Scope::PacketContext }
    }

    #[inline]
    fn accepts(&self, event: &Decoded<'_>) -> bool {
        let class = event.class_number();
        self.named.wants(class)
            && self
                .filter
                .as_ref()
                .is_none_or(|filter| filter.applies(class) && filter.test(event) == Some(true))
    }
}

struct Row {
    /// The step's number.
    id: u64,
    /// Where it is drawn.
    time: i64,
    thread: u32,
    class: u32,
    event: Event,
}

/// Whether an event is accepted, and the event if it is worth keeping.
type Taken = (bool, Cell<Option<Event>>);

#[derive(Default)]
struct Collector {
    rows: Vec<Row>,
    count: u64,
    /// By segment: the rows up to its end, and its own if they are all here.
    segments: Vec<(u64, Option<Arc<Vec<Row>>>)>,
    most: usize,
}

impl Observer for Collector {
    type Taken = Taken;
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, Taken>, _: &Facts) {
        let Seen { step, taken: (is_accepted, event), .. } = seen;
        if *is_accepted && step.selected == Some(true) {
            self.count += 1;
            self.rows.extend(event.take().map(|event| Row {
                id: step.number,
                time: step.time,
                thread: step.thread,
                class: step.class,
                event,
            }));
        }
    }
}

impl Pass for Collector {
    fn cut(&mut self, _: Segment, _: &mut Model<'_, Self>) {
        let rows = std::mem::take(&mut self.rows);
        let before = self.segments.last().map_or(0, |last| last.0);
        let is_kept = rows.len() as u64 == self.count - before && rows.len() <= self.most;
        self.segments.push((self.count, is_kept.then(|| rows.into())));
    }
}

/// What a filter leaves of the whole trace.
pub struct Found {
    filter: TableFilter,
    test: Test,
    counts: Vec<u64>,
    kept: Vec<Option<Arc<Vec<Row>>>>,
}

impl Found {
    pub fn prepare(source: &Arc<Source>, filter: &TableFilter) -> Result<Work<Self>, Error> {
        let mut named = source.reader.unselected().0;
        let globs = crate::options::list(&filter.event);
        if !globs.is_empty() {
            named = named.named(globs)?;
        }
        if !filter.condition.trim().is_empty() {
            named = ichno_script::select(named, &filter.condition)?;
        }
        let test = Test { filter: named.unselected().1, named };
        let source = source.clone();
        let filter = filter.clone();
        Ok(Box::new(move |watch| {
            let mut collector = Collector { most: FEW, ..Collector::default() };
            let take = |event: &Decoded<'_>, tally: &mut Vec<u8>| {
                let is_accepted = test.accepts(event);
                let record = event.entry.record;
                let is_kept =
                    is_accepted && tally.len() < FEW && record.end - record.start <= 8 * FEW_BYTES;
                tally.extend(is_kept.then_some(0));
                (is_accepted, Cell::new(is_kept.then(|| Event::new(event.chunk, event.entry))))
            };
            let all = (&source.survey, Part::All);
            source.scan(all, watch, |class| test.depth(class), take, &mut collector);
            let (counts, kept) = collector.segments.into_iter().unzip();
            Ok(Self { filter, test, counts, kept })
        }))
    }
}

pub struct Table(Cache<(TableFilter, usize), Arc<Vec<Row>>>);

impl Default for Table {
    fn default() -> Self {
        Self(Cache::new(4))
    }
}

impl Table {
    pub fn listing<'a>(
        &'a self,
        source: &'a Source,
        index: &'a Index,
        found: Option<&'a Found>,
    ) -> Listing<'a> {
        Listing {
            table: self,
            source,
            index,
            found,
            counts: found.map_or(&index.counts, |found| &found.counts),
        }
    }
}

pub struct Listing<'a> {
    table: &'a Table,
    source: &'a Source,
    index: &'a Index,
    found: Option<&'a Found>,
    counts: &'a [u64],
}

impl Listing<'_> {
    /// The number of its first row, and its rows.
    fn segment(&self, number: usize) -> Result<(u64, Arc<Vec<Row>>), Error> {
        let first =
            number.checked_sub(1).and_then(|before| self.counts.get(before)).copied().unwrap_or(0);
        if number >= self.index.segments.len() {
            return Ok((first, Arc::default()));
        }
        if let Some(rows) = self.found.and_then(|found| found.kept.get(number)?.clone()) {
            return Ok((first, rows));
        }
        let key = (self.found.map(|found| found.filter.clone()).unwrap_or_default(), number);
        let rows = self.table.0.get(&key, || {
            let test = self.found.map(|found| &found.test);
            let mut collector = Collector { most: usize::MAX, ..Collector::default() };
            let take = |event: &Decoded<'_>, _: &mut Vec<u8>| {
                let is_accepted = test.is_none_or(|test| test.accepts(event));
                (is_accepted, Cell::new(is_accepted.then(|| Event::new(event.chunk, event.entry))))
            };
            let depth = |class| test.map_or(Scope::PacketContext, |test| test.depth(class));
            self.source.scan(
                (&self.source.survey, self.index.again(number..number + 1)),
                Arc::default(),
                depth,
                take,
                &mut collector,
            );
            let rows = collector.segments.pop().and_then(|segment| segment.1);
            let rows =
                rows.filter(|rows| Some(&(first + rows.len() as u64)) == self.counts.get(number));
            rows.ok_or(Error::Changed)
        })?;
        Ok((first, Arc::clone(&rows)))
    }

    pub fn rows(&self, first: u64, count: u16, time: &TimeFormat) -> Result<Value, Error> {
        let total = self.counts.last().copied().unwrap_or(0);
        let mut next = first;
        let end = first.saturating_add(count.into()).min(total);
        let mut shown = Vec::new();
        while next < end {
            let (start, rows) =
                self.segment(self.counts.partition_point(|&count| count <= next))?;
            let wanted = &rows[(next - start) as usize..rows.len().min((end - start) as usize)];
            shown.extend(
                wanted.iter().map(|row| describe(row, time, detail::line(&row.event).into())),
            );
            next += wanted.len() as u64;
        }
        Ok(json!({ "total": total, "first": first, "rows": shown }))
    }

    /// The first row from step `id` on or, without one, from `time` on. Among those of exactly that
    /// time, it is the one that fits `click` best.
    pub fn locate(&self, id: Option<u64>, time: i64, click: Click) -> Result<Value, Error> {
        let number = id
            .map_or_else(|| self.index.holding((time, time)).start, |id| self.index.segment_of(id));
        let (first, rows) = self.segment(number)?;
        let at = rows.partition_point(|row| id.map_or(row.time < time, |id| row.id < id));
        let mut best = ((true, true, true), first + at as u64, rows.get(at).map(|row| row.id));
        let tied = self.index.holding((time, time)).take(TIED_SEGMENTS);
        for segment in tied.filter(|_| click.thread.is_some() || click.class.is_some()) {
            let (first, rows) = self.segment(segment)?;
            for (row, number) in rows.iter().zip(first..).filter(|(row, _)| row.time == time) {
                let misfit = (
                    click.thread.is_some_and(|thread| thread != row.thread),
                    click.class.is_some_and(|class| class != row.class),
                    click.after.is_some_and(|after| row.id <= after),
                );
                if misfit < best.0 {
                    best = (misfit, number, Some(row.id));
                }
            }
        }
        Ok(json!({ "row": best.1, "id": best.2 }))
    }

    pub fn detail(&self, id: u64, time: &TimeFormat) -> Result<Value, Error> {
        let (_, rows) = self.segment(self.index.segment_of(id))?;
        let row = rows.binary_search_by_key(&id, |row| row.id).map(|at| &rows[at]);
        let row = row.map_err(|_| Error::NoEvent)?;
        Ok(describe(row, time, detail::tree(&row.event)))
    }
}

fn describe(row: &Row, format: &TimeFormat, fields: Value) -> Value {
    let own = row.event.time_ns().unwrap_or(row.time);
    json!({
        "id": row.id,
        "at": row.time.to_string(),
        "time_ns": own.to_string(),
        "time": format_time(own, format),
        "thread": row.thread,
        "name": row.event.name(),
        "fields": fields,
    })
}
