//! Events as Arrow tables, one for each event name. `docs/tables.md` gives the columns and types.

mod column;
mod rows;
mod schema;

use arrow_array::RecordBatch;
use ichno_stream::{Batch, Item, Reader, map_batches};
use rows::Rows;
pub use schema::Table;
pub(crate) use schema::{Names, time_type};

use crate::error::Error;

/// Arrow's consumers pay several microseconds for a batch, however short.
const BATCH_EVENTS: usize = 16 << 10;
/// The bytes of this many events stay in a core's nearest cache.
const RUN_EVENTS: usize = 512;

/// Whose constant columns a core keeps. Arrays are compared with their types, so tables can share.
const REMEMBERED_TABLES: usize = 16;

/// The rows and notes of one stretch of the trace.
#[derive(Debug, Default)]
pub struct Part {
    /// Each with the index of its table.
    pub batches: Vec<(usize, RecordBatch)>,
    pub notes: Vec<Item>,
}

/// Fills all of `tables` in one pass, and hands the parts to `deliver` in time order.
pub fn read<E: From<Error> + Send>(
    reader: &Reader,
    tables: &[Table],
    mut deliver: impl FnMut(Part) -> Result<(), E> + Send,
) -> Result<(), E> {
    let mut by_class = vec![None; reader.catalog().classes().count()];
    for (index, table) in tables.iter().enumerate() {
        for class in table.classes.iter() {
            by_class[class.number] = Some((index, class));
        }
    }
    let reader = reader.clone().narrowed(|n| by_class[n].is_some()).in_batches_of(BATCH_EVENTS);
    let part = |batch: Batch, constants: &mut [Vec<_>]| {
        let mut all: Vec<Option<Box<Rows<'_>>>> = tables.iter().map(|_| None).collect();
        let mut sorted = vec![Vec::new(); tables.len()];
        let mut filled = Vec::new();
        let mut events = batch.events();
        // One table after another, since the processor then foresees each event's steps.
        while events.len() > 0 {
            for (chunk, entry) in events.by_ref().take(RUN_EVENTS) {
                let (table, plan) = by_class[chunk.class_number(entry)].expect("it was selected");
                filled.extend(sorted[table].is_empty().then_some(table));
                sorted[table].push((plan, chunk, entry));
            }
            for table in filled.drain(..) {
                let expected = sorted[table].len() * (events.len() / RUN_EVENTS + 2);
                let rows =
                    all[table].get_or_insert_with(|| Box::new(Rows::new(&tables[table], expected)));
                rows.extend(&sorted[table]);
                sorted[table].clear();
            }
        }
        drop(events);
        let all = all.into_iter().enumerate().filter_map(|(n, rows)| Some((n, rows?)));
        let batches = all
            .map(|(n, rows)| Ok((n, rows.finish(&mut constants[n % REMEMBERED_TABLES])?)))
            .collect::<Result<_, Error>>()?;
        Ok(Part { batches, notes: batch.notes.into_iter().map(|(_, note)| note).collect() })
    };
    map_batches(
        &reader,
        || {
            let part = &part;
            let mut constants = vec![Vec::new(); REMEMBERED_TABLES];
            move |batch, result: &mut Option<Result<Part, Error>>| {
                *result = Some(part(batch, &mut constants))
            }
        },
        |result| result.take().map_or(Ok(()), |part| deliver(part?)),
    )
}
