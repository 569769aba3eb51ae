//! The maps that the programs of one session share, and the instructions that several of them need.

use std::os::unix::fs::MetadataExt;

use ichno_capture::routine::SAVED_WORDS;
use ichno_capture::{Arithmetic, SAVES};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;
use crate::assembler::Operand::{Address, Map as MapOf, Number};
use crate::assembler::*;
use crate::sys::{Map, MapKind};

const OPEN_CALLS: u32 = 1 << 16;
const THREADS: u32 = 1 << 15;
const FIRST_PROCESSES: u32 = 1 << 12;
const TASK_RING_BYTES: u32 = 1 << 20;
/// The inode of the pid namespace that the machine starts with.
const MACHINE_NAMESPACE: u64 = 0xEFFF_FFFC;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Counters {
    /// Hits that found the ring full.
    pub dropped: u64,
    /// Of those, the ones whose thread found no room among the [`Drops`].
    pub unattributed: u64,
    /// Threads and processes that could not be followed, or whose start could not be told.
    pub missed_tasks: u64,
}

/// One thread's hits that found the ring full.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Drops {
    pub count: u64,
    /// The times of the first and the last.
    pub first_ns: u64,
    pub last_ns: u64,
}

/// Which threads belong to the target.
pub struct Members {
    /// The processes that it had at the start, by pid.
    pub processes: Map<u64, u64>,
    /// Every thread that a member has started since, by the address of its `task_struct`. That is
    /// all that a program can know of a new task without the kernel's type information.
    pub tasks: Map<u64, u64>,
    pub events: Map<(), ()>,
}

pub struct Maps {
    pub hits: Map<(), ()>,
    pub counters: Map<u32, Counters>,
    /// By tid, with the pid in the upper half.
    pub drops: Map<u64, Drops>,
    /// What entries have saved, by frame, entry site and process.
    pub calls: Map<[u64; 2], [u64; SAVES]>,
    /// The same, for routines.
    pub routine_calls: Map<[u64; 2], [u64; SAVED_WORDS]>,
    /// `None` where the target is every process.
    pub members: Option<Members>,
    /// As [`own_namespace`] gives it.
    pub namespace: Option<(u64, u64)>,
}

/// The device and inode of ichno's pid namespace, unless that is the machine's.
pub fn own_namespace() -> Option<(u64, u64)> {
    let file = std::fs::metadata("/proc/self/ns/pid").ok()?;
    (file.ino() != MACHINE_NAMESPACE).then(|| (file.dev(), file.ino()))
}

impl Maps {
    pub fn new(
        ring_bytes: u32,
        has_target: bool,
        tracks_calls: bool,
        has_routines: bool,
    ) -> Result<Self, Error> {
        let members = || {
            Ok(Members {
                processes: Map::new(MapKind::Hash, FIRST_PROCESSES)?,
                tasks: Map::new(MapKind::Hash, THREADS)?,
                events: Map::new(MapKind::Ring, TASK_RING_BYTES)?,
            })
        };
        Ok(Self {
            hits: Map::new(MapKind::Ring, ring_bytes)?,
            counters: Map::new(MapKind::Array, 1)?,
            drops: Map::new(MapKind::Hash, THREADS / 4)?,
            calls: Map::new(MapKind::ForgetfulHash, if tracks_calls { OPEN_CALLS } else { 1 })?,
            routine_calls: Map::new(
                MapKind::ForgetfulHash,
                if tracks_calls && has_routines { OPEN_CALLS } else { 1 },
            )?,
            members: has_target.then(members).transpose()?,
            namespace: own_namespace(),
        })
    }

    pub const fn task_ring_bytes() -> usize {
        TASK_RING_BYTES as usize
    }

    /// Puts the thread's tid and pid, as ichno numbers them, at the place `ids` of the stack.
    pub fn emit_ids(&self, code: &mut Assembler, ids: i16) {
        let found = self.namespace.map(|(device, inode)| {
            let arguments =
                [Number(device as i64), Number(inode as i64), Address(STACK, ids), Number(8)];
            code.call(BPF_FUNC_get_ns_current_pid_tgid, &arguments);
            code.jump_if(0, 0)
        });
        code.call(BPF_FUNC_get_current_pid_tgid, &[]);
        code.store(STACK, ids, 0);
        if let Some(found) = found {
            code.land(found);
        }
    }

    /// Ends the program unless the thread belongs to the target. `scratch` is a free word of the stack.
    pub fn emit_member_check(&self, code: &mut Assembler, ids: i16, scratch: i16) {
        let Some(members) = &self.members else { return };
        code.load(0, STACK, ids);
        code.with(Arithmetic::ShiftRightUnsigned, 0, 32);
        code.store(STACK, scratch, 0);
        code.call(BPF_FUNC_map_lookup_elem, &[MapOf(&members.processes), Address(STACK, scratch)]);
        let is_member = code.jump_unless(0, 0);
        code.call(BPF_FUNC_get_current_task, &[]);
        code.store(STACK, scratch, 0);
        code.call(BPF_FUNC_map_lookup_elem, &[MapOf(&members.tasks), Address(STACK, scratch)]);
        code.exit_if_zero(0);
        code.land(is_member);
    }
}
