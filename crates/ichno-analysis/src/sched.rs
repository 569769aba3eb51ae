//! Who ran on each CPU and for how long, and how long woken threads waited.

use std::cmp::Reverse;

use foldhash::HashMap;
use ichno_ctf::model::Scope;
use ichno_reader::internal::catalog;
use ichno_reader::{Error, Item, Reader};
use serde::Serialize;

use crate::Notes;
use crate::distribution::{Budget, Distribution, Summary};
use crate::losses::{Doubt, Hole, Losses, Windows};
use crate::walk::{Act, Identity, Meaning, Step, Visitor, Walk, World};

#[derive(Debug, Serialize)]
pub struct Report {
    pub cpus: Vec<CpuReport>,
    /// The busiest first. Each CPU's idle thread is one of them.
    pub threads: Vec<ThreadReport>,
    pub wakeup: Summary,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CpuReport {
    pub host: String,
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
    pub tid: u32,
    pub pid: Option<u32>,
    pub name: String,
    /// For an idle thread.
    pub cpu: Option<u32>,
    pub cpu_ns: u64,
    pub by_cpu: Vec<Share>,
    /// The times that it was given a CPU.
    pub runs: u64,
    pub wakeup: Summary,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub cpu: u32,
    pub cpu_ns: u64,
}

#[derive(Default)]
struct CpuState {
    report: CpuReport,
    /// Since the last switch, or the CPU's first event.
    since: Option<i64>,
    running: Option<u32>,
    selected: Option<bool>,
    /// The time and the stream of its last event.
    last: (i64, u32),
}

#[derive(Default)]
struct ThreadState {
    by_cpu: HashMap<u32, u64>,
    runs: u64,
    is_running: bool,
    woken: Option<(i64, Option<bool>)>,
    wakeup: Distribution,
}

struct Sched {
    cpus: Vec<CpuState>,
    threads: Vec<ThreadState>,
    /// By stream.
    windows: Vec<Windows>,
    losses: Losses,
    wakeup: Distribution,
    budget: Budget,
}

pub fn run(reader: &Reader, slowest: usize, notes: Notes<'_>) -> Result<Report, Error> {
    let mut walk = Walk::new(reader)?;
    let is_kernel: Vec<_> = walk.meanings.iter().map(Meaning::is_kernel).collect();
    if !is_kernel.contains(&true) {
        let hint = "record a kernel trace with `lttng enable-event --kernel 'sched_*'`";
        return Err(Error::new(format!("the trace has no `sched_switch` events\n  {hint}")));
    }
    let mut sched = Sched {
        cpus: Vec::new(),
        threads: Vec::new(),
        windows: catalog(reader).streams.iter().map(|_| Windows::default()).collect(),
        losses: Losses::new(reader, |n| walk.meanings[n].is_switch() || walk.meanings[n].is_wake()),
        wakeup: Distribution::default(),
        budget: Budget::new(slowest, false),
    };
    walk.run(|n| is_kernel[n], |_| Scope::PacketContext, |_, _| (), &mut sched, notes)?;
    Ok(sched.finish(&walk.world))
}

impl Sched {
    /// Gives `thread` the time on `cpu` up to its last event.
    fn credit(&mut self, cpu: u32, thread: u32, is_selected: bool, world: &World) {
        let CpuState { report, since, running, last: (end, stream), .. } =
            &mut self.cpus[cpu as usize];
        let Some(begin) = since.filter(|begin| is_selected && begin <= end) else { return };
        let (length, doubt) =
            (end.abs_diff(begin), self.windows[*stream as usize].doubt(begin, *end));
        let add = |sum: &mut u64| *sum = sum.saturating_add(length);
        if doubt == Doubt::Likely || running.is_some_and(|running| running != thread) {
            return add(&mut report.set_aside_ns);
        }
        add(if world.tid(thread) == Some(0) { &mut report.idle_ns } else { &mut report.busy_ns });
        add(self.threads[thread as usize]
            .by_cpu
            .entry(world.cpus[cpu as usize].number)
            .or_default());
        if doubt == Doubt::Possible {
            add(&mut report.in_possible_loss_ns);
        }
    }

