//! Makes the shared memory, and copies records out of it.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use ichno_ring::layout::*;
use ichno_ring::{Readable, Session};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::{Context, Error, Mode, Options};

const SLOTS: u64 = 1 << 14;
const BUCKETS: u64 = 1 << 15;
const SMALLEST_BUFFER: u64 = 4 << 10;
const LARGEST_BUFFER: u64 = 1 << 30;

pub(crate) struct Memory {
    pub session: Session,
    pub file: OwnedFd,
    /// Mapped when a slot is first used.
    rings: Vec<*const u8>,
}

impl Memory {
    /// The calling thread holds the lifeline, and must live until the recording ends.
    pub fn new(options: &Options, uses_tsc: bool) -> Result<Self, Error> {
        let filter = filter(options)?;
        let settings = settings(options, uses_tsc)?;
        let mut memory = Self::create(settings).map_err(too_little)?;
        memory.ring(0).map_err(too_little)?;
        let cells = memory.session.header.filter.iter();
        cells.zip(filter).for_each(|(cell, byte)| cell.store(byte, Relaxed));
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
        let control = map(&file, 0, settings.control_bytes(), ProtFlags::READ | ProtFlags::WRITE)?;
        // SAFETY: the mapping is new, has the size that the settings give, and is never unmapped.
        let session = unsafe {
            control.cast::<Settings>().write(settings);
            let session = Session::new(control, settings);
            session.header.recorder.hold();
            session
        };
        Ok(Self { session, file, rings: Vec::new() })
    }

    /// Tells `command` where the memory is.
    pub fn offer(&self, command: &mut Command) -> Result<(), Error> {
        let needs_proc = |error: io::Error| Error::Setup(format!("recording needs /proc: {error}"));
        let inode = rustix::fs::fstat(&self.file).map_err(too_little)?.st_ino;
        // Not `getpid`: /proc may belong to an outer pid namespace.
        let pid = std::fs::read_link("/proc/self").map_err(needs_proc)?;
        let address = format!("/proc/{}/fd/{}:{inode}", pid.display(), self.file.as_raw_fd());
        command.env(OsStr::from_bytes(VARIABLE.to_bytes()), address);
        Ok(())
    }

    fn ring(&mut self, slot: usize) -> io::Result<*const u8> {
        let settings = &self.session.settings;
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
        let Settings { chunk_count, chunk_bytes, .. } = self.session.settings;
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

fn too_little(cause: impl std::fmt::Display) -> Error {
    Error::Setup(format!(
        "too little shared memory for the buffers: {cause}\n  try a smaller --buffer-size"
    ))
}

fn filter(options: &Options) -> Result<Vec<u8>, Error> {
    let all = ["*".to_owned()];
    let include = if options.include.is_empty() { &all[..] } else { &options.include };
    let globs = include.iter().map(|glob| format!("+{glob}\0"));
    let text: String =
        globs.chain(options.exclude.iter().map(|glob| format!("-{glob}\0"))).collect();
    if text.len() >= FILTER_BYTES {
        return Err(Error::Setup(format!(
            "the globs are past the limit of {} KiB",
            FILTER_BYTES >> 10
        )));
    }
    Ok(text.into())
}

fn settings(options: &Options, uses_tsc: bool) -> Result<Settings, Error> {
    // `ulimit -f` bounds a memfd too, though its pages are taken only when they are touched.
    let room = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let default = if options.mode == Mode::Overwrite { 8 << 20 } else { 32 << 20 };
    let buffer = options.buffer_bytes.unwrap_or((room / 16).clamp(SMALLEST_BUFFER, default));
    let system = rustix::system::sysinfo();
    let installed = system.totalram as u64 * u64::from(system.mem_unit);
    if buffer > installed {
        return Err(too_little(format!("the machine has {} MiB", installed >> 20)));
    } else if !(SMALLEST_BUFFER..=LARGEST_BUFFER).contains(&buffer) {
        return Err(Error::Setup("a buffer's size must be from 4 KiB to 1 GiB".into()));
    }
    let chunk_count = if buffer < 64 << 10 { 4 } else { (buffer >> 20).clamp(8, 32) };
    let mut settings = Settings {
        magic: MAGIC,
        version: VERSION,
        mode: match options.mode {
            Mode::Discard => DISCARD,
            Mode::Block => BLOCK,
            Mode::Overwrite => OVERWRITE,
        },
        uses_tsc: uses_tsc.into(),
        records_cpu: options.contexts.contains(&Context::CpuId).into(),
        log_level: options.log_level.into(),
        page_bytes: rustix::param::page_size() as u32,
        slot_count: (room / buffer).min(SLOTS) as u32,
        bucket_count: (room >> 11).clamp(1, BUCKETS).next_power_of_two() as u32,
        description_bytes: (room / 8).min(8 << 20) as u32,
        chunk_count: chunk_count as u32,
        chunk_bytes: (buffer / chunk_count) as u32,
        ..Settings::default()
    };
    while settings.slot_count > 0 && settings.ring_offset(settings.slot_count as usize) > room {
        settings.slot_count -= 1;
    }
    if settings.slot_count == 0 {
        return Err(too_little(format!("the limit on file size (ulimit -f) is {room} bytes")));
    }
    Ok(settings)
}
