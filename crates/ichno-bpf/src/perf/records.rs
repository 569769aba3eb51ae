//! What is kept of each of perf's records, once its place in the buffer is given back.

use std::ops::Range;

use ichno_capture::machine;
use ichno_symbols::unwind::Registers;
use linux_perf_event_reader::constants::PERF_CONTEXT_MAX;
use linux_perf_event_reader::{
    ContextSwitchRecord, EventRecord, Mmap2FileId, RawEventRecord, SampleRecord, TaskWasPreempted,
};

use super::buffer::{Kind, Opening};

/// Perf's numbers for the registers, in the order of DWARF's.
pub(super) fn registers() -> Registers {
    const X86: [u64; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
    std::array::from_fn(|number| if machine::IS_ARM { number as u64 } else { X86[number] })
}

pub struct Record {
    pub time: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    /// Of the buffer that held it.
    pub kind: Kind,
    pub content: Content,
}

pub enum Content {
    Sample(Box<Sample>),
    /// Memory that can hold code. The inode is 0 where it is no file's.
    Mapping {
        addresses: Range<u64>,
        offset: u64,
        inode: u64,
        path: Vec<u8>,
    },
    Name {
        name: Vec<u8>,
        is_exec: bool,
    },
    /// The record's thread is new.
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
    /// The record's thread was running already, and is followed from here on. No buffer gives this.
    Followed,
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
    Lost(u64),
    /// The kernel has paused the samples, because they took too much time.
    Throttled,
}

pub struct Sample {
    /// By DWARF's numbers. A thread of the kernel has none.
    pub registers: Option<Registers>,
    /// From the stack pointer upwards.
    pub stack: Vec<u8>,
    /// The innermost first.
    pub kernel_frames: Vec<u64>,
    /// What the program that asked for it has added.
    pub note: Vec<u8>,
}

pub(super) fn convert(raw: &RawEventRecord<'_>, opening: Opening) -> Option<Record> {
    let common = raw.common_data().ok()?;
    let mut ids = (common.pid?, common.tid?);
    let content = match raw.parse().ok()? {
        EventRecord::Sample(sample) => Content::Sample(copy(&sample).into()),
        EventRecord::Mmap2(mapping) => Content::Mapping {
            addresses: mapping.address..mapping.address.saturating_add(mapping.length),
            offset: mapping.page_offset,
            inode: match mapping.file_id {
                Mmap2FileId::InodeAndVersion(file) => file.inode,
                Mmap2FileId::BuildId(_) => 0,
            },
            path: mapping.path.as_slice().into(),
        },
        EventRecord::Comm(name) => {
            ids = (name.pid, name.tid);
            Content::Name { name: name.name.as_slice().into(), is_exec: name.is_execve }
        }
        EventRecord::Fork(child) => {
            ids = (child.pid, child.tid);
            Content::Fork { parent_pid: child.ppid as u32, parent_tid: child.ptid as u32 }
        }
        EventRecord::Exit(_) => Content::Exit,
        EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => Content::SwitchIn,
        EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted, .. }) => {
            Content::SwitchOut { is_preempted: preempted == TaskWasPreempted::Yes }
        }
        EventRecord::Lost(lost) => Content::Lost(lost.count),
        EventRecord::Throttle(_) => Content::Throttled,
        _ => return None,
    };
    Some(Record {
        time: common.timestamp?,
        cpu: opening.cpu,
        pid: ids.0 as u32,
        tid: ids.1 as u32,
        kind: opening.kind,
        content,
    })
}

fn copy(sample: &SampleRecord<'_>) -> Sample {
    let stack = sample.user_stack.and_then(|(room, used)| room.get(0..used as usize));
    let frames = sample
        .callchain
        .iter()
        .flat_map(|frames| (0..frames.len()).filter_map(|index| frames.get(index)));
    Sample {
        registers: sample
            .user_regs
            .as_ref()
            .map(|own| registers().map(|number| own.get(number).unwrap_or(0))),
        stack: stack.map(|stack| stack.as_slice().into()).unwrap_or_default(),
        kernel_frames: frames.filter(|&address| address < PERF_CONTEXT_MAX).collect(),
        note: sample.raw.map(|raw| raw.as_slice().into()).unwrap_or_default(),
    }
}
