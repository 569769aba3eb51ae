//! Follows where processes have their code, for a script that unwinds stacks and names addresses.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use foldhash::HashMap;
use ichno_bpf::perf::{Buffer, Content, Kind, Opening, Record, Sample, online_cpus};
use ichno_capture::machine;
use ichno_ring::sys::monotonic_ns;

use super::files::Files;
use super::space::Space;
use super::unwinder::{Frame, Unwinder};
use crate::clock::namespace_offset_ns;
use crate::images::Images;
use crate::target::maps::Mapping;

/// A script may still ask about so many processes that have ended.
const ENDED: usize = 4096;
const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Spaces {
    /// Without any, a process's mappings are read when they are first needed.
    buffers: Vec<Buffer>,
    /// In time order.
    pending: VecDeque<Record>,
    drained_at: u64,
    offset: i64,
    by_pid: HashMap<u32, Space>,
    /// Each with its start.
    ended: VecDeque<(u32, u64)>,
    files: Files,
}

impl Spaces {
    /// Of a process that has not run yet and its descendants, or else of the machine.
    pub fn follow(pid: Option<u32>) -> Self {
        let kind = Kind::Threads { has_switches: false };
        let open = |cpu| {
            Buffer::open(Opening {
                kind,
                pid,
                is_idle: false,
                cpu,
                bytes: 1 << 18,
                includes_kernel: false,
            })
        };
        let buffers =
            online_cpus().into_iter().map(open).collect::<Result<_, _>>().unwrap_or_default();
        Self { buffers, offset: namespace_offset_ns(), ..Self::default() }
    }

    /// Makes the mappings those of this time.
    pub fn advance(&mut self, time: u64) {
        if time > self.drained_at {
            self.drained_at = monotonic_ns();
            for buffer in &mut self.buffers {
                buffer.read(|record| self.pending.push_back(record));
            }
            self.pending.make_contiguous().sort_by_key(|record| record.time);
        }
        let until = time.saturating_add_signed(-self.offset);
        while let Some(record) = self.pending.pop_front_if(|record| record.time <= until) {
            self.note(record);
        }
    }

    fn space(&mut self, pid: u32) -> &mut Space {
        self.by_pid.entry(pid).or_insert_with(Space::stale)
    }

    fn note(&mut self, Record { time, pid, tid, content, .. }: Record) {
        match content {
            Content::Mapping { addresses, offset, inode, path } => {
                self.space(pid).map(Mapping::new(
                    tid,
                    addresses,
                    offset,
                    inode,
                    OsString::from_vec(path).into(),
                ));
            }
            Content::Name { is_exec: true, .. } => *self.space(pid) = Space::begun(time),
            Content::Fork { parent_pid, .. } if parent_pid != pid => {
                let parent = self.space(parent_pid);
                // The child may be gone before its own are read.
                if parent.is_stale {
                    parent.refresh(parent_pid);
                }
                let mut child = parent.forked();
                child.start = time;
                self.by_pid.insert(pid, child);
            }
            Content::Exit if pid == tid => {
                let start = self.space(pid).start;
                self.ended.push_back((pid, start));
                let is_full = self.ended.len() > ENDED;
                if let Some((oldest, start)) = self.ended.pop_front_if(|_| is_full)
                    && self.space(oldest).start == start
                {
                    self.by_pid.remove(&oldest);
                }
            }
            Content::Lost(_) => {
                for space in self.by_pid.values_mut() {
                    space.is_stale = true;
                }
            }
            _ => {}
        }
    }

    fn current(&mut self, pid: u32) -> &mut Space {
        let is_followed = !self.buffers.is_empty();
        let space = self.space(pid);
        space.is_stale |= !is_followed;
        space
    }

    pub fn mapping(&mut self, pid: u32, address: u64) -> Option<Mapping> {
        let space = self.current(pid);
        if space.is_stale && space.region(address).is_none() {
            space.refresh(pid);
        }
        space
            .region(address)
            .filter(|region| !region.is_generated())
            .map(|region| region.mapping.clone())
    }

    /// The addresses of the frames, and whether the outermost is among them. `copy` is a routine's.
    pub fn unwind(&mut self, pid: u32, tid: u32, copy: &[u8]) -> (Vec<u64>, bool) {
        let mut addresses = Vec::new();
        // A thread of the kernel has no stack of its own.
        let Some((registers, pages @ [_, ..])) = copy.split_at_checked(machine::REGISTER_BYTES)
        else {
            return (addresses, true);
        };
        let registers = std::array::from_fn(|number| {
            u64::from_ne_bytes(registers.as_chunks().0[machine::kernel_index(number as u16)])
        });
        let stack =
            pages[(registers[usize::from(machine::STACK)] % PAGE_BYTES) as usize..].to_vec();
        let sample = Sample {
            registers: Some(registers),
            stack,
            kernel_frames: Vec::new(),
            note: Vec::new(),
        };
        self.current(pid);
        let space = self.by_pid.get_mut(&pid).expect("it was just added");
        let images = &Images::default();
        let frames = Unwinder {
            space,
            files: &mut self.files,
            images,
            pid,
            tid,
            map_bytes: None,
            addresses: Some(&mut addresses),
        }
        .unwind(&sample);
        (addresses, !matches!(frames.last(), Some(Frame::CutShort)))
    }
}
