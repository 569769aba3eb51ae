//! The state of a trace at one moment, and what each event does to it.

use std::ops::ControlFlow;
use std::sync::Arc;

use ichno_ctf::model::Scope;
use ichno_stream::{Decoded, Item, Notes};

use crate::calls::Calls;
use crate::circumstances::THROTTLED;
use crate::entities::Identity;
use crate::happening::{Happening, Source, Wake};
use crate::history::{History, Save};
use crate::intervals::{Address, Intervals, OPEN_PAIRS};
use crate::losses::{Losses, StreamFacts};
use crate::meaning::{Meaning, News, Role};
use crate::observer::{Facts, Observer, Seen};
use crate::reading::Input;
use crate::record::Record;
use crate::resolve::{Resolution, Resolver};
use crate::scheduler::{CpuState, Scheduler};
use crate::stacks::Ending;
use crate::step::{Act, SliceKind, Step};
use crate::survey::Survey;
use crate::task_event::RtosState;
use crate::tasks::Tasks;
use crate::waiting::Waiting;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without this, a thread's index passes to the next thread with its id, so that memory does
    /// not grow with the number of threads that have lived.
    pub keeps_threads: bool,
    pub pairs_calls: bool,
}

/// The time of a run's last event. It has cache lines of its own, as the model has: each event
/// writes it, which would take from the other cores whatever they read beside it.
#[derive(Clone, Copy, Debug)]
#[repr(align(128))]
struct RunEnd(i64);

#[repr(align(128))]
pub struct Model<'a, O: Observer> {
    survey: &'a Survey,
    pairs_calls: bool,
    pub(crate) facts: Facts,
    /// A replay already knows every loss.
    is_replay: bool,
    steps: u64,
    pub(crate) tasks: Tasks<'a, O::Open>,
    resolver: Resolver,
    cpus: Vec<Option<CpuState>>,
    run_ends: Vec<RunEnd>,
    intervals: Intervals<O::Open>,
    suspended: Waiting<O::Open>,
    pub(crate) rtos: RtosState,
}

pub(crate) struct Paused<T: 'static> {
    pub facts: Facts,
    steps: u64,
    tasks: Tasks<'static, T>,
    cpus: Vec<Option<CpuState>>,
    run_ends: Vec<RunEnd>,
    intervals: Intervals<T>,
    suspended: Waiting<T>,
    rtos: RtosState,
}

impl Survey {
    /// Runs a model over the selected times. `wants`, `depth` and `take` are as for
    /// [`read`](Self::read), and the wanted classes are those of [`Topic::Own`](crate::Topic).
    pub fn run<O: Observer>(
        &self,
        options: Options,
        wants: impl Fn(usize) -> bool,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> O::Taken + Sync,
        observer: &mut O,
        notes: Notes<'_>,
    ) -> Facts {
        let losses = Losses::new(self.stream_facts(&wants), true);
        let mut model = Model::new(self, options, losses);
        let outcome = model.read(wants, depth, take, observer, notes);
        if outcome.is_continue() {
            model.finish(observer);
        }
        if model.intervals.given_up > 0 {
            notes(Item::warning(format!(
                "{} beginnings were given up, since more than the limit of {OPEN_PAIRS} waited for \
                 their ends",
                model.intervals.given_up
            )));
        }
        if model.rtos.unwoken > 0 {
            notes(Item::warning(format!(
                "{} of the waits end with no event that wakes the thread, so all of their time counts as blocked\n  \
                 a thread that blocks with no event counts as pre-empted, unless the CPU idles before it runs again",
                model.rtos.unwoken
            )));
        }
        model.facts
    }

    /// A history whose save 0 is the start of the selection.
    pub fn history<T>(&self) -> History<T> {
        let losses = Losses::new(self.stream_facts(&|_| false), false);
        History::new(Facts { entities: self.entities.clone(), losses: Arc::new(losses) })
    }
}

impl<'a, O: Observer> Model<'a, O> {
    fn new(survey: &'a Survey, options: Options, losses: Losses) -> Self {
        Self {
            survey,
            pairs_calls: options.pairs_calls,
            facts: Facts { entities: survey.entities.clone(), losses: Arc::new(losses) },
            is_replay: false,
            steps: 0,
            tasks: Tasks::new(options.keeps_threads),
            resolver: Resolver::new(survey),
            cpus: Vec::new(),
            run_ends: vec![RunEnd(i64::MIN); survey.entities.runs.len()],
            intervals: Self::intervals(survey, Waiting::new()),
            suspended: Waiting::new(),
            rtos: RtosState::default(),
        }
    }

