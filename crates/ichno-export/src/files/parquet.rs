//! Parquet, a row group at a time.

use std::fs::File;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::sink::Sink;
use crate::error::Cause;

struct Parquet {
    writer: ArrowWriter<File>,
    /// Held here, since an open row group takes memory for every column however few its rows.
    batches: Vec<RecordBatch>,
    bytes: usize,
}

pub(super) fn create(file: File, schema: &SchemaRef) -> Result<Box<dyn Sink>, Cause> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        // The index of pages would stay in memory until the file is closed.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_column_dictionary_enabled("time".into(), false)
        .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED);
    let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
    Ok(Box::new(Parquet { writer, batches: Vec::new(), bytes: 0 }))
}

impl Sink for Parquet {
    fn write(&mut self, batch: RecordBatch) -> Result<(), Cause> {
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.bytes
    }

    fn flush(&mut self) -> Result<(), Cause> {
        self.bytes = 0;
        for batch in self.batches.drain(..) {
            self.writer.write(&batch)?;
        }
        Ok(self.writer.flush()?)
    }

    fn close(mut self: Box<Self>) -> Result<(), Cause> {
        self.flush()?;
        Ok(self.writer.close().map(drop)?)
    }
}
