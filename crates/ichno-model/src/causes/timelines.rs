//! Takes what the model tells, and keeps the lines of all threads and CPUs.

use std::collections::VecDeque;

use super::cause::{Activity, Agent, Amount, Cause, Causes, Leg, Tally};
use super::line::{CpuLine, KEPT, Line, Phase, Sample};
use super::recorded::Recorded;
use super::walk::Walk;
use crate::call_stacks::CallStacks;
use crate::entities::{Identity, grown};
use crate::happening::{Edge, Happening, Source, Wake};
use crate::model::Model;
use crate::observer::{Change, Facts, Observer, State};
use crate::step::{Act, SliceKind, Step, Switch};
use crate::survey::Survey;
use crate::tasks::Since;

/// So many threads that have ended keep their past, since each may have woken another.
const ENDED: usize = 1 << 10;
/// Linux's threads with this priority or a weaker one share the CPU, and none comes first.
const ORDINARY_PRIORITY: i32 = 100;
/// A program's clock and the kernel's can differ a little, so its event may seem to follow its pre-emption.
const CLOCK_SLACK_NS: i64 = 100_000;

/// An observer passes on its `happen`, `change` and `step`. The model must keep its threads.
pub struct Timelines {
    pub causes: Causes,
    pub stacks: CallStacks,
    pub recorded: Recorded,
    /// By thread.
    lines: Vec<Line>,
    cpus: Vec<CpuLine>,
    ended: VecDeque<u32>,
    tally: Tally,
}

impl Timelines {
    pub fn new(survey: &Survey) -> Self {
        Self {
            causes: Causes::default(),
            stacks: CallStacks::new(survey),
            recorded: Recorded::new(survey),
            lines: Vec::new(),
            cpus: Vec::new(),
            ended: VecDeque::new(),
            tally: Tally::default(),
        }
    }

    /// An interval begins on the thread. Until its [`release`](Self::release), it can be explained whole.
    #[inline]
    pub fn mark(&mut self, thread: u32, begin: i64, facts: &Facts) {
        let marks = &mut grown(&mut self.lines, facts.entities.scheduled(thread)).marks;
        if marks.back().is_none_or(|last| *last <= begin) {
            marks.push_back(begin);
        }
    }

    #[inline]
    pub fn release(&mut self, thread: u32, begin: i64, facts: &Facts) {
        grown(&mut self.lines, facts.entities.scheduled(thread)).release(begin);
    }

    /// The causes of the thread's time. Those that are within no other and not sampled add up to it.
    #[inline]
    pub fn explain(
        &mut self,
        thread: u32,
        mut begin: i64,
        end: i64,
        facts: &Facts,
    ) -> &[(u32, Amount)] {
        let thread = facts.entities.scheduled(thread);
        self.tally.parts.clear();
        let line = grown(&mut self.lines, thread);
        if let Some(folded) = line.folded.as_ref().filter(|_| line.known_from <= end)
            && let Some((_, before)) = folded.marks.get(&begin)
        {
            let mut sums = folded.sums.clone();
            for (cause, earlier) in before {
                let sum = sums.entry(*cause).or_default();
                *sum = Amount { ns: sum.ns - earlier.ns, samples: sum.samples - earlier.samples };
            }
            for (cause, amount) in
                sums.into_iter().filter(|(_, amount)| *amount != Amount::default())
            {
                self.tally.add(cause, amount);
            }
            begin = line.known_from;
        }
        self.walk(thread, begin, end, facts);
        &self.tally.parts
    }

    /// What [`explain`](Self::explain) gives, and when each cause held. The legs leave out a past that
    /// is kept only as sums.
    pub fn explain_with_legs(
        &mut self,
        thread: u32,
        (begin, end): (i64, i64),
        facts: &Facts,
    ) -> (Vec<(u32, Amount)>, Vec<Leg>) {
        self.tally.legs = Some(Vec::new());
        let parts = self.explain(thread, begin, end, facts).to_vec();
        (parts, self.tally.legs.take().unwrap_or_default())
    }

    /// For a model that goes on from a save: takes over the state that each thread is in.
    pub fn resume<O: Observer>(&mut self, model: &mut Model<'_, O>) {
        for thread in 0..model.tasks.count() as u32 {
            let task = model.tasks.get(thread);
            let Some(Since { state, time, cpu, .. }) = task.status.since else { continue };
            let syscall = task.stack.last().filter(|call| call.kind == SliceKind::Syscall);
            let syscall = syscall.map(|call| call.label);
            let change = Change { thread, time, state: Some(state), cpu, was_sound: true };
            self.change(change, &model.facts);
            self.lines[thread as usize].syscall = syscall;
        }
    }

