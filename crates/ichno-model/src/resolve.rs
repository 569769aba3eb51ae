//! Looks up the threads, CPUs and labels that a record names by number.

use std::sync::Arc;

use crate::addresses::address_space;
use crate::circumstances::{AFTER_GAP, FROM_OUTSIDER, THROTTLED, TO_OUTSIDER};
use crate::entities::{Cpu, Entities, Identity};
use crate::meaning::{Meaning, Naming, News, Process, Role};
use crate::record::{Ids, Record, UNKNOWN_THREAD, UNRECORDED};
use crate::scheduler::departure;
use crate::step::{Act, Callee, SliceKind, Step, Switch, Target};
use crate::survey::Survey;
use crate::task_event::TaskEvent;
use crate::tasks::{Meeting, Tasks};

/// The address space in which system calls' unknown numbers get their labels.
const SYSCALL_NUMBERS: u64 = u64::MAX;

/// What each stream's last event named, since the next one mostly names the same.
pub(crate) struct Resolver(Vec<Recent>);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Recent {
    /// With the number of threads that had ended by then.
    thread: Option<(Ids, u32, u64)>,
    cpu: Option<(u32, u32)>,
}

impl Recent {
    #[inline(always)]
    fn thread(&self, ids: Ids, ended: u64) -> Option<u32> {
        let (known, thread, ended_then) = self.thread?;
        (known == ids && ended_then == ended).then_some(thread)
    }
}

impl Resolver {
    pub fn new(survey: &Survey) -> Self {
        Self(vec![Recent::default(); survey.reader().catalog().streams.len()])
    }

    /// The step for a plain event, if it says nothing new of its stream's last thread.
    #[inline(always)]
    pub fn plain_step(&self, number: u64, record: &Record, ended: u64) -> Option<Step> {
        let &Record { time, class, stream, selected, actor, goroutine, .. } = record;
        let thread = self.0[stream as usize].thread(actor, ended)?;
        let stack = thread;
        let cpu = None;
        let act = Act::Plain;
        (goroutine == 0 && !record.names_actor()).then_some(Step {
            number,
            time,
            class,
            stream,
            thread,
            stack,
            cpu,
            act,
            selected,
        })
    }

    #[inline]
    pub fn lookup<'a, 'b, T>(
        &'a mut self,
        survey: &'a Survey,
        tasks: &'a mut Tasks<'b, T>,
        entities: &'a mut Arc<Entities>,
        meaning: &'a Meaning,
        record: &'a Record,
    ) -> Resolution<'a, 'b, T> {
        Resolution {
            recent: &mut self.0[record.stream as usize],
            survey,
            tasks,
            entities,
            meaning,
            record,
        }
    }
}

pub(crate) struct Resolution<'a, 'b, T> {
    recent: &'a mut Recent,
    survey: &'a Survey,
    tasks: &'a mut Tasks<'b, T>,
    entities: &'a mut Arc<Entities>,
    meaning: &'a Meaning,
    record: &'a Record,
}

impl<T: Clone> Resolution<'_, '_, T> {
    #[inline]
    fn meeting(&self) -> Meeting {
        Meeting { run: self.meaning.run, trace: self.meaning.trace, time: self.record.time }
    }

    #[inline(always)]
    pub fn cpu(&mut self, number: u32) -> u32 {
        match self.recent.cpu {
            Some((known, cpu)) if known == number => cpu,
            _ => self.other_cpu(number),
        }
    }

    #[inline(never)]
    fn other_cpu(&mut self, number: u32) -> u32 {
        let run = self.meaning.run;
        let cpu = self.entities.cpu_indexes.get(&(run, number)).copied().unwrap_or_else(|| {
            let entities = Arc::make_mut(self.entities);
            let cpu = entities.cpus.len() as u32;
            entities.cpus.push(Cpu { run, trace: self.meaning.trace, number });
            entities.cpu_indexes.insert((run, number), cpu);
            cpu
        });
        self.recent.cpu = Some((number, cpu));
        cpu
    }

