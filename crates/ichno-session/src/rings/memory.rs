//! Makes the shared memory, and copies records out of it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::layout::*;
use ichno_ring::{Control, Readable};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::error::Shortage;
use crate::{Error, Mode, Tracepoints};

const SLOTS: u64 = 1 << 14;
const BUCKETS: u64 = 1 << 15;
const SMALLEST_BUFFER: u64 = 4 << 10;
const LARGEST_BUFFER: u64 = 1 << 30;

const NOTICES: u64 = 1 << 10;
/// A real-time thread keeps all of its buffer in memory, so by default it takes only this much.
const REAL_TIME_BUFFER: u64 = 4 << 20;

pub(crate) struct RingSettings {
    pub tracepoints: Option<Tracepoints>,
    pub mode: Mode,
    /// As the user has chosen it.
    pub buffer_bytes: Option<u64>,
    /// In place of the mode's.
    pub default_buffer_bytes: Option<u64>,
    pub uses_counter: bool,
    pub records_cpu: bool,
    /// It is offered to programs that are running already.
    pub is_offered: bool,
    pub has_dormant_sites: bool,
    /// A crash must be noticed. In `overwrite` mode it always is.
    pub watches_crashes: bool,
}

pub(crate) struct Memory {
    pub control: Control,
    pub file: OwnedFd,
    /// Mapped when a slot is first used.
    rings: Vec<*const u8>,
}

impl Memory {
    /// The calling thread holds the lifeline, and must live until the recording ends.
    pub fn new(wanted: &RingSettings) -> Result<Self, Error> {
        let mut memory = Self::create(settings(wanted)?).map_err(too_little)?;
        memory.ring(0).map_err(too_little)?;
        Ok(memory)
    }

