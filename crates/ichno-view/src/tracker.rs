//! Turns steps into marks and slices, from the trace's start or from any segment's.

use ichno_analysis::stacks::{End, Ending, Frame, Phase, Stacks};
use ichno_analysis::walk::{Act, CallKind, Identity, Step, World};

use crate::rows::{ALL, Kind, RowId, Run, UNFINISHED, cpu_track, thread_track};

/// Pairs that one thread can have open. Then the oldest counts as without an end.
const LANES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    Running,
    Syscall,
    /// For a CPU.
    Waiting,
    Blocked,
}

#[derive(Clone, Copy)]
pub struct Call {
    is_drawn: bool,
    /// The depth and the phase in which [`History`] has it.
    saved: Option<(u32, Phase)>,
}

pub trait Sink {
    /// `callers` are those of a call. The row is `None` for one that is too deep to draw.
    fn add(&mut self, row: Option<RowId>, run: Run, callers: &[Frame<Call>]);
}

#[derive(Clone, Copy)]
struct Since {
    begin: i64,
    label: u32,
}

/// What a thread has open, besides calls.
#[derive(Clone, Default)]
struct Strand {
    state: Option<Since>,
    /// By lane, with its key.
    pairs: Vec<Option<(Since, u64)>>,
}

/// Its state, and who runs.
type Processor = [Option<Since>; 2];

/// A thread at the end of a segment in which it did something.
struct Save {
    segment: u32,
    /// These outer calls are as in the save before.
    kept: u32,
    calls: Box<[Frame<Call>]>,
    strand: Strand,
}

#[derive(Default)]
pub struct History {
    threads: Vec<Vec<Save>>,
    /// By segment, at its end.
    cpus: Vec<Vec<Processor>>,
}

pub struct Tracker<'a, S> {
    pub sink: S,
    pub segment: u32,
    stacks: Stacks<Call>,
    /// `None` until the thread is first met.
    strands: Vec<Option<(Strand, bool)>>,
    /// The threads met in this segment, whose flag in `strands` is set.
    touched: Vec<u32>,
    cpus: Vec<Processor>,
    /// With the segment that the tracker began at.
    past: Option<(&'a History, u32)>,
}

fn slice(Since { begin, label }: Since, end: i64, segment: u32, is_finished: bool) -> Run {
    Run { begin, end, label, count: 1, segment, flags: if is_finished { 0 } else { UNFINISHED } }
}

