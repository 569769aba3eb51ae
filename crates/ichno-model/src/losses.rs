//! Whether events may be missing from an interval, and whose events they can be.

use foldhash::HashMap;
use ichno_stream::{Item, Window};
use serde::{Deserialize, Serialize};

use crate::meaning::Process;

/// With more windows than this, the older half become one. That changes no answer about an
/// interval that ends after them.
const WINDOWS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    /// It overlaps a window in which events may have been lost.
    Possible,
    /// It overlaps the part of such a window in which that is likely.
    Likely,
    /// Its two events may be those of different threads, which the trace does not tell apart.
    UnknownThread,
}

impl Doubt {
    #[inline]
    pub fn sets_aside(self) -> bool {
        self >= Self::Likely
    }
}

/// A kind of question. A loss matters to it only in a stream that can hold its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Calls,
    Syscalls,
    Pairs,
    Scheduling,
    /// The classes that the observer asked for.
    Own,
}

impl Topic {
    pub(crate) const ALL: [Self; 5] =
        [Self::Calls, Self::Syscalls, Self::Pairs, Self::Scheduling, Self::Own];
}

/// Where a loss or damage leaves events missing.
#[derive(Clone, Copy, Debug)]
pub struct LossWindow {
    /// The stream's rank.
    pub stream: usize,
    /// The only thread that it can affect, where the tracer tells.
    pub tid: Option<u32>,
    /// The only process that it can affect, where the tracer tells.
    pub pid: Option<u32>,
    pub possible: Window,
    pub likely: Window,
}

impl LossWindow {
    pub fn of(item: &Item) -> Option<Self> {
        match item {
            Item::Loss(loss) => Some(Self {
                stream: loss.stream().rank,
                tid: loss.circumstances().tid,
                pid: loss.circumstances().pid,
                possible: (loss.begin_ns(), loss.end_ns()),
                likely: loss.likely_ns(),
            }),
            Item::Damage(damage) => damage.place().map(|place| Self {
                stream: place.stream,
                tid: place.tid,
                pid: place.pid,
                possible: place.window,
                likely: place.window,
            }),
            _ => None,
        }
    }
}

/// Windows whose beginnings and ends both rise: one that lies within another is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Staircase(Vec<(i64, i64)>);

impl Staircase {
    fn add(&mut self, (begin, end): Window, is_bounded: bool) {
        let begin = begin.unwrap_or(i64::MIN);
        let end = end.unwrap_or(i64::MAX).max(begin.saturating_add(1));
        let after = self.0.partition_point(|window| window.0 <= begin);
        if after > 0 && self.0[after - 1].1 >= end {
            return;
        }
        let first = self.0.partition_point(|window| window.0 < begin);
        let covered = self.0[first..].partition_point(|window| window.1 <= end);
        self.0.splice(first..first + covered, [(begin, end)]);
        if is_bounded && self.0.len() > WINDOWS {
            let merged = (self.0[0].0, self.0[WINDOWS / 2].1);
            self.0.splice(..=WINDOWS / 2, [merged]);
        }
    }

    #[inline]
    fn overlaps(&self, begin: i64, end: i64) -> bool {
        // Nearly always, the last window ended before the interval began.
        if self.0.last().is_none_or(|last| last.1 <= begin) {
            return false;
        }
        let begun = self.0.partition_point(|window| window.0 < end);
        begun > 0 && self.0[begun - 1].1 > begin
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Windows {
    possible: Staircase,
    likely: Staircase,
}

impl Windows {
    #[inline]
    fn doubt(&self, begin: i64, end: i64) -> Doubt {
        if self.likely.overlaps(begin, end) {
            Doubt::Likely
        } else if self.possible.overlaps(begin, end) {
            Doubt::Possible
        } else {
            Doubt::None
        }
    }
}

/// Whose events some windows concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Scope {
    /// Every window of the run.
    Anyone,
    /// Those that concern every thread. A thread can move to any CPU, and so to any CPU's stream.
    Everyone,
    Thread(u32),
    /// Those that concern every thread of this process, or of one process.
    Process(u32),
    AnyProcess,
    /// Those that concern one thread of this process.
    ThreadOf(u32),
}

/// What is known of a stream before any loss.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct StreamFacts {
    pub run: u32,
    /// Where LTTng gave a process buffers of its own.
    pub pid: Option<u32>,
    /// By topic.
    pub matters: [bool; Topic::ALL.len()],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Losses {
    streams: Vec<StreamFacts>,
    by_stream: Vec<Windows>,
    /// By topic: those of all runs, and then by run and scope.
    of_all_runs: [Windows; Topic::ALL.len()],
    by_scope: [HashMap<(u32, Scope), Windows>; Topic::ALL.len()],
    /// A file was ruined, and nobody knows whose events it held, or from when.
    has_ruin: bool,
    /// Old windows are merged, since nobody will ask about the past.
    is_bounded: bool,
}

impl Losses {
    pub(crate) fn new(streams: Vec<StreamFacts>, is_bounded: bool) -> Self {
        Self {
            by_stream: vec![Windows::default(); streams.len()],
            streams,
            of_all_runs: Default::default(),
            by_scope: Default::default(),
            has_ruin: false,
            is_bounded,
        }
    }

    /// For the next round of a growing trace, whose first streams are the same.
    pub(crate) fn continue_with(&mut self, streams: Vec<StreamFacts>) {
        self.by_stream.resize(streams.len(), Windows::default());
        self.streams = streams;
    }

