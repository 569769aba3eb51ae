//! Perfetto's `FtraceEventBundle`. Its events are many and hold names, so they are encoded as they
//! come. In them, a `pid` is a thread's id.

use prost::encoding::{int32, int64, uint32, uint64};

use super::schema::{nested, text};

const CPU_TAG: u32 = 1;
const EVENT_TAG: u32 = 2;
const COMMON_FLAGS_TAG: u32 = 5;
const IN_INTERRUPT: u32 = 0x08;

/// A thread's id and name.
pub type Task<'a> = (i32, &'a str);

pub enum Event<'a> {
    SchedSwitch { prev: Task<'a>, prev_state: i64, next: Task<'a>, next_prio: i32 },
    SchedWaking { task: Task<'a>, is_in_interrupt: bool },
    TaskNewtask { task: Task<'a>, clone_flags: u64 },
}

pub struct Bundle {
    cpu: u32,
    events: Vec<u8>,
}

impl Bundle {
    pub fn new(cpu: u32) -> Self {
        Self { cpu, events: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.events.len()
    }

    /// `pid` is the thread that runs.
    pub fn add(&mut self, time: i64, pid: i32, event: Event<'_>) {
        nested(EVENT_TAG, &mut self.events, |out| {
            uint64::encode(1, &(time as u64), out);
            int32::encode(2, &pid, out);
            event.encode(out);
        });
    }

    /// The message with the events so far, which it then forgets.
    pub fn take(&mut self) -> Vec<u8> {
        uint32::encode(CPU_TAG, &self.cpu, &mut self.events);
        let room = self.events.capacity();
        std::mem::replace(&mut self.events, Vec::with_capacity(room))
    }
}

impl Event<'_> {
    /// The numbers are the tags of `FtraceEvent` and of each event's own message.
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::SchedSwitch { prev, prev_state, next, next_prio } => nested(4, out, |out| {
                text(1, prev.1, out);
                int32::encode(2, &prev.0, out);
                int64::encode(4, prev_state, out);
                text(5, next.1, out);
                int32::encode(6, &next.0, out);
                int32::encode(7, next_prio, out);
            }),
            Self::SchedWaking { task: (pid, comm), is_in_interrupt } => {
                if *is_in_interrupt {
                    uint32::encode(COMMON_FLAGS_TAG, &IN_INTERRUPT, out);
                }
                nested(20, out, |out| {
                    text(1, comm, out);
                    int32::encode(2, pid, out);
                })
            }
            Self::TaskNewtask { task: (pid, comm), clone_flags } => nested(235, out, |out| {
                int32::encode(1, pid, out);
                text(2, comm, out);
                uint64::encode(3, clone_flags, out);
            }),
        }
    }
}
