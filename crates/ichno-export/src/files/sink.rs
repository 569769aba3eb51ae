//! What each format of file does with a table.

use arrow_array::RecordBatch;

use crate::error::Cause;

/// The defaults are for one that holds nothing back.
pub(super) trait Sink: Send {
    fn write(&mut self, batch: RecordBatch) -> Result<(), Cause>;

    fn buffered_bytes(&self) -> usize {
        0
    }

    fn flush(&mut self) -> Result<(), Cause> {
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<(), Cause> {
        Ok(())
    }
}