    /// The thread's time in each activity, without those that the trace does not record.
    pub fn states(
        &mut self,
        thread: u32,
        begin: i64,
        end: i64,
        facts: &Facts,
    ) -> Vec<(&'static str, u64)> {
        self.explain(thread, begin, end, facts);
        let time = |activity| -> u128 {
            let is_own = |cause: &Cause| {
                cause.activity == activity && cause.within.is_none() && !cause.is_sampled
            };
            let parts =
                self.tally.parts.iter().filter(|(number, _)| is_own(self.causes.get(*number)));
            parts.map(|(_, amount)| amount.ns).sum()
        };
        let states = [
            ("running", Activity::Running, self.recorded.switches),
            ("runnable", Activity::Runnable, self.recorded.wakeups),
            ("blocked", Activity::Blocked, self.recorded.switches),
            ("interrupted", Activity::Interrupted, self.recorded.interrupts),
            ("unknown", Activity::Unknown, true),
        ];
        let state = |(name, activity, is_recorded)| {
            let ns = time(activity) as u64;
            (is_recorded || ns > 0).then_some((name, ns))
        };
        states.into_iter().filter_map(state).collect()
    }

    #[inline]
    fn walk(&mut self, thread: u32, begin: i64, end: i64, facts: &Facts) {
        let Self { lines, cpus, recorded, causes, tally, .. } = self;
        Walk { lines, cpus, recorded, facts, causes, tally, chain: Default::default() }.thread(
            thread,
            begin,
            end.max(begin),
            None,
        );
    }

    #[inline]
    fn close(&mut self, thread: u32, time: i64, facts: &Facts) -> &mut Line {
        let line = grown(&mut self.lines, thread);
        if let Phase::Runnable { cpu: Some(cpu) } = line.phase
            && let Some(cpu) = self.cpus.get(cpu as usize)
        {
            line.close_wait(thread, cpu, time, &mut self.causes);
        }
        line.close(time, &mut self.causes);
        if line.segments.len() > KEPT {
            let cut = line.segments[KEPT / 2].end;
            self.fold(thread, cut, facts);
        }
        &mut self.lines[thread as usize]
    }

    /// Drops the thread's past before `cut`, and keeps its sums for the intervals that began in it.
    #[cold]
    fn fold(&mut self, thread: u32, cut: i64, facts: &Facts) {
        let line = &mut self.lines[thread as usize];
        let mut folded = line.folded.take().unwrap_or_default();
        let mut time = line.known_from;
        let marks: Vec<_> =
            line.marks.drain(..line.marks.partition_point(|&mark| mark < cut)).collect();
        for (until, is_mark) in marks.into_iter().map(|mark| (mark, true)).chain([(cut, false)]) {
            if !folded.marks.is_empty() {
                self.tally.parts.clear();
                self.walk(thread, time, until, facts);
                for &(cause, amount) in &self.tally.parts {
                    *folded.sums.entry(cause).or_default() += amount;
                }
            }
            time = until;
            if is_mark {
                let sums =
                    || (0, folded.sums.iter().map(|(cause, amount)| (*cause, *amount)).collect());
                folded.marks.entry(until).or_insert_with(sums).0 += 1;
            }
        }
        let line = &mut self.lines[thread as usize];
        line.folded = (!folded.marks.is_empty()).then_some(folded);
        line.drop_before(cut);
    }

    #[inline]
    pub fn step(&mut self, step: &Step, facts: &Facts) {
        match step.act {
            Act::Enter(callee) if callee.kind == SliceKind::Syscall => {
                self.close(step.thread, step.time, facts).syscall = callee.label
            }
            Act::Leave(callee) if callee.kind == SliceKind::Syscall => {
                self.close(step.thread, step.time, facts).syscall = None
            }
            _ => {}
        }
    }

