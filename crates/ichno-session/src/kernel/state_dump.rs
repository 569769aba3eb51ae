//! Tells of every thread that exists when a recording of the whole machine begins.

use procfs::process::{Stat, StatFlags};

use super::made::{Class, InnerIds, MadeEvents, Value};
use crate::{Origin, Sink};

/// lttng-modules' numbers for a thread's mode and states.
const UNKNOWN_MODE: u32 = 5;
const UNKNOWN_SUBMODE: u32 = 1;
const WAITS_FOR_CPU: u32 = 2;
const ZOMBIE: u32 = 4;
const WAITS: u32 = 5;

/// Each with its process.
pub(super) fn threads() -> Vec<(u32, Stat, Option<InnerIds>)> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let threads = processes.flat_map(|process| process.tasks().into_iter().flatten().flatten());
    threads
        .filter_map(|thread| {
            Some((thread.pid as u32, thread.stat().ok()?, InnerIds::of(thread.tid as u32)))
        })
        .collect()
}

pub(super) fn write(
    threads: &[(u32, Stat, Option<InnerIds>)],
    time: u64,
    events: &mut MadeEvents,
    sink: &mut impl Sink,
) {
    let pid = std::process::id();
    let origin = Origin { time, cpu: 0, tid: pid, pid };
    events.write(Class::DumpStart, origin, &[], sink);
    for (pid, stat, inner) in threads {
        let is_kernel = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
        let status = match stat.state {
            'R' => WAITS_FOR_CPU,
            'Z' | 'X' => ZOMBIE,
            _ => WAITS,
        };
        let mut values = Vec::from([stat.pid as u32, *pid, stat.ppid as u32].map(Value::Id));
        values.push(Value::Text(stat.comm.as_bytes()));
        let cpu = stat.processor.unwrap_or(0) as u32;
        values
            .extend([is_kernel.into(), UNKNOWN_MODE, UNKNOWN_SUBMODE, status, cpu].map(Value::Id));
        events.write(Class::ProcessState, origin, &values, sink);
        events.write_inner_ids(stat.pid as u32, *inner, origin, sink);
    }
    events.write(Class::DumpEnd, origin, &[], sink);
}