    /// Who runs on a CPU at its first event, and the stream that holds its switches.
    pub fn first_on_cpu(&mut self, cpu: u32) -> (u32, Option<u32>) {
        let Cpu { run, number, .. } = self.entities.cpus[cpu as usize];
        match self.survey.first_switches.get(&(run, number)) {
            Some(&(id, stream)) if self.meaning.is_of_rtos && id != UNKNOWN_THREAD => {
                (self.task(id, true), Some(stream))
            }
            Some(&(tid, stream)) => {
                (self.running(Ids { tid: Some(tid), pid: None }, Some(cpu)), Some(stream))
            }
            None => (self.of_cpu(Identity::Unknown(cpu), cpu, "unknown thread"), None),
        }
    }

    #[inline(never)]
    fn of_cpu(&mut self, identity: Identity, cpu: u32, what: &str) -> u32 {
        let describe =
            |all: &Entities| (format!("{what} on CPU {}", all.cpus[cpu as usize].number), None);
        self.tasks.special(self.entities, identity, self.meeting(), describe)
    }

    pub fn idle(&mut self, cpu: u32) -> u32 {
        self.of_cpu(Identity::Idle(cpu), cpu, "idle")
    }

    /// A thread of a real-time operating system. It is called by its id until it has a name.
    #[inline(never)]
    fn task(&mut self, id: u32, must_live: bool) -> u32 {
        let identity = Identity::Task { run: self.meaning.run, id };
        let known = self.tasks.find(self.entities, identity);
        known.filter(|&thread| !(must_live && self.tasks.status(thread).is_dead)).unwrap_or_else(
            || {
                let thread = self.tasks.create(self.entities, identity, self.meeting());
                let name =
                    if id > 0xFFFF { format!("thread {id:#x}") } else { format!("thread {id}") };
                let time = self.record.time;
                self.tasks.describe(self.entities, thread, |thread| thread.rename(time, name));
                thread
            },
        )
    }

    /// As [`task`](Self::task), for one that `event` names. An idle one gives way to its CPU's own.
    pub fn described_task(
        &mut self,
        event: &TaskEvent,
        (id, name): (u32, Option<&[u8]>),
        cpu: u32,
        must_live: bool,
    ) -> u32 {
        let thread = self.task(id, must_live);
        if let Some(name) = name {
            self.tasks.rename(self.entities, thread, self.record.time, name);
        }
        let name = String::from_utf8_lossy(name.unwrap_or_default());
        self.tasks.status(thread).is_idle |= event.is_idle(id, &name);
        if self.tasks.status(thread).is_idle { self.idle(cpu) } else { thread }
    }

    /// A thread that is seen to run.
    #[inline(always)]
    fn running(&mut self, ids: Ids, cpu: Option<u32>) -> u32 {
        if let Some(cpu) = cpu.filter(|_| ids.tid == Some(0)) {
            return self.idle(cpu);
        } else if let Some(cpu) = cpu.filter(|_| ids.tid == Some(UNKNOWN_THREAD)) {
            return self.of_cpu(Identity::Unknown(cpu), cpu, "unknown thread");
        }
        let thread = self.tasks.with_ids(self.entities, ids, self.meeting(), true);
        self.tasks.status(thread).has_run = true;
        thread
    }

    #[inline(always)]
    fn actor(&mut self, cpu: Option<u32>, running: Option<u32>) -> u32 {
        let ids = self.record.actor;
        if ids.tid.is_none() {
            return running.unwrap_or_else(|| match cpu {
                Some(cpu) => self.of_cpu(Identity::Unknown(cpu), cpu, "unknown thread"),
                None => self.unnamed(),
            });
        }
        if let Some(thread) = self.recent.thread(ids, self.tasks.ended) {
            return thread;
        } else if self.meaning.is_of_rtos {
            let thread = self.task(ids.tid.unwrap_or(0), true);
            return cpu
                .filter(|_| self.tasks.status(thread).is_idle)
                .map_or(thread, |cpu| self.idle(cpu));
        }
        if !self.meaning.has_switches
            && !self.entities.inner_ids.is_empty()
            && let Some(thread) = self.contained(ids)
        {
            return thread;
        }
        let thread = self.running(ids, cpu);
        // The idle threads of all CPUs have one id.
        if ids.tid != Some(0) || cpu.is_none() {
            self.recent.thread = Some((ids, thread, self.tasks.ended));
        }
        thread
    }

