//! What the kernel knows of ichno's own threads: their ids outside its pid namespace and, where there is
//! no BTF, the places of a task's members.

use ichno_capture::routine::Machine;
use memchr::memmem;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layouts::Layouts;
use crate::Error;
use crate::assembler::Operand::{Address, FirstValue, Number, Value};
use crate::assembler::*;
use crate::btf::Btf;
use crate::maps::own_namespace;
use crate::sys::{Map, MapKind, Program, ProgramKind};

const CHUNK: usize = 256;
/// No kernel keeps the members that are measured further into a task.
const TASK_BYTES: usize = 8 << 10;
const THREAD_NAME: &str = "ichno-measuring";
/// A `struct upid` is an id, and then a pointer to its namespace.
pub const UPID_BYTES: i64 = 16;

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Answer {
    /// As the machine numbers them.
    tid: u32,
    pid: u32,
    task: u64,
    is_unreadable: u64,
    bytes: [u8; CHUNK],
}

/// Offsets in `struct task_struct` and `struct pid`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub pid: usize,
    pub tgid: usize,
    pub comm: usize,
    pub prio: Option<usize>,
    pub cpu: Option<usize>,
    /// The pointer to the task's `struct pid`, and the `numbers` in that.
    pub thread_pid: Option<(usize, usize)>,
}

/// Where `struct pid` has its `level`, after its count of references.
pub const LEVEL_OFFSET: usize = 4;

pub struct OwnTask {
    program: Program,
    answer: Map<u32, Answer>,
}

impl OwnTask {
    pub fn new() -> Result<Self, Error> {
        let answer = Map::new(MapKind::Array, 1)?;
        let mut code = Assembler::default();
        code.load(6, 1, 0);
        code.set(7, FirstValue(&answer));
        code.call(BPF_FUNC_get_current_pid_tgid, &[]);
        code.store(7, 0, 0);
        code.call(BPF_FUNC_get_current_task, &[]);
        code.store(7, 8, 0);
        code.call(BPF_FUNC_probe_read_kernel, &[Address(7, 24), Number(CHUNK as i64), Value(6)]);
        code.store(7, 16, 0);
        code.exit();
        Ok(Self { program: Program::load(&code.0, ProgramKind::RawTracepoint)?, answer })
    }

    fn ask(&self, address: u64) -> Result<Answer, Error> {
        self.program.run(address).map_err(Error::refused("run a program"))?;
        self.answer.get(&0).ok_or(Error::UnknownTasks)
    }

    /// As the machine numbers it.
    pub fn pid(&self) -> Result<u32, Error> {
        Ok(self.ask(0)?.pid)
    }

