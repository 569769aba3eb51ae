//! What each format of file does with a table.

use crate::error::Cause;
use arrow_array::RecordBatch;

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
