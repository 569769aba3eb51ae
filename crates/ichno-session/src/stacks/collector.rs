//! The thread that empties perf's buffers, follows the mappings, and unwinds each stack.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc::{Sender, SyncSender};
use std::time::Duration;

use foldhash::HashMap;
use ichno_bpf::events::EventNames;
use ichno_bpf::perf::{Buffer, Content, Kind, Opening, Record, Sample};
use ichno_ring::sys::monotonic_ns;

use super::files::Files;
use super::following::Following;
use super::space::Space;
use super::unwinder::{Frame, Unwinder};
use crate::clock::namespace_offset_ns;
use crate::context::Context;
use crate::images::Images;
use crate::remark::Remarks;
use crate::target::maps::Mapping;
use crate::target::{Roster, processes};
use crate::{Origin, Remark, StackReason};

const NAP: Duration = Duration::from_millis(2);
const SHORT_NAP: Duration = Duration::from_micros(200);
/// A record is in its buffer within this long after its stamp.
const SETTLING_NS: u64 = 500_000;

pub(super) enum Collected {
    Stack { origin: Origin, reason: StackReason, frames: Vec<Frame> },
    Loss { cpu: u32, count: u64, time: u64 },
}

pub(super) struct Collector {
    buffers: Vec<Buffer>,
    /// For a target that was running already.
    following: Option<Following>,
    names: Option<Arc<EventNames>>,
    threads: Option<Sender<Record>>,
    images: Images,
    remarks: Remarks,
    /// What turns the kernel's times into the session's.
    offset: i64,
    pending: Vec<Record>,
    /// By pid.
    spaces: HashMap<u32, Space>,
    files: Files,
    pauses: u64,
}

impl Collector {
    pub fn new(
        buffers: Vec<Buffer>,
        names: Option<Arc<EventNames>>,
        threads: Option<Sender<Record>>,
        context: &Context,
    ) -> Self {
        Self {
            buffers,
            following: None,
            names,
            threads,
            images: context.images.clone().unwrap_or_default(),
            remarks: context.remarks.clone(),
            offset: namespace_offset_ns(),
            pending: Vec::new(),
            spaces: HashMap::default(),
            files: Files::default(),
            pauses: 0,
        }
    }

    pub fn follow(&mut self, roster: &Roster) -> Result<(), ichno_bpf::Error> {
        self.following = Some(Following::new(roster));
        while let Some(pid) = self.next_newcomer() {
            self.follow_process(pid)?;
        }
        Ok(())
    }

    fn next_newcomer(&self) -> Option<u32> {
        self.following.as_ref()?.newcomers.try_recv().ok()
    }

    /// A thread that is not yet followed can start another unseen.
    fn follow_process(&mut self, pid: u32) -> Result<(), ichno_bpf::Error> {
        loop {
            let tids = processes::threads(pid);
            self.drain(None);
            let time = monotonic_ns();
            let Some(following) = &mut self.following else { return Ok(()) };
            let new = following.follow(pid, tids, &self.pending, &mut self.buffers)?;
            if new.is_empty() {
                return Ok(());
            }
            let kind = Kind::Threads { has_switches: false };
            self.pending.extend(new.into_iter().map(|tid| Record {
                time,
                cpu: 0,
                pid,
                tid,
                kind,
                content: Content::Followed,
            }));
        }
    }

    /// While `out` is full, the buffers fill, and the kernel counts what they cannot hold.
    pub fn run(mut self, must_stop: &AtomicBool, out: &SyncSender<Vec<Collected>>) {
        loop {
            while let Some(pid) = self.next_newcomer() {
                if let Err(error) = self.follow_process(pid) {
                    self.remarks.add(Remark::ProcessUnprobed { pid, reason: error.to_string() });
                }
            }
            let is_last = must_stop.load(Acquire);
            let now = monotonic_ns();
            let is_busy = self.drain(is_last.then_some(now));
            self.pending.sort_by_key(|record| record.time);
            let until = if is_last { now } else { now - SETTLING_NS };
            let later =
                self.pending.split_off(self.pending.partition_point(|record| record.time <= until));
            let settled = std::mem::replace(&mut self.pending, later);
            let collected: Vec<_> =
                settled.into_iter().filter_map(|record| self.take(record)).collect();
            if (!collected.is_empty() && out.send(collected).is_err()) || is_last {
                break;
            }
            std::thread::sleep(if is_busy { SHORT_NAP } else { NAP });
        }
        if self.pauses > 0 {
            self.remarks.add(Remark::SamplesThrottled(self.pauses));
        }
    }

