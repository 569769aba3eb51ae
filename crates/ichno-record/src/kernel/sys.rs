//! Every call of `bpf(2)` and `perf_event_open(2)`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP: u32 = 1;
const PROGRAM_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const KPROBE: u32 = 2;
const UPROBE_MULTI: u32 = 48;
const SLEEPABLE: u32 = 1 << 4;

#[derive(Clone, Copy)]
pub enum Map {
    Hash = 1,
    Array = 2,
    Ring = 27,
}

/// Two 32-bit fields of `bpf_attr` or `perf_event_attr`.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn checked(result: libc::c_long) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// The pointers among the `attributes` must be valid for `command`.
unsafe fn bpf(command: u32, attributes: &[u64]) -> io::Result<i32> {
    // SAFETY: the kernel reads the attributes, and the caller vouches for what they point to.
    checked(unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    })
}

/// # Safety
/// As for [`bpf`], and `command` must return a descriptor.
unsafe fn open(command: u32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new.
    unsafe { bpf(command, attributes).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

pub fn map(kind: Map, key_bytes: u32, value_bytes: u32, entries: u32) -> io::Result<OwnedFd> {
    let no_preallocation = matches!(kind, Map::Hash).into();
    // SAFETY: there is no pointer.
    unsafe {
        open(
            MAP_CREATE,
            &[pair(kind as u32, key_bytes), pair(value_bytes, entries), no_preallocation],
        )
    }
}

/// The first value of an array of 64-bit numbers.
pub fn counter(map: &OwnedFd) -> u64 {
    let (key, mut value) = (0_u32, 0_u64);
    // SAFETY: the pointers are to locals of the map's sizes.
    let _ = unsafe {
        bpf(MAP_LOOKUP, &[map.as_raw_fd() as u64, &raw const key as u64, &raw mut value as u64])
    };
    value
}

/// An error carries the end of the verifier's log.
pub fn program(code: &[u64], is_multi: bool, is_sleepable: bool) -> io::Result<OwnedFd> {
    let load = |log: &mut [u8]| {
        let attributes = [
            pair(KPROBE, code.len() as u32),
            code.as_ptr() as u64,
            c"Dual MIT/GPL".as_ptr() as u64,
            pair((!log.is_empty()).into(), log.len() as u32),
            if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
            pair(0, if is_sleepable { SLEEPABLE } else { 0 }),
            u64::from_ne_bytes(*b"ichno\0\0\0"),
            0,
            pair(0, if is_multi { UPROBE_MULTI } else { 0 }),
        ];
        // SAFETY: the code and the log have the sizes that are given.
        unsafe { open(PROGRAM_LOAD, &attributes) }
    };
    load(&mut []).map_err(|error| {
        let mut log = vec![0; 1 << 20];
        let _ = load(&mut log);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        match log.lines().rev().nth(1) {
            Some(line) => io::Error::other(format!("the verifier says: {line}")),
            None => error,
        }
    })
}

/// Places in one file. The three lists have the same length.
#[derive(Clone, Default)]
pub struct Places {
    pub offsets: Vec<u64>,
    pub semaphores: Vec<u64>,
    pub cookies: Vec<u64>,
}

/// `pid` 0 is every process.
pub fn link(
    program: &OwnedFd,
    path: &CStr,
    places: &Places,
    is_return: bool,
    pid: u32,
) -> io::Result<OwnedFd> {
    let Places { offsets, semaphores, cookies } = places;
    assert!(offsets.len() == semaphores.len() && offsets.len() == cookies.len());
    let attributes = [
        program.as_raw_fd() as u64,
        UPROBE_MULTI.into(),
        path.as_ptr() as u64,
        offsets.as_ptr() as u64,
        semaphores.as_ptr() as u64,
        cookies.as_ptr() as u64,
        pair(offsets.len() as u32, is_return.into()),
        pid.into(),
    ];
    // SAFETY: the lists have the length that is given.
    unsafe { open(LINK_CREATE, &attributes) }
}

/// Whether `uprobe_multi` exists and can be limited to a process. Before Linux 6.10, its filter let
/// only one thread through; the same fix made a negative pid invalid.
pub fn has_multi(program: &OwnedFd) -> bool {
    let places = Places { offsets: vec![0], semaphores: vec![0], cookies: vec![0] };
    // A folder can hold no probe, so nothing is ever attached.
    let refusal =
        |pid| link(program, c"/", &places, false, pid).err().and_then(|error| error.raw_os_error());
    refusal(std::process::id()) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}

/// One probe as a perf event. `pid` 0 is every process.
pub fn event(
    program: &OwnedFd,
    path: &CStr,
    places: &Places,
    is_return: bool,
    pid: u32,
) -> io::Result<OwnedFd> {
    const SET_PROGRAM: libc::c_ulong = 0x4004_2408;
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type");
    let source = source.ok().and_then(|text| text.trim().parse().ok());
    let mut attributes = [0_u64; 14];
    attributes[0] = pair(
        source.ok_or(io::Error::other("this kernel has no uprobes"))?,
        size_of_val(&attributes) as u32,
    );
    attributes[1] = pair(is_return.into(), places.semaphores[0] as u32);
    (attributes[7], attributes[8]) = (path.as_ptr() as u64, places.offsets[0]);
    let (pid, cpu) = if pid == 0 { (-1, 0) } else { (pid as i32, -1) };
    // SAFETY: the attributes have the size that they give, and the descriptor is new.
    unsafe {
        let opened = libc::syscall(
            libc::SYS_perf_event_open,
            attributes.as_ptr(),
            pid,
            cpu,
            -1,
            CLOSE_ON_EXEC,
        );
        let event = OwnedFd::from_raw_fd(checked(opened)?);
        checked(libc::ioctl(event.as_raw_fd(), SET_PROGRAM as _, program.as_raw_fd()).into())
            .map(|_| event)
    }
}
