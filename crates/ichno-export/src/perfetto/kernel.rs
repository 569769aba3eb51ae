//! The scheduler's events in the kernel's own form, from which Perfetto fills its `sched` and
//! `thread_state` tables.

use ichno_model::{Entities, StateSpan, Step, Switch};

use super::ftrace::{Bundle, Event, Task};
use super::output::Output;
use super::schema::*;
use super::tracks::real_tid;

const BUNDLE_BYTES: usize = 16 << 10;
const CLONE_THREAD: u64 = 0x10000;

/// Where nothing is known of a CPU, Perfetto is told that it idles, and draws nothing.
const NOBODY: Task<'static> = (0, "");

struct Held<'a> {
    time: i64,
    from: Option<u32>,
    event: Event<'a>,
}

pub struct Kernel<'a> {
    entities: &'a Entities,
    /// By CPU.
    bundles: Vec<Bundle>,
    /// By CPU: a switch to a thread that the trace does not follow, until it is known when that left.
    held: Vec<Option<Held<'a>>>,
    /// By thread: the CPU and the thread that began to wake it, unless an interrupt did.
    wakers: Vec<Option<(u32, Option<u32>)>>,
    is_introduced: Vec<bool>,
}

impl<'a> Kernel<'a> {
    pub fn new(entities: &'a Entities) -> Self {
        Self {
            entities,
            bundles: entities.cpus.iter().map(|cpu| Bundle::new(cpu.number)).collect(),
            held: entities.cpus.iter().map(|_| None).collect(),
            wakers: vec![None; entities.threads.len()],
            is_introduced: vec![false; entities.threads.len()],
        }
    }

    /// A thread's id and its name at `time`.
    fn identify(&self, thread: u32, time: i64) -> Task<'a> {
        let thread = self.entities.thread(thread);
        real_tid(thread).map_or(NOBODY, |tid| (tid, thread.name_at(time)))
    }

    /// Tells Perfetto a thread's process, and that it is not the last one with its id.
    pub fn introduce(&mut self, index: u32, cpu: u32, time: i64, out: &mut Output<'_>) {
        if std::mem::replace(&mut self.is_introduced[index as usize], true) {
            return;
        }
        let thread = self.entities.thread(index);
        let Some(tid) = real_tid(thread) else { return };
        let main = self.entities.main_thread(index);
        if thread.has_predecessor() {
            // A new thread joins the process of the one that made it.
            let creator = main.filter(|&main| main != index);
            let clone_flags = creator.map_or(0, |_| CLONE_THREAD);
            let event = Event::TaskNewtask { task: (tid, thread.name()), clone_flags };
            self.add(cpu, time, creator, event, out);
        }
        let Some(pid) = thread.pid.map(|pid| pid as i32) else { return };
        let name = thread.name().to_owned();
        let mut tree = ProcessTree::default();
        if pid == tid {
            tree.processes.push(TreeProcess { pid, cmdline: vec![name] });
        } else {
            tree.threads.push(TreeThread { tid, name, tgid: pid });
        }
        // It must come after the event that ends the last thread with this id.
        let timestamp = Some(time as u64 + u64::from(thread.has_predecessor()));
        out.packet(
            thread.run,
            TracePacket { timestamp, process_tree: Some(tree.into()), ..TracePacket::default() },
        );
    }

    pub fn switch(&mut self, switch: Switch, cpu: u32, step: &Step, out: &mut Output<'_>) {
        self.introduce(switch.from, cpu, step.time, out);
        self.introduce(switch.to, cpu, step.time, out);
        self.release(cpu, !switch.is_after_gap, out);
        let from = (!switch.is_after_gap || !switch.is_from_outsider).then_some(switch.from);
        let prev = from.map_or(NOBODY, |from| self.identify(from, step.time));
        let next = self.identify(switch.to, step.time);
        let prev_state = match switch {
            Switch { is_dead: true, .. } => 0x10,
            Switch { is_preempted: true, .. } => 0,
            Switch { is_uninterruptible: true, .. } => 2,
            _ => 1,
        };
        let event =
            Event::SchedSwitch { prev, prev_state, next, next_prio: switch.priority.unwrap_or(0) };
        if switch.is_to_outsider {
            self.held[cpu as usize] = Some(Held { time: step.time, from, event });
        } else {
            self.add(cpu, step.time, from, event, out);
        }
        self.forget_waker(switch.to);
    }

    pub fn forget_waker(&mut self, thread: u32) {
        self.wakers[thread as usize] = None;
    }

    fn release(&mut self, cpu: u32, has_end: bool, out: &mut Output<'_>) {
        let Some(Held { time, from, mut event }) = self.held[cpu as usize].take() else { return };
        if let Event::SchedSwitch { next, .. } = &mut event
            && !has_end
        {
            *next = NOBODY;
        }
        self.add(cpu, time, from, event, out);
    }

    pub fn wake(
        &mut self,
        thread: u32,
        cpu: u32,
        is_in_interrupt: bool,
        step: &Step,
        out: &mut Output<'_>,
    ) {
        self.introduce(thread, cpu, step.time, out);
        self.wakers[thread as usize]
            .get_or_insert((cpu, (!is_in_interrupt).then_some(step.thread)));
    }

    /// Takes the wait after a wake-up, whose beginning is the time that `ichno sched` counts from.
    pub fn woken(&mut self, span: &StateSpan, out: &mut Output<'_>) {
        let Some((cpu, waker)) = self.wakers[span.thread as usize] else { return };
        let event = Event::SchedWaking {
            task: self.identify(span.thread, span.begin),
            is_in_interrupt: waker.is_none(),
        };
        self.add(cpu, span.begin, waker, event, out);
    }

    fn add(
        &mut self,
        cpu: u32,
        time: i64,
        running: Option<u32>,
        event: Event<'_>,
        out: &mut Output<'_>,
    ) {
        let pid = running.and_then(|thread| real_tid(self.entities.thread(thread)));
        self.bundles[cpu as usize].add(time, pid.unwrap_or(0), event);
        if self.bundles[cpu as usize].bytes() >= BUNDLE_BYTES {
            self.flush(cpu as usize, out);
        }
    }

    fn flush(&mut self, cpu: usize, out: &mut Output<'_>) {
        if self.bundles[cpu].bytes() > 0 {
            let ftrace_events = self.bundles[cpu].take();
            out.packet(
                self.entities.cpus[cpu].run,
                TracePacket { ftrace_events, ..TracePacket::default() },
            );
        }
    }

    pub fn finish(mut self, out: &mut Output<'_>) {
        for cpu in 0..self.bundles.len() {
            self.release(cpu as u32, false, out);
            self.flush(cpu, out);
        }
    }
}
