//! Turns the model's steps into a script's hits.

use std::sync::Arc;

use ichno_model::{
    Act, Doubt, Entities, Facts, Frame, Losses, Observer, Seen, Slice, SliceKind, Topic,
};
use ichno_script::{Diagnostic, Engine, Host, Moment, Program, Value};

use super::binder::Binding;
use crate::Console;

pub(super) struct Surroundings<'a> {
    program: &'a Program,
    console: &'a mut dyn Console,
    hit: Option<Hit<'a>>,
}

impl<'a> Surroundings<'a> {
    /// For the handlers that run at no event.
    pub fn new(program: &'a Program, console: &'a mut dyn Console) -> Self {
        Self { program, console, hit: None }
    }
}

/// Where the current hit happens.
struct Hit<'a> {
    losses: &'a Losses,
    entities: &'a Entities,
    run: u32,
    pid: Option<u32>,
    is_in_goroutine: bool,
}

impl Host for Surroundings<'_> {
    fn write(&mut self, output: &[u8]) -> bool {
        self.console.write(output)
    }

    fn warn(&mut self, warning: &Diagnostic) {
        self.console.warn(&self.program.source.render(warning));
    }

    fn pid_of_thread(&mut self, tid: u32) -> Option<u32> {
        let Hit { entities, run, .. } = self.hit.as_ref()?;
        if tid == 0 { Some(0) } else { entities.pid_of(*run, tid) }
    }

    fn switch_file(&mut self) {
        self.console.switch_file();
    }

    #[inline]
    fn is_broken(&mut self, tid: u32, begin: i64, end: i64) -> bool {
        let Some(Hit { losses, run, pid, is_in_goroutine, .. }) = self.hit else { return false };
        // The engine does not know on which thread a goroutine's call began, so any may count.
        let tid = Some(tid).filter(|&tid| tid != 0 && !is_in_goroutine);
        losses.of_thread(Topic::Own, run, (tid, pid), begin, end) == Doubt::Likely
    }
}

pub(super) struct Player<'a> {
    pub engine: Engine<'a>,
    pub program: &'a Program,
    pub console: &'a mut dyn Console,
    pub binding: Arc<Binding>,
    /// The call that the current step enters or leaves, and the number that stands for its frame.
    pub call: Option<(u32, u64)>,
    pub time: i64,
}

/// What a script needs of one event.
pub(super) struct Extracted {
    pub cpu: Option<u32>,
    /// Where the thread's name is, among the bytes of the event's batch.
    pub name: Option<std::ops::Range<usize>>,
    /// `None` where the script reads no field, which is cheaper to drop.
    pub values: Option<Box<[Value]>>,
}

impl Observer for Player<'_> {
    type Taken = Extracted;
    /// Where the trace has no frames, the thread and the depth stand for one.
    type Open = u64;

    fn begin(
        &mut self,
        seen: &Seen<'_, Extracted>,
        _: SliceKind,
        label: u32,
        depth: usize,
        _: &Facts,
    ) -> u64 {
        let frame = u64::from(seen.step.thread) << 32 | depth as u64;
        self.call = Some((label, frame));
        frame
    }

    fn end(
        &mut self,
        slice: Slice<'_, u64>,
        _: &mut [Frame<u64>],
        _: Option<&Seen<'_, Extracted>>,
        _: &Facts,
    ) {
        if slice.is_own_exit {
            let is_sure = slice.doubt != Doubt::UnknownThread;
            self.call = Some((slice.open.label, if is_sure { slice.open.data } else { u64::MAX }));
        }
    }

    #[inline(always)]
    fn step(&mut self, seen: &Seen<'_, Extracted>, facts: &Facts) {
        let Seen { step, taken: Extracted { cpu, name, values }, bytes } = seen;
        let thread = facts.entities.thread(step.thread);
        let mut moment = Moment {
            time: step.time,
            pid: thread.pid.unwrap_or(0),
            tid: thread.tid().unwrap_or(0),
            cpu: *cpu,
            name: name.clone().map_or(thread.name().as_bytes(), |name| &bytes[name]),
            // A thread is in one system call at a time.
            frame: step.thread.into(),
            values: values.as_deref().unwrap_or_default(),
        };
        self.time = step.time;
        let is_in_goroutine = step.stack != step.thread;
        let hit = Some(Hit {
            losses: &facts.losses,
            entities: &facts.entities,
            run: thread.run,
            pid: thread.pid,
            is_in_goroutine,
        });
        let mut host = Surroundings { program: self.program, console: self.console, hit };
        self.engine.hit(self.binding.first_place + step.class as usize, &moment, &mut host);
        if !self.binding.switches.is_empty()
            && let Some(switch) = self.binding.switches.get(&step.class)
            && let (&Value::Integer(tid), Value::Text(name)) =
                (&moment.values[switch.tid], &moment.values[switch.name])
        {
            let tid = tid as u32;
            let next = Moment { tid, pid: host.pid_of_thread(tid).unwrap_or(0), name, ..moment };
            self.engine.hit(switch.place, &next, &mut host);
        }

        let paired = self.call.take();
        let (Act::Enter(callee) | Act::Leave(callee)) = step.act else { return };
        let frame = if is_in_goroutine {
            // Only the goroutine tells equal frames apart, and its stack is far smaller than 2^32.
            callee.frame.wrapping_add(u64::from(step.stack) << 32)
        } else if callee.frame != 0 {
            callee.frame
        } else {
            paired.map_or(u64::MAX, |(_, frame)| frame)
        };
        if let Some(label) = callee.label.or(paired.map(|(label, _)| label))
            && let Some(&place) = self.binding.calls.get(&(step.class, label))
        {
            moment.frame = frame;
            self.engine.hit(place, &moment, &mut host);
        }
    }

    fn is_done(&self) -> bool {
        self.engine.is_over()
    }
}
