//! LTTng's kernel tracer, whose names and fields ichno's own kernel events have too.

use super::class::{Class, Shortage};
use crate::entities::Entities;
use crate::meaning::{Naming, News, Role, Who};
use crate::step::SliceKind;

pub(super) const THREAD_HINT: &str = "record with `lttng enable-event --kernel sched_switch`, or \
                                      `lttng add-context --kernel --type tid`";

/// The system call that events of this name begin or end, and whether they begin it.
pub fn syscall_of(event: &str) -> Option<(&str, bool)> {
    let name = event.strip_prefix("compat_").unwrap_or(event);
    let entry = name.strip_prefix("syscall_entry_").map(|call| (call, true));
    entry.or_else(|| Some((name.strip_prefix("syscall_exit_")?, false)))
}

pub(super) fn role(class: &Class<'_>, entities: &mut Entities) -> Option<Role> {
    let syscall = |naming, is_entry| Role::Call { kind: SliceKind::Syscall, naming, is_entry };
    let name = class.name().strip_prefix("compat_").unwrap_or(class.name());
    // Before version 2.6, one event ended every system call.
    let old_entry = name.strip_prefix("sys_").filter(|_| class.siblings.contains("exit_syscall"));
    if name == "exit_syscall" {
        Some(syscall(Naming::Innermost, false))
    } else if let Some((call, is_entry)) = syscall_of(name).or(old_entry.map(|call| (call, true))) {
        Some(syscall(Naming::Fixed(entities.label(call)), is_entry))
    } else if name == "lttng_statedump_process_state" {
        let who = Who { pid: class.payload("pid"), ..class.who("tid", "name")? };
        Some(Role::Thread { news: News::Exists, who, detail: class.payload("vtid") })
    } else if name == "lttng_statedump_process_pid_ns" {
        Some(Role::Thread {
            news: News::Contained,
            who: class.who("tid", "")?,
            detail: class.payload("vtid"),
        })
    } else if name.starts_with("irq_handler_")
        || name.starts_with("softirq_")
        || name == "block_rq_complete"
    {
        class.interrupt_role(name)
    } else if let Some(own) =
        ["irq_", "x86_irq_vectors_", "timer_"].iter().find_map(|prefix| name.strip_prefix(prefix))
    {
        class.interrupt_role(own)
    } else {
        class.scheduler_role(name, "tid")
    }
}

pub(super) fn hint(shortage: Shortage) -> String {
    let larger = |kib| format!("`lttng enable-channel --subbuf-size={kib}k --num-subbuf=4`");
    match shortage {
        Shortage::Discarded { kib } => {
            format!("the buffers were full: {} holds the worst burst", larger(kib))
        }
        Shortage::Overwritten { kib } => format!(
            "the channel overwrote packets before they were saved: {} holds the worst burst, and \
             `--discard` loses single events and counts them",
            larger(kib)
        ),
        Shortage::Deleted | Shortage::LateStart => {
            "a late start is usual in a snapshot or one chunk of a rotated trace: open all chunks \
             together; otherwise the first packets were overwritten, or deleted under \
             `--tracefile-count`"
                .to_owned()
        }
    }
}
