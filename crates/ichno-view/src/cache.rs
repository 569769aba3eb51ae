//! Results that are kept for the next question, and work that outlasts a question.

use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use ichno_reader::Error;
use ichno_reader::internal::Watch;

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
        let (watch, shared) = (job.watch.clone(), job.shared.clone());
        let started = thread::Builder::new().stack_size(8 << 20).spawn(move || {
            let result = work(watch);
            let _guard = shared.1.lock();
            shared.0.get_or_init(|| result);
            shared.2.notify_all();
        });
        started.map(|_| job).map_err(|error| Error::new(format!("cannot start a thread: {error}")))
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