impl<'a, S: Sink> Tracker<'a, S> {
    pub fn new(sink: S, past: Option<(&'a History, u32)>) -> Self {
        let before = past
            .and_then(|(history, segment)| history.cpus.get((segment as usize).checked_sub(1)?));
        Self {
            sink,
            segment: past.map_or(0, |past| past.1),
            stacks: Stacks::default(),
            strands: Vec::new(),
            touched: Vec::new(),
            cpus: before.cloned().unwrap_or_default(),
            past,
        }
    }

    #[inline]
    fn strand(&mut self, thread: u32) -> &mut Strand {
        if !matches!(self.strands.get(thread as usize), Some(Some((_, true)))) {
            self.touch(thread);
        }
        &mut self.strands[thread as usize].as_mut().expect("it was touched").0
    }

    #[cold]
    fn touch(&mut self, thread: u32) {
        self.touched.push(thread);
        self.strands.resize(self.strands.len().max(thread as usize + 1), None);
        if let Some((_, is_touched)) = &mut self.strands[thread as usize] {
            return *is_touched = true;
        }
        let saves = self.past.and_then(|(history, segment)| {
            let saves = history.threads.get(thread as usize)?;
            Some(&saves[..saves.partition_point(|save| save.segment < segment)])
        });
        let saves = saves.unwrap_or_default();
        let mut innermost_first: Vec<&Frame<Call>> = Vec::new();
        let mut missing = usize::MAX;
        for save in saves.iter().rev() {
            let taken = missing.saturating_sub(save.kept as usize).min(save.calls.len());
            innermost_first.extend(save.calls[..taken].iter().rev());
            missing = missing.min(save.kept as usize);
            if missing == 0 {
                break;
            }
        }
        for call in innermost_first.into_iter().rev() {
            self.stacks.of(thread).push(*call);
        }
        self.strands[thread as usize] =
            Some((saves.last().map(|save| save.strand.clone()).unwrap_or_default(), true));
    }

    /// Ends a segment.
    pub fn save(&mut self, history: &mut History) {
        history.threads.resize_with(self.strands.len(), Vec::new);
        for thread in self.touched.drain(..) {
            let Some((strand, is_touched)) = &mut self.strands[thread as usize] else { continue };
            let stack = self.stacks.of(thread);
            let kept = stack
                .iter()
                .zip(0..)
                .take_while(|(call, depth)| call.data.saved == Some((*depth, call.phase)))
                .count();
            for (call, depth) in stack.iter_mut().zip(0..) {
                call.data.saved = Some((depth, call.phase));
            }
            let (calls, strand) = (stack[kept..].into(), strand.clone());
            history.threads[thread as usize].push(Save {
                segment: self.segment,
                kept: kept as u32,
                calls,
                strand,
            });
            *is_touched = false;
        }
        history.cpus.push(self.cpus.clone());
        self.segment += 1;
    }

    /// `keys` are those of [`Ends`](ichno_analysis::latency::Ends).
    #[inline]
    pub fn step(&mut self, step: &Step, keys: [u64; 2], world: &World) {
        let (is_selected, track) = (step.selected == Some(true), thread_track(step.thread));
        let in_call = !matches!(step.act, Act::Plain) && self.act(step, world);
        let in_pair = keys != [0; 2] && self.pair(step, keys);
        if is_selected {
            let mark =
                slice(Since { begin: step.time, label: step.class }, step.time, self.segment, true);
            self.sink.add(Some(RowId::top(ALL, Kind::Marks)), mark, &[]);
            if !in_call && !in_pair {
                self.sink.add(Some(RowId::top(track, Kind::Marks)), mark, &[]);
            }
        }
    }

    /// Returns whether a slice shows the step.
    fn pair(&mut self, step: &Step, [begins, ends]: [u64; 2]) -> bool {
        let lanes = &mut self.strand(step.thread).pairs;
        let open =
            || lanes.iter().enumerate().filter_map(|(lane, open)| Some((open.as_ref()?, lane)));
        let ended = open()
            .filter(|(open, _)| open.1 == ends)
            .map(|(open, lane)| (open.0.begin, lane))
            .max();
        let begins = Some(begins).filter(|&key| key != 0 && step.selected == Some(true));
        let is_full = begins.is_some() && ended.is_none() && open().count() == LANES;
        let oldest =
            is_full.then(|| open().map(|(open, lane)| (open.0.begin, lane)).min()).flatten();
        let closed = ended.or(oldest).and_then(|(_, lane)| Some((lane, lanes[lane].take()?.0)));
        if let Some(key) = begins {
            let open = Some((Since { begin: step.time, label: step.class }, key));
            match lanes.iter_mut().find(|lane| lane.is_none()) {
                Some(free) => *free = open,
                None => lanes.push(open),
            }
        }
        if let Some((lane, since)) = closed {
            let row =
                RowId { track: thread_track(step.thread), kind: Kind::Pairs, depth: lane as u8 };
            self.sink.add(Some(row), slice(since, step.time, self.segment, ended.is_some()), &[]);
        }
        begins.is_some() || ended.is_some()
    }

    /// Returns whether a slice shows the step.
    fn act(&mut self, step: &Step, world: &World) -> bool {
        let &Step { time, thread, .. } = step;
        self.strand(thread);
        match (step.act, step.cpu) {
            (Act::Switch { from, to, is_preempted, was_unknown }, Some(cpu)) => {
                if was_unknown {
                    self.close(step.unknown_thread, time, false);
                }
                let left = if is_preempted { Doing::Waiting } else { Doing::Blocked };
                let is_idle = |thread: u32| {
                    matches!(world.threads[thread as usize].identity, Identity::Idle(_))
                };
                let was_known = self.processor(cpu)[1].is_none_or(|ran| ran.label == from);
                self.set_cpu(cpu, Kind::Calls, Some(to).filter(|_| !is_idle(to)), time, was_known);
                if !is_idle(from) {
                    self.set_state(from, left, time);
                }
                match is_idle(to) {
                    true => self.set_cpu(cpu, Kind::State, None, time, was_known),
                    false => self.set_running(to, cpu, time),
                }
                false
            }
            (Act::Wake(woken), _) => {
                if self.strand(woken).state.is_none_or(|state| state.label == Doing::Blocked as u32)
                {
                    self.set_state(woken, Doing::Waiting, time);
                }
                false
            }
            (Act::Enter(callee) | Act::Leave(callee), cpu) => {
                let is_shown = self.call(step);
                if let Some(cpu) = cpu.filter(|_| callee.kind == CallKind::Syscall) {
                    self.set_running(thread, cpu, time);
                }
                is_shown
            }
            (Act::Jump(..) | Act::Unwind { .. }, _) => self.call(step),
            _ => false,
        }
    }

    /// Takes a step that begins or ends calls. Returns whether a slice shows the step.
    fn call(&mut self, step: &Step) -> bool {
        self.strand(step.stack);
        let mut is_shown = false;
        self.stacks.settle(step, |call: Frame<Call>, callers: &mut [Frame<Call>], end: End| {
            is_shown |= end.is_own_exit && call.data.is_drawn;
            let is_finished = end.ending != Ending::Unknown;
            let run = call_slice(&call, end, self.segment, is_finished);
            close_call(&mut self.sink, step.stack, &call, callers, run);
        });
        if let Act::Enter(callee) = step.act
            && let Some(label) = callee.label
        {
            is_shown = step.selected == Some(true);
            let data = Call { is_drawn: is_shown, saved: None };
            self.stacks.of(step.stack).push(Frame::new(callee, label, step.time, data));
        }
        is_shown
    }

    fn processor(&mut self, cpu: u32) -> &mut Processor {
        self.cpus.resize(self.cpus.len().max(cpu as usize + 1), [None; 2]);
        &mut self.cpus[cpu as usize]
    }

    fn set_cpu(&mut self, cpu: u32, kind: Kind, label: Option<u32>, time: i64, is_finished: bool) {
        let open = &mut self.processor(cpu)[usize::from(kind == Kind::Calls)];
        if let Some(since) =
            std::mem::replace(open, label.map(|label| Since { begin: time, label }))
        {
            self.sink.add(
                Some(RowId::top(cpu_track(cpu), kind)),
                slice(since, time, self.segment, is_finished),
                &[],
            );
        }
    }

    fn set_running(&mut self, thread: u32, cpu: u32, time: i64) {
        self.strand(thread);
        let in_syscall =
            self.stacks.of(thread).last().is_some_and(|call| call.kind == CallKind::Syscall);
        let doing = if in_syscall { Doing::Syscall } else { Doing::Running };
        self.set_state(thread, doing, time);
        self.set_cpu(cpu, Kind::State, Some(doing as u32), time, true);
    }

    fn set_state(&mut self, thread: u32, doing: Doing, time: i64) {
        let state = &mut self.strand(thread).state;
        if state.is_none_or(|state| state.label != doing as u32)
            && let Some(since) = state.replace(Since { begin: time, label: doing as u32 })
        {
            let row = RowId::top(thread_track(thread), Kind::State);
            self.sink.add(Some(row), slice(since, time, self.segment, true), &[]);
        }
    }

    /// Ends all that a thread has open.
    fn close(&mut self, thread: u32, time: i64, is_finished: bool) {
        let (Strand { state, pairs }, track) =
            (std::mem::take(self.strand(thread)), thread_track(thread));
        // It may as well have exited.
        let state = state.filter(|state| state.label != Doing::Blocked as u32);
        let pairs = pairs
            .into_iter()
            .zip(0..)
            .filter_map(|(open, depth)| Some((RowId { track, kind: Kind::Pairs, depth }, open?.0)));
        for (row, since) in pairs.chain(state.map(|state| (RowId::top(track, Kind::State), state)))
        {
            self.sink.add(Some(row), slice(since, time, self.segment, is_finished), &[]);
        }
        let mut close = |call: Frame<Call>, callers: &mut [Frame<Call>], end: End| {
            let is_finished = is_finished || end.ending != Ending::Unknown;
            let run = call_slice(&call, end, self.segment, is_finished);
            close_call(&mut self.sink, thread, &call, callers, run);
        };
        self.stacks.of(thread).close_all(time, &mut close);
    }

    /// `is_finished` says that the trace goes on.
    pub fn finish(&mut self, time: i64, world: &World, is_finished: bool) {
        (0..world.threads.len() as u32).for_each(|thread| self.close(thread, time, is_finished));
        for cpu in 0..self.cpus.len() as u32 {
            [Kind::State, Kind::Calls]
                .into_iter()
                .for_each(|kind| self.set_cpu(cpu, kind, None, time, is_finished));
        }
    }
}

#[inline]
fn call_slice(call: &Frame<Call>, end: End, segment: u32, is_finished: bool) -> Run {
    slice(Since { begin: call.begin, label: call.label }, end.time, segment, is_finished)
}

#[inline]
fn close_call(
    sink: &mut impl Sink,
    thread: u32,
    call: &Frame<Call>,
    callers: &[Frame<Call>],
    run: Run,
) {
    if call.data.is_drawn {
        let row = u8::try_from(callers.len()).ok().map(|depth| RowId {
            track: thread_track(thread),
            kind: Kind::Calls,
            depth,
        });
        sink.add(row, run, callers);
    }
}
