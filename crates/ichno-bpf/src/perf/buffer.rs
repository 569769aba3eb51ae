//! Opens one perf event, and reads its ring buffer.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use linux_perf_event_reader::{
    Endianness, PerfEventAttr, RawData, RawEventRecord, RecordParseInfo, RecordType,
};
use perf_event_open_sys::bindings::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::records::{self, Record};
use crate::{Error, sys};

const HEADER_BYTES: usize = size_of::<perf_event_header>();
/// A record has at most 64 KiB, with its registers and the kernel's frames.
const MOST_STACK_BYTES: usize = 60 << 10;
const LEAST_STACK_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A stack after each so many nanoseconds on the CPU.
    Samples { period_ns: u64 },
    /// The stacks that programs ask for.
    Output,
    /// Mappings, names, forks and exits, and perhaps context switches.
    Threads { has_switches: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub kind: Kind,
    /// `None` for whatever runs on the CPU.
    pub pid: Option<u32>,
    /// It takes no records itself, and only holds those of the threads that it is told to [follow](Buffer::follow).
    pub is_idle: bool,
    pub cpu: u32,
    /// A power of two.
    pub bytes: usize,
    /// Samples are also taken in the kernel, and have its frames.
    pub includes_kernel: bool,
}

pub struct Buffer {
    pub opening: Opening,
    descriptor: OwnedFd,
    followers: Vec<OwnedFd>,
    /// What the followers that have ended had lost.
    lost_earlier: u64,
    /// The first page has the positions of the writer and the reader, and the data follows.
    mapping: *mut perf_event_mmap_page,
    layout: RecordParseInfo,
    /// The records that it has said were lost.
    told: u64,
}

// SAFETY: the mapping belongs to no thread, and reading takes `&mut self`.
unsafe impl Send for Buffer {}

impl Opening {
    fn attributes(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            size: PERF_ATTR_SIZE_VER5,
            sample_type: (PERF_SAMPLE_TID | PERF_SAMPLE_TIME).into(),
            read_format: PERF_FORMAT_LOST.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..perf_event_attr::default()
        };
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_inherit((self.pid.is_some() && !self.is_idle).into());
        attributes.set_disabled(self.is_idle.into());
        attributes.set_exclude_kernel((!self.includes_kernel).into());
        attributes.set_exclude_hv(1);
        attributes.set_exclude_idle(matches!(self.kind, Kind::Samples { .. }).into());
        // Nobody waits for the buffer, so it need hardly ever wake anyone.
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = self.bytes as u32;
        let (event, period, held_stacks) = match self.kind {
            Kind::Samples { period_ns } => (PERF_COUNT_SW_CPU_CLOCK, period_ns, 64),
            Kind::Output => {
                attributes.sample_type |= u64::from(PERF_SAMPLE_RAW);
                (PERF_COUNT_SW_BPF_OUTPUT, 1, 1024)
            }
            Kind::Threads { has_switches } => {
                attributes.config = PERF_COUNT_SW_DUMMY.into();
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
                attributes.set_task(1);
                attributes.set_context_switch(has_switches.into());
                return attributes;
            }
        };
        attributes.config = event.into();
        attributes.__bindgen_anon_1.sample_period = period;
        attributes.sample_type |=
            u64::from(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        attributes.set_exclude_callchain_user(1);
        attributes.set_exclude_callchain_kernel((!self.includes_kernel).into());
        attributes.sample_regs_user =
            records::registers().iter().map(|register| 1 << register).sum();
        // Each stack takes all this room, though only the part that is in use is copied.
        attributes.sample_stack_user =
            (self.bytes / held_stacks).clamp(LEAST_STACK_BYTES, MOST_STACK_BYTES) as u32;
        attributes
    }
}

fn refusal(error: io::Error) -> Error {
    let setting = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    match setting.ok().and_then(|text| text.trim().parse().ok()) {
        _ if error.kind() != io::ErrorKind::PermissionDenied => {
            Error::refused("open a perf event")(error)
        }
        Some(paranoia @ 3..) => Error::Paranoid { paranoia },
        _ => Error::PerfForbidden(error),
    }
}

