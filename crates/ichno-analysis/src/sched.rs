//! Who ran on each CPU and for how long, and how long threads waited for one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ichno_ctf::model::Scope;
use ichno_model::sync::{Correction, corrections};
use ichno_model::{
    Act, CpuRun, Doubt, Ending, Entities, Facts, Identity, Observer, Options, Seen, State,
    StateSpan, Survey, Thread, grown,
};
use ichno_stream::{Item, Notes, Reader};
use serde::Serialize;

use crate::Error;
use crate::distribution::{Budget, Distribution, Interval, Summary};

#[derive(Debug, Serialize)]
pub struct Report {
    pub cpus: Vec<CpuReport>,
    /// The busiest first. Each CPU's idle thread is one of them.
    pub threads: Vec<ThreadReport>,
    pub wakeup: Summary,
    pub preemption: Summary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sync: Vec<Correction>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CpuReport {
    pub host: String,
    pub trace: String,
    pub cpu: u32,
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// Across a likely loss, or between switches that disagree on who ran.
    pub set_aside_ns: u64,
    /// Of the busy and idle time.
    pub in_possible_loss_ns: u64,
    pub switches: u64,
}

#[derive(Debug, Serialize)]
pub struct ThreadReport {
    pub host: String,
    pub trace: String,
    pub tid: u32,
    pub pid: Option<u32>,
    /// The last that it had.
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_names: Vec<String>,
    /// Where it began or ended within the trace.
    pub begin_ns: Option<i64>,
    pub end_ns: Option<i64>,
    /// For an idle thread.
    pub cpu: Option<u32>,
    pub cpu_ns: u64,
    pub by_cpu: Vec<Share>,
    /// The times that it was given a CPU.
    pub runs: u64,
    /// Its turns on a CPU whose time is missing from `cpu_ns`.
    pub runs_set_aside: u64,
    /// Its waits for a CPU after a wake-up, and after losing one.
    pub wakeup: Summary,
    pub preemption: Summary,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub cpu: u32,
    pub cpu_ns: u64,
}

#[derive(Default)]
struct Waits {
    wakeup: Distribution,
    preemption: Distribution,
}

#[derive(Default)]
struct ThreadTotals {
    /// By the CPU's number.
    by_cpu: BTreeMap<u32, u64>,
    runs: u64,
    runs_set_aside: u64,
    waits: Waits,
}

struct Totals {
    cpus: Vec<CpuReport>,
    threads: Vec<ThreadTotals>,
    waits: Waits,
    budget: Budget,
}

pub fn run(reader: &Reader, slowest: usize, notes: Notes<'_>) -> Result<Report, Error> {
    let survey = Survey::new(reader)?;
    if !survey.meanings.iter().any(|meaning| meaning.has_switches()) {
        return Err(Error::NoSwitches);
    }
    if let Some(warning) = survey.separate_runs() {
        notes(warning);
    }
    if survey.meanings.iter().any(|meaning| meaning.is_of_target_alone()) {
        notes(Item::warning(
            "the trace follows only its target, so the rest of each CPU's time is mostly set aside, and other \
             threads have only the time for which the target waited\n  `ichno record --all` follows every thread",
        ));
    }
    let mut totals = Totals {
        cpus: Vec::new(),
        threads: Vec::new(),
        waits: Waits::default(),
        budget: Budget::new(slowest, false),
    };
    let facts = survey.run(
        Options { keeps_threads: true, pairs_calls: false },
        |class| survey.meanings[class].has_switches(),
        |_| Scope::PacketContext,
        |_, _| (),
        &mut totals,
        notes,
    );
    Ok(totals.finish(reader, &facts.entities))
}

impl Observer for Totals {
    type Taken = ();
    type Open = ();

    #[inline]
    fn step(&mut self, seen: &Seen<'_, ()>, _: &Facts) {
        if let (Act::Switch(switch), Some(cpu), Some(true)) =
            (seen.step.act, seen.step.cpu, seen.step.selected)
        {
            grown(&mut self.cpus, cpu).switches += 1;
            grown(&mut self.threads, switch.to).runs += 1;
        }
    }

