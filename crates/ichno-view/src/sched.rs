//! Who had the CPUs in a range of time, and who waited for one. Each time is cut at the range's ends.

use std::sync::Arc;

use ichno_export::TimeFormat;
use ichno_model::{CpuRun, Facts, Identity, Observer, State, StateSpan, grown};
use serde::Serialize;
use serde_json::Value;

use crate::cache::Work;
use crate::index::Longest;
use crate::indexer::Indexer;
use crate::scan::Pass;
use crate::spell::spelled;

#[derive(Default, Serialize)]
struct CpuUsage {
    busy_ns: u64,
    idle_ns: u64,
}

#[derive(Default)]
struct ThreadUsage {
    cpu_ns: u64,
    waits: Longest,
}

#[derive(Serialize)]
struct ThreadRow {
    thread: usize,
    cpu_ns: u64,
    waited_ns: u64,
    longest_begin_ns: i64,
    longest_end_ns: i64,
}

#[derive(Serialize)]
struct Report {
    /// By the model's number of the CPU.
    cpus: Vec<CpuUsage>,
    threads: Vec<ThreadRow>,
}

struct Usage {
    range: (i64, i64),
    /// By run: the replay has stopped before its end, so what is open goes on.
    goes_on: Vec<bool>,
    cpus: Vec<CpuUsage>,
    threads: Vec<ThreadUsage>,
}

impl Usage {
    fn part(&self, thread: u32, (begin, end): (i64, i64), facts: &Facts) -> Option<(i64, i64)> {
        let goes_on = self.goes_on.get(facts.entities.thread(thread).run as usize) == Some(&true);
        let end = if goes_on { self.range.1 } else { end.min(self.range.1) };
        let begin = begin.max(self.range.0);
        (begin < end).then_some((begin, end))
    }
}

impl Pass for Usage {}

impl Observer for Usage {
    type Taken = ();
    type Open = ();

    fn run(&mut self, run: CpuRun, facts: &Facts) {
        let thread = facts.entities.thread(run.thread);
        if run.doubt.sets_aside() || matches!(thread.identity, Identity::Unknown(_)) {
            return;
        }
        let Some((begin, end)) = self.part(run.thread, (run.begin, run.end), facts) else { return };
        let ns = end.abs_diff(begin);
        let cpu = grown(&mut self.cpus, run.cpu);
        if thread.is_idle() {
            cpu.idle_ns += ns;
        } else {
            cpu.busy_ns += ns;
            grown(&mut self.threads, run.thread).cpu_ns += ns;
        }
    }

    fn state(&mut self, span: StateSpan, facts: &Facts) {
        let is_wait = matches!(span.state, State::Woken | State::Preempted);
        if !is_wait || span.doubt.sets_aside() || facts.entities.thread(span.thread).is_idle() {
            return;
        }
        if let Some(times) = self.part(span.thread, (span.begin, span.end), facts) {
            grown(&mut self.threads, span.thread).waits.add(span.thread, times);
        }
    }
}

/// The index must be complete.
pub fn prepare(indexer: &Arc<Indexer>, range: (i64, i64), time: &TimeFormat) -> Work<Value> {
    let indexer = indexer.clone();
    let time = time.clone();
    Box::new(move |watch| {
        let index = indexer.read();
        let held = index.holding(range);
        let mut usage = Usage { range, goes_on: Vec::new(), cpus: Vec::new(), threads: Vec::new() };
        let mut model = indexer.replay(&index, held.clone(), watch, &mut usage);
        let runs = 0..index.entities().runs.len() as u32;
        usage.goes_on = runs.map(|run| index.goes_on(run, held.end)).collect();
        model.finish(&mut usage);

        usage.cpus.resize_with(index.entities().cpus.len(), CpuUsage::default);
        let threads = usage.threads.iter().enumerate();
        let active = threads.filter(|(_, own)| own.cpu_ns > 0 || own.waits.count > 0);
        let rows = active.map(|(thread, ThreadUsage { cpu_ns, waits })| ThreadRow {
            thread,
            cpu_ns: *cpu_ns,
            waited_ns: waits.total_ns as u64,
            longest_begin_ns: waits.times.0,
            longest_end_ns: waits.times.1,
        });
        spelled(&Report { cpus: usage.cpus, threads: rows.collect() }, &time)
    })
}