    pub fn change(&mut self, change: Change, facts: &Facts) {
        let Change { thread, time, state, cpu, was_sound } = change;
        let line = grown(&mut self.lines, thread);
        if state.is_none() && line.phase == Phase::Unknown {
            return;
        } else if !was_sound {
            line.forget_phase();
            line.syscall = line.syscall.filter(|_| !line.is_followed);
        }
        let line = self.close(thread, time, facts);
        if line.phase == Phase::Blocked {
            line.waker = None;
        }
        line.phase = match state {
            None => Phase::Unknown,
            Some(State::Running | State::Syscall) => Phase::Running { cpu },
            Some(State::Woken | State::Preempted) => {
                line.next_wait.take().unwrap_or(Phase::Runnable { cpu: None })
            }
            Some(State::Blocked) => Phase::Blocked,
        };
        line.phase_since = time;
        line.is_followed = true;
    }

    pub fn happen(&mut self, happening: Happening<'_>, step: &Step, facts: &Facts) {
        match happening {
            Happening::Switch(switch) => self.switch(switch, step, facts),
            Happening::Wake(wake) => self.wake(wake, step, facts),
            Happening::Migration { thread, cpu } => self.migrate(thread, cpu, step, facts),
            Happening::Interrupt(edge, source) => self.interrupt(edge, source, step, facts),
            Happening::OwnEvent => self.own_event(step, facts),
            Happening::Blocked { thread, .. } => {
                let line = grown(&mut self.lines, thread);
                line.phase = Phase::Blocked;
                line.waker = None;
            }
            Happening::Priority { thread, rank } => {
                grown(&mut self.lines, thread).rank = Some(rank)
            }
            Happening::Stack { trace, functions, period_ns } => {
                let stack = self.stacks.find(trace, functions);
                match period_ns {
                    Some(period_ns) => self.sample(stack, period_ns, step, facts),
                    None => self.event_stack(stack, step),
                }
            }
        }
    }

    /// If the thread was thought to wait, then the switch to it is missing, and nobody knows when the wait
    /// ended.
    #[inline]
    fn own_event(&mut self, step: &Step, facts: &Facts) {
        let thread = facts.entities.scheduled(step.thread);
        let line = grown(&mut self.lines, thread);
        let is_waiting =
            matches!(line.phase, Phase::Runnable { .. } | Phase::Throttled | Phase::Blocked);
        if is_waiting && step.time.saturating_sub(line.phase_since) > CLOCK_SLACK_NS {
            let time = step.time;
            self.change(Change { thread, time, state: None, cpu: None, was_sound: false }, facts);
        }
    }

    fn agent(thread: u32, is_followed: bool, facts: &Facts) -> Option<Agent> {
        match facts.entities.thread(thread).identity {
            Identity::Idle(_) => Some(Agent::Idle),
            Identity::Unknown(_) => None,
            _ if is_followed => Some(Agent::Thread(thread)),
            _ => Some(Agent::Outsider(thread)),
        }
    }

    fn switch(&mut self, switch: Switch, step: &Step, facts: &Facts) {
        let Some(number) = step.cpu else { return };
        let next = Self::agent(switch.to, !switch.is_to_outsider, facts);
        let cpu = grown(&mut self.cpus, number);
        // While a thread of the target waits for a CPU, none of that one's switches is left out.
        cpu.push(step.time, Self::agent(switch.from, !switch.is_from_outsider, facts));
        cpu.current = Some((step.time, next));
        cpu.stream = Some(step.stream);
        let is_throttled = switch.is_throttled && !switch.is_from_outsider;
        cpu.is_throttled = (cpu.is_throttled || is_throttled)
            && (switch.is_to_outsider || next == Some(Agent::Idle));

        let line = self.close(switch.from, step.time, facts);
        line.hard = None;
        line.soft = None;
        if switch.is_preempted {
            line.waker = None;
            line.next_wait = Some(if is_throttled {
                Phase::Throttled
            } else {
                Phase::Runnable { cpu: step.cpu }
            });
        } else if switch.is_dead {
            self.ended.push_back(switch.from);
            if let Some(oldest) =
                (self.ended.len() > ENDED).then(|| self.ended.pop_front()).flatten()
            {
                self.lines[oldest as usize] = Line::default();
            }
        }
        // Where the wake-up has not named a CPU, the thread is taken to have waited for this one.
        let line = grown(&mut self.lines, switch.to);
        line.rank = switch.priority.map(|priority| priority.min(ORDINARY_PRIORITY)).or(line.rank);
        let own = Phase::Runnable { cpu: step.cpu.filter(|_| !switch.is_after_gap) };
        match line.phase {
            Phase::Runnable { cpu: None } => line.phase = own,
            Phase::Blocked => line.next_wait = Some(own),
            _ => {}
        }
    }