    pub(crate) fn note(&mut self, item: &Item) {
        match LossWindow::of(item) {
            Some(window) => self.add(&window),
            None => self.has_ruin |= matches!(item, Item::Damage(_)),
        }
    }

    fn add(&mut self, window: &LossWindow) {
        let is_bounded = self.is_bounded;
        let add = |windows: &mut Windows| {
            windows.possible.add(window.possible, is_bounded);
            windows.likely.add(window.likely, is_bounded);
        };
        add(&mut self.by_stream[window.stream]);
        let StreamFacts { run, pid, matters } = self.streams[window.stream];
        let scopes = match (window.tid, window.pid.or(pid)) {
            (Some(tid), pid) => [Some(Scope::Thread(tid)), pid.map(Scope::ThreadOf)],
            (None, Some(pid)) => [Some(Scope::Process(pid)), Some(Scope::AnyProcess)],
            (None, None) => [Some(Scope::Everyone), None],
        };
        for topic in (0..matters.len()).filter(|&topic| matters[topic]) {
            add(&mut self.of_all_runs[topic]);
            for scope in scopes.into_iter().flatten().chain([Scope::Anyone]) {
                add(self.by_scope[topic].entry((run, scope)).or_default());
            }
        }
    }

    #[inline]
    fn at_least(&self, begin: i64, end: i64) -> Doubt {
        if end < begin {
            Doubt::Likely
        } else if self.has_ruin {
            Doubt::Possible
        } else {
            Doubt::None
        }
    }

    fn of_scope(&self, topic: Topic, run: u32, scope: Scope, begin: i64, end: i64) -> Doubt {
        let windows = self.by_scope[topic as usize].get(&(run, scope));
        windows.map_or(Doubt::None, |windows| windows.doubt(begin, end))
    }

    /// About the events of any thread of any run.
    #[inline]
    pub fn of_anyone(&self, topic: Topic, begin: i64, end: i64) -> Doubt {
        self.of_all_runs[topic as usize].doubt(begin, end).max(self.at_least(begin, end))
    }

    /// About the events of one thread or, without a `tid`, of any in the run.
    #[inline]
    pub fn of_thread(
        &self,
        topic: Topic,
        run: u32,
        (tid, pid): (Option<u32>, Option<u32>),
        begin: i64,
        end: i64,
    ) -> Doubt {
        let least = self.at_least(begin, end);
        if self.of_all_runs[topic as usize].doubt(begin, end) == Doubt::None {
            return least;
        }
        let doubt = |scope| self.of_scope(topic, run, scope, begin, end).max(least);
        let Some(tid) = tid else { return doubt(Scope::Anyone) };
        let of_process = doubt(pid.map_or(Scope::AnyProcess, Scope::Process));
        doubt(Scope::Thread(tid)).max(of_process).max(doubt(Scope::Everyone))
    }

    /// About the events of any thread of a process.
    pub fn of_process(&self, topic: Topic, process: Process, begin: i64, end: i64) -> Doubt {
        let Some(pid) = process.pid else {
            return self.of_thread(topic, process.run, (None, None), begin, end);
        };
        let scopes = [Scope::ThreadOf(pid), Scope::Process(pid), Scope::Everyone];
        let doubts = scopes.map(|scope| self.of_scope(topic, process.run, scope, begin, end));
        doubts.into_iter().fold(self.at_least(begin, end), Doubt::max)
    }

    /// For a call that may have run on any thread of its process in between.
    pub(crate) fn of_migration(&self, run: u32, pid: u32, begin: i64, end: i64) -> Doubt {
        self.of_scope(Topic::Calls, run, Scope::ThreadOf(pid), begin, end).min(Doubt::Possible)
    }

    #[inline]
    pub(crate) fn of_stream(&self, stream: u32, begin: i64, end: i64) -> Doubt {
        self.by_stream[stream as usize].doubt(begin, end).max(self.at_least(begin, end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_staircase_answers_as_the_list_of_its_windows_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut staircase = Staircase::default();
        let mut all = Vec::new();
        for _ in 0..300 {
            let begin = random.i64(0..10_000);
            all.push((begin, begin + random.i64(1..40)));
            staircase.add((Some(begin), Some(all[all.len() - 1].1)), false);
            for _ in 0..50 {
                let begin = random.i64(0..10_000);
                let end = begin + random.i64(0..30);
                let expected = all.iter().any(|window| window.0 < end && window.1 > begin);
                assert_eq!(staircase.overlaps(begin, end), expected);
            }
        }
    }

    #[test]
    fn a_loss_concerns_only_its_own_thread_run_and_topic() {
        let matters = Topic::ALL.map(|topic| topic == Topic::Calls);
        let mut losses = Losses::new(vec![StreamFacts { run: 0, pid: None, matters }], true);
        let window = (Some(10), Some(20));
        let tid = Some(7);
        let pid = Some(5);
        losses.add(&LossWindow { stream: 0, tid, pid, possible: window, likely: window });
        assert_eq!(losses.of_thread(Topic::Calls, 0, (tid, pid), 0, 15), Doubt::Likely);
        assert_eq!(losses.of_thread(Topic::Calls, 0, (None, None), 0, 15), Doubt::Likely);
        assert_eq!(losses.of_thread(Topic::Calls, 0, (Some(8), pid), 0, 15), Doubt::None);
        assert_eq!(losses.of_thread(Topic::Calls, 1, (tid, pid), 0, 15), Doubt::None);
        assert_eq!(losses.of_thread(Topic::Syscalls, 0, (tid, pid), 0, 15), Doubt::None);
        assert_eq!(losses.of_migration(0, 5, 0, 15), Doubt::Possible);
    }
}
