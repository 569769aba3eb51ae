//! Results that are kept for the next question, and work that outlasts a question.

use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use ichno_stream::Watch;

use crate::error::Error;

/// After this long, a question is answered with progress.
const PATIENCE: Duration = Duration::from_millis(80);
pub const UNPOISONED: &str = "nothing panics under the lock";

/// Forgets what was used longest ago.
pub struct Cache<K, T> {
    capacity: usize,
    entries: Mutex<Vec<(K, Arc<T>)>>,
}

impl<K: Clone + PartialEq, T> Cache<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    pub fn get(&self, key: &K, make: impl FnOnce() -> Result<T, Error>) -> Result<Arc<T>, Error> {
        let mut entries = self.entries.lock().expect(UNPOISONED);
        let entry = match entries.iter().position(|entry| entry.0 == *key) {
            Some(position) => entries.remove(position),
            None => (key.clone(), Arc::new(make()?)),
        };
        entries.truncate(self.capacity - 1);
        entries.insert(0, entry);
        Ok(entries[0].1.clone())
    }
}

impl<T> Cache<usize, T> {
    /// `make` gets neighbours together, since seeking can cost more than reading. Keys are in order.
    pub fn get_all(
        &self,
        keys: &[usize],
        make: impl Fn(Range<usize>) -> Result<Vec<T>, Error>,
    ) -> Result<Vec<Arc<T>>, Error> {
        let mut entries = self.entries.lock().expect(UNPOISONED);
        let missing: Vec<_> = keys
            .iter()
            .copied()
            .filter(|key| entries.iter().all(|entry| entry.0 != *key))
            .collect();
        // The sort is stable, and leaves the oldest of the others last.
        entries.sort_by_key(|entry| !keys.contains(&entry.0));
        entries.truncate(self.capacity.max(keys.len()) - missing.len());
        for run in missing.chunk_by(|a, b| a + 1 == *b) {
            let made = make(run[0]..run[0] + run.len())?;
            entries.splice(..0, run.iter().copied().zip(made.into_iter().map(Arc::new)));
        }
        let find = |key| entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone());
        keys.iter().map(|&key| find(key).ok_or(Error::Changed)).collect()
    }
}

pub type Work<T> = Box<dyn FnOnce(Arc<Watch>) -> Result<T, Error> + Send>;

/// Work on a thread of its own. Dropping it ends the work.
pub struct Job<T> {
    watch: Arc<Watch>,
    shared: Arc<Outcome<T>>,
}

type Outcome<T> = (OnceLock<Result<T, Error>>, Mutex<()>, Condvar);

impl<T: Send + Sync + 'static> Job<T> {
    pub fn start(work: Work<T>) -> Result<Self, Error> {
        let job = Self { watch: Arc::default(), shared: Arc::default() };
        let watch = job.watch.clone();
        let shared = job.shared.clone();
        let started = thread::Builder::new().stack_size(8 << 20).spawn(move || {
            // Drawing and the browser come first. On Linux, this is for the thread and those that it starts.
            let _ = rustix::process::nice(10);
            let result = work(watch);
            let _guard = shared.1.lock();
            shared.0.get_or_init(|| result);
            shared.2.notify_all();
        });
        started.map(|_| job).map_err(|cause| Error::NoThread(cause.into()))
    }
}

impl<T> Job<T> {
    /// The result, if it comes soon.
    pub fn wait(&self) -> Result<Option<&T>, Error> {
        let (result, lock, done) = &*self.shared;
        let guard = lock.lock().expect(UNPOISONED);
        drop(done.wait_timeout_while(guard, PATIENCE, |()| result.get().is_none()));
        result.get().map(|result| result.as_ref().map_err(Error::clone)).transpose()
    }

    pub fn is_done(&self) -> bool {
        self.shared.0.get().is_some()
    }

    pub fn bytes(&self) -> u64 {
        self.watch.bytes()
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

pub struct Jobs<K, T>(Cache<K, Job<T>>);

impl<K: Clone + PartialEq, T: Send + Sync + 'static> Jobs<K, T> {
    pub fn new(capacity: usize) -> Self {
        Self(Cache::new(capacity))
    }

    pub fn get(
        &self,
        key: &K,
        prepare: impl FnOnce() -> Result<Work<T>, Error>,
    ) -> Result<Arc<Job<T>>, Error> {
        self.0.get(key, || Job::start(prepare()?))
    }
}