    fn wake(&mut self, wake: Wake, step: &Step, facts: &Facts) {
        let waker = grown(&mut self.lines, step.thread);
        let by = match (wake.interrupt, waker.hard.or(waker.soft)) {
            (Some(Some(Source::Unknown)) | None, Some(source)) | (Some(Some(source)), _) => {
                Some(Agent::Interrupt(source))
            }
            _ => match Self::agent(step.thread, waker.is_followed, facts) {
                Some(Agent::Idle) => Some(Agent::Interrupt(Source::Unknown)),
                agent => agent,
            },
        };
        let stack =
            waker.event_stack.filter(|(time, _)| *time == step.time).map(|(_, stack)| stack);
        waker.woken = Some((step.time, wake.thread));
        let line = grown(&mut self.lines, wake.thread);
        if !wake.is_done {
            line.waker = Some((by, stack));
        } else if matches!(line.phase, Phase::Blocked | Phase::Unknown) {
            // Another CPU may finish a wake-up that the true waker has begun.
            line.waker = line.waker.or(Some((by, stack))).filter(|_| line.phase == Phase::Blocked);
            line.next_wait = Some(if wake.is_throttled {
                Phase::Throttled
            } else {
                Phase::Runnable { cpu: wake.cpu }
            });
        } else {
            line.waker = None;
        }
    }

    fn migrate(&mut self, thread: u32, to: Option<u32>, step: &Step, facts: &Facts) {
        let &mut Line { phase: Phase::Runnable { cpu: from }, open_since, .. } =
            grown(&mut self.lines, thread)
        else {
            return;
        };
        if let Some(cpu) = from.and_then(|from| self.cpus.get_mut(from as usize)) {
            // A switch from before the wait may have been followed by others that were left out.
            let is_sure = |(since, holder): &(i64, Option<Agent>)| {
                *since >= open_since
                    || matches!(holder, Some(Agent::Thread(holder)) if self.lines[*holder as usize].is_followed)
            };
            cpu.push(step.time, cpu.current.filter(is_sure).and_then(|(_, holder)| holder));
        }
        self.close(thread, step.time, facts).phase = Phase::Runnable { cpu: to };
    }

    fn interrupt(&mut self, edge: Edge, source: Source, step: &Step, facts: &Facts) {
        if edge != Edge::Within {
            self.close(step.thread, step.time, facts);
        }
        let line = grown(&mut self.lines, step.thread);
        match edge {
            Edge::Enters { is_soft: false } => line.hard = Some(source),
            Edge::Enters { is_soft: true } => line.soft = Some(source),
            Edge::Leaves { is_soft: false } => line.hard = None,
            Edge::Leaves { is_soft: true } => line.soft = None,
            Edge::Within => {
                if let Some(current) = line.hard.as_mut().or(line.soft.as_mut()) {
                    *current = source;
                }
            }
        }
    }

    /// It is taken in the timer's interrupt, but shows what that has interrupted.
    fn sample(&mut self, stack: u32, period_ns: u64, step: &Step, facts: &Facts) {
        let line = grown(&mut self.lines, step.thread);
        if !matches!(line.phase, Phase::Running { .. }) || line.soft.is_some() {
            return;
        }
        let (stack, is_page_fault) = self.stacks.user_part(stack);
        let cause = self.causes.number(Cause {
            by: is_page_fault.then_some(Agent::PageFaults),
            syscall: line.syscall,
            stack: Some(stack),
            is_sampled: true,
            ..Cause::new(Activity::Running)
        });
        let time = line.samples.back().map_or(step.time, |last| last.time.max(step.time));
        line.samples.push_back(Sample { time, cause, period_ns: period_ns as u32 });
        if line.samples.len() > KEPT {
            let cut = line.samples[KEPT / 2].time.max(line.known_from);
            self.fold(step.thread, cut, facts);
        }
    }

    /// It may come before its event or after it.
    fn event_stack(&mut self, stack: u32, step: &Step) {
        let line = grown(&mut self.lines, step.thread);
        line.event_stack = Some((step.time, stack));
        if let Some((_, woken)) = line.woken.filter(|(time, _)| *time == step.time)
            && let Some((Some(Agent::Thread(_)), waker_stack)) =
                &mut self.lines[woken as usize].waker
        {
            *waker_stack = Some(stack);
        }
    }
}
