//! Tells of the threads that were running before they were recorded.

use procfs::process::{Process, Stat, StatFlags};

use super::made::{Class, FieldValue, InnerIds, MadeEvents};
use crate::target::processes;
use crate::{Origin, Sink};

/// lttng-modules' numbers for a thread's mode and states.
const UNKNOWN_MODE: u32 = 5;
const UNKNOWN_SUBMODE: u32 = 1;
const WAITS_FOR_CPU: u32 = 2;
const ZOMBIE: u32 = 4;
const WAITS: u32 = 5;

/// A thread, with its process.
pub(super) type Dumped = (u32, Stat, Option<InnerIds>);

pub(super) fn thread(pid: u32, tid: u32) -> Option<Dumped> {
    let stat = Process::new(pid as i32).ok()?.task_from_tid(tid as i32).ok()?.stat().ok()?;
    Some((pid, stat, InnerIds::of(tid)))
}

pub(super) fn threads(pids: &[u32]) -> Vec<Dumped> {
    let of_process =
        |&pid: &u32| processes::threads(pid).into_iter().filter_map(move |tid| thread(pid, tid));
    pids.iter().flat_map(of_process).collect()
}

pub(super) fn write(threads: &[Dumped], time: u64, events: &mut MadeEvents, sink: &mut impl Sink) {
    events.write(Class::DumpStart, origin(time), &[], sink);
    for thread in threads {
        write_thread(thread, time, events, sink);
    }
    events.write(Class::DumpEnd, origin(time), &[], sink);
}

fn origin(time: u64) -> Origin {
    let pid = std::process::id();
    Origin { time, cpu: 0, tid: pid, pid }
}

pub(super) fn write_thread(
    (pid, stat, inner): &Dumped,
    time: u64,
    events: &mut MadeEvents,
    sink: &mut impl Sink,
) {
    let origin = origin(time);
    let is_kernel = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
    let status = match stat.state {
        'R' => WAITS_FOR_CPU,
        'Z' | 'X' => ZOMBIE,
        _ => WAITS,
    };
    let mut values = Vec::from([stat.pid as u32, *pid, stat.ppid as u32].map(FieldValue::Id));
    values.push(FieldValue::Text(stat.comm.as_bytes()));
    let cpu = stat.processor.unwrap_or(0) as u32;
    values
        .extend([is_kernel.into(), UNKNOWN_MODE, UNKNOWN_SUBMODE, status, cpu].map(FieldValue::Id));
    events.write(Class::ProcessState, origin, &values, sink);
    events.write_inner_ids(stat.pid as u32, *inner, origin, sink);
}
