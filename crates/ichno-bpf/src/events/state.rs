//! What the programs of one recording share.

use std::sync::atomic::Ordering::Relaxed;

use super::syscalls::SLOTS;
use crate::Error;
use crate::shared::Shared;
use crate::sys::{Map, MapKind};

/// No pid is as great as this.
pub const PIDS: usize = 1 << 22;
/// A process's byte has one of these bits, or none.
pub const IS_MEMBER: u8 = 1;
pub const HAS_MEMBERS_FOR_CHILDREN: u8 = 2;

const THREADS: u32 = 1 << 15;
const OBJECTS: u32 = 1 << 14;

/// The table of system calls comes first, and then some words for each CPU.
pub const CPUS_AT: usize = 4 * SLOTS;
pub const CPU_BYTES: usize = 128;

/// The words of one CPU.
pub mod cpu {
    /// Its events that found the ring full.
    pub const DROPS: i16 = 0;
    pub const SKIPPED_SWITCHES: i16 = 8;
    /// The target's threads that wait for it. While there are any, all of its switches count.
    pub const WAITING: i16 = 16;
    /// The sources of the interrupt and the softirq that it serves, or 0.
    pub const HARD: i16 = 24;
    pub const SOFT: i16 = 32;
    /// The thread that serves the softirq, which PREEMPT_RT can pre-empt.
    pub const SOFT_THREAD: i16 = 40;
    /// How many of its programs are asking the ring for room.
    pub const RESERVING: i16 = 48;
}

/// What only a recording of a target needs.
pub struct Target {
    /// A byte for each pid of the machine.
    pub members: Shared,
    /// By the machine's tid: one more than the CPU that the thread waits for, or 0.
    pub waits: Map<u64, u64>,
    /// The timers, requests and connections that are the target's.
    pub objects: Map<u64, u64>,
}

pub struct State {
    pub ring: Map<(), ()>,
    pub words: Shared,
    /// A power of two, above every CPU's number.
    pub cpus: usize,
    pub target: Option<Target>,
    /// By CPU: where stacks go.
    pub outputs: Map<u32, u32>,
}

impl State {
    pub fn new(ring_bytes: u32, cpus: usize, has_target: bool) -> Result<Self, Error> {
        let cpus = cpus.next_power_of_two();
        let target = || {
            Ok(Target {
                members: Shared::new(PIDS)?,
                waits: Map::new(MapKind::Hash, THREADS)?,
                objects: Map::new(MapKind::ForgetfulHash, OBJECTS)?,
            })
        };
        Ok(Self {
            ring: Map::new(MapKind::Ring, ring_bytes)?,
            words: Shared::new(
                (CPUS_AT + cpus * CPU_BYTES).next_multiple_of(rustix::param::page_size()),
            )?,
            cpus,
            target: has_target.then(target).transpose()?,
            outputs: Map::new(MapKind::PerfEvents, cpus as u32)?,
        })
    }

    /// The low bits of a CPU's count.
    pub fn drops(&self, cpu: usize) -> u32 {
        self.words.words[(CPUS_AT + cpu * CPU_BYTES + cpu::DROPS as usize) / 4].load(Relaxed)
    }

    pub fn set_syscall(&self, slot: usize, entry: u32) {
        self.words.words[slot].store(entry, Relaxed);
    }

    /// `pid` is the machine's.
    pub fn add_member(&self, pid: u32) {
        let Some(target) = &self.target else { return };
        target.members.words[pid as usize % PIDS / 4]
            .fetch_or(u32::from(IS_MEMBER) << (8 * (pid % 4)), Relaxed);
    }

    /// While this is on, each process that `pid` starts is the target's, with all its descendants.
    pub fn adopt_children(&self, pid: u32, is_on: bool) {
        let Some(target) = &self.target else { return };
        let word = &target.members.words[pid as usize % PIDS / 4];
        let bit = u32::from(HAS_MEMBERS_FOR_CHILDREN) << (8 * (pid % 4));
        if is_on {
            word.fetch_or(bit, Relaxed)
        } else {
            word.fetch_and(!bit, Relaxed)
        };
    }
}
