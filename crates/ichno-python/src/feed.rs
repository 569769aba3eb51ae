//! Reads on other threads, so that Python's are free and can hear Ctrl-C.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ichno_stream::{Batch, BatchItems, Item, Reader, Watch, map_batches};
use pyo3::prelude::*;

const SIGNAL_CHECKS: Duration = Duration::from_millis(20);

/// Dropping it ends the reading.
pub struct Feed<T> {
    receiver: Mutex<Receiver<T>>,
    thread: Option<JoinHandle<()>>,
    watch: Arc<Watch>,
}

impl<T: Send + 'static> Feed<T> {
    pub fn start(
        reader: &Reader,
        work: impl FnOnce(Reader, SyncSender<T>) + Send + 'static,
    ) -> PyResult<Self> {
        let watch = Arc::<Watch>::default();
        let (sender, receiver) = sync_channel(2);
        let reader = reader.clone().watched(watch.clone());
        let thread = thread::Builder::new().stack_size(8 << 20).spawn(|| work(reader, sender))?;
        Ok(Self { receiver: Mutex::new(receiver), thread: Some(thread), watch })
    }

    pub fn next(&mut self, py: Python<'_>) -> PyResult<Option<T>> {
        let receiver = self.receiver.get_mut().expect("it is never locked");
        loop {
            py.check_signals()?;
            let receiver = &mut *receiver;
            match py.detach(move || receiver.recv_timeout(SIGNAL_CHECKS)) {
                Ok(value) => return Ok(Some(value)),
                Err(RecvTimeoutError::Timeout) => {}
                // A panic must not pass for the end of the trace.
                Err(RecvTimeoutError::Disconnected) => match self.thread.take().map(|t| t.join()) {
                    Some(Err(panic)) => std::panic::resume_unwind(panic),
                    _ => return Ok(None),
                },
            }
        }
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

pub struct Items {
    feed: Feed<Batch>,
    batch: BatchItems,
}

impl Items {
    pub fn start(reader: &Reader) -> PyResult<Self> {
        let feed = Feed::start(reader, |reader, sender| {
            let keep = || |batch, kept: &mut Batch| *kept = batch;
            let _ = map_batches(&reader, keep, |batch| {
                sender.send(std::mem::take(batch)).map_err(drop)
            });
        })?;
        Ok(Self { feed, batch: BatchItems::default() })
    }

    #[inline]
    pub fn next(&mut self, py: Python<'_>) -> PyResult<Option<Item>> {
        loop {
            if let Some(item) = self.batch.next() {
                return Ok(Some(item));
            }
            let Some(batch) = self.feed.next(py)? else { return Ok(None) };
            self.batch = batch.into_items();
        }
    }
}