    /// As many of the bytes as can be read.
    fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let chunks = (0..length).step_by(CHUNK).map_while(|offset| {
            let answer = self.ask(address.wrapping_add(offset as u64)).ok()?;
            (answer.is_unreadable == 0).then_some(answer.bytes)
        });
        chunks.flatten().collect()
    }

    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.read(address, 8).first_chunk()?))
    }

    /// The machine's number for the process that has `pid` in ichno's namespace. `tasks` is the offset of a
    /// task's place in the list of all processes.
    pub fn machine_pid(
        &self,
        pid: u32,
        tasks: usize,
        (thread_pid, numbers): (usize, usize),
    ) -> Option<u32> {
        let (level, namespace) = self.namespace((thread_pid, numbers))?;
        let number =
            |ids: u64, level: u32| ids + numbers as u64 + u64::from(level) * UPID_BYTES as u64;
        let first = self.word(self.ask(0).ok()?.task + tasks as u64)?;
        let next = |link: &u64| self.word(*link).filter(|&next| next != first);
        // A process that ends meanwhile may lead the walk astray.
        let mut links = std::iter::successors(Some(first), next).take(1 << 22);
        links.find_map(|link| {
            let ids = self.word(link.wrapping_sub(tasks as u64).wrapping_add(thread_pid as u64))?;
            let is_it = self.word(ids + LEVEL_OFFSET as u64)? as u32 >= level
                && self.word(number(ids, level))? as u32 == pid
                && self.word(number(ids, level) + 8)? == namespace;
            is_it.then(|| self.word(number(ids, 0)))?.map(|pid| pid as u32)
        })
    }

    /// As [`namespace`](Self::namespace) gives it, or `None` if ichno is in the machine's.
    pub fn inner_namespace(btf: &std::sync::Arc<Btf>) -> Result<Option<(u32, u64)>, Error> {
        let found = own_namespace().map(|_| {
            let offsets =
                Layouts::Described(btf.clone()).thread_pid_offsets().ok_or(Error::UnknownTasks)?;
            Self::new()?.namespace(offsets).ok_or(Error::UnknownTasks)
        });
        found.transpose()
    }

    /// How deep ichno's pid namespace lies, and its address.
    pub fn namespace(&self, (thread_pid, numbers): (usize, usize)) -> Option<(u32, u64)> {
        let word = |address| self.word(address);
        let pid = word(self.ask(0).ok()?.task + thread_pid as u64)?;
        let level = word(pid + LEVEL_OFFSET as u64)? as u32;
        Some((level, word(pid + numbers as u64 + u64::from(level) * UPID_BYTES as u64 + 8)?))
    }

    /// Looks for known values in a new thread, whose id differs from that of its process.
    pub fn measure(&self) -> Option<Offsets> {
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().name(THREAD_NAME.to_owned());
            builder.spawn_scoped(scope, || self.measure_here()).ok()?.join().ok()?
        })
    }

    fn measure_here(&self) -> Option<Offsets> {
        let Answer { tid, pid, task, .. } = self.ask(0).ok()?;
        let bytes = self.read(task, TASK_BYTES);
        let priority = (120 + rustix::process::getpriority_process(None).ok()?) as u32;
        let pid_offset = find(&bytes, &[tid, pid])?;
        Some(Offsets {
            pid: pid_offset,
            tgid: pid_offset + 4,
            comm: memmem::find(&bytes, THREAD_NAME.as_bytes())?,
            // `static_prio` and `normal_prio` follow it.
            prio: find(&bytes, &[priority; 3]),
            cpu: self.measure_cpu(task),
            thread_pid: self.measure_thread_pid(&bytes, pid_offset, tid),
        })
    }

    /// The word of the task's `thread_info` that follows the thread from one CPU to another.
    fn measure_cpu(&self, task: u64) -> Option<usize> {
        let allowed = sched_getaffinity(None).ok()?;
        let mut candidates = Vec::from_iter((0..64).step_by(4));
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2) {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(None, &only).ok()?;
            let bytes = self.read(task, CHUNK);
            candidates.retain(|&at| bytes.get(at..at + 4) == Some(&(cpu as u32).to_ne_bytes()));
        }
        let [offset] = candidates[..] else { return None };
        Some(offset)
    }

    /// The first pointer after the ids to something that has the thread's id at every level.
    fn measure_thread_pid(&self, task: &[u8], ids: usize, tid: u32) -> Option<(usize, usize)> {
        let own_tid = rustix::thread::gettid().as_raw_pid() as u32;
        (ids.next_multiple_of(8)..ids + 512).step_by(8).find_map(|offset| {
            let object =
                self.read(u64::from_ne_bytes(*task.get(offset..)?.first_chunk()?), 3 * CHUNK);
            let number = |at: usize| Some(u32::from_ne_bytes(*object.get(at..)?.first_chunk()?));
            let depth =
                UPID_BYTES as usize * number(LEVEL_OFFSET).filter(|&level| level <= 32)? as usize;
            let is_it =
                |&at: &usize| (number(at), number(at + depth)) == (Some(tid), Some(own_tid));
            Some((offset, (8..CHUNK).step_by(8).find(is_it)?))
        })
    }
}

impl Machine for OwnTask {
    fn read(&mut self, address: u64, length: usize) -> Vec<u8> {
        // A chunk never crosses into the next page, which may be absent.
        let before = address as usize % CHUNK;
        let mut bytes = OwnTask::read(self, address - before as u64, before + length);
        bytes.truncate(before + length);
        bytes.split_off(before.min(bytes.len()))
    }

    fn task(&mut self) -> Option<u64> {
        Some(self.ask(0).ok()?.task)
    }
}

fn find(bytes: &[u8], words: &[u32]) -> Option<usize> {
    memmem::find_iter(bytes, words.as_bytes()).find(|offset| offset % 4 == 0)
}
