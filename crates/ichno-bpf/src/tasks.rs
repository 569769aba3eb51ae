//! Follows the target's threads and processes by the kernel's own events, without stopping any.

use std::ffi::CStr;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use aya_obj::generated::{BPF_ANY, BPF_RB_NO_WAKEUP};
use ichno_capture::Arithmetic;
use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::FromBytes;

use crate::Error;
use crate::assembler::Operand::{Address, Map, Number, Value};
use crate::assembler::*;
use crate::maps::{Counters, Maps, Members};
use crate::ring::Ring;
use crate::sys::{Program, ProgramKind};

/// Each has the ids of the thread that did it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    /// It has started a process, which may not have run yet.
    Fork {
        time: u64,
        pid: u32,
        tid: u32,
    },
    Exec {
        time: u64,
        pid: u32,
    },
    /// It is about to end along with its whole process, and runs no more of the program.
    Kill {
        tid: u32,
    },
    Exit {
        time: u64,
        pid: u32,
        tid: u32,
    },
}

#[repr(C)]
#[derive(FromBytes)]
struct Record {
    time: u64,
    tid: u32,
    pid: u32,
    kind: u64,
}

const FORK: u64 = 0;
const EXEC: u64 = 1;
const EXIT: u64 = 2;
const KILL: u64 = 3;
const TRACEPOINTS: [(u64, &CStr); 4] = [
    (FORK, c"task_newtask"),
    (EXEC, c"sched_process_exec"),
    (EXIT, c"sched_process_exit"),
    (KILL, c"signal_deliver"),
];

/// These are places on the stack.
const RECORD: i16 = -(size_of::<Record>() as i16);
const IDS: i16 = RECORD + offset_of!(Record, tid) as i16;
const TASK: i16 = RECORD - 8;

pub struct TaskEvents {
    maps: Arc<Maps>,
    ring: Ring,
    _links: Vec<OwnedFd>,
}

impl TaskEvents {
    pub(crate) fn new(maps: Arc<Maps>, ring: Ring) -> Result<Self, Error> {
        let mut links = Vec::new();
        for (members, (kind, name)) in maps.members.iter().cycle().zip(TRACEPOINTS) {
            let program =
                Program::load(&program(&maps, members, kind).0, ProgramKind::RawTracepoint)?;
            links.push(
                program
                    .attach_to_tracepoint(name)
                    .map_err(Error::refused("follow new processes"))?,
            );
        }
        Ok(Self { maps, ring, _links: links })
    }

    /// Makes a process that is already running part of the target. Returns whether there was room.
    pub fn add_process(&self, pid: u32) -> bool {
        self.maps.members.as_ref().is_some_and(|members| members.processes.insert(&pid.into(), &0))
    }

    /// Another process may get its pid.
    pub fn remove_process(&self, pid: u32) {
        if let Some(members) = &self.maps.members {
            members.processes.remove(&pid.into());
        }
    }

    /// Waits for at most `timeout`. Only a fork or an exec ends the wait early.
    pub fn wait(&mut self, timeout: Duration) -> Vec<TaskEvent> {
        if let Some(members) = &self.maps.members {
            // A signal only makes the wait shorter.
            let _ = poll(
                &mut [PollFd::new(&members.events, PollFlags::IN)],
                timeout.try_into().ok().as_ref(),
            );
        }
        let mut events = Vec::new();
        self.ring.read(u64::MAX, usize::MAX, |bytes| {
            if let Ok(Record { time, tid, pid, kind }) = Record::read_from_bytes(bytes) {
                events.push(match kind {
                    FORK => TaskEvent::Fork { time, pid, tid },
                    EXEC => TaskEvent::Exec { time, pid },
                    KILL => TaskEvent::Kill { tid },
                    _ => TaskEvent::Exit { time, pid, tid },
                });
            }
        });
        events
    }
}

fn program(maps: &Maps, members: &Members, kind: u64) -> Assembler {
    const ARGUMENTS: Register = 6;
    const FORCE_WAKEUP: i64 = 2;
    let mut code = Assembler::default();
    let count_failure = |code: &mut Assembler| {
        let has_worked = code.jump_if(0, 0);
        code.count(&maps.counters, offset_of!(Counters, missed_tasks));
        code.land(has_worked);
    };
    code.set(ARGUMENTS, Value(1));
    if kind == KILL {
        // The tracepoint's first argument is the signal.
        code.load(0, ARGUMENTS, 0);
        let is_kill = code.jump_if(0, libc::SIGKILL);
        code.exit();
        code.land(is_kill);
    }
    maps.emit_ids(&mut code, IDS);
    maps.emit_member_check(&mut code, IDS, TASK);
    if kind == FORK {
        // The tracepoint's arguments are the new task and the flags of `clone`.
        code.load(0, ARGUMENTS, 0);
        code.store(STACK, TASK, 0);
        let arguments = [
            Map(&members.tasks),
            Address(STACK, TASK),
            Address(STACK, IDS),
            Number(BPF_ANY.into()),
        ];
        code.call(BPF_FUNC_map_update_elem, &arguments);
        count_failure(&mut code);
        code.load(0, ARGUMENTS, 8);
        code.with(Arithmetic::And, 0, libc::CLONE_THREAD);
        code.with(Arithmetic::Xor, 0, libc::CLONE_THREAD);
        code.exit_if_zero(0);
    } else if kind == EXIT {
        code.call(BPF_FUNC_get_current_task, &[]);
        code.store(STACK, TASK, 0);
        code.call(BPF_FUNC_map_delete_elem, &[Map(&members.tasks), Address(STACK, TASK)]);
    }
    code.call(BPF_FUNC_ktime_get_ns, &[]);
    code.store(STACK, RECORD + offset_of!(Record, time) as i16, 0);
    code.set(0, Number(kind as i64));
    code.store(STACK, RECORD + offset_of!(Record, kind) as i16, 0);
    let wakeup = if matches!(kind, EXIT | KILL) { BPF_RB_NO_WAKEUP as i64 } else { FORCE_WAKEUP };
    let size = Number(size_of::<Record>() as i64);
    code.call(
        BPF_FUNC_ringbuf_output,
        &[Map(&members.events), Address(STACK, RECORD), size, Number(wakeup)],
    );
    if kind == FORK {
        count_failure(&mut code);
    }
    code.exit();
    code
}