    fn run(&mut self, run: CpuRun, facts: &Facts) {
        if !run.is_selected || run.end < run.begin {
            return;
        }
        let add = |sum: &mut u64| *sum = sum.saturating_add(run.end.abs_diff(run.begin));
        let report = grown(&mut self.cpus, run.cpu);
        if run.doubt.sets_aside()
            || matches!(facts.entities.thread(run.thread).identity, Identity::Unknown(_))
        {
            let named_first = (!run.is_before_gap).then_some(run.thread);
            for thread in named_first.into_iter().chain(run.other_thread) {
                grown(&mut self.threads, thread).runs_set_aside += 1;
            }
            return add(&mut report.set_aside_ns);
        }
        let is_idle = facts.entities.thread(run.thread).is_idle();
        add(if is_idle { &mut report.idle_ns } else { &mut report.busy_ns });
        if run.doubt == Doubt::Possible {
            add(&mut report.in_possible_loss_ns);
        }
        let number = facts.entities.cpus[run.cpu as usize].number;
        add(grown(&mut self.threads, run.thread).by_cpu.entry(number).or_default());
    }

    #[inline]
    fn state(&mut self, span: StateSpan, facts: &Facts) {
        if !span.is_selected || !matches!(span.state, State::Woken | State::Preempted) {
            return;
        }
        let interval =
            Interval::new(span.begin, span.end, facts.entities.thread(span.thread), Ending::Return);
        for waits in [&mut grown(&mut self.threads, span.thread).waits, &mut self.waits] {
            let distribution =
                if span.state == State::Woken { &mut waits.wakeup } else { &mut waits.preemption };
            if span.is_finished {
                distribution.add(interval, span.doubt, &mut self.budget);
            } else {
                distribution.without_end();
            }
        }
    }
}

impl Totals {
    fn finish(mut self, reader: &Reader, entities: &Entities) -> Report {
        let path = |trace: usize| reader.catalog().traces[trace].path.display().to_string();
        self.cpus.resize_with(entities.cpus.len(), CpuReport::default);
        let mut cpus = Vec::new();
        for (report, cpu) in self.cpus.into_iter().zip(&entities.cpus) {
            let host = entities.run(cpu.run).host_name.clone();
            cpus.push(CpuReport {
                host,
                trace: path(cpu.trace as usize),
                cpu: cpu.number,
                ..report
            });
        }
        cpus.sort_by(|a, b| (&a.host, &a.trace, a.cpu).cmp(&(&b.host, &b.trace, b.cpu)));
        let mut threads = Vec::new();
        for (totals, thread) in self.threads.into_iter().zip(&entities.threads) {
            if (totals.runs > 0 || !totals.by_cpu.is_empty()) && thread.tid().is_some() {
                threads.push(totals.finish(thread, path(thread.trace as usize), entities));
            }
        }
        threads.sort_by_key(|thread| Reverse(thread.cpu_ns));
        Report {
            cpus,
            threads,
            wakeup: self.waits.wakeup.finish(entities),
            preemption: self.waits.preemption.finish(entities),
            sync: corrections(reader),
        }
    }
}

impl ThreadTotals {
    fn finish(self, thread: &Thread, trace: String, entities: &Entities) -> ThreadReport {
        let earlier = &thread.names[..thread.names.len().saturating_sub(1)];
        ThreadReport {
            host: entities.run(thread.run).host_name.clone(),
            trace,
            tid: thread.tid().unwrap_or(0),
            pid: thread.pid,
            name: thread.name().to_owned(),
            earlier_names: earlier.iter().map(|(_, name)| name.clone()).collect(),
            begin_ns: thread.begin,
            end_ns: thread.end,
            cpu: match thread.identity {
                Identity::Idle(cpu) => Some(entities.cpus[cpu as usize].number),
                _ => None,
            },
            cpu_ns: self.by_cpu.values().fold(0, |sum, ns| ns.saturating_add(sum)),
            by_cpu: self.by_cpu.into_iter().map(|(cpu, cpu_ns)| Share { cpu, cpu_ns }).collect(),
            runs: self.runs,
            runs_set_aside: self.runs_set_aside,
            wakeup: self.waits.wakeup.finish(entities),
            preemption: self.waits.preemption.finish(entities),
        }
    }
}