    fn intervals(survey: &Survey, waiting: Waiting<O::Open>) -> Intervals<O::Open> {
        Intervals {
            waiting,
            given_up: 0,
            across_threads: survey.pairs_across_threads,
            fan_out: survey.pairs_fan_out,
        }
    }

    /// A model at the start of the selection. It can be saved if it keeps its threads.
    pub fn start(survey: &'a Survey, options: Options) -> Self {
        Self::new(survey, options, Losses::new(survey.stream_facts(&|_| false), false))
    }

    pub fn save(&mut self, history: &mut History<O::Open>) {
        let number = history.saves.len() as u32;
        history.facts = self.facts.clone();
        self.tasks.save(&mut history.tasks, number);
        history.pairs.save(&mut self.intervals.waiting, number);
        history.suspended.save(&mut self.suspended, number);
        history.saves.push(Save {
            steps: self.steps,
            threads: self.tasks.count(),
            cpus: self.cpus.clone(),
            rtos: self.rtos.clone(),
            run_ends: self.run_ends.iter().map(|end| end.0).collect(),
        });
    }

    /// A model as it was at the save with this number. It must be given the same events.
    pub fn resume(survey: &'a Survey, history: &'a History<O::Open>, save: u32) -> Self {
        let Save { steps, threads, cpus, run_ends, rtos } = history.saves[save as usize].clone();
        Self {
            survey,
            pairs_calls: true,
            facts: history.facts.clone(),
            is_replay: true,
            steps,
            tasks: Tasks::resume(&history.tasks, save, threads),
            resolver: Resolver::new(survey),
            cpus,
            run_ends: run_ends.into_iter().map(RunEnd).collect(),
            intervals: Self::intervals(survey, history.pairs.restore(save)),
            suspended: history.suspended.restore(save),
            rtos,
        }
    }

