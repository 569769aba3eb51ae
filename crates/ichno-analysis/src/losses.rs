//! Whether events may be missing from an interval, asked in time order and in constant memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use ichno_reader::Item;
use ichno_reader::internal::{Stream, Window};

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
    pub possible: Window,
    pub likely: Window,
}

impl<'a> Hole<'a> {
    pub fn of(item: &'a Item) -> Option<Self> {
        match item {
            Item::Loss(loss) => Some(Self {
                stream: loss.stream(),
                tid: loss.circumstances().tid,
                possible: (loss.begin_ns(), loss.end_ns()),
                likely: loss.likely_ns(),
            }),
            Item::Damage(damage) => damage.place().map(|(stream, window)| Self {
                stream,
                tid: None,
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
    fn overlaps(&mut self, begin: i64, end: i64) -> bool {
        while let Some(&Reverse((_, reach))) = self.ahead.peek().filter(|window| window.0.0 < end) {
            self.reach = self.reach.max(Some(reach));
            self.ahead.pop();
        }
        self.reach > Some(begin)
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
        match (self.likely.overlaps(begin, end), self.possible.overlaps(begin, end)) {
            _ if end < begin => Doubt::Likely,
            (true, _) => Doubt::Likely,
            (_, true) => Doubt::Possible,
            _ => Doubt::None,
        }
    }
}

/// The holes in the streams that matter. A thread can move to any CPU, and so to any of LTTng's.
pub struct Losses {
    /// By rank.
    matters: Vec<bool>,
    all: Windows,
    shared: Windows,
    by_tid: HashMap<u32, Windows>,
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
        }
    }

    pub fn note(&mut self, item: &Item) {
        match Hole::of(item) {
            Some(hole) if self.matters[hole.stream.rank] => {
                self.all.add(&hole);
                hole.tid
                    .map_or(&mut self.shared, |tid| self.by_tid.entry(tid).or_default())
                    .add(&hole);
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
    pub fn doubt(&mut self, tid: Option<u32>, begin: i64, end: i64) -> Doubt {
        let Some(tid) = tid.filter(|_| !self.by_tid.is_empty()) else {
            return self.all.doubt(begin, end);
        };
        let own = self.by_tid.get_mut(&tid).map_or(Doubt::None, |own| own.doubt(begin, end));
        own.max(self.shared.doubt(begin, end))
    }
}