    fn create(settings: Settings) -> io::Result<Self> {
        // Unlike a file in /dev/shm, a memfd has no name to leak and no file system to fill up.
        let file =
            rustix::fs::memfd_create("ichno", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::fchmod(&file, 0o600.into())?;
        rustix::fs::ftruncate(&file, settings.ring_offset(settings.slot_count as usize))?;
        // If a program could shrink it, reading it would be a SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let start = map(&file, 0, settings.control_bytes(), ProtFlags::READ | ProtFlags::WRITE)?;
        // SAFETY: the mapping is new, has the size that the settings give, and is never unmapped.
        let control = unsafe {
            start.cast::<Settings>().write(settings);
            let control = Control::new(start, settings);
            control.header.recorder.hold();
            control
        };
        let notice_bytes = u64::from(settings.notice_count) * size_of::<Notice>() as u64;
        let site_bytes = u64::from(settings.site_count) * size_of::<Site>() as u64;
        control.header.descriptions_used.store(notice_bytes + site_bytes, Relaxed);
        Ok(Self { control, file, rings: Vec::new() })
    }

    pub fn inode(&self) -> u64 {
        rustix::fs::fstat(&self.file).map_or(0, |status| status.st_ino)
    }

    /// What tells a program where the memory is.
    pub fn address(&self) -> Result<String, Error> {
        // This is not `getpid`, because /proc may belong to an outer pid namespace.
        let pid = std::fs::read_link("/proc/self").map_err(Error::NoProc)?;
        Ok(format!("/proc/{}/fd/{}:{}", pid.display(), self.file.as_raw_fd(), self.inode()))
    }

    /// Gives back the rings' pages, which a sleeping thread could keep mapped long after the session.
    pub fn free_rings(&self) {
        let settings = &self.control.settings;
        let [start, end] = [0, settings.slot_count as usize].map(|slot| settings.ring_offset(slot));
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = rustix::fs::fallocate(&self.file, flags, start, end - start);
    }

    fn ring(&mut self, slot: usize) -> io::Result<*const u8> {
        let settings = &self.control.settings;
        self.rings.resize(self.rings.len().max(slot + 1), std::ptr::null());
        if self.rings[slot].is_null() {
            self.rings[slot] = map(
                &self.file,
                settings.ring_offset(slot),
                settings.ring_bytes(),
                ProtFlags::READ,
            )?;
        }
        Ok(self.rings[slot])
    }

    /// Appends the bytes to `copy`; nothing if they do not lie within a chunk of the ring.
    pub fn copy(
        &mut self,
        slot: usize,
        readable: &Readable,
        copy: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let Settings { chunk_count, chunk_bytes, .. } = self.control.settings;
        let Readable { index, bytes, .. } = readable;
        if *index < chunk_count && !bytes.is_empty() && bytes.end <= chunk_bytes {
            let offset = *index as usize * chunk_bytes as usize + bytes.start as usize;
            let ring = self.ring(slot).map_err(too_little)?;
            copy.reserve(bytes.len());
            // SAFETY: the source lies within the ring, and the room was reserved. If the program
            // writes there meanwhile, the copy holds some bytes, and only the copy is ever parsed.
            unsafe {
                ring.add(offset)
                    .copy_to_nonoverlapping(copy.as_mut_ptr().add(copy.len()), bytes.len());
                copy.set_len(copy.len() + bytes.len());
            }
        }
        Ok(())
    }
}

fn map(file: &OwnedFd, offset: u64, length: usize, access: ProtFlags) -> io::Result<*mut u8> {
    let flags = MapFlags::SHARED | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses the address.
    Ok(unsafe { rustix::mm::mmap(null_mut(), length, access, flags, file, offset) }?.cast())
}

fn too_little(error: io::Error) -> Error {
    Error::TooLittleMemory(Shortage::Refused(error))
}

fn settings(wanted: &RingSettings) -> Result<Settings, Error> {
    // `ulimit -f` bounds a memfd too, though its pages are taken only when they are touched.
    let room = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let usual = wanted.mode.usual_buffer_bytes();
    let default =
        wanted.default_buffer_bytes.unwrap_or(usual).clamp(SMALLEST_BUFFER, LARGEST_BUFFER);
    let buffer = wanted.buffer_bytes.unwrap_or((room / 16).clamp(SMALLEST_BUFFER, default));
    let system = rustix::system::sysinfo();
    let installed = system.totalram as u64 * u64::from(system.mem_unit);
    if buffer > installed {
        return Err(Error::TooLittleMemory(Shortage::Installed { bytes: installed }));
    } else if !(SMALLEST_BUFFER..=LARGEST_BUFFER).contains(&buffer) {
        return Err(Error::BufferSize);
    }
    let chunk_count = if buffer < 64 << 10 { 4 } else { (buffer >> 20).clamp(8, 32) };
    let chunk_bytes = buffer / chunk_count;
    let real_time_chunk_count = if wanted.buffer_bytes.is_some() || wanted.mode == Mode::Overwrite {
        chunk_count
    } else {
        (REAL_TIME_BUFFER / chunk_bytes).clamp(2, chunk_count)
    };
    // The notices come first there, and must be aligned.
    let description_bytes = (room / 8).min(8 << 20) & !7;
    let mut settings = Settings {
        magic: MAGIC,
        version: if wanted.is_offered { VERSION } else { FIRST_VERSION },
        mode: match wanted.mode {
            Mode::Discard => DISCARD,
            Mode::Block => BLOCK,
            Mode::Overwrite => OVERWRITE,
        },
        uses_counter: wanted.uses_counter.into(),
        records_cpu: wanted.records_cpu.into(),
        log_level: wanted
            .tracepoints
            .as_ref()
            .map_or(0, |tracepoints| tracepoints.log_level.into()),
        page_bytes: rustix::param::page_size() as u32,
        slot_count: (room / buffer).min(SLOTS) as u32,
        bucket_count: (room >> 11).clamp(1, BUCKETS).next_power_of_two() as u32,
        description_bytes: description_bytes as u32,
        chunk_count: chunk_count as u32,
        chunk_bytes: chunk_bytes as u32,
        notice_count: NOTICES.min(description_bytes / 8 / size_of::<Notice>() as u64) as u32,
        real_time_chunk_count: real_time_chunk_count as u32,
        site_count: if wanted.has_dormant_sites {
            1 << (description_bytes / 2 / size_of::<Site>() as u64).max(1).ilog2()
        } else {
            0
        },
        wants_mappings: wanted
            .tracepoints
            .as_ref()
            .is_some_and(|tracepoints| tracepoints.dumps_state)
            .into(),
        ..Settings::default()
    };
    while settings.slot_count > 0 && settings.ring_offset(settings.slot_count as usize) > room {
        settings.slot_count -= 1;
    }
    if settings.slot_count == 0 {
        return Err(Error::TooLittleMemory(Shortage::FileSize { bytes: room }));
    }
    Ok(settings)
}