    /// A program in a pid namespace gives ids that the kernel's events do not have. Of the threads with
    /// this one there, it is the one that is on a CPU.
    #[inline(never)]
    fn contained(&mut self, ids: Ids) -> Option<u32> {
        let run = self.meaning.run;
        let tid = ids.tid?;
        let mut candidates = self.entities.inner_ids.get(&(run, tid))?.clone();
        candidates.retain(|&mut thread| {
            (thread as usize) < self.tasks.count() && !self.tasks.status(thread).is_dead
        });
        let outer = self.tasks.find(self.entities, Identity::Tid { run, tid });
        let mut is_on_cpu =
            |thread| self.tasks.status(thread).since.is_some_and(|since| since.state.is_on_cpu());
        let running = candidates.iter().copied().find(|&thread| is_on_cpu(thread));
        let is_outer_running = outer.is_some_and(is_on_cpu);
        // After a loss, nobody may be known to run.
        let scheduled = running.or(candidates.last().copied().filter(|_| !is_outer_running))?;
        let describe = |all: &Entities| (all.thread(scheduled).name().to_owned(), ids.pid);
        let thread = self.tasks.special(
            self.entities,
            Identity::Contained { scheduled, tid },
            self.meeting(),
            describe,
        );
        if candidates.len() == 1 && outer.is_none() {
            self.recent.thread = Some((ids, thread, self.tasks.ended));
        }
        Some(thread)
    }

    /// Takes the id that the record gives for `thread` in its own pid namespace.
    pub fn note_inner_id(&mut self, thread: u32) {
        let inner = u32::try_from(self.record.values[1]).ok();
        if let Some(inner) =
            inner.filter(|&inner| inner != 0 && Some(inner) != self.subject_ids().tid)
        {
            self.tasks.add_inner_id(self.entities, thread, inner);
        }
    }

    /// The CPU that a wake-up or a migration names, if it has had an event.
    pub fn named_cpu(&self) -> Option<u32> {
        self.entities
            .cpu_indexes
            .get(&(self.meaning.run, self.record.circumstances.cpu()?))
            .copied()
    }

    #[inline(never)]
    fn unnamed(&mut self) -> u32 {
        let trace = &self.survey.traces[self.meaning.trace()];
        let describe = |_: &Entities| {
            (trace.process_name.clone().unwrap_or_else(|| "all threads".to_owned()), trace.pid)
        };
        self.tasks.special(
            self.entities,
            Identity::Unnamed(self.meaning.trace),
            self.meeting(),
            describe,
        )
    }

    /// Gives `thread` the name that the record has in this slot, if it has one.
    #[inline(always)]
    pub fn name(&mut self, thread: u32, slot: usize, record_bytes: &[u8]) {
        if let Some(name) = self.record.name(slot, record_bytes) {
            self.rename(thread, slot, name);
        }
    }

    #[inline(never)]
    fn rename(&mut self, thread: u32, slot: usize, name: &[u8]) {
        let status = self.tasks.status(thread);
        let is_from_kernel = self.meaning.has_switches;
        if !status.is_dead && (is_from_kernel || slot > 0 || !status.is_named_by_kernel) {
            status.is_named_by_kernel |= is_from_kernel;
            self.tasks.rename(self.entities, thread, self.record.time, name);
        }
    }