    /// Returns whether some buffer was filling. At the `end`, it also takes their last losses.
    fn drain(&mut self, end: Option<u64>) -> bool {
        let mut is_busy = false;
        for buffer in &mut self.buffers {
            let bytes = buffer.read(|mut record| {
                if let (Content::Sample(sample), Kind::Output) = (&record.content, record.kind)
                    && let Some(stamp) = sample.note.first_chunk()
                {
                    record.time = u64::from_ne_bytes(*stamp);
                }
                record.time = record.time.wrapping_add_signed(self.offset);
                self.pending.push(record);
            });
            is_busy |= bytes > buffer.opening.bytes / 8;
            if let Some((time, count @ 1..)) = end.map(|time| (time, buffer.untold_losses())) {
                let Opening { cpu, kind, .. } = buffer.opening;
                self.pending.push(Record {
                    time,
                    cpu,
                    pid: 0,
                    tid: 0,
                    kind,
                    content: Content::Lost(count),
                });
            }
        }
        is_busy
    }

    fn space(spaces: &mut HashMap<u32, Space>, pid: u32) -> &mut Space {
        spaces.entry(pid).or_insert_with(Space::stale)
    }

    fn take(&mut self, record: Record) -> Option<Collected> {
        let Record { time, cpu, pid, tid, kind, .. } = record;
        if let Some(following) = &mut self.following {
            following.note(&record);
        }
        match &record.content {
            Content::Sample(sample) => {
                return self.unwind(Origin { time, cpu, tid, pid }, kind, sample);
            }
            &Content::Lost(count) if !matches!(kind, Kind::Threads { .. }) => {
                return Some(Collected::Loss { cpu, count, time });
            }
            Content::Lost(_) => {
                for space in self.spaces.values_mut() {
                    space.is_stale = true;
                }
            }
            Content::Throttled => self.pauses += 1,
            Content::Mapping { addresses, offset, inode, path } => {
                let path = OsString::from_vec(path.clone()).into();
                Self::space(&mut self.spaces, pid).map(Mapping::new(
                    tid,
                    addresses.clone(),
                    *offset,
                    *inode,
                    path,
                ));
                return None;
            }
            Content::Name { is_exec: true, .. } => {
                self.spaces.insert(pid, Space::begun(time));
            }
            &Content::Fork { parent_pid, .. } => {
                let parent = Self::space(&mut self.spaces, parent_pid);
                if parent_pid != pid {
                    parent.images.extend(self.images.take(parent_pid, parent.start));
                    let child = parent.forked();
                    self.spaces.insert(pid, child);
                } else if parent.threads > 0 {
                    parent.threads += 1;
                }
            }
            Content::Exit => self.leave(pid, tid),
            _ => {}
        }
        if let Some(threads) = &self.threads {
            let _ = threads.send(record);
        }
        None
    }

    fn leave(&mut self, pid: u32, tid: u32) {
        let Some(space) = self.spaces.get_mut(&pid) else { return };
        // Where its threads were never counted, a process is forgotten with its first.
        if space.threads == 1 || (space.threads == 0 && pid == tid) {
            self.spaces.remove(&pid);
            self.images.take(pid, u64::MAX);
        } else {
            space.threads = space.threads.saturating_sub(1);
        }
    }

    fn unwind(&mut self, origin: Origin, kind: Kind, sample: &Sample) -> Option<Collected> {
        let reason = match kind {
            Kind::Samples { period_ns } => StackReason::Sample { period_ns },
            _ => StackReason::Event(self.names.as_ref()?.of_stack(&sample.note)?),
        };
        let Origin { pid, tid, .. } = origin;
        // A thread that exits can still block or wake another, when its process has been forgotten.
        let mut ended = Space::default();
        let space = if sample.stack.is_empty() && !self.spaces.contains_key(&pid) {
            &mut ended
        } else {
            Self::space(&mut self.spaces, pid)
        };
        let frames = Unwinder {
            space,
            files: &mut self.files,
            images: &self.images,
            pid,
            tid,
            map_bytes: None,
            addresses: None,
        }
        .unwind(sample);
        Some(Collected::Stack { origin, reason, frames })
    }
}
