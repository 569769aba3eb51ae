//! The recent past of one thread, and of one CPU.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::cause::{Activity, Agent, Amount, Cause, Causes, Sums};
use crate::happening::Source;

/// A thread keeps between half this many segments and this many, and so does a CPU.
pub(super) const KEPT: usize = 1 << 13;
/// The most switches of a CPU in a wait that gets a segment for each. Many threads may share a longer one.
const SHORT_WAIT: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Unknown,
    Running {
        cpu: Option<u32>,
    },
    /// It waits for this CPU, if that is known.
    Runnable {
        cpu: Option<u32>,
    },
    Throttled,
    Blocked,
}

/// It begins where the one before it ends.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub end: i64,
    pub cause: u32,
    /// The CPU that it waited for, whose own past tells the rest.
    pub awaited: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub time: i64,
    pub cause: u32,
    pub period_ns: u32,
}

/// The segments that are no longer kept, for the intervals that began among them.
#[derive(Default)]
pub(super) struct Folded {
    pub sums: Sums,
    /// By the time at which they began: how many intervals did, and the sums at that time.
    pub marks: HashMap<i64, (u32, Vec<(u32, Amount)>)>,
}

pub(super) struct Line {
    pub segments: VecDeque<Segment>,
    pub samples: VecDeque<Sample>,
    /// The first segment begins here, and the last ends at `open_since`.
    pub known_from: i64,
    pub open_since: i64,
    pub phase: Phase,
    /// When the scheduler last changed its state.
    pub phase_since: i64,
    pub syscall: Option<u32>,
    pub hard: Option<Source>,
    pub soft: Option<Source>,
    /// Its latest stack that is no sample, with the time of that event.
    pub event_stack: Option<(i64, u32)>,
    /// Who has begun to wake it, and that one's stack.
    pub waker: Option<(Option<Agent>, Option<u32>)>,
    /// The time at which it last began to wake a thread, and that thread.
    pub woken: Option<(i64, u32)>,
    /// What its next wait for a CPU will be.
    pub next_wait: Option<Phase>,
    /// The trace has shown it in some state.
    pub is_followed: bool,
    /// Its latest priority. The lower, the more urgent.
    pub rank: Option<i32>,
    /// The beginnings of its open intervals that are not folded, in order.
    pub marks: VecDeque<i64>,
    pub folded: Option<Box<Folded>>,
}

impl Default for Line {
    fn default() -> Self {
        Self {
            segments: VecDeque::new(),
            samples: VecDeque::new(),
            known_from: i64::MIN,
            open_since: i64::MIN,
            phase: Phase::Unknown,
            phase_since: i64::MIN,
            syscall: None,
            hard: None,
            soft: None,
            event_stack: None,
            waker: None,
            woken: None,
            next_wait: None,
            is_followed: false,
            rank: None,
            marks: VecDeque::new(),
            folded: None,
        }
    }
}

impl Line {
    /// The segment that is open, as if it ended at `end`.
    #[inline]
    pub fn open(&self, end: i64, causes: &mut Causes) -> Segment {
        let mut awaited = None;
        let cause = match (self.phase, self.hard.or(self.soft)) {
            (Phase::Unknown, _) => Causes::UNKNOWN,
            (Phase::Running { .. }, None) => causes.running(self.syscall),
            (Phase::Running { .. }, Some(source)) => causes.number(Cause {
                by: Some(Agent::Interrupt(source)),
                ..Cause::new(Activity::Interrupted)
            }),
            (Phase::Runnable { cpu }, _) => {
                awaited = cpu;
                Causes::RUNNABLE
            }
            (Phase::Throttled, _) => {
                causes.number(Cause { by: Some(Agent::Quota), ..Cause::new(Activity::Runnable) })
            }
            (Phase::Blocked, _) => {
                let (by, waker_stack) = self.waker.unwrap_or_default();
                let stack = self
                    .event_stack
                    .filter(|(time, _)| *time == self.phase_since)
                    .map(|(_, stack)| stack);
                causes.number(Cause {
                    by,
                    syscall: self.syscall,
                    stack,
                    waker_stack,
                    ..Cause::new(Activity::Blocked)
                })
            }
        };
        Segment { end, cause, awaited }
    }

