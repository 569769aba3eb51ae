//! The scheduler's events in the kernel's own form, from which Perfetto fills its `sched` and
//! `thread_state` tables.

use ichno_model::{Entities, StateSpan, Step, Switch};

use super::output::Output;
use super::schema::*;
use super::tracks::real_tid;

const BUNDLE_EVENTS: usize = 256;
const CLONE_THREAD: u64 = 0x10000;

pub struct Kernel<'a> {
    entities: &'a Entities,
    /// By CPU.
    bundles: Vec<Vec<FtraceEvent>>,
    /// By thread: the CPU and the thread that began to wake it.
    wakers: Vec<Option<(u32, u32)>>,
    is_introduced: Vec<bool>,
}

impl<'a> Kernel<'a> {
    pub fn new(entities: &'a Entities) -> Self {
        Self {
            entities,
            bundles: entities.cpus.iter().map(|_| Vec::new()).collect(),
            wakers: vec![None; entities.threads.len()],
            is_introduced: vec![false; entities.threads.len()],
        }
    }

    /// A thread's id and its name at `time`.
    fn identify(&self, thread: u32, time: i64) -> (i32, String) {
        let thread = self.entities.thread(thread);
        real_tid(thread).map_or((0, String::new()), |tid| (tid, thread.name_at(time).to_owned()))
    }

    fn event(&self, time: i64, thread: u32) -> FtraceEvent {
        let pid = real_tid(self.entities.thread(thread)).unwrap_or(0) as u32;
        FtraceEvent { timestamp: time as u64, pid, ..FtraceEvent::default() }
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
            let mut event = self.event(time, creator.unwrap_or(index));
            event.pid = creator.map_or(0, |_| event.pid);
            let clone_flags = creator.map_or(0, |_| CLONE_THREAD);
            event.task_newtask =
                Some(TaskNewtask { pid: tid, comm: thread.name().to_owned(), clone_flags });
            self.add(cpu, event, out);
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
        let (prev_pid, prev_comm) = self.identify(switch.from, step.time);
        let (next_pid, next_comm) = self.identify(switch.to, step.time);
        let prev_state = match switch {
            Switch { is_dead: true, .. } => 0x10,
            Switch { is_preempted: true, .. } => 0,
            Switch { is_uninterruptible: true, .. } => 2,
            _ => 1,
        };
        let mut event = self.event(step.time, switch.from);
        let next_prio = switch.priority;
        event.sched_switch =
            Some(SchedSwitch { prev_comm, prev_pid, prev_state, next_comm, next_pid, next_prio });
        self.add(cpu, event, out);
        self.wakers[switch.to as usize] = None;
    }

    pub fn wake(&mut self, thread: u32, cpu: u32, step: &Step, out: &mut Output<'_>) {
        self.introduce(thread, cpu, step.time, out);
        self.wakers[thread as usize].get_or_insert((cpu, step.thread));
    }

    /// Takes the wait after a wake-up, whose beginning is the time that `ichno sched` counts from.
    pub fn woken(&mut self, span: &StateSpan, out: &mut Output<'_>) {
        let Some((cpu, waker)) = self.wakers[span.thread as usize] else { return };
        let (pid, comm) = self.identify(span.thread, span.begin);
        let mut event = self.event(span.begin, waker);
        event.sched_waking = Some(SchedWaking { comm, pid });
        self.add(cpu, event, out);
    }

    fn add(&mut self, cpu: u32, event: FtraceEvent, out: &mut Output<'_>) {
        self.bundles[cpu as usize].push(event);
        if self.bundles[cpu as usize].len() == BUNDLE_EVENTS {
            self.flush(cpu as usize, out);
        }
    }

    fn flush(&mut self, cpu: usize, out: &mut Output<'_>) {
        let events = std::mem::take(&mut self.bundles[cpu]);
        let cpu = &self.entities.cpus[cpu];
        if !events.is_empty() {
            let ftrace_events = Some(FtraceEventBundle { cpu: cpu.number, events }.into());
            out.packet(cpu.run, TracePacket { ftrace_events, ..TracePacket::default() });
        }
    }

    pub fn finish(mut self, out: &mut Output<'_>) {
        for cpu in 0..self.bundles.len() {
            self.flush(cpu, out);
        }
    }
}
