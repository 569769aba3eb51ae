//! What the programs of one script share.

use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::routine::{Routine, Step};

use super::{Hook, Probe, Settings};
use crate::events::fires_in_locks;
use crate::maps::own_namespace;
use crate::shared::Shared;
use crate::sys::{Map, MapKind, Table};
use crate::{Error, perf};

/// These are the indexes of words.
pub const IS_ON: usize = 0;
pub const START: usize = 1;
/// Hits that found the ring or the table of threads full. It has a cache line to itself.
pub const DROPS: usize = 8;
pub const WITNESSES: usize = 16;
/// Zeros, enough for any new entry of a table.
pub const ZEROS: usize = 24;
pub const SETTINGS: usize = ZEROS + 512;

/// No pid is as great as this.
pub const PIDS: usize = 1 << 22;
/// The bytes of each CPU's count of programs that may hold a lock.
pub const CPU_BYTES: usize = 64;
const THREADS: u32 = 1 << 15;
const OPEN_CALLS: u32 = 1 << 15;
/// The ids, the frame and the place.
pub const CALL_KEY_WORDS: usize = 3;

pub struct State {
    pub words: Shared,
    pub ring: Map<(), ()>,
    pub ring_bytes: usize,
    /// A power of two, above every CPU's number.
    pub cpus: usize,
    /// By the machine's tid. The script's words come first, and then the saves of system calls.
    pub threads: Option<Table>,
    /// Where those of single calls begin, and those of all. The first word says that there are any.
    pub syscall_saves: [usize; 2],
    pub calls: Option<(Table, usize)>,
    /// A byte for each pid.
    pub members: Option<Shared>,
    /// It is there if some probe can fire while a program holds a lock of the ring or of a table.
    pub lockers: Option<Shared>,
    pub namespace: Option<(u64, u64)>,
    pub has_names: bool,
}

impl Hook {
    /// Whether it can fire inside the helpers that programs call.
    pub(super) fn fires_in_locks(&self) -> bool {
        match self {
            Self::Tracepoint(name) => fires_in_locks(name),
            Self::Function { name, .. } | Self::Instruction { function: name, .. } => {
                ["lock", "pv_", "kvm_", "preempt_", "bpf_", "htab_", "_freelist_"]
                    .iter()
                    .any(|part| name.contains(part))
            }
            _ => false,
        }
    }
}

pub fn routines(probe: &Probe) -> impl Iterator<Item = &Routine> {
    probe.ends.iter().flatten().map(|(_, routine)| &routine.0)
}

impl State {
    pub fn new(probes: &[Probe], settings: &Settings<'_>) -> Result<Self, Error> {
        let pages = |bytes: usize| Shared::new(bytes.next_multiple_of(rustix::param::page_size()));
        let most_saves = |is_it: fn(&Hook) -> bool| {
            let all = probes.iter().filter(|probe| is_it(&probe.hook)).flat_map(routines);
            all.map(|routine| routine.saves.len()).max().unwrap_or(0)
        };
        let with_mark = |saves: usize| saves + usize::from(saves > 0);
        let of_single = settings.thread_words;
        let of_all =
            of_single + with_mark(most_saves(|hook| matches!(hook, Hook::Syscall(Some(_)))));
        let thread_words =
            of_all + with_mark(most_saves(|hook| matches!(hook, Hook::Syscall(None))));
        let call_words = most_saves(|hook| matches!(hook, Hook::Function { .. }));
        let knows_target = |routine: &Routine| {
            routine.membership.is_some()
                || routine.steps().iter().any(|step| matches!(step, Step::IsMember(_)))
        };
        let ring_bytes = settings.buffer_bytes.clamp(128 << 10, 1 << 30).next_power_of_two();
        let cpus = perf::cpu_limit().next_power_of_two();
        let calls = || {
            Ok((
                Table::new(MapKind::ForgetfulHash, (CALL_KEY_WORDS, call_words), OPEN_CALLS)?,
                call_words,
            ))
        };
        Ok(Self {
            words: pages(8 * (SETTINGS + settings.settings))?,
            ring: Map::new(MapKind::Ring, ring_bytes as u32)?,
            ring_bytes: ring_bytes as usize,
            cpus,
            threads: (thread_words > 0)
                .then(|| Table::new(MapKind::Hash, (1, thread_words), THREADS))
                .transpose()?,
            syscall_saves: [of_single, of_all],
            calls: (call_words > 0).then(calls).transpose()?,
            members: probes
                .iter()
                .flat_map(routines)
                .any(knows_target)
                .then(|| pages(PIDS))
                .transpose()?,
            lockers: probes
                .iter()
                .any(|probe| probe.hook.fires_in_locks())
                .then(|| pages(cpus * CPU_BYTES))
                .transpose()?,
            namespace: own_namespace(),
            has_names: settings.has_names,
        })
    }

    pub fn add_member(&self, pid: u32) {
        if let Some(word) =
            self.members.as_ref().and_then(|members| members.words.get(pid as usize / 4))
        {
            word.fetch_or(1 << (8 * (pid % 4)), Relaxed);
        }
    }
}
