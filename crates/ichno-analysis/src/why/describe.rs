//! Turns sums by cause into a tree of named causes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ichno_model::causes::{self, Activity, Agent, Amount, Sums};
use ichno_model::{Entities, Function, Timelines};

use super::report::{By, Cause, Kind, State, Why};

/// Past this many in one list, the lesser causes that differ only in their stacks become one.
const LISTED: usize = 48;
/// The runtimes of languages, whose functions lie in a program's own file.
const RUNTIME_PREFIXES: [&str; 12] = [
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "runtime.",
    "runtime/",
    "syscall.",
    "internal/",
    "sync.",
    "__",
    "[",
];

pub(super) struct Describer<'a> {
    pub timelines: &'a Timelines,
    pub entities: &'a Entities,
}

/// By the cause that they are within.
type Levels = BTreeMap<Option<u32>, Vec<(u32, Amount)>>;

/// Whether the function is in a system's library, or in a language's runtime.
fn is_borrowed(function: &Function) -> bool {
    let is_installed = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"]
        .iter()
        .any(|folder| function.file.starts_with(folder));
    (is_installed && function.file.contains(".so"))
        || ["[kernel]", "[vdso]"].contains(&&*function.file)
        || RUNTIME_PREFIXES.iter().any(|start| function.name.starts_with(start))
}

impl Describer<'_> {
    pub fn why(&self, sums: &Sums) -> Why {
        let mut levels = Levels::new();
        for (&number, &amount) in sums {
            levels
                .entry(self.timelines.causes.get(number).within)
                .or_default()
                .push((number, amount));
        }
        let causes = self.level(&levels, None);
        let time =
            |state| causes.iter().filter(|cause| cause.state == state).map(|cause| cause.ns).sum();
        let recorded = &self.timelines.recorded;
        Why {
            running_ns: recorded.switches.then(|| time(State::Running)),
            // Without wake-ups, only the wait after a pre-emption can be seen.
            runnable_ns: Some(time(State::Runnable)).filter(|&ns| recorded.wakeups || ns > 0),
            blocked_ns: recorded.switches.then(|| time(State::Blocked)),
            interrupted_ns: recorded.interrupts.then(|| time(State::Interrupted)),
            unknown_ns: time(State::Unknown),
            causes,
        }
    }

    fn level(&self, levels: &Levels, within: Option<u32>) -> Vec<Cause> {
        let mut all = levels.get(&within).cloned().unwrap_or_default();
        all.sort_unstable_by_key(|&(number, amount)| (Reverse(amount.ns), number));
        let get = |number| self.timelines.causes.get(number);
        let mut parts = Vec::new();
        for &(number, amount) in all.iter().filter(|(number, _)| !get(*number).is_sampled) {
            if get(number).activity == Activity::Running {
                let is_own = |other: &causes::Cause| {
                    other.is_sampled && other.syscall == get(number).syscall
                };
                let samples: Vec<_> =
                    all.iter().copied().filter(|(other, _)| is_own(get(*other))).collect();
                self.share_out(number, amount.ns, &samples, &mut parts);
            } else {
                parts.push((number, amount));
            }
        }
        parts.retain(|(_, amount)| amount.ns > 0);
        parts.sort_by_key(|(_, amount)| Reverse(amount.ns));
        let mut lesser = BTreeMap::<causes::Cause, Amount>::new();
        for (number, amount) in parts.split_off(parts.len().min(LISTED)) {
            *lesser
                .entry(causes::Cause { stack: None, waker_stack: None, ..*get(number) })
                .or_default() += amount;
        }
        let greater = parts.into_iter().map(|(number, amount)| Cause {
            meanwhile: self.level(levels, Some(number)),
            ..self.cause(get(number), amount)
        });
        let mut causes: Vec<_> = greater
            .chain(lesser.iter().map(|(cause, amount)| self.cause(cause, *amount)))
            .collect();
        causes.sort_by_key(|cause| Reverse(cause.ns));
        causes
    }

    /// Divides an exact time among the samples that were taken in it, which come greatest first.
    fn share_out(
        &self,
        running: u32,
        ns: u128,
        samples: &[(u32, Amount)],
        parts: &mut Vec<(u32, Amount)>,
    ) {
        let sampled: u128 = samples.iter().map(|(_, amount)| amount.ns).sum();
        // Samples that leave the kernel out cannot stand for more than their own periods.
        let shared = if self.timelines.recorded.kernel_samples && sampled > 0 {
            ns
        } else {
            ns.min(sampled)
        };
        let mut rest = shared;
        for (index, &(number, amount)) in samples.iter().enumerate().rev() {
            let share = if index == 0 {
                rest
            } else {
                shared.saturating_mul(amount.ns).checked_div(sampled).unwrap_or(0).min(rest)
            };
            rest -= share;
            parts.push((number, Amount { ns: share, ..amount }));
        }
        parts.push((running, Amount { ns: ns - shared, samples: 0 }));
    }

    pub fn cause(&self, cause: &causes::Cause, amount: Amount) -> Cause {
        let stacks = &self.timelines.stacks;
        let names = |stack| stacks.frames(stack).map(|function| function.name.clone()).collect();
        let syscall = cause.syscall.map(|label| &*self.entities.labels[label as usize]);
        let frames = || cause.stack.into_iter().flat_map(|stack| stacks.frames(stack));
        let mut own_functions: Vec<_> = frames()
            .filter(|function| !is_borrowed(function))
            .take(2)
            .map(|function| function.name.clone())
            .collect();
        if own_functions.is_empty() {
            own_functions.extend(
                frames()
                    .find(|function| !function.is_in_kernel())
                    .map(|function| function.name.clone()),
            );
        }
        Cause {
            state: match cause.activity {
                Activity::Running => State::Running,
                Activity::Runnable => State::Runnable,
                Activity::Blocked => State::Blocked,
                Activity::Interrupted => State::Interrupted,
                Activity::Unknown => State::Unknown,
            },
            ns: amount.ns,
            by: cause.by.map(|agent| self.by(agent)),
            syscall: syscall.or_else(|| stacks.syscall(cause.stack?)).map(str::to_owned),
            stack: cause.stack.map(names),
            waker_stack: cause.waker_stack.map(names),
            samples: cause.is_sampled.then_some(amount.samples),
            priority_inversion: cause.inversion,
            meanwhile: Vec::new(),
            own_functions,
        }
    }

    fn by(&self, agent: Agent) -> By {
        let (kind, name) = match agent {
            Agent::Thread(index) | Agent::Outsider(index) => {
                let thread = self.entities.thread(index);
                let kind =
                    if agent == Agent::Thread(index) { Kind::Thread } else { Kind::Outsider };
                return By {
                    tid: thread.inner_tid.or(thread.tid()),
                    name: thread.name().to_owned(),
                    kind,
                };
            }
            Agent::Idle => (Kind::Idle, "idle"),
            Agent::Interrupt(source) => (Kind::Interrupt, source.name()),
            Agent::Quota => (Kind::Quota, "CPU quota"),
            Agent::PageFaults => (Kind::PageFaults, "page faults"),
        };
        By { tid: None, name: name.to_owned(), kind }
    }
}