    #[inline(always)]
    pub fn step(
        &mut self,
        number: u64,
        cpu: Option<u32>,
        running: Option<u32>,
        record_bytes: &[u8],
    ) -> Step {
        let &Record { time, class, stream, selected, values, goroutine, .. } = self.record;
        let thread = self.actor(cpu, running);
        self.name(thread, 0, record_bytes);
        let stack = if goroutine == 0 { thread } else { self.goroutine(thread, goroutine) };
        let mut step =
            Step { number, time, class, stream, thread, stack, cpu, act: Act::Plain, selected };
        step.act = match &self.meaning.role {
            Role::Named(_) => return Step { act: self.named(record_bytes), ..step },
            Role::Call { kind, naming: Naming::Text(_), is_entry } => {
                let label =
                    self.text_label(&String::from_utf8_lossy(self.record.written(record_bytes)));
                let callee = Callee::frameless(*kind, Some(label));
                if *is_entry { Act::Enter(callee) } else { Act::Leave(callee) }
            }
            Role::Call { kind, naming, is_entry: true } => {
                Act::Enter(self.callee(*kind, naming, values))
            }
            Role::Call { kind, naming, is_entry: false } => {
                Act::Leave(self.callee(*kind, naming, values))
            }
            Role::Jump { naming, .. } => {
                let [index, frame] = values;
                let callee = self.callee(SliceKind::Function, naming, [index & !UNRECORDED, frame]);
                let is_recorded = index & UNRECORDED == 0;
                Act::Jump(
                    callee,
                    if is_recorded { Target::MaybeRecorded } else { Target::Unrecorded },
                )
            }
            Role::Unwind { .. } => Act::Unwind { frame: values[0], landing: values[1] },
            Role::Switch { .. } if cpu.is_some() => {
                let switch = self.switch(cpu, record_bytes);
                step.thread = switch.from;
                step.stack = switch.from;
                Act::Switch(switch)
            }
            _ => return step,
        };
        step
    }

    /// What an event does whose name the program has chosen, such as `read_sensor_begin`.
    #[inline(never)]
    fn named(&mut self, record_bytes: &[u8]) -> Act {
        let text = String::from_utf8_lossy(self.record.written(record_bytes));
        let Some((stem, word)) = text.rsplit_once(['_', ' ', ':', '.', '-']) else {
            return Act::Plain;
        };
        let act = match &*word.to_ascii_lowercase() {
            "begin" | "start" | "enter" | "entry" => Act::Enter,
            "end" | "stop" | "exit" => Act::Leave,
            _ => return Act::Plain,
        };
        act(Callee::frameless(SliceKind::Span, Some(self.text_label(stem))))
    }

    #[inline(never)]
    fn text_label(&mut self, text: &str) -> u32 {
        self.entities.known_label(text).unwrap_or_else(|| Arc::make_mut(self.entities).label(text))
    }

    #[inline(always)]
    fn switch(&mut self, cpu: Option<u32>, record_bytes: &[u8]) -> Switch {
        let [tids, details] = self.record.values;
        let state = details & 0xFFFF_FFFF;
        let from = self.running(Ids { tid: Some((tids >> 32) as u32), pid: None }, cpu);
        let to = self.running(Ids { tid: Some(tids as u32), pid: None }, cpu);
        self.name(from, 1, record_bytes);
        self.name(to, 2, record_bytes);
        let is_old_kernel = self.survey.traces[self.meaning.trace()].has_old_task_states;
        let (is_preempted, is_dead) =
            departure(state, self.tasks.status(from).is_exiting, is_old_kernel);
        Switch {
            from,
            to,
            is_preempted,
            is_dead: is_dead && tids >> 32 != 0 && from != to,
            is_uninterruptible: state & 2 != 0,
            is_throttled: self.record.circumstances.has(THROTTLED),
            is_from_outsider: self.record.circumstances.has(FROM_OUTSIDER),
            is_to_outsider: self.record.circumstances.has(TO_OUTSIDER),
            is_after_gap: self.record.circumstances.has(AFTER_GAP),
            priority: matches!(self.meaning.role, Role::Switch { priority: Some(_), .. })
                .then_some((details >> 32) as i32),
        }
    }

    fn subject_ids(&self) -> Ids {
        let ids = self.record.values[0];
        Ids { tid: Some(ids as u32), pid: Some((ids >> 32) as u32).filter(|&pid| pid != 0) }
    }

