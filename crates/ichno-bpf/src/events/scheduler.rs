//! The events of the scheduler and of threads' lives, with lttng-modules' names and fields.

use ichno_capture::LocationExpression;
use ichno_ctf::model::{FieldClass, FieldLocation, Length, Member};

use super::class::*;
use super::ids::Ids;
use super::layouts::{Layouts, Reading, argument};
use super::own_task::UPID_BYTES;
use super::tracepoint::{Family, Local, SOURCES, Subject, Tracepoint};

/// lttng-modules counts priorities from the first that is not real-time.
const REAL_TIME_PRIORITIES: i64 = 100;
/// The most pid namespaces, one inside another, in which a new thread's ids are told.
const LEVELS: usize = 8;
/// The kernel's own states of a task, and the reported one for pre-emption.
pub const TASK_DEAD: u64 = 0x80;
const TASK_IDLE: u64 = 0x402;
const PREEMPTED: u64 = 0x100;

struct Builder<'a> {
    layouts: &'a Layouts,
}

impl Builder<'_> {
    /// Adds a task's name and id, and returns the class.
    fn identify<'b>(&self, class: &'b mut Class, prefix: &str, task: &Reading) -> &'b mut Class {
        class
            .comm(&format!("{prefix}comm"), self.layouts.task(task, "comm"))
            .thread(&format!("{prefix}tid"), task)
    }

    /// Adds its priority too.
    fn describe<'b>(&self, class: &'b mut Class, prefix: &str, task: &Reading) -> &'b mut Class {
        let priority = self.layouts.task(task, "prio").map(|prio| prio.plus(-REAL_TIME_PRIORITIES));
        self.identify(class, prefix, task).number(&format!("{prefix}prio"), I32, priority)
    }

    /// Adds whether the task's control group has used up its quota.
    fn throttle<'b>(&self, class: &'b mut Class, task: &Reading) -> &'b mut Class {
        let count = self.layouts.task(task, "se.cfs_rq.throttle_count");
        class.computed("throttled", U8, [count], |words| (words[0] != 0).into())
    }

    fn switch(&self, is_filtered: bool) -> Class {
        let mut class = Class::new("sched_switch");
        let prev = argument(1);
        if is_filtered {
            class.number("prev_followed", U8, Local::PrevFollowed.read());
            class.number("next_followed", U8, Local::NextFollowed.read());
            class.number("skipped", U32, Local::Skipped.read());
        }
        self.throttle(&mut class, &prev).end_context();
        let exit_state =
            self.layouts.task(&prev, "exit_state").or(Some(LocationExpression::Constant(0)));
        self.describe(&mut class, "prev_", &prev);
        class.computed("prev_state", I64, [argument(0), argument(3), exit_state], |words| {
            reported_state(words[0] != 0, words[1], words[2])
        });
        self.describe(&mut class, "next_", &argument(2));
        class
    }

    fn wake(&self, name: &str) -> Class {
        let mut class = Class::new(name);
        if name == "sched_waking" {
            class.label("interrupt", &SOURCES, Local::Interrupt.read());
            // No other event need name a waker that is outside the target.
            class.comm("procname", self.layouts.task(&Local::CurrentTask.read(), "comm"));
        } else {
            self.throttle(&mut class, &argument(0));
        }
        self.describe(class.end_context(), "", &argument(0)).number(
            "target_cpu",
            I32,
            self.layouts.cpu(&argument(0)),
        );
        class
    }

    fn fork(&self) -> Class {
        let mut class = Class::new("sched_process_fork");
        for (prefix, task) in [("parent_", argument(0)), ("child_", argument(1))] {
            self.identify(&mut class, prefix, &task);
            if prefix == "child_" {
                let (level, numbers) = self.layouts.ids(&task);
                let captures = level.zip(numbers).map(|(level, numbers)| {
                    vec![
                        Capture::Word(level),
                        Capture::Bytes(numbers, LEVELS * UPID_BYTES as usize),
                    ]
                });
                class.custom(vtids_members(), captures, write_vtids);
            }
            class.id(&format!("{prefix}pid"), self.layouts.task(&task, "tgid"));
            class.number(&format!("{prefix}ns_inum"), U32, self.layouts.namespace_inode(&task));
        }
        class
    }

    fn exec(&self) -> Class {
        let mut class = Class::new("sched_process_exec");
        // Without BTF the path cannot be found, but the thread already has its last part for a name.
        let path = self.layouts.member(&argument(2), "linux_binprm", "filename");
        class.text("filename", path.or_else(|| self.layouts.task(&argument(0), "comm")));
        class.thread("tid", &argument(0)).id("old_tid", argument(1));
        class
    }
}

