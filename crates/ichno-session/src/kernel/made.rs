//! Events in lttng-modules' form that ichno makes itself, from perf's records or from `/proc`.

use ichno_bpf::events::{Description, I32, I64, U8, U32, text};

use crate::{KernelItem, Origin, Sink};

#[derive(Clone, Copy)]
pub(super) enum Class {
    Switch,
    Fork,
    Exec,
    Exit,
    Rename,
    DumpStart,
    DumpEnd,
    ProcessState,
    PidNamespace,
}

/// The classes of the programs' events are numbered after these.
pub(super) const CLASSES: usize = Class::PidNamespace as usize + 1;

#[derive(Clone, Copy)]
pub(super) enum FieldValue<'a> {
    Byte(u8),
    Id(u32),
    Long(i64),
    Text(&'a [u8]),
}

impl Class {
    pub fn description(self) -> Description {
        let id = |name| I32.member(name);
        let text = |name| text(name, None);
        let (name, payload) = match self {
            Self::Switch => (
                "sched_switch",
                vec![
                    text("prev_comm"),
                    id("prev_tid"),
                    I64.member("prev_state"),
                    text("next_comm"),
                    id("next_tid"),
                ],
            ),
            Self::Fork => {
                let parent = [text("parent_comm"), id("parent_tid"), id("parent_pid")];
                (
                    "sched_process_fork",
                    [parent, [text("child_comm"), id("child_tid"), id("child_pid")]].concat(),
                )
            }
            Self::Exec => ("sched_process_exec", vec![text("filename"), id("tid")]),
            Self::Exit => ("sched_process_exit", vec![text("comm"), id("tid")]),
            Self::Rename => ("task_rename", vec![id("tid"), text("oldcomm"), text("newcomm")]),
            Self::DumpStart => ("lttng_statedump_start", Vec::new()),
            Self::DumpEnd => ("lttng_statedump_end", Vec::new()),
            Self::ProcessState => {
                let mut members = vec![id("tid"), id("pid"), id("ppid"), text("name")];
                members.extend(["type", "mode", "submode", "status"].map(id));
                members.push(U32.member("cpu"));
                ("lttng_statedump_process_state", members)
            }
            Self::PidNamespace => (
                "lttng_statedump_process_pid_ns",
                ["tid", "vtid", "vpid", "ns_level"].map(id).into(),
            ),
        };
        let context = match self {
            Self::Switch => {
                ["prev_followed", "next_followed", "skipped"].map(|name| U8.member(name)).into()
            }
            _ => Vec::new(),
        };
        Description { name: name.to_owned(), context, payload }
    }
}

#[derive(Default)]
pub(super) struct MadeEvents {
    descriptions: [Option<Description>; CLASSES],
    fields: Vec<u8>,
}

impl MadeEvents {
    /// `values` are those of the class's context and payload.
    pub fn write(
        &mut self,
        class: Class,
        origin: Origin,
        values: &[FieldValue<'_>],
        sink: &mut impl Sink,
    ) {
        self.fields.clear();
        for value in values {
            match value {
                FieldValue::Byte(byte) => self.fields.push(*byte),
                FieldValue::Id(id) => self.fields.extend(id.to_le_bytes()),
                FieldValue::Long(number) => self.fields.extend(number.to_le_bytes()),
                FieldValue::Text(text) => {
                    self.fields.extend(text.iter().take_while(|&&byte| byte != 0).chain(&[0]))
                }
            }
        }
        let description =
            self.descriptions[class as usize].get_or_insert_with(|| class.description());
        sink.kernel(KernelItem::Event {
            origin,
            class: class as usize,
            description,
            fields: &self.fields,
        });
    }

    /// Tells a thread's ids in its own pid namespace, if that lies inside ichno's.
    pub fn write_inner_ids(
        &mut self,
        tid: u32,
        inner: Option<InnerIds>,
        origin: Origin,
        sink: &mut impl Sink,
    ) {
        if let Some(InnerIds { tid: vtid, pid, level }) = inner {
            self.write(
                Class::PidNamespace,
                origin,
                &[tid, vtid, pid, level].map(FieldValue::Id),
                sink,
            );
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct InnerIds {
    tid: u32,
    pid: u32,
    level: u32,
}

impl InnerIds {
    pub fn of(tid: u32) -> Option<Self> {
        let status = procfs::process::Process::new(tid as i32).ok()?.status().ok()?;
        let tids = status.nspid.filter(|tids| tids.len() > 1)?;
        Some(Self {
            tid: *tids.last()? as u32,
            pid: *status.nstgid?.last()? as u32,
            level: tids.len() as u32 - 1,
        })
    }
}
