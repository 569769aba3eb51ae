//! What each format of file does with a table.

use arrow_array::RecordBatch;

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The defaults are for one that holds nothing back.
pub(super) trait Sink: Send {
    fn write(&mut self, batch: RecordBatch) -> Result<(), Failure>;

    fn buffered_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<(), Failure> {
        Ok(())
    }
}
