//! Sums up the time of each thread at each stack.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::HashMap;
use ichno_ctf::model::Scope;
use ichno_model::causes::Recorded;
use ichno_model::{
    Act, CallStacks, Entities, Facts, Function, Happening, Observer, Options, Seen, SliceKind,
    State, StateSpan, Step, Survey,
};
use ichno_stream::{Item, Notes, Reader};

use crate::Error;

const WAITING: &str = "[waiting for a CPU]";
const NO_STACK: &str = "[no stack]";

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub ns: u128,
    /// Of samples, or of waits.
    pub count: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.ns += other.ns;
        self.count += other.count;
    }
}

pub struct Profile {
    pub is_off_cpu: bool,
    pub stacks: CallStacks,
    pub entities: Arc<Entities>,
    /// By thread and stack, in that order. No stack is empty.
    pub weights: Vec<((u32, u32), Weight)>,
    /// The samples and other stacks that the recorder lost.
    pub lost: u64,
    /// The waits that overlap a loss, or have no end.
    pub set_aside_ns: u128,
    /// Samples were also taken while a thread was in the kernel.
    pub includes_kernel: bool,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    syscall: Option<u32>,
    /// Its latest stack that is no sample, with its time.
    event_stack: Option<(i64, u32)>,
    /// The stack at which it last blocked.
    blocked_at: Option<u32>,
}

/// What a wait's frames are made from: the stack, the system call, and whether it is for a CPU.
type Wait = (Option<u32>, Option<u32>, bool);

struct Collector {
    is_off_cpu: bool,
    stacks: CallStacks,
    threads: HashMap<u32, Thread>,
    samples: HashMap<(u32, u32), Weight>,
    waits: HashMap<(u32, Wait), Weight>,
    /// By trace and stream class.
    stack_streams: HashSet<(usize, usize)>,
    lost: u64,
    set_aside_ns: u128,
}

pub fn collect(reader: &Reader, is_off_cpu: bool, notes: Notes<'_>) -> Result<Profile, Error> {
    let survey = Survey::new(reader)?;
    let recorded = Recorded::new(&survey);
    if is_off_cpu && !recorded.switches {
        return Err(Error::NoSwitches);
    } else if !is_off_cpu && !recorded.samples {
        return Err(Error::NoSamples);
    } else if let Some(warning) = survey.separate_runs() {
        notes(warning);
    }
    let classes =
        reader.catalog().classes().zip(&survey.meanings).filter(|(_, meaning)| meaning.is_stack());
    let mut collector = Collector {
        is_off_cpu,
        stacks: CallStacks::new(&survey),
        threads: HashMap::default(),
        samples: HashMap::default(),
        waits: HashMap::default(),
        stack_streams: classes.map(|((trace, class), _)| (trace.number, class.stream)).collect(),
        lost: 0,
        set_aside_ns: 0,
    };
    let wants = |class: usize| {
        let meaning = &survey.meanings[class];
        meaning.is_stack()
            || (is_off_cpu
                && (meaning.is_wake() || meaning.call_kind() == Some(SliceKind::Syscall)))
    };
    let options = Options { keeps_threads: true, pairs_calls: false };
    let facts =
        survey.run(options, wants, |_| Scope::PacketContext, |_, _| (), &mut collector, notes);
    let Collector { mut stacks, samples, waits, lost, set_aside_ns, .. } = collector;
    let mut sums = HashMap::<_, Weight>::default();
    let sampled = samples
        .into_iter()
        .map(|((thread, stack), weight)| ((thread, stacks.numbers(stack).to_vec()), weight));
    let mut all: Vec<_> = sampled.collect();
    all.extend(waits.into_iter().map(|((thread, wait), weight)| {
        ((thread, frames_of_wait(wait, &mut stacks, &facts.entities)), weight)
    }));
    all.sort_by(|a, b| a.0.cmp(&b.0));
    for ((thread, mut frames), weight) in all {
        if frames.is_empty() {
            frames
                .push(stacks.function(Function { name: NO_STACK.to_owned(), file: String::new() }));
        }
        *sums.entry((thread, stacks.add(frames))).or_default() += weight;
    }
    let mut weights = Vec::from_iter(sums);
    weights.sort_unstable_by_key(|(key, _)| *key);
    Ok(Profile {
        is_off_cpu,
        stacks,
        entities: facts.entities,
        weights,
        lost,
        set_aside_ns,
        includes_kernel: recorded.kernel_samples,
    })
}

/// Every wait would end in the scheduler's own functions, so one frame stands for all of the kernel's.
fn frames_of_wait(
    (stack, syscall, is_for_cpu): Wait,
    stacks: &mut CallStacks,
    entities: &Entities,
) -> Vec<u32> {
    let by_stack = || stacks.syscall(stack?).map(str::to_owned);
    let mut inner = syscall.map(|label| entities.labels[label as usize].clone()).or_else(by_stack);
    let mut frames = Vec::new();
    if let Some((user, is_page_fault)) = stack.map(|stack| stacks.user_part(stack)) {
        inner = is_page_fault.then(|| "[page fault]".to_owned()).or(inner);
        frames.extend(stacks.numbers(user));
    }
    let waiting = is_for_cpu.then(|| Function { name: WAITING.to_owned(), file: String::new() });
    let added = waiting.into_iter().chain(inner.as_deref().map(Function::in_kernel));
    frames.splice(..0, added.map(|function| stacks.function(function)));
    frames
}

impl Observer for Collector {
    type Taken = ();
    type Open = ();

    fn happen(&mut self, happening: Happening<'_>, step: &Step, _: &Facts) {
        let Happening::Stack { trace, functions, period_ns } = happening else { return };
        match period_ns {
            Some(ns) if !self.is_off_cpu && step.selected == Some(true) => {
                *self
                    .samples
                    .entry((step.thread, self.stacks.find(trace, functions)))
                    .or_default() += Weight { ns: ns.into(), count: 1 };
            }
            None if self.is_off_cpu => {
                self.threads.entry(step.thread).or_default().event_stack =
                    Some((step.time, self.stacks.find(trace, functions)));
            }
            _ => {}
        }
    }

    fn step(&mut self, seen: &Seen<'_, ()>, _: &Facts) {
        let syscall = match seen.step.act {
            Act::Enter(callee) => callee.label,
            Act::Leave(_) => None,
            _ => return,
        };
        self.threads.entry(seen.step.thread).or_default().syscall = syscall;
    }

    fn state(&mut self, span: StateSpan, _: &Facts) {
        if !self.is_off_cpu || span.state.is_on_cpu() || !span.is_selected || span.end < span.begin
        {
            return;
        }
        let ns = span.end.abs_diff(span.begin).into();
        let thread = self.threads.entry(span.thread).or_default();
        if span.state != State::Woken {
            thread.blocked_at =
                thread.event_stack.filter(|(time, _)| *time == span.begin).map(|(_, stack)| stack);
        }
        if span.is_finished && !span.doubt.sets_aside() {
            let wait = (thread.blocked_at, thread.syscall, span.state != State::Blocked);
            *self.waits.entry((span.thread, wait)).or_default() += Weight { ns, count: 1 };
        } else {
            self.set_aside_ns += ns;
        }
    }

    fn note(&mut self, item: &Item, _: &Facts) {
        if let Item::Loss(loss) = item
            && self.stack_streams.contains(&(loss.stream().trace.number, loss.stream().class))
            && loss.kind() == ichno_stream::LossKind::DiscardedEvents
        {
            self.lost = self.lost.saturating_add(loss.count());
        }
    }
}
