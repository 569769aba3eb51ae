//! Completes the events of a real-time operating system to the switches and wake-ups that Linux has.

use crate::entities::Identity;
use crate::happening::{Edge, Happening, Wake};
use crate::meaning::{Meaning, Role};
use crate::model::Model;
use crate::observer::{Observer, State};
use crate::record::Record;
use crate::stacks::Ending;
use crate::step::{Act, SliceKind, Step, Switch};
use crate::task_event::{RtosThread, TaskEvent, TaskRecord, Verb};

impl<O: Observer> Model<'_, O> {
    /// Gives the step its true act. Returns whether it is an interrupt inside another, which tells nothing.
    #[inline(never)]
    pub(crate) fn follow_rtos(
        &mut self,
        meaning: &Meaning,
        (record, record_bytes): (&Record, &[u8]),
        step: &mut Step,
        observer: &mut O,
    ) -> bool {
        let Some(cpu) = step.cpu else { return false };
        self.keep_outermost_syscall(cpu, step);
        if let Some(task) = &meaning.task {
            let fields = task.read(record.after_keys(record_bytes));
            self.hear_task(meaning, record, (task, fields), step, observer);
        }
        let Role::Interrupt { edge, .. } = meaning.role else { return false };
        let depth = &mut self.rtos.cpus.entry(cpu).or_default().interrupts;
        if let Edge::Enters { .. } = edge {
            *depth = depth.saturating_add(1);
            return *depth > 1;
        }
        *depth = depth.saturating_sub(1);
        *depth > 0
    }

    fn rtos_thread(&mut self, thread: u32) -> &mut RtosThread {
        self.rtos.threads.entry(thread).or_default()
    }

    fn state_of(&mut self, thread: u32) -> Option<State> {
        self.tasks.status(thread).since.map(|since| since.state)
    }

    /// The kernel's functions call each other, and interrupts call them too. Those calls stay mere events.
    fn keep_outermost_syscall(&mut self, cpu: u32, step: &mut Step) {
        let (Act::Enter(callee) | Act::Leave(callee)) = step.act else { return };
        if callee.kind != SliceKind::Syscall {
            return;
        }
        let is_in_interrupt = self.rtos.cpus.get(&cpu).is_some_and(|cpu| cpu.interrupts > 0);
        let thread = self.rtos_thread(step.thread);
        let is_inner =
            callee.label.is_some() && thread.syscall.is_some_and(|outer| outer != callee.label);
        if !is_in_interrupt && matches!(step.act, Act::Leave(_)) {
            thread.is_blocking = false;
        }
        if is_in_interrupt || is_inner {
            step.act = Act::Plain;
        } else {
            thread.syscall = matches!(step.act, Act::Enter(_)).then_some(callee.label);
        }
    }

    fn hear_task(
        &mut self,
        meaning: &Meaning,
        record: &Record,
        (task, fields): (&TaskEvent, TaskRecord<'_>),
        step: &mut Step,
        observer: &mut O,
    ) {
        let cpu = step.cpu.unwrap_or_default();
        let must_live = !matches!(task.verb, Verb::Exit | Verb::Block | Verb::Leave);
        let mut lookup = self.lookup(meaning, record);
        let previous =
            fields.previous.map(|id| lookup.described_task(task, (id, None), cpu, false));
        let named =
            fields.thread.map(|id| lookup.described_task(task, (id, fields.name), cpu, must_live));
        let thread = named.unwrap_or(step.thread);
        if self.tasks.status(thread).is_dead {
            return;
        }
        if let Some(rank) = fields.rank {
            observer.happen(Happening::Priority { thread, rank }, step, &self.facts);
        }
        match task.verb {
            Verb::Describe => {}
            Verb::Leave => self.rtos.cpus.entry(cpu).or_default().leaving = Some(thread),
            Verb::Switch => {
                let leaving = self.rtos.cpus.entry(cpu).or_default().leaving.take();
                self.switch_tasks(
                    previous.or(leaving).unwrap_or(step.thread),
                    thread,
                    step,
                    observer,
                );
            }
            Verb::Idle => {
                if let Identity::Task { .. } = self.facts.entities.thread(thread).identity {
                    self.tasks.status(thread).is_idle = true;
                }
                self.rtos_thread(thread).is_blocking = true;
                let idle = self.lookup(meaning, record).idle(cpu);
                self.switch_tasks(thread, idle, step, observer);
            }
            Verb::Wake => self.wake_task(thread, step, observer),
            Verb::Block => self.block_task(thread, fields.object, step, observer),
            Verb::Release => self.release(meaning.run, fields.object.unwrap_or(0), step, observer),
            Verb::Exit if self.state_of(thread).is_some_and(State::is_on_cpu) => {
                self.tasks.status(thread).is_exiting = true;
            }
            Verb::Exit => {
                self.stop_waiting(thread, step, observer);
                self.rtos.threads.remove(&thread);
                self.end_thread(thread, step.time, observer);
            }
        }
    }

    fn switch_tasks(&mut self, from: u32, to: u32, step: &mut Step, observer: &mut O) {
        if from == to {
            return;
        }
        let cpu = step.cpu.unwrap_or_default();
        let is_unknown =
            |thread| matches!(self.facts.entities.thread(thread).identity, Identity::Unknown(_));
        let is_from_unknown = is_unknown(from);
        if is_unknown(step.thread) {
            self.close_calls(step.thread, Ending::Unknown, observer);
            self.rtos.threads.remove(&step.thread);
        }
        let is_to_idle = self.facts.entities.thread(to).is_idle();
        let is_dead = self.tasks.status(from).is_exiting;
        let is_preempted = !is_dead && !is_to_idle && !self.rtos_thread(from).is_blocking;
        let own = self.rtos.cpus.entry(cpu).or_default();
        own.interrupts = 0;
        own.preempted.remove(&to);
        if is_to_idle {
            // A CPU is never idle while a thread is ready, so these have blocked without an event.
            for thread in std::mem::take(&mut own.preempted) {
                self.was_blocked(thread, step, observer);
            }
        } else if is_preempted {
            own.preempted.insert(from);
        }
        if is_dead {
            self.rtos.threads.remove(&from);
        }
        if self.state_of(to) == Some(State::Blocked) && self.tasks.status(to).waking.is_none() {
            self.rtos.unwoken += 1;
        }
        self.stop_waiting(to, step, observer);
        step.thread = from;
        step.stack = from;
        step.act = Act::Switch(Switch {
            from,
            to,
            is_preempted,
            is_dead,
            is_uninterruptible: false,
            is_throttled: false,
            is_from_outsider: is_from_unknown || self.tasks.status(from).is_idle,
            is_to_outsider: false,
            is_after_gap: false,
            priority: None,
        });
    }

    /// The thread was taken for pre-empted, and now proves to have blocked when it left its CPU.
    fn was_blocked(&mut self, thread: u32, step: &Step, observer: &mut O) {
        let status = self.tasks.status(thread);
        if let Some(since) = status.since.as_mut().filter(|since| since.state == State::Preempted) {
            since.state = State::Blocked;
            observer.happen(Happening::Blocked { thread, since: since.time }, step, &self.facts);
        }
    }

    fn tell_wake(&self, thread: u32, is_done: bool, step: &Step, observer: &mut O) {
        let wake = Wake { thread, is_done, cpu: None, interrupt: None, is_throttled: false };
        observer.happen(Happening::Wake(wake), step, &self.facts);
    }

    fn wake_task(&mut self, thread: u32, step: &mut Step, observer: &mut O) {
        self.was_blocked(thread, step, observer);
        self.stop_waiting(thread, step, observer);
        self.tell_wake(thread, false, step, observer);
        self.tell_wake(thread, true, step, observer);
        self.scheduler(observer).wake(thread, step);
        if let Act::Plain = step.act {
            step.act = Act::Wake(thread);
        }
    }

    fn block_task(&mut self, thread: u32, object: Option<u64>, step: &Step, observer: &mut O) {
        if let Some(object) = object {
            self.stop_waiting(thread, step, observer);
            self.rtos_thread(thread).awaited = Some(object);
            let run = self.facts.entities.thread(thread).run;
            self.rtos.waiters.entry((run, object)).or_default().push(thread);
        }
        self.rtos_thread(thread).is_blocking = true;
        self.scheduler(observer).suspend(thread, step);
    }

    /// Any of the object's waiters may be the one that is woken. The first to run again tells which.
    fn release(&mut self, run: u32, object: u64, step: &Step, observer: &mut O) {
        for thread in self.rtos.waiters.get(&(run, object)).cloned().unwrap_or_default() {
            if self.tasks.status(thread).waking.is_none() {
                self.tell_wake(thread, false, step, observer);
                self.scheduler(observer).waking(thread, step);
            }
        }
    }

    fn stop_waiting(&mut self, thread: u32, step: &Step, observer: &mut O) {
        let own = self.rtos_thread(thread);
        own.is_blocking = false;
        let Some(object) = own.awaited.take() else { return };
        let key = (self.facts.entities.thread(thread).run, object);
        let mut others = self.rtos.waiters.remove(&key).unwrap_or_default();
        others.retain(|other| *other != thread);
        for &other in &others {
            let status = self.tasks.status(other);
            if let (Some(_), Some(since)) = (status.waking.take(), status.since) {
                observer.happen(
                    Happening::Blocked { thread: other, since: since.time },
                    step,
                    &self.facts,
                );
            }
        }
        if !others.is_empty() {
            self.rtos.waiters.insert(key, others);
        }
    }
}
