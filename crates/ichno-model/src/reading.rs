//! Reads the traces: all cores reduce batches of events, and one takes the results in order.

use std::iter::once_with;
use std::ops::ControlFlow;
use std::sync::Arc;

use ichno_ctf::model::Scope;
use ichno_stream::{Batch, Decoded, Decoders, Filter, Item, Reader, map_batches};

use crate::meaning::Meaning;
use crate::record::{Record, RecordMaker};
use crate::survey::Survey;

/// One element of the merged stream.
pub enum Input<'a, T> {
    Event {
        record: &'a Record,
        /// The names and keys of the batch's records.
        record_bytes: &'a [u8],
        taken: &'a T,
        bytes: &'a [u8],
    },
    Note(Item),
}

struct Records<T> {
    events: Vec<Record>,
    /// By event.
    taken: Vec<T>,
    record_bytes: Vec<u8>,
    bytes: Vec<u8>,
    notes: Vec<(usize, Item)>,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            taken: Vec::new(),
            record_bytes: Vec::new(),
            bytes: Vec::new(),
            notes: Vec::new(),
        }
    }
}

/// What `-e` and `--where` say of the events of one class.
#[derive(Clone, Copy)]
enum Selection {
    Fixed(Option<bool>),
    Filtered,
}

#[derive(Clone, Copy)]
struct Treatment {
    /// The last scope to decode.
    depth: Scope,
    selection: Selection,
}

/// All that the cores read for each event. It has cache lines of its own: beside it on the stack
/// lies the observer, whose every write would take a shared line from them.
#[repr(align(128))]
struct Reducer<'a, Take> {
    meanings: &'a [Meaning],
    /// By class.
    treatments: Vec<Treatment>,
    filter: Option<Arc<dyn Filter>>,
    take: Take,
}

impl<T, Take: Fn(&Decoded<'_>, &mut Vec<u8>) -> T> Reducer<'_, Take> {
    fn fill(&self, records: &mut Records<T>, mut batch: Batch, decoders: &mut Decoders) {
        records.events.clear();
        records.taken.clear();
        records.bytes.clear();
        records.notes = std::mem::take(&mut batch.notes);
        let mut recorder = RecordMaker::new(&mut records.record_bytes);
        decoders.each(
            &batch,
            |class| self.treatments[class].depth,
            |event| {
                let class = event.class_number();
                let selected = match self.treatments[class].selection {
                    Selection::Fixed(selected) => selected,
                    Selection::Filtered => {
                        self.filter.as_ref().and_then(|filter| filter.test(event))
                    }
                };
                records.taken.push((self.take)(event, &mut records.bytes));
                // `push` would build it on the stack first, and stall on the copy.
                records.events.extend(once_with(
                    #[inline(always)]
                    || recorder.record(event, &self.meanings[class], selected),
                ));
            },
        );
    }
}

impl Survey {
    /// Gives `sink` the events of `reader` whose classes it `wants`, whatever else is selected, and
    /// those that tell their threads. `take` may read the scopes up to `depth`, and has bytes that
    /// are empty at each new batch. `reader` is the survey's, or a part of it.
    pub fn read<T: Send>(
        &self,
        reader: &Reader,
        wants: impl Fn(usize) -> bool,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> T + Sync,
        mut sink: impl FnMut(Input<'_, T>) -> ControlFlow<()> + Send,
    ) -> ControlFlow<()> {
        let (all, filter) = reader.unselected();
        let treat = |(class, meaning): (usize, &Meaning)| {
            let selection = match &filter {
                _ if !reader.wants(class) => Selection::Fixed(Some(false)),
                Some(filter) if filter.applies(class) => Selection::Filtered,
                Some(_) => Selection::Fixed(None),
                None => Selection::Fixed(Some(true)),
            };
            let depth = match selection {
                Selection::Filtered => Scope::Payload,
                Selection::Fixed(_) => depth(class).max(meaning.depth()),
            };
            Treatment { depth, selection }
        };
        let treatments = self.meanings.iter().enumerate().map(treat).collect();
        let reducer = &Reducer { meanings: &self.meanings, treatments, filter, take };
        let new_worker = || {
            let mut decoders = Decoders::default();
            move |batch: Batch, records: &mut Records<T>| {
                reducer.fill(records, batch, &mut decoders)
            }
        };
        let wanted = all.narrowed(|class| {
            let meaning = &self.meanings[class];
            wants(class)
                || meaning.shapes_threads()
                || (self.reads_causes && meaning.tells_causes())
        });
        let outcome = map_batches(&wanted, new_worker, |records| {
            let Records { events, taken, record_bytes, bytes, notes } = records;
            let mut done = 0;
            let stops = notes.drain(..).map(|(after, note)| (after, Some(note)));
            for (after, note) in stops.chain([(events.len(), None)]) {
                for (record, taken) in events[done..after].iter().zip(&taken[done..after]) {
                    sink(Input::Event { record, record_bytes, taken, bytes })
                        .continue_value()
                        .ok_or(())?;
                }
                done = after;
                if let Some(note) = note {
                    sink(Input::Note(note)).continue_value().ok_or(())?;
                }
            }
            Ok(())
        });
        outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