impl Buffer {
    pub fn open(opening: Opening) -> Result<Self, Error> {
        if !ichno_capture::machine::IS_KNOWN {
            return Err(Error::OtherMachine);
        }
        let attributes = opening.attributes();
        let pid = opening.pid.map_or(-1, |pid| pid as i32);
        let length = rustix::param::page_size() + opening.bytes;
        // SAFETY: the attributes are at least as large as they say, have no pointer, and have no padding
        // in that part. The kernel chooses the mapping's address.
        unsafe {
            let bytes = std::slice::from_raw_parts(
                (&raw const attributes).cast::<u8>(),
                attributes.size as usize,
            );
            let (parsed, _) =
                PerfEventAttr::parse::<_, byteorder::NativeEndian>(bytes).map_err(refusal)?;
            let descriptor =
                sys::open_perf_event(attributes, pid, opening.cpu as i32).map_err(refusal)?;
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let mapping = mmap(null_mut(), length, access, MapFlags::SHARED, &descriptor, 0)
                .map_err(|_| Error::NoLockedMemory)?;
            let layout = RecordParseInfo::new(&parsed, Endianness::NATIVE);
            Ok(Self {
                opening,
                descriptor,
                followers: Vec::new(),
                lost_earlier: 0,
                mapping: mapping.cast(),
                layout,
                told: 0,
            })
        }
    }

    /// Also takes the records of a running thread, and of all that it starts.
    pub fn follow(&mut self, tid: u32) -> Result<(), Error> {
        let attributes = Opening { is_idle: false, ..self.opening }.attributes();
        // SAFETY: the attributes are as in `open`, and the request takes a descriptor's number.
        unsafe {
            let event = sys::open_perf_event(attributes, tid as i32, self.opening.cpu as i32)
                .map_err(refusal)?;
            if perf_event_open_sys::ioctls::SET_OUTPUT(
                event.as_raw_fd(),
                self.descriptor.as_raw_fd(),
            ) != 0
            {
                return Err(refusal(io::Error::last_os_error()));
            }
            self.followers.push(event);
        }
        Ok(())
    }

    /// Closes the events of followed threads that have ended along with all that they started.
    pub fn forget_ended(&mut self) {
        let mut events: Vec<_> =
            self.followers.iter().map(|event| PollFd::new(event, PollFlags::empty())).collect();
        let _ = poll(&mut events, Some(&Timespec::default()));
        let have_ended: Vec<_> =
            events.iter().map(|event| event.revents().contains(PollFlags::HUP)).collect();
        let mut have_ended = have_ended.into_iter();
        for event in self.followers.extract_if(.., |_| have_ended.next() == Some(true)) {
            self.lost_earlier += lost(&event);
        }
    }

    /// Visits and frees the records that it holds, and returns how many bytes they took.
    pub fn read(&mut self, mut visit: impl FnMut(Record)) -> usize {
        let size = self.opening.bytes;
        // SAFETY: the positions are aligned words of the mapping, which the kernel reads and writes whole.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_head),
                AtomicU64::from_ptr(&raw mut (*self.mapping).data_tail),
            )
        };
        // SAFETY: each range lies within the data, between the two positions, where the kernel does not write.
        let part = |start: usize, length: usize| unsafe {
            std::slice::from_raw_parts(
                self.mapping.cast::<u8>().add(rustix::param::page_size() + start),
                length,
            )
        };
        let end = head.load(Acquire);
        let first = tail.load(Acquire);
        let mut position = first;
        while position < end {
            let header = part(position as usize % size, HEADER_BYTES).as_chunks::<2>().0;
            let [kind, _, misc, bytes] =
                [0, 1, 2, 3].map(|index| u16::from_ne_bytes(header[index]));
            let start = (position as usize + HEADER_BYTES) % size;
            let length = usize::from(bytes) - HEADER_BYTES;
            let data = match length.checked_sub(size - start) {
                Some(wrapped @ 1..) => RawData::Split(part(start, size - start), part(0, wrapped)),
                _ => RawData::Single(part(start, length)),
            };
            let raw = RawEventRecord::new(RecordType(kind.into()), misc, data, self.layout);
            if let Some(record) = records::convert(&raw, self.opening) {
                if let records::Content::Lost(count) = record.content {
                    self.told += count;
                }
                visit(record);
            }
            position += u64::from(bytes);
            tail.store(position, Release);
        }
        (end - first) as usize
    }

    /// The records that were lost after the last one that it kept.
    pub fn untold_losses(&mut self) -> u64 {
        let lost: u64 = self.followers.iter().chain([&self.descriptor]).map(lost).sum();
        let untold = (self.lost_earlier + lost).saturating_sub(self.told);
        self.told += untold;
        untold
    }
}

fn lost(event: &OwnedFd) -> u64 {
    let mut words = [[0; 8]; 2];
    let _ = rustix::io::read(event, words.as_flattened_mut());
    u64::from_ne_bytes(words[1])
}

impl AsFd for Buffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        let _ =
            unsafe { munmap(self.mapping.cast(), rustix::param::page_size() + self.opening.bytes) };
    }
}
