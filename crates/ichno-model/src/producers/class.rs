//! What a producer's file can ask of an event class, and what it is told of a loss.

use std::collections::HashSet;

use ichno_ctf::model::{EventRecordClass, Scope};
use ichno_stream::{Place, Trace};

use crate::circumstances::CircumstanceFields;
use crate::happening::{Edge, Source};
use crate::meaning::{News, Role, SourceNaming, Who};

pub(crate) struct Class<'a> {
    pub trace: &'a Trace,
    pub class: &'a EventRecordClass,
    /// The names of all classes of the trace.
    pub siblings: &'a HashSet<&'a str>,
}

impl Class<'_> {
    pub fn name(&self) -> &str {
        self.class.name()
    }

    pub fn payload(&self, name: &str) -> Option<Place> {
        let (place, _) = Place::find(self.trace, self.class, name)?;
        (place.scope() == Scope::Payload).then_some(place)
    }

    /// In a payload, a name such as `tid` mostly means another thread.
    pub fn context(&self, name: &str) -> Option<Place> {
        let mut places = Place::all(self.trace, self.class, name).map(|(place, _)| place);
        places.find(|place| place.scope() != Scope::Payload)
    }

    /// A thread that the payload names by its id and its name.
    pub fn who(&self, tid: &str, name: &str) -> Option<Who> {
        Some(Who { tid: Some(self.payload(tid)?), pid: None, name: self.payload(name) })
    }

    /// The role of a scheduler event whose fields end in `id`, which is `tid` or `pid`.
    pub fn scheduler_role(&self, name: &str, id: &str) -> Option<Role> {
        let news = |news, who: Option<Who>, detail: &str| {
            Some(Role::Thread { news, who: who?, detail: self.payload(detail) })
        };
        let subject = self.who(id, "comm");
        match name {
            "sched_switch" => Some(Role::Switch {
                from: self.who(&format!("prev_{id}"), "prev_comm")?,
                to: self.who(&format!("next_{id}"), "next_comm")?,
                state: self.payload("prev_state"),
                // LTTng, which calls the id a tid, subtracts the real-time priorities.
                priority: self
                    .payload("next_prio")
                    .map(|place| (place, if id == "tid" { 100 } else { 0 })),
            }),
            "sched_waking" => news(News::Waking, subject, "success"),
            "sched_wakeup" => news(News::Woken, subject, "success"),
            "sched_wakeup_new" => news(News::WokenFirst, subject, "success"),
            "sched_process_fork" => {
                let child = self.who(&format!("child_{id}"), "child_comm")?;
                // Only where the thread's id is called a tid does `child_pid` mean its process.
                let pid = self.payload("child_pid").filter(|_| id == "tid");
                news(News::Forked, Some(Who { pid, ..child }), "vtids")
            }
            "sched_migrate_task" => news(News::Migrated, subject, ""),
            "sched_process_exec" => {
                news(News::Executed, self.who(id, "filename"), &format!("old_{id}"))
            }
            "sched_process_exit" => news(News::Exiting, subject, ""),
            "sched_process_free" => news(News::Freed, self.who(id, ""), ""),
            "task_rename" => news(News::Renamed, self.who(id, "newcomm"), ""),
            _ => None,
        }
    }

    /// The role of an interrupt's event, whose name in the kernel is `name`.
    pub fn interrupt_role(&self, name: &str) -> Option<Role> {
        let role = |edge, naming| Some(Role::Interrupt { edge, naming });
        match name {
            "hrtimer_expire_entry" => {
                return role(Edge::Within, SourceNaming::Fixed(Source::Timer));
            }
            "block_rq_complete" => return role(Edge::Within, SourceNaming::Fixed(Source::Disk)),
            _ => {}
        }
        let (kind, end) = name.rsplit_once('_')?;
        let is_soft = kind == "softirq";
        let naming = match kind {
            "softirq" => SourceNaming::SoftirqVector(self.payload("vec")?),
            "irq_handler" => self
                .payload("name")
                .map_or(SourceNaming::Fixed(Source::Device), SourceNaming::HandlerName),
            "local_timer" => SourceNaming::Fixed(Source::Timer),
            "reschedule" | "call_function" | "call_function_single" | "irq_work" => {
                SourceNaming::Fixed(Source::Cpu)
            }
            "ipi" | "x86_platform_ipi" => SourceNaming::Fixed(Source::Device),
            _ => return None,
        };
        // An entry whose exits are not recorded would never end.
        let has_exit = |stem: &str| self.siblings.contains(&*format!("{stem}exit"));
        match end {
            "entry" if self.name().strip_suffix("entry").is_some_and(has_exit) => {
                role(Edge::Enters { is_soft }, naming)
            }
            "exit" => role(Edge::Leaves { is_soft }, SourceNaming::Fixed(Source::Unknown)),
            _ => None,
        }
    }

    /// For the events of the scheduler. Those in a context are ichno's, and `common_flags` is perf's.
    pub fn circumstances(&self, role: &Role) -> Option<Box<CircumstanceFields>> {
        let has_some = matches!(
            role,
            Role::Switch { .. }
                | Role::Thread {
                    news: News::Waking | News::Woken | News::WokenFirst | News::Migrated,
                    ..
                }
        );
        has_some.then(|| {
            Box::new(CircumstanceFields {
                cpu: self.payload("target_cpu").or(self.payload("dest_cpu")),
                interrupt: self.context("interrupt"),
                common_flags: self.payload("common_flags"),
                throttled: self.context("throttled"),
                prev_followed: self.context("prev_followed"),
                next_followed: self.context("next_followed"),
                skipped: self.context("skipped"),
            })
        })
    }
}

/// A way in which a tracer ran out of room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    /// New events were dropped. The buffers would have held them with sub-buffers of this size.
    Discarded { kib: u64 },
    /// Old events made room for new ones.
    Overwritten { kib: u64 },
    /// Old files were deleted to keep the trace small.
    Deleted,
    /// A stream's first packets are missing.
    LateStart,
}
