//! Writes a folder of tables: a file for each event name, and one of the losses.

mod csv;
mod losses;
mod parquet;
mod sink;

use std::fs::File;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use ichno_stream::{Item, Reader, summarize};
use sink::Sink;

use crate::error::{Cause, Error, cannot_write};
use crate::table::{self, Names, Table};
use crate::written::{Written, make_folder};

const LOSSES: &str = "losses";
/// What all files together may hold back, to write in large pieces.
const BUFFERED_BYTES: usize = 64 << 20;
/// Each pass over the trace serves so few tables that each can hold back this many rows, or all.
const ROWS_PER_TABLE: u64 = 64 << 10;
const ROWS_PER_PASS: u64 = 2 << 20;
const FILES_PER_PASS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Csv,
}

struct Output {
    sink: Box<dyn Sink>,
    written: Written,
}

impl Output {
    fn create(
        stem: PathBuf,
        format: Format,
        schema: &SchemaRef,
        event: Option<&str>,
    ) -> Result<Self, Error> {
        let path = stem.with_added_extension(if format == Format::Csv { "csv" } else { "parquet" });
        let sink = File::create_new(&path).map_err(Cause::from).and_then(|file| match format {
            Format::Parquet => parquet::create(file, schema),
            Format::Csv => csv::create(file, schema),
        });
        let sink = sink.map_err(cannot_write(&path))?;
        Ok(Self { sink, written: Written { path, event: event.map(str::to_owned), rows: 0 } })
    }

    fn write(&mut self, batch: RecordBatch) -> Result<(), Error> {
        self.written.rows += batch.num_rows() as u64;
        self.sink.write(batch).map_err(cannot_write(&self.written.path))
    }

    fn close(self) -> Result<Written, Error> {
        self.sink.close().map_err(cannot_write(&self.written.path))?;
        Ok(self.written)
    }
}

/// Writes into `folder`, and hands every item that is no event to `note`.
pub fn write(
    reader: &Reader,
    format: Format,
    folder: &Path,
    note: &mut (dyn FnMut(Item) + Send),
) -> Result<Vec<Written>, Error> {
    make_folder(folder)?;
    let schema = losses::schema(reader);
    let mut losses = Some(Output::create(folder.join(LOSSES), format, &schema, None)?);
    let mut names = Names::from([LOSSES]);
    let mut written = Vec::new();
    for tables in passes(reader) {
        let create = |table: &Table| {
            let stem = folder.join(names.unique(&file_stem(&table.name)));
            Output::create(stem, format, &table.schema, Some(&table.name))
        };
        let mut outputs = tables.iter().map(create).collect::<Result<Vec<_>, _>>()?;
        // Every pass meets the same notes.
        outputs.extend(losses.take());
        table::read(reader, &tables, |part| {
            if let Some(losses) = outputs.get_mut(tables.len()).filter(|_| !part.notes.is_empty()) {
                losses.write(losses::batch(&schema, &part.notes))?;
                for item in part.notes {
                    note(item);
                }
            }
            for (table, batch) in part.batches {
                outputs[table].write(batch)?;
            }
            relieve(&mut outputs)
        })?;
        for output in outputs {
            written.push(output.close()?);
        }
    }
    written.sort_by_key(|file| file.event.is_none());
    Ok(written)
}

/// The tables that have rows, in at least one group.
fn passes(reader: &Reader) -> Vec<Vec<Table>> {
    let counts = summarize(reader, drop).by_class;
    let mut passes = vec![Vec::new()];
    let mut room = ROWS_PER_PASS;
    for table in Table::all(reader) {
        let rows: u64 = table.class_numbers().map(|number| counts[number]).sum();
        let share = rows.clamp(ROWS_PER_PASS / FILES_PER_PASS, ROWS_PER_TABLE);
        if rows == 0 {
            continue;
        } else if share > room {
            passes.push(Vec::new());
            room = ROWS_PER_PASS;
        }
        room -= share;
        passes.last_mut().expect("there is one").push(table);
    }
    passes
}

fn relieve(outputs: &mut [Output]) -> Result<(), Error> {
    while outputs.iter().map(|output| output.sink.buffered_bytes()).sum::<usize>() > BUFFERED_BYTES
        && let Some(fullest) = outputs.iter_mut().max_by_key(|output| output.sink.buffered_bytes())
    {
        fullest.sink.flush().map_err(cannot_write(&fullest.written.path))?;
    }
    Ok(())
}

/// A name that stays in its folder, is no option or hidden file, and suits any file system.
fn file_stem(event: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() { c } else { '_' };
    let stem: String = event.chars().map(safe).collect();
    let stem = stem[..stem.floor_char_boundary(200)].trim_start_matches('_');
    if stem.is_empty() { "event" } else { stem }.to_owned()
}