    /// Applies the survey's events, as [`Survey::run`] does, and leaves open what is open.
    pub(crate) fn read(
        &mut self,
        wants: impl Fn(usize) -> bool,
        depth: impl Fn(usize) -> Scope,
        take: impl Fn(&Decoded<'_>, &mut Vec<u8>) -> O::Taken + Sync,
        observer: &mut O,
        notes: Notes<'_>,
    ) -> ControlFlow<()> {
        let survey = self.survey;
        survey.read(
            survey.reader(),
            wants,
            depth,
            take,
            #[inline(always)]
            |input| {
                match input {
                    Input::Event { record, record_bytes, taken, bytes } => {
                        self.apply(record, record_bytes, taken, bytes, observer);
                    }
                    Input::Note(item) => {
                        self.note(&item, observer);
                        notes(item);
                    }
                }
                if observer.is_done() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        )
    }

    /// Its state, for the next round of a growing trace.
    pub(crate) fn pause(self) -> Paused<O::Open> {
        let Self { facts, steps, tasks, cpus, run_ends, intervals, suspended, rtos, .. } = self;
        Paused { facts, steps, tasks: tasks.unbound(), cpus, run_ends, intervals, suspended, rtos }
    }

    /// `survey` is that of the next round, and has the paused model's entities.
    pub(crate) fn go_on(
        survey: &'a Survey,
        options: Options,
        streams: Vec<StreamFacts>,
        paused: Option<Paused<O::Open>>,
    ) -> Self {
        let Some(Paused {
            mut facts,
            steps,
            tasks,
            cpus,
            mut run_ends,
            intervals,
            suspended,
            rtos,
        }) = paused
        else {
            return Self::new(survey, options, Losses::new(streams, true));
        };
        facts.entities = survey.entities.clone();
        Arc::make_mut(&mut facts.losses).continue_with(streams);
        run_ends.resize(survey.entities.runs.len(), RunEnd(i64::MIN));
        let intervals = Self::intervals(survey, intervals.waiting);
        let resolver = Resolver::new(survey);
        Self {
            survey,
            pairs_calls: options.pairs_calls,
            facts,
            is_replay: false,
            steps,
            tasks: tasks.unbound(),
            resolver,
            cpus,
            run_ends,
            intervals,
            suspended,
            rtos,
        }
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn note(&mut self, item: &Item, observer: &mut O) {
        if !self.is_replay && matches!(item, Item::Loss(_) | Item::Damage(_)) {
            Arc::make_mut(&mut self.facts.losses).note(item);
        }
        observer.note(item, &self.facts);
    }

    /// Takes the parts of an [`Input::Event`].
    #[inline(always)]
    pub fn apply(
        &mut self,
        record: &Record,
        record_bytes: &[u8],
        taken: &O::Taken,
        bytes: &[u8],
        observer: &mut O,
    ) {
        let meaning = &self.survey.meanings[record.class as usize];
        let number = self.steps;
        self.steps += 1;
        self.run_ends[meaning.run as usize] = RunEnd(record.time);
        if meaning.is_plain()
            && let Some(step) = self.resolver.plain_step(number, record, self.tasks.ended)
        {
            return observer.step(&Seen { step, taken, bytes }, &self.facts);
        }
        let cpu = record.cpu.map(|number| self.meet_cpu(number, meaning, record, observer));
        let running = cpu.and_then(|cpu| {
            self.cpus[cpu as usize].as_ref()?.surely_running(record.time, &self.facts.losses)
        });
        let mut lookup = self.lookup(meaning, record);
        let mut seen = Seen { step: lookup.step(number, cpu, running, record_bytes), taken, bytes };
        if let Some((news, thread)) = lookup.subject() {
            let thread = self.hear(news, thread, (record, record_bytes), &seen.step, observer);
            if meaning.is_wake() {
                seen.step.act = Act::Wake(thread);
            }
        }
        let is_inner_interrupt = meaning.is_of_rtos
            && self.follow_rtos(meaning, (record, record_bytes), &mut seen.step, observer);
        let step = &seen.step;
        let is_own_work = match step.act {
            Act::Enter(_) | Act::Leave(_) | Act::Jump(..) | Act::Unwind { .. } => true,
            Act::Plain => meaning.is_pair_end(),
            Act::Switch(_) | Act::Wake(_) => false,
        };
        // No state changes here, or states would depend on which events an observer wants.
        if O::FOLLOWS_CAUSES && is_own_work && !meaning.is_of_rtos {
            observer.happen(Happening::OwnEvent, step, &self.facts);
        }
        match step.act {
            _ if is_inner_interrupt => {}
            Act::Switch(switch) if let Some(cpu) = cpu => {
                if running.is_none()
                    && let Some(unknown) =
                        self.tasks.find(&self.facts.entities, Identity::Unknown(cpu))
                {
                    self.close_calls(unknown, Ending::Unknown, observer);
                    // The next thread that it stands for is another, whose pairs are its own.
                    self.tasks.status(unknown).generation += 1;
                }
                observer.happen(Happening::Switch(switch), step, &self.facts);
                self.scheduler(observer).switch(cpu, switch, step);
                if switch.is_dead {
                    self.end_thread(switch.from, step.time, observer);
                }
            }
            Act::Plain => self.tell(meaning, (record, record_bytes), step, observer),
            Act::Switch(_) | Act::Wake(_) => {}
            _ if !self.survey.pairs_syscalls && meaning.call_kind() == Some(SliceKind::Syscall) => {
            }
            _ if self.pairs_calls => self.call(meaning, &seen, observer),
            _ => {}
        }
        if meaning.is_pair_end() {
            self.pair(meaning, (record, record_bytes), &seen, observer);
        }
        observer.step(&seen, &self.facts);
    }

    #[inline(always)]
    pub(crate) fn lookup<'b>(
        &'b mut self,
        meaning: &'b Meaning,
        record: &'b Record,
    ) -> Resolution<'b, 'a, O::Open> {
        self.resolver.lookup(
            self.survey,
            &mut self.tasks,
            &mut self.facts.entities,
            meaning,
            record,
        )
    }

    #[inline(always)]
    fn meet_cpu(
        &mut self,
        number: u32,
        meaning: &Meaning,
        record: &Record,
        observer: &mut O,
    ) -> u32 {
        let cpu = self.lookup(meaning, record).cpu(number);
        if let Some(Some(state)) = self.cpus.get_mut(cpu as usize) {
            state.last = record.time;
        } else {
            self.start_cpu(cpu, meaning, record, observer);
        }
        cpu
    }

    #[cold]
    fn start_cpu(&mut self, cpu: u32, meaning: &Meaning, record: &Record, observer: &mut O) {
        let (running, stream) = self.lookup(meaning, record).first_on_cpu(cpu);
        self.cpus.resize(self.cpus.len().max(cpu as usize + 1), None);
        // The target's threads begin after the recording has.
        let is_outsider = self.survey.traces[meaning.trace()].is_of_target_alone;
        self.scheduler(observer).start(cpu, running, stream, record.time, is_outsider);
    }

    /// Passes on an interrupt or a stack, neither of which changes any state here.
    #[inline(always)]
    fn tell(
        &self,
        meaning: &Meaning,
        (record, record_bytes): (&Record, &[u8]),
        step: &Step,
        observer: &mut O,
    ) {
        let first = record.values[0];
        let happening = match meaning.role {
            Role::Interrupt { edge, .. } => Happening::Interrupt(edge, Source::ALL[first as usize]),
            Role::Stack { period, .. } => Happening::Stack {
                trace: meaning.trace,
                functions: record.written(record_bytes),
                period_ns: period.map(|_| first),
            },
            _ => return,
        };
        observer.happen(happening, step, &self.facts);
    }

    pub(crate) fn scheduler<'b>(&'b mut self, observer: &'b mut O) -> Scheduler<'b, 'a, O> {
        Scheduler { cpus: &mut self.cpus, tasks: &mut self.tasks, facts: &self.facts, observer }
    }

    fn is_crowded(&self, meaning: &Meaning) -> bool {
        !meaning.names_thread() && self.survey.traces[meaning.trace()].has_several_threads
    }

    #[inline(always)]
    fn call(&mut self, meaning: &Meaning, seen: &Seen<'_, O::Taken>, observer: &mut O) {
        let step = &seen.step;
        if let Act::Enter(callee) = step.act
            && callee.frame != 0
            && !self.tasks.status(step.stack).is_listed_as_caller
        {
            self.tasks.list_as_caller(&mut self.facts.entities, step.stack);
        }
        let is_crowded = self.is_crowded(meaning);
        let mut calls = Calls {
            is_crowded,
            trace: Some(&self.survey.traces[meaning.trace()]),
            suspended: &mut self.suspended,
            facts: &self.facts,
            observer,
            seen: Some(seen),
        };
        calls.apply(&mut self.tasks, seen);
        if let Role::Call { kind: SliceKind::Syscall, is_entry, .. } = meaning.role {
            self.scheduler(observer).syscall(step, is_entry);
        }
    }

    #[inline]
    fn pair(
        &mut self,
        meaning: &Meaning,
        (record, record_bytes): (&Record, &[u8]),
        seen: &Seen<'_, O::Taken>,
        observer: &mut O,
    ) {
        let generation = self.tasks.status(seen.step.thread).generation;
        let address = |side: usize| {
            let pair = meaning.pair_ends[side].as_ref()?.pair;
            Some(Address { pair, generation, matched: record.key(side, record_bytes) })
        };
        if let Some(address) = address(1) {
            let setting = (&self.survey.clocks[..], self.is_crowded(meaning));
            self.intervals.end(address, setting, seen, &self.facts, observer);
        }
        if let Some(address) = address(0) {
            self.intervals.begin(address, seen, &self.facts, observer);
        }
    }

    /// Takes what the kernel says of `thread`. Returns it, or the new thread that has its id.
    #[inline(never)]
    fn hear(
        &mut self,
        news: News,
        mut thread: u32,
        (record, record_bytes): (&Record, &[u8]),
        step: &Step,
        observer: &mut O,
    ) -> u32 {
        let meaning = &self.survey.meanings[record.class as usize];
        let status = self.tasks.status(thread);
        let is_born = matches!(news, News::Forked | News::WokenFirst);
        if is_born && (status.has_run || status.is_dead) {
            // Its id is in use again, so it has ended, whether or not the trace shows when.
            self.end_thread(thread, step.time, observer);
        }
        let mut lookup = self.lookup(meaning, record);
        if is_born {
            thread = lookup.newborn();
        }
        lookup.name(thread, 1, record_bytes);
        let wake = |cpu| {
            let circumstances = record.circumstances;
            let is_throttled = circumstances.has(THROTTLED);
            Happening::Wake(Wake {
                thread,
                is_done: news != News::Waking,
                cpu,
                interrupt: circumstances.interrupt(),
                is_throttled,
            })
        };
        match news {
            News::Forked | News::Exists | News::Contained => lookup.note_inner_id(thread),
            News::Migrated if O::FOLLOWS_CAUSES => {
                let cpu = lookup.named_cpu();
                observer.happen(Happening::Migration { thread, cpu }, step, &self.facts);
            }
            News::Executed => {
                let former = lookup.former_self(thread);
                self.execute(thread, former, step.time, observer);
            }
            News::Waking if meaning.has_switches => {
                observer.happen(wake(None), step, &self.facts);
                self.scheduler(observer).waking(thread, step)
            }
            News::Woken | News::WokenFirst if meaning.has_switches => {
                let cpu = O::FOLLOWS_CAUSES.then(|| lookup.named_cpu()).flatten();
                observer.happen(wake(cpu), step, &self.facts);
                self.scheduler(observer).wake(thread, step)
            }
            News::Exiting => {
                self.tasks.status(thread).is_exiting = true;
                self.tasks.describe(&mut self.facts.entities, thread, |thread| {
                    thread.end = Some(step.time)
                });
                self.close_calls(thread, Ending::Unknown, observer);
            }
            // The kernel frees a thread late, when its id may be another's already.
            News::Freed if self.tasks.status(thread).is_exiting => {
                self.end_thread(thread, step.time, observer)
            }
            _ => {}
        }
        thread
    }

    /// `exec` leaves every call but its own. In a process with several threads, the `former` one
    /// that called it goes on under the first one's id.
    fn execute(&mut self, thread: u32, former: Option<u32>, time: i64, observer: &mut O) {
        let stack = &mut self.tasks.get(former.unwrap_or(thread)).stack;
        let is_in_syscall = stack.last().is_some_and(|call| call.kind == SliceKind::Syscall);
        let exec = is_in_syscall.then(|| stack.pop()).flatten();
        self.close_calls(thread, Ending::Unknown, observer);
        if let Some(former) = former {
            self.scheduler(observer).hand_over(former, thread, time);
            self.end_thread(former, time, observer);
        }
        let task = self.tasks.get(thread);
        task.status.is_exiting = false;
        if let Some(exec) = exec {
            task.stack.push(exec.begin, || exec);
        }
        self.tasks.describe(&mut self.facts.entities, thread, |thread| thread.end = None);
    }

    #[inline(never)]
    pub(crate) fn end_thread(&mut self, thread: u32, time: i64, observer: &mut O) {
        if std::mem::replace(&mut self.tasks.status(thread).is_dead, true) {
            return;
        }
        self.tasks.ended += 1;
        self.close_calls(thread, Ending::Unknown, observer);
        self.scheduler(observer).stop(thread, time);
        self.tasks.get(thread).stack.shrink();
        self.tasks.describe(&mut self.facts.entities, thread, |thread| thread.end = Some(time));
    }

    fn calls<'b>(
        suspended: &'b mut Waiting<O::Open>,
        facts: &'b Facts,
        observer: &'b mut O,
    ) -> Calls<'b, 'b, O> {
        Calls { suspended, facts, observer, seen: None, is_crowded: false, trace: None }
    }

    pub(crate) fn close_calls(&mut self, thread: u32, ending: Ending, observer: &mut O) {
        let mut calls = Self::calls(&mut self.suspended, &self.facts, observer);
        calls.close_all(self.tasks.get(thread), thread, ending);
    }

    /// Ends all that is open.
    pub fn finish(&mut self, observer: &mut O) {
        for thread in 0..self.tasks.count() as u32 {
            self.close_calls(thread, Ending::Open, observer);
            let end = self.run_ends[self.facts.entities.thread(thread).run as usize].0;
            self.scheduler(observer).stop(thread, end);
        }
        self.scheduler(observer).finish();
        for call in self.suspended.give_up(0) {
            Self::calls(&mut self.suspended, &self.facts, observer).give_up(&call, Ending::Open);
        }
        self.intervals.give_up(0, Ending::Open, &self.facts, observer);
    }
}