pub fn vtids_members() -> Vec<Member> {
    let length = Length::Dynamic(FieldLocation::sibling("_vtids_length".into()));
    let element = FieldClass::Integer(I32.class()).into();
    let array = FieldClass::Array { element, length, minimum_alignment: 8, cast_from: None };
    vec![U8.member("_vtids_length"), Member::new("vtids", array)]
}

/// The thread's id in ichno's namespace, and in each one inside that.
fn write_vtids(cells: &[u8], ids: &mut Ids, out: &mut Vec<u8>) {
    let levels = ids.level as usize..LEVELS.min(word(cells, 0) as usize + 1);
    out.push(levels.len() as u8);
    for level in levels {
        out.extend((word(cells, 8 + level * UPID_BYTES as usize) as u32).to_le_bytes());
    }
}

/// The one bit by which the kernel reports a state, as in `/proc`.
fn reported_state(is_preempted: bool, state: u64, exit_state: u64) -> u64 {
    let reported = (state | exit_state) & 0x7F;
    match state {
        _ if is_preempted => PREEMPTED,
        0 => 0,
        _ if state & TASK_IDLE == TASK_IDLE => 0x80,
        _ if reported != 0 => 1 << reported.ilog2(),
        TASK_DEAD => 0x10,
        // It is frozen, or waits for a lock of PREEMPT_RT.
        _ => 2,
    }
}

pub fn tracepoints(layouts: &Layouts, is_filtered: bool) -> Vec<Tracepoint> {
    let builder = Builder { layouts };
    let task = argument(0);
    let plain = |name| builder.describe(&mut Class::new(name), "", &task).clone();
    let mut migration = plain("sched_migrate_task");
    migration.number("orig_cpu", I32, layouts.cpu(&task)).number("dest_cpu", I32, argument(1));
    let mut rename = Class::new("task_rename");
    rename
        .thread("tid", &task)
        .comm("oldcomm", layouts.task(&task, "comm"))
        .text("newcomm", argument(1));
    let mut runtime = Class::new("sched_stat_runtime");
    builder.identify(&mut runtime, "", &task).number("runtime", U64, argument(1));
    runtime.number("vruntime", U64, layouts.task(&task, "se.vruntime"));
    let all = [
        (Family::Lives, Subject::Fork, builder.fork()),
        (Family::Lives, Subject::Task, builder.exec()),
        (Family::Lives, Subject::Task, plain("sched_process_exit")),
        (Family::Lives, Subject::Task, rename),
        (Family::Scheduler, Subject::Switch, builder.switch(is_filtered)),
        (Family::Scheduler, Subject::Waking, builder.wake("sched_waking")),
        (Family::Scheduler, Subject::Wakeup, builder.wake("sched_wakeup")),
        (Family::Scheduler, Subject::Wakeup, builder.wake("sched_wakeup_new")),
        (Family::Scheduler, Subject::Migration, migration),
        (Family::Other, Subject::Task, plain("sched_process_free")),
        (Family::Other, Subject::Task, plain("sched_wait_task")),
        (Family::Other, Subject::Task, runtime),
    ];
    let tracepoint = |(family, subject, class): (_, _, Class)| {
        Tracepoint::new(&class.description.name, family, subject, &class)
    };
    all.map(tracepoint).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_are_reported_as_the_kernel_does() {
        assert_eq!(reported_state(true, 1, 0), PREEMPTED);
        assert_eq!(reported_state(false, 0x2001, 0), 1, "it sleeps, and can be frozen");
        assert_eq!(reported_state(false, 0x102, 0), 2, "it waits, and can be killed");
        assert_eq!(reported_state(false, TASK_IDLE, 0), 0x80);
        assert_eq!(reported_state(false, TASK_DEAD, 0x20), 0x20);
        assert_eq!(reported_state(false, TASK_DEAD, 0), 0x10);
        assert_eq!(reported_state(false, 0x1000, 0), 2);
    }
}