    fn finish(mut self, world: &World) -> Report {
        for cpu in 0..self.cpus.len() {
            if let CpuState { running: Some(thread), selected, .. } = self.cpus[cpu] {
                self.credit(cpu as u32, thread, selected == Some(true), world);
            }
        }
        let host = |host: u32| world.hosts[host as usize].clone();
        let cpus = self.cpus.into_iter().zip(&world.cpus);
        let mut cpus: Vec<_> = cpus
            .map(|(state, cpu)| CpuReport { host: host(cpu.host), cpu: cpu.number, ..state.report })
            .collect();
        cpus.sort_by(|a, b| (&a.host, a.cpu).cmp(&(&b.host, b.cpu)));
        let seen = self
            .threads
            .into_iter()
            .zip(&world.threads)
            .filter(|(state, _)| state.runs > 0 || !state.by_cpu.is_empty());
        let threads = seen.map(|(state, thread)| {
            let mut by_cpu: Vec<_> =
                state.by_cpu.into_iter().map(|(cpu, cpu_ns)| Share { cpu, cpu_ns }).collect();
            by_cpu.sort_by_key(|share| share.cpu);
            ThreadReport {
                host: host(thread.host),
                tid: thread.tid().unwrap_or(0),
                pid: thread.pid,
                name: thread.name.clone(),
                cpu: if let Identity::Idle(cpu) = thread.identity {
                    Some(world.cpus[cpu as usize].number)
                } else {
                    None
                },
                cpu_ns: by_cpu.iter().fold(0, |sum, share| share.cpu_ns.saturating_add(sum)),
                by_cpu,
                runs: state.runs,
                wakeup: state.wakeup.finish(),
            }
        });
        let mut threads: Vec<_> = threads.collect();
        threads.sort_by_key(|thread| Reverse(thread.cpu_ns));
        Report { cpus, threads, wakeup: self.wakeup.finish() }
    }
}

impl Visitor for Sched {
    type Extra = ();

    #[inline]
    fn event(&mut self, step: &Step, (): &(), _: &[u8], world: &World) -> Result<(), Error> {
        let Some(cpu) = step.cpu else { return Ok(()) };
        self.cpus.resize_with(world.cpus.len(), CpuState::default);
        self.threads.resize_with(world.threads.len(), ThreadState::default);
        let state = &mut self.cpus[cpu as usize];
        (state.since, state.last) = (state.since.or(Some(step.time)), (step.time, step.stream));
        match step.act {
            Act::Wake(thread)
                if let thread = &mut self.threads[thread as usize]
                    && !thread.is_running =>
            {
                thread.woken.get_or_insert((step.time, step.selected));
            }
            Act::Switch { from, to, .. } => {
                // The switch that begins a run selects it.
                let (before, is_selected) = (state.running, step.selected == Some(true));
                let was_selected =
                    if before.is_some() { state.selected == Some(true) } else { is_selected };
                self.credit(cpu, from, was_selected, world);
                let state = &mut self.cpus[cpu as usize];
                (state.since, state.running, state.selected) =
                    (Some(step.time), Some(to), step.selected);
                state.report.switches += u64::from(is_selected);
                for left in before.into_iter().chain([from]) {
                    self.threads[left as usize].is_running = false;
                }
                // It may have been woken before anything showed that it was running.
                self.threads[from as usize].woken = None;

                let thread = &mut self.threads[to as usize];
                (thread.is_running, thread.runs) = (true, thread.runs + u64::from(is_selected));
                if let Some((woken, _)) =
                    thread.woken.take().filter(|woken| crate::walk::both(woken.1, step.selected))
                {
                    let doubt = self.losses.doubt(None, woken, step.time);
                    for distribution in [&mut thread.wakeup, &mut self.wakeup] {
                        distribution.add(
                            (woken, step.time),
                            world.tid(to),
                            doubt,
                            &mut self.budget,
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note(&mut self, item: &Item, _: &World) -> Result<(), Error> {
        self.losses.note(item);
        Hole::of(item).inspect(|hole| self.windows[hole.stream.rank].add(hole));
        Ok(())
    }
}