    #[inline]
    pub fn close(&mut self, time: i64, causes: &mut Causes) {
        if time <= self.open_since {
            return;
        }
        let segment = self.open(time, causes);
        self.push(segment);
    }

    #[inline]
    fn push(&mut self, segment: Segment) {
        self.open_since = segment.end;
        match self.segments.back_mut() {
            Some(last) if (last.cause, last.awaited) == (segment.cause, segment.awaited) => {
                last.end = segment.end
            }
            _ => self.segments.push_back(segment),
        }
    }

    /// Names the holders of the CPU in a short wait at once, since the CPU's past may be dropped first.
    pub fn close_wait(&mut self, thread: u32, cpu: &CpuLine, time: i64, causes: &mut Causes) {
        let latest = cpu.holders.iter().rev().take(SHORT_WAIT + 1);
        let count = latest.take_while(|(until, _)| *until > self.open_since).count();
        if count > SHORT_WAIT {
            return;
        }
        for &(until, holder) in cpu.holders.range(cpu.holders.len() - count..) {
            if until.min(time) > self.open_since {
                self.push(Segment {
                    end: until.min(time),
                    cause: causes.waiting(thread, holder),
                    awaited: None,
                });
            }
        }
    }

    /// The index of the first segment that ends after `time`, which is usually among the last few.
    #[inline]
    pub fn first_after(&self, time: i64) -> usize {
        let recent = self.segments.iter().rev().take(32).position(|segment| segment.end <= time);
        recent.map_or_else(
            || self.segments.partition_point(|segment| segment.end <= time),
            |later| self.segments.len() - later,
        )
    }

    /// Events are missing since the scheduler's last change, so nothing since then is known.
    pub fn forget_phase(&mut self) {
        let since = self.phase_since.max(self.known_from);
        let kept = self.segments.partition_point(|segment| segment.end < since);
        self.segments.truncate(kept + 1);
        if let Some(last) = self.segments.get_mut(kept) {
            last.end = since;
        }
        self.samples.truncate(self.samples.partition_point(|sample| sample.time < since));
        self.open_since = self.open_since.min(since);
        self.phase = Phase::Unknown;
    }

    #[inline]
    pub fn release(&mut self, begin: i64) {
        if self.marks.pop_back_if(|last| *last == begin).is_some() {
            return;
        }
        if let Ok(index) = self.marks.binary_search(&begin) {
            self.marks.remove(index);
        } else if let Some(folded) = &mut self.folded
            && let Some((count, _)) = folded.marks.get_mut(&begin)
        {
            *count -= 1;
            if *count == 0 {
                folded.marks.remove(&begin);
            }
            self.folded.take_if(|folded| folded.marks.is_empty());
        }
    }

    pub fn drop_before(&mut self, time: i64) {
        self.segments.drain(..self.segments.partition_point(|segment| segment.end <= time));
        self.samples.drain(..self.samples.partition_point(|sample| sample.time < time));
        self.known_from = time;
        self.open_since = self.open_since.max(time);
    }
}

#[derive(Default)]
pub(super) struct CpuLine {
    /// Until each time, this one kept the waiting threads from the CPU.
    pub holders: VecDeque<(i64, Option<Agent>)>,
    /// Since the last switch: its time, and the thread that it put there.
    pub current: Option<(i64, Option<Agent>)>,
    /// The target's last thread there has used up its quota.
    pub is_throttled: bool,
    /// Of its switches.
    pub stream: Option<u32>,
}

impl CpuLine {
    pub fn push(&mut self, end: i64, holder: Option<Agent>) {
        self.holders.push_back((end, if self.is_throttled { Some(Agent::Quota) } else { holder }));
        if self.holders.len() > KEPT {
            self.holders.drain(..KEPT / 2);
            // It would otherwise seem to have had the CPU since the beginning.
            self.holders[0].1 = None;
        }
    }
}
