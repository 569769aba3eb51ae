//! Adds up a thread's past between two times, and follows its waits to their causes.

use smallvec::SmallVec;

use super::cause::{Activity, Agent, Amount, Cause, Causes, Inversion, Leg, Tally};
use super::line::{CpuLine, Line, Phase, Segment};
use super::recorded::Recorded;
use crate::losses::Topic;
use crate::observer::Facts;

/// A chain has at most this many threads.
const CHAIN: usize = 8;

pub(super) struct Walk<'a> {
    pub lines: &'a [Line],
    pub cpus: &'a [CpuLine],
    pub recorded: &'a Recorded,
    pub facts: &'a Facts,
    pub causes: &'a mut Causes,
    pub tally: &'a mut Tally,
    /// The threads that wait for the one that is being walked.
    pub chain: SmallVec<[u32; CHAIN]>,
}

impl Walk<'_> {
    /// Returns the number that the cause has there. What a waker did is left out where it is unknown.
    #[inline]
    fn add(
        &mut self,
        thread: u32,
        within: Option<u32>,
        cause: u32,
        begin: i64,
        end: i64,
    ) -> Option<u32> {
        if end <= begin || (within.is_some() && cause == Causes::UNKNOWN) {
            return None;
        }
        let cause = if within.is_some() { self.with_inversion(cause) } else { cause };
        let number = self.causes.nest(within, cause)?;
        self.tally.add(number, Amount { ns: end.abs_diff(begin).into(), samples: 0 });
        if let Some(legs) = &mut self.tally.legs {
            legs.push(Leg { thread, cause: number, begin, end });
        }
        Some(number)
    }

    /// Marks a waker's wait for a CPU that a thread has which is less urgent than the first of the chain.
    fn with_inversion(&mut self, number: u32) -> u32 {
        let cause = *self.causes.get(number);
        let (Activity::Runnable, Some(Agent::Thread(holder) | Agent::Outsider(holder))) =
            (cause.activity, cause.by)
        else {
            return number;
        };
        let rank = |thread: u32| self.lines.get(thread as usize)?.rank;
        let inversion = match rank(self.chain[0]).zip(rank(holder)) {
            Some((waiter, holder)) if waiter < holder => Inversion::Certain,
            None if self.recorded.has_fixed_priorities => Inversion::Possible,
            _ => return number,
        };
        self.causes.number(Cause { inversion: Some(inversion), ..cause })
    }

    /// Up to when the trace is sure of the thread, whose current state no event has confirmed yet.
    #[inline]
    fn known_until(&self, thread: u32, end: i64) -> i64 {
        let line = &self.lines[thread as usize];
        let run = self.facts.entities.thread(thread).run;
        let losses = &self.facts.losses;
        let doubt = match line.phase {
            _ if end <= line.phase_since => return end,
            Phase::Running { cpu: Some(cpu) }
                if let Some(stream) = self.cpus.get(cpu as usize).and_then(|cpu| cpu.stream) =>
            {
                losses.of_stream(stream, line.phase_since, end)
            }
            _ => losses.of_thread(Topic::Scheduling, run, (None, None), line.phase_since, end),
        };
        if doubt.sets_aside() {
            line.phase_since
        } else {
            end.min(self.recorded.ends[run as usize])
        }
    }

    #[inline]
    pub fn thread(&mut self, thread: u32, begin: i64, end: i64, within: Option<u32>) {
        let lines = self.lines;
        let Some(line) = lines.get(thread as usize) else {
            self.add(thread, within, Causes::UNKNOWN, begin, end);
            return;
        };
        let first = line.known_from.clamp(begin, end);
        let last = self.known_until(thread, end).max(first);
        self.add(thread, within, Causes::UNKNOWN, begin, first);
        self.add(thread, within, Causes::UNKNOWN, last, end);

        let mut time = first;
        if time < line.open_since {
            for segment in line.segments.range(line.first_after(first)..) {
                self.segment(thread, *segment, time, segment.end.min(last), within);
                time = segment.end;
                if time >= last {
                    break;
                }
            }
        }
        if time < last {
            let open = line.open(last, self.causes);
            self.segment(thread, open, time, last, within);
        }
        if line.samples.back().is_some_and(|sample| sample.time >= first) {
            let samples =
                line.samples.range(line.samples.partition_point(|sample| sample.time < first)..);
            for sample in samples.take_while(|sample| sample.time < last) {
                if let Some(cause) = self.causes.nest(within, sample.cause) {
                    self.tally.add(cause, Amount { ns: sample.period_ns.into(), samples: 1 });
                }
            }
        }
    }

    #[inline]
    fn segment(
        &mut self,
        thread: u32,
        segment: Segment,
        begin: i64,
        end: i64,
        within: Option<u32>,
    ) {
        if let Some(cpu) = segment.awaited {
            return self.cpu(thread, cpu, begin, end, within);
        }
        let Some(number) = self.add(thread, within, segment.cause, begin, end) else { return };
        if let Cause { activity: Activity::Blocked, by: Some(Agent::Thread(waker)), .. } =
            *self.causes.get(number)
        {
            self.waker(thread, waker, (begin, end), number);
        }
    }

    #[inline(never)]
    fn waker(&mut self, thread: u32, waker: u32, (begin, end): (i64, i64), cause: u32) {
        if self.chain.len() + 1 < CHAIN && waker != thread && !self.chain.contains(&waker) {
            self.chain.push(thread);
            self.thread(waker, begin, end, Some(cause));
            self.chain.pop();
        }
    }

    fn cpu(&mut self, thread: u32, cpu: u32, begin: i64, end: i64, within: Option<u32>) {
        let cpus = self.cpus;
        let mut time = begin;
        if let Some(CpuLine { holders, .. }) = cpus.get(cpu as usize) {
            for &(until, holder) in
                holders.range(holders.partition_point(|(until, _)| *until <= begin)..)
            {
                let cause = self.causes.waiting(thread, holder);
                self.add(thread, within, cause, time, until.min(end));
                time = until;
                if time >= end {
                    break;
                }
            }
        }
        self.add(thread, within, Causes::RUNNABLE, time, end);
    }
}
