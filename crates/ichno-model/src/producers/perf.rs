//! perf, whose events have the kernel's own names and fields. There, `pid` is a thread's id.

use std::sync::Arc;

use ichno_capture::syscall;
use ichno_stream::Place;

use super::class::Class;
use crate::entities::Entities;
use crate::meaning::{Naming, News, Role, Who};
use crate::step::SliceKind;

pub(super) const HINT: &str = "the buffers were full: raise `perf record --mmap-pages`";
pub(super) const THREAD_HINT: &str = "record with `perf record -e sched:sched_switch`";

/// No architecture's ordinary system calls have higher numbers.
const SYSCALLS: usize = 600;

/// The thread that emitted the event, and its CPU.
pub(super) fn actor(class: &Class<'_>) -> (Who, Option<Place>) {
    let field = |name| Place::find(class.trace, class.class, name).map(|(place, _)| place);
    let [tid, pid] = match class.name() {
        "perf_comm" | "perf_exit" => ["tid", "pid"],
        "perf_fork" => ["ptid", "ppid"],
        _ => ["perf_tid", "perf_pid"],
    };
    (Who { tid: field(tid), pid: field(pid), name: None }, field("perf_cpu"))
}

pub(super) fn role(class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
    let syscall = |naming, is_entry| Role::Call { kind: SliceKind::Syscall, naming, is_entry };
    // The raw events cover every call, so the named ones would count it twice.
    let has_raw = ["raw_syscalls:sys_enter", "raw_syscalls:sys_exit"]
        .iter()
        .all(|name| class.siblings.contains(name));
    match class.name().split_once(':').unwrap_or(("sched", class.name())) {
        ("raw_syscalls", event @ ("sys_enter" | "sys_exit")) => {
            let machine = class.trace.class().environment_text("machine").unwrap_or_default();
            let labels = syscall_labels(machine, entities);
            let naming = Naming::Numbered { labels, number: class.payload("id")? };
            Some(syscall(naming, event == "sys_enter"))
        }
        ("syscalls", event) if !has_raw => {
            let entry = event.strip_prefix("sys_enter_");
            let call = entry.or(event.strip_prefix("sys_exit_"))?;
            Some(syscall(Naming::Fixed(entities.label(call)), entry.is_some()))
        }
        ("sched", "perf_comm") => own_record(class, News::Renamed),
        ("sched", "perf_fork") => own_record(class, News::Forked),
        ("sched", "perf_exit") => own_record(class, News::Exiting),
        ("sched" | "task", event) => class.scheduler_role(event, "pid"),
        ("irq" | "irq_vectors" | "timer" | "block", event) => class.interrupt_role(event),
        _ => None,
    }
}

/// perf's own records about threads, unlike the kernel's events, call a thread's id `tid`.
fn own_record(class: &Class<'_>, news: News) -> Option<Role> {
    let who = Who { pid: class.payload("pid"), ..class.who("tid", "comm")? };
    Some(Role::Thread { news, who, detail: None })
}

fn syscall_labels(machine: &str, entities: &mut Entities) -> Arc<[Option<u32>]> {
    (0..SYSCALLS).map(|number| Some(entities.label(syscall::name_on(machine, number)?))).collect()
}
