//! Runs work on every core.
//!
//! Each thread in turn merges one batch, reads ahead for the cursors that it emptied, and works on
//! the batch while its bytes are still in that core's cache. Results are delivered in order.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::batch::Batch;
use crate::reader::Reader;

/// More threads than this only wait for the merge.
const MOST_THREADS: usize = 16;
/// With more streams, reading ahead would double the memory and gain little.
const READ_AHEAD_STREAMS: usize = 64;

pub(crate) fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS)
}

/// Calls `work` on this thread and on one more for each other core, and returns the results.
pub(crate) fn on_all_cores<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        // Where the system allows no more threads, fewer do the work.
        let spawn = |_| thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, &work).ok();
        let others: Vec<_> = (1..thread_count()).filter_map(spawn).collect();
        let own = work();
        let joined = others.into_iter().map(|thread| thread.join());
        joined
            .map(|r| r.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain([own])
            .collect()
    })
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // The panic that poisoned it ends the work by itself.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Queue<T, E> {
    finished: BTreeMap<u64, T>,
    /// Delivered results, whose buffers are used again.
    spare: Vec<T>,
    delivered: u64,
    stopped: bool,
    error: Option<E>,
}

/// Releases the other threads if this one panics.
struct StopOnPanic<'a, T, E>(&'a Mutex<Queue<T, E>>, &'a Condvar);

impl<T, E> Drop for StopOnPanic<'_, T, E> {
    fn drop(&mut self) {
        if thread::panicking() {
            lock(self.0).stopped = true;
            self.1.notify_all();
        }
    }
}

/// Fills a `T` from each batch with a worker that `new_worker` made for the thread, and passes
/// those to `deliver` in order, until it fails. A delivered `T` comes back to be filled again.
pub fn map_batches<T: Default + Send, E: Send, W: FnMut(Batch, &mut T)>(
    reader: &Reader,
    new_worker: impl Fn() -> W + Sync,
    deliver: impl FnMut(&mut T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let read_ahead = reader.catalog().streams.len() <= READ_AHEAD_STREAMS;
    let backlog = 2 * thread_count();
    let merger = Mutex::new((reader.merger(), 0));
    let deliver = Mutex::new(deliver);
    let finished = BTreeMap::new();
    let spare = Vec::new();
    let queue = Mutex::new(Queue { finished, spare, delivered: 0, stopped: false, error: None });
    let progress = Condvar::new();

    on_all_cores(|| {
        let _guard = StopOnPanic(&queue, &progress);
        let mut worker = new_worker();
        let mut result = T::default();
        loop {
            let (batch, number, hungry) = {
                let (merger, count) = &mut *lock(&merger);
                let Some(batch) = merger.next_batch() else { return };
                *count += 1;
                (batch, *count - 1, std::mem::take(&mut merger.hungry))
            };
            for feed in hungry.iter().filter(|_| read_ahead) {
                feed.read_ahead();
            }
            worker(batch, &mut result);

            let mut state = lock(&queue);
            state.finished.insert(number, result);
            // Whoever finds the next result delivers it, so no thread waits for its turn.
            while !state.stopped
                && let next = state.delivered
                && let Some(mut ready) = state.finished.remove(&next)
            {
                drop(state);
                let outcome = lock(&deliver)(&mut ready);
                state = lock(&queue);
                state.delivered += 1;
                state.spare.push(ready);
                if state.finished.len() + 1 >= backlog || outcome.is_err() {
                    progress.notify_all();
                }
                if let Err(error) = outcome {
                    state.stopped = true;
                    state.error = Some(error);
                }
            }
            let is_full =
                |state: &mut Queue<T, E>| !state.stopped && state.finished.len() >= backlog;
            let mut state =
                progress.wait_while(state, is_full).unwrap_or_else(PoisonError::into_inner);
            if state.stopped {
                return;
            }
            result = state.spare.pop().unwrap_or_default();
        }
    });
    if let Some(previous) = &reader.previous {
        *lock(previous) = lock(&merger).0.previous;
    }
    lock(&queue).error.take().map_or(Ok(()), Err)
}
