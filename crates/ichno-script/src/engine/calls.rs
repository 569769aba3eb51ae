//! Open calls: what each keeps from its entry for its return.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Host, Moment};
use crate::plan::Term;
use crate::program::{CURE, Program};
use crate::value::Value;

pub(super) type Kept = SmallVec<[Value; 2]>;

/// Calls that gave no sample to a handler with `@entry`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unmatched {
    /// They left by `longjmp` or an exception, had not returned by the end, or lost their return.
    pub without_return: u64,
    pub without_entry: u64,
    /// Hits were lost between their ends, which may so belong to two calls.
    pub across_loss: u64,
    /// Runs of any handler that an error has ended, where errors do not end the script.
    pub suppressed_errors: u64,
}

/// With more covered calls than this, all are given up, so that memory stays bounded.
const COVERED: usize = 1 << 18;

/// The call's number, the process and the frame.
type Key = (u32, u32, u64);
/// The time of the entry, and what was kept from it.
type Open = (i64, Kept);

pub(super) struct Calls {
    numbers: HashMap<(usize, usize, Vec<Term>), u32>,
    /// The latest call in each frame.
    open: HashMap<Key, Open>,
    /// The earlier calls in each frame, the latest last. After a tail call they return in turn.
    /// After `longjmp` they never do, and nothing tells the two apart beforehand.
    covered: HashMap<Key, Vec<Open>>,
    covered_count: usize,
    unmatched: Unmatched,
    /// By handler: the start times that it sets (false) or reads (true).
    watched: Vec<Vec<(usize, bool)>>,
    /// By start time and thread: the open calls, and whether the last hit was a return.
    depths: HashMap<(usize, u32), (u64, bool)>,
}

impl Calls {
    pub fn new(program: &Program) -> Self {
        let mut watched = vec![Vec::new(); program.handlers.len()];
        for (index, start) in program.start_times.iter().enumerate() {
            for &handler in start.entries.iter() {
                watched[handler].push((index, false));
            }
            for &handler in start.returns.iter() {
                watched[handler].push((index, true));
            }
        }
        for list in watched.iter_mut() {
            list.dedup();
        }
        Self {
            numbers: HashMap::default(),
            open: HashMap::default(),
            covered: HashMap::default(),
            covered_count: 0,
            unmatched: Unmatched::default(),
            watched,
            depths: HashMap::default(),
        }
    }

    pub fn number(&mut self, handler: usize, function: usize, kept: Vec<Term>) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry((handler, function, kept)).or_insert(next)
    }

    #[inline]
    pub fn open(&mut self, call: u32, moment: &Moment<'_>, kept: Kept) {
        let key = (call, moment.pid, moment.frame);
        if let Some(earlier) = self.open.insert(key, (moment.time, kept)) {
            self.cover(key, earlier);
        }
    }

    #[inline(never)]
    fn cover(&mut self, key: Key, earlier: Open) {
        if self.covered_count == COVERED {
            self.unmatched.without_return += COVERED as u64;
            self.covered.clear();
            self.covered_count = 0;
        }
        self.covered.entry(key).or_default().push(earlier);
        self.covered_count += 1;
    }

    #[inline(never)]
    fn uncover(&mut self, key: Key) -> Option<Open> {
        let calls = self.covered.get_mut(&key)?;
        let latest = calls.pop();
        if calls.is_empty() {
            self.covered.remove(&key);
        }
        self.covered_count -= 1;
        latest
    }

    #[inline]
    pub fn close(&mut self, call: u32, moment: &Moment<'_>, host: &mut dyn Host) -> Option<Kept> {
        let key = (call, moment.pid, moment.frame);
        match self.open.remove(&key).or_else(|| self.uncover(key)) {
            Some((begin, _)) if host.is_broken(moment.tid, begin, moment.time) => {
                self.unmatched.across_loss += 1
            }
            Some((_, kept)) => return Some(kept),
            None => self.unmatched.without_entry += 1,
        }
        None
    }

    /// Warns once two returns in a row show that calls lay inside one another.
    #[inline(always)]
    pub fn watch(&mut self, program: &Program, handler: usize, tid: u32, host: &mut dyn Host) {
        if !self.watched[handler].is_empty() {
            self.count_depths(program, handler, tid, host);
        }
    }

    fn count_depths(&mut self, program: &Program, handler: usize, tid: u32, host: &mut dyn Host) {
        for position in 0..self.watched[handler].len() {
            let (index, is_return) = self.watched[handler][position];
            let (depth, was_return) = self.depths.entry((index, tid)).or_default();
            let is_nested = is_return && *was_return && *depth > 0;
            *depth = if is_return { depth.saturating_sub(1) } else { *depth + 1 };
            *was_return = is_return;
            if is_nested {
                for all in self.watched.iter_mut() {
                    all.retain(|watch| watch.0 != index);
                }
                return host.warn(&program.start_times[index].span.says(format!(
                    "recursion has overwritten this start time, so the outer calls are timed wrongly or not at all\n {CURE}"
                )));
            }
        }
    }

    pub fn finish(self) -> Unmatched {
        Unmatched {
            without_return: self.unmatched.without_return
                + (self.open.len() + self.covered_count) as u64,
            ..self.unmatched
        }
    }
}