    /// What the kernel says, and of which thread.
    #[inline(always)]
    pub fn subject(&mut self) -> Option<(News, u32)> {
        let Role::Thread { news, .. } = self.meaning.role else { return None };
        let mut ids = self.subject_ids();
        let is_wake = self.meaning.is_wake();
        if ids.tid == Some(0) || (is_wake && self.record.values[1] == 0) {
            return None;
        }
        if news == News::Forked {
            // The id's last owner may be of any process.
            ids.pid = None;
        }
        let must_live = matches!(news, News::Waking | News::Woken | News::Executed);
        Some((news, self.tasks.with_ids(self.entities, ids, self.meeting(), must_live)))
    }

    /// The thread that the record says is new. Any earlier one with its id has ended.
    pub fn newborn(&mut self) -> u32 {
        let Ids { tid, pid } = self.subject_ids();
        let thread =
            self.tasks.with_ids(self.entities, Ids { tid, pid: None }, self.meeting(), true);
        if pid.is_some() {
            self.tasks.set_pid(self.entities, thread, pid);
        }
        let time = self.record.time;
        self.tasks
            .describe(self.entities, thread, |thread| thread.begin = thread.begin.or(Some(time)));
        thread
    }

    /// The thread that called `exec`, if it had another id than it has now.
    pub fn former_self(&mut self, thread: u32) -> Option<u32> {
        let tid = u32::try_from(self.record.values[1]).ok()?;
        let former =
            self.tasks.find(self.entities, Identity::Tid { run: self.meaning.run, tid })?;
        // After `exec`, a thread is the first and only one of its process.
        let pid = self.subject_ids().tid;
        if self.tasks.status(thread).pid.is_none() {
            self.tasks.set_pid(self.entities, thread, pid);
        }
        (former != thread).then_some(former)
    }

    fn goroutine(&mut self, thread: u32, address: u64) -> u32 {
        let pid = self.tasks.status(thread).pid;
        let identity = Identity::Goroutine { run: self.meaning.run, pid, address };
        let describe = |_: &Entities| (format!("goroutine {address:#x}"), pid);
        self.tasks.special(self.entities, identity, self.meeting(), describe)
    }

    #[inline(always)]
    fn callee(&mut self, kind: SliceKind, naming: &Naming, [value, frame]: [u64; 2]) -> Callee {
        let label = match naming {
            Naming::Fixed(label) => Some(*label),
            Naming::Listed { labels, meaning, .. } => {
                let label = labels.get(value as usize).copied().unwrap_or(Entities::UNKNOWN);
                return Callee { kind, label: Some(label), frame, meaning: *meaning };
            }
            Naming::Callback(_) if let Some(label) = self.callback(value) => Some(label),
            Naming::Address(_) | Naming::Callback(_) => {
                let space = address_space(self.meaning, self.record.actor);
                Some(self.label_of((space, value), || format!("{value:#X}")))
            }
            // `rt_sigreturn` has lost its number by the time that it exits.
            Naming::Numbered { .. } if value as i32 == -1 => None,
            Naming::Numbered { labels, .. } => {
                let known = labels.get(value as usize).copied().flatten();
                known.or_else(|| {
                    Some(self.label_of((SYSCALL_NUMBERS, value), || format!("syscall {value}")))
                })
            }
            Naming::Innermost | Naming::Text(_) => None,
        };
        Callee::frameless(kind, label)
    }

    #[inline]
    fn callback(&self, address: u64) -> Option<u32> {
        let process = Process {
            run: self.meaning.run,
            pid: self.record.actor.pid.or(self.meaning.trace_pid),
        };
        let (graph, labels) = self.survey.ros2.as_deref()?;
        Some(labels[graph.callback(process, address, self.record.time)? as usize])
    }

    #[inline]
    fn label_of(&mut self, place: (u64, u64), name: impl FnOnce() -> String) -> u32 {
        self.entities.functions.get(&place).copied().unwrap_or_else(|| {
            let entities = Arc::make_mut(self.entities);
            let label = entities.label(&name());
            entities.functions.insert(place, label);
            label
        })
    }
}
