//! Whether events may be missing from an interval, asked in time order and in constant memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use ichno_reader::Item;
use ichno_reader::internal::{Stream, Window};

use crate::walk::Thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    Possible,
    Likely,
}

/// Where a loss or damage leaves events missing.
#[derive(Clone, Copy, Debug)]
pub struct Hole<'a> {
    pub stream: &'a Stream,
    /// The only thread that it can affect, where the tracer tells.
    pub tid: Option<u32>,
    /// The only process that it can affect, where the tracer tells.
    pub pid: Option<u32>,
    pub possible: Window,
    pub likely: Window,
}

impl<'a> Hole<'a> {
    pub fn of(item: &'a Item) -> Option<Self> {
        match item {
            Item::Loss(loss) => Some(Self {
                stream: loss.stream(),
                tid: loss.circumstances().tid,
                pid: loss.circumstances().pid,
                possible: (loss.begin_ns(), loss.end_ns()),
                likely: loss.likely_ns(),
            }),
            Item::Damage(damage) => damage.place().map(|(stream, window)| Self {
                stream,
                tid: None,
                pid: None,
                possible: window,
                likely: window,
            }),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Horizon {
    /// Windows that begin after the last question.
    ahead: BinaryHeap<Reverse<(i64, i64)>>,
    /// The latest end of the others.
    reach: Option<i64>,
}

impl Horizon {
    fn add(&mut self, (begin, end): Window) {
        let begin = begin.unwrap_or(i64::MIN);
        self.ahead.push(Reverse((begin, end.unwrap_or(i64::MAX).max(begin.saturating_add(1)))));
    }

    #[inline]
    fn reach(&mut self, end: i64) -> Option<i64> {
        while let Some(&Reverse((_, reach))) = self.ahead.peek().filter(|window| window.0.0 < end) {
            self.reach = self.reach.max(Some(reach));
            self.ahead.pop();
        }
        self.reach
    }
}

/// The latest ends of the windows that began before some moment. That is enough to judge any
/// interval that ends at that moment, even after later questions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    likely: Option<i64>,
    possible: Option<i64>,
}

impl Reach {
    #[inline]
    pub fn doubt(self, begin: i64, end: i64) -> Doubt {
        if end < begin || self.likely > Some(begin) {
            Doubt::Likely
        } else if self.possible > Some(begin) {
            Doubt::Possible
        } else {
            Doubt::None
        }
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        Self { likely: self.likely.max(other.likely), possible: self.possible.max(other.possible) }
    }
}

#[derive(Default)]
pub struct Windows {
    possible: Horizon,
    likely: Horizon,
}

impl Windows {
    pub fn add(&mut self, hole: &Hole<'_>) {
        self.possible.add(hole.possible);
        self.likely.add(hole.likely);
    }

    #[inline]
    pub fn doubt(&mut self, begin: i64, end: i64) -> Doubt {
        self.reach(end).doubt(begin, end)
    }

    #[inline]
    fn reach(&mut self, end: i64) -> Reach {
        Reach { likely: self.likely.reach(end), possible: self.possible.reach(end) }
    }
}

#[inline]
fn reach_of(windows: &mut HashMap<u32, Windows>, key: u32, end: i64) -> Reach {
    windows.get_mut(&key).map_or(Reach::default(), |windows| windows.reach(end))
}

/// The holes in the streams that matter. A thread can move to any CPU, and so to any of LTTng's.
pub struct Losses {
    /// By rank.
    matters: Vec<bool>,
    all: Windows,
    shared: Windows,
    by_tid: HashMap<u32, Windows>,
    /// The holes that concern every thread of one process: by that process, and all together.
    by_pid: HashMap<u32, Windows>,
    of_any_pid: Windows,
    /// The holes of `by_tid` again, by the thread's process.
    threads_by_pid: HashMap<u32, Windows>,
}

impl Losses {
    /// For the streams that can hold events of the classes that `is_used` accepts.
    pub fn new(reader: &ichno_reader::Reader, is_used: impl Fn(usize) -> bool) -> Self {
        let catalog = ichno_reader::internal::catalog(reader);
        let used = catalog.classes().enumerate().filter(|(number, _)| is_used(*number));
        let used: foldhash::HashSet<_> =
            used.map(|(_, (trace, class))| (trace.first_class, class.stream)).collect();
        let matters =
            catalog.streams.iter().map(|s| used.contains(&(s.trace.first_class, s.class)));
        Self {
            matters: matters.collect(),
            all: Windows::default(),
            shared: Windows::default(),
            by_tid: HashMap::default(),
            by_pid: HashMap::default(),
            of_any_pid: Windows::default(),
            threads_by_pid: HashMap::default(),
        }
    }

    pub fn note(&mut self, item: &Item) {
        match Hole::of(item) {
            Some(hole) if self.matters[hole.stream.rank] => {
                self.all.add(&hole);
                match (hole.tid, hole.pid) {
                    (Some(tid), pid) => {
                        self.by_tid.entry(tid).or_default().add(&hole);
                        if let Some(pid) = pid {
                            self.threads_by_pid.entry(pid).or_default().add(&hole);
                        }
                    }
                    (None, Some(pid)) => {
                        self.by_pid.entry(pid).or_default().add(&hole);
                        self.of_any_pid.add(&hole);
                    }
                    (None, None) => self.shared.add(&hole),
                }
            }
            // Nobody knows when the events of a ruined file happened.
            None if matches!(item, Item::Damage(_)) => {
                self.all.possible.add((None, None));
                self.shared.possible.add((None, None));
            }
            _ => {}
        }
    }

    /// About the events of one thread, or of any.
    #[inline]
    pub fn doubt(&mut self, thread: Option<&Thread>, begin: i64, end: i64) -> Doubt {
        self.reach(thread, end).doubt(begin, end)
    }

    /// For the intervals of one thread, or of any, that end at `end`.
    #[inline]
    pub fn reach(&mut self, thread: Option<&Thread>, end: i64) -> Reach {
        match thread {
            Some(thread) => self.reach_of_ids(thread.tid(), thread.pid, end),
            None => self.all.reach(end),
        }
    }

    #[inline]
    pub fn reach_of_ids(&mut self, tid: Option<u32>, pid: Option<u32>, end: i64) -> Reach {
        let is_all_shared = self.by_tid.is_empty() && self.by_pid.is_empty();
        let Some(tid) = tid.filter(|_| !is_all_shared) else { return self.all.reach(end) };
        let of_process = match pid {
            Some(pid) => reach_of(&mut self.by_pid, pid, end),
            None => self.of_any_pid.reach(end),
        };
        reach_of(&mut self.by_tid, tid, end).max(of_process).max(self.shared.reach(end))
    }

    /// For a goroutine's call that began on one of these threads and ends on the other. In between
    /// it may have run on any thread of its process, whose losses are therefore possible ones.
    pub fn reach_of_goroutine(&mut self, [first, last]: [&Thread; 2], end: i64) -> Reach {
        let others = last.pid.and_then(|pid| reach_of(&mut self.threads_by_pid, pid, end).possible);
        let own = self.reach(Some(first), end).max(self.reach(Some(last), end));
        own.max(Reach { likely: None, possible: others })
    }
}
