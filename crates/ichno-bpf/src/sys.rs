//! Every call of `bpf(2)` and `perf_event_open(2)`. Each safe function builds its own attributes,
//! from references whose sizes it knows.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{
    BPF_F_MMAPABLE, BPF_F_SLEEPABLE, BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type, bpf_attr,
    bpf_btf_info, bpf_cmd, bpf_insn, bpf_map_type, bpf_prog_info, bpf_prog_type,
};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Error;

fn checked(result: libc::c_long) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// The pointers that `fill` puts among the attributes must be valid for `command`.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: all zeros are valid attributes, and the caller vouches for what they then point to.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        fill(&mut attributes);
        checked(libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw mut attributes,
            size_of::<bpf_attr>(),
        ))
    }
}

/// # Safety
/// As for [`bpf`], and `command` must return a descriptor.
unsafe fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new.
    unsafe { bpf(command, fill).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

/// A map whose keys and values have the sizes of these types. It is preallocated, as PREEMPT_RT demands.
pub struct Map<Key, Value> {
    descriptor: OwnedFd,
    types: PhantomData<(Key, Value)>,
}

#[derive(Clone, Copy)]
pub enum MapKind {
    Array,
    Hash,
    /// A hash table that makes room by forgetting what was used longest ago.
    ForgetfulHash,
    /// It has no keys or values, and its entries are bytes.
    Ring,
    /// An array that this process can map.
    Shared,
    /// By CPU: the descriptor of a perf event that programs write to.
    PerfEvents,
}

/// `sizes` are those of a key and of a value.
pub fn create_map(kind: MapKind, sizes: (usize, usize), entries: u32) -> Result<OwnedFd, Error> {
    let map_type = match kind {
        MapKind::Array | MapKind::Shared => bpf_map_type::BPF_MAP_TYPE_ARRAY,
        MapKind::Hash => bpf_map_type::BPF_MAP_TYPE_HASH,
        MapKind::ForgetfulHash => bpf_map_type::BPF_MAP_TYPE_LRU_HASH,
        MapKind::Ring => bpf_map_type::BPF_MAP_TYPE_RINGBUF,
        MapKind::PerfEvents => bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY,
    };
    // SAFETY: there is no pointer.
    let descriptor = unsafe {
        open(bpf_cmd::BPF_MAP_CREATE, |attributes| {
            let map = &mut attributes.__bindgen_anon_1;
            map.map_type = map_type as u32;
            map.key_size = sizes.0 as u32;
            map.value_size = sizes.1 as u32;
            map.max_entries = entries;
            if let MapKind::Shared = kind {
                map.map_flags = BPF_F_MMAPABLE;
            }
        })
    };
    descriptor.map_err(Error::refused("make a map"))
}

impl<Key, Value> AsFd for Map<Key, Value> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl<Key: FromBytes + IntoBytes + Immutable, Value: FromBytes + IntoBytes + Immutable>
    Map<Key, Value>
{
    pub fn new(kind: MapKind, entries: u32) -> Result<Self, Error> {
        let descriptor = create_map(kind, (size_of::<Key>(), size_of::<Value>()), entries)?;
        Ok(Self { descriptor, types: PhantomData })
    }

    /// # Safety
    /// `other` must be what `command` takes beside a key: null, a value or another key.
    unsafe fn element(&self, command: bpf_cmd, key: Option<&Key>, other: *const u8) -> bool {
        // SAFETY: the key has the map's size, and the caller vouches for the rest.
        let result = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = number(self);
                element.key = key.map_or(0, |key| key.as_bytes().as_ptr() as u64);
                element.__bindgen_anon_1.value = other as u64;
            })
        };
        result.is_ok()
    }

    pub fn get(&self, key: &Key) -> Option<Value> {
        let mut value = Value::new_zeroed();
        // SAFETY: the value has the map's size, and any bits are valid for it.
        unsafe {
            self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, Some(key), value.as_mut_bytes().as_mut_ptr())
        }
        .then_some(value)
    }

    /// Returns whether there was room.
    pub fn insert(&self, key: &Key, value: &Value) -> bool {
        // SAFETY: the value has the map's size.
        unsafe { self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, Some(key), value.as_bytes().as_ptr()) }
    }

    pub fn remove(&self, key: &Key) {
        // SAFETY: it takes only the key.
        unsafe { self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(key), std::ptr::null()) };
    }

    pub fn keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        loop {
            let mut next = Key::new_zeroed();
            // SAFETY: the next key has the map's size, and any bits are valid for it.
            if !unsafe {
                self.element(
                    bpf_cmd::BPF_MAP_GET_NEXT_KEY,
                    keys.last(),
                    next.as_mut_bytes().as_mut_ptr(),
                )
            } {
                return keys;
            }
            keys.push(next);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    /// For one uprobe or kprobe, as a perf event.
    Uprobe {
        is_sleepable: bool,
    },
    /// For many, as a link.
    MultiUprobe {
        is_sleepable: bool,
    },
    RawTracepoint,
    /// For the tracepoint with this type in the kernel's BTF. It can follow its arguments' pointers itself.
    TypedTracepoint(u32),
    /// For the entry or the return of the function with this type, in the BTF of the kernel or of a module.
    Function {
        id: u32,
        module: Option<u32>,
        is_return: bool,
    },
    PerfEvent,
}

/// A program that the verifier has accepted.
pub struct Program(pub OwnedFd);

/// The kernel's own copy of a module's BTF.
pub fn open_module_btf(module: &str) -> Option<OwnedFd> {
    let mut id = 0;
    // SAFETY: all zeros are valid for both structures, and each pointer has the size that is given.
    unsafe {
        loop {
            let mut attributes: bpf_attr = std::mem::zeroed();
            attributes.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
            let command = bpf_cmd::BPF_BTF_GET_NEXT_ID as u32;
            checked(libc::syscall(
                libc::SYS_bpf,
                command,
                &raw mut attributes,
                size_of::<bpf_attr>(),
            ))
            .ok()?;
            id = attributes.__bindgen_anon_6.next_id;
            let fill = |attributes: &mut bpf_attr| {
                attributes.__bindgen_anon_6.__bindgen_anon_1.btf_id = id
            };
            let Ok(btf) = open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, fill) else { continue };
            let mut name = [0_u8; 64];
            let mut info: bpf_btf_info = std::mem::zeroed();
            info.name = name.as_mut_ptr() as u64;
            info.name_len = name.len() as u32;
            let _ = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
                attributes.info.bpf_fd = number(&btf);
                attributes.info.info = &raw mut info as u64;
                attributes.info.info_len = size_of::<bpf_btf_info>() as u32;
            });
            if CStr::from_bytes_until_nul(&name)
                .is_ok_and(|name| name.to_bytes() == module.as_bytes())
            {
                return Some(btf);
            }
        }
    }
}

impl Program {
    /// Runs it at a perf event of one CPU.
    pub fn attach_to_perf_event(&self, event: PerfEvent, cpu: u32) -> io::Result<OwnedFd> {
        let mut attributes = perf_event_attr {
            type_: event.kind,
            size: size_of::<perf_event_attr>() as u32,
            config: event.config,
            bp_type: event.accesses,
            ..perf_event_attr::default()
        };
        attributes.__bindgen_anon_1.sample_period = event.period;
        attributes.set_freq(event.is_frequency.into());
        attributes.__bindgen_anon_4.config2 = event.length;
        // A kprobe takes a name in place of a breakpoint's address, and has none here.
        attributes.__bindgen_anon_3.bp_addr = if event.accesses == 0 { 0 } else { event.address };
        // SAFETY: the attributes have the size that they give, and no pointer.
        unsafe {
            let event = open_perf_event(attributes, -1, cpu as i32)?;
            checked(perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), number(&self.0)).into())
                .map(|_| event)
        }
    }

    pub fn load(code: &[bpf_insn], kind: ProgramKind) -> Result<Self, Error> {
        let source = match Self::load_with_log(code, kind, &mut []) {
            Ok(program) => return Ok(program),
            Err(source) => source,
        };
        let mut log = vec![0; 1 << 20];
        let _ = Self::load_with_log(code, kind, &mut log);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        // The last line only counts instructions.
        match log.lines().rev().nth(1) {
            Some(line) => Err(Error::Verifier { reason: line.to_owned() }),
            None => Err(Error::Refused { action: "load a program", source }),
        }
    }

    fn load_with_log(code: &[bpf_insn], kind: ProgramKind, log: &mut [u8]) -> io::Result<Self> {
        use ProgramKind::*;
        // SAFETY: the code and the log have the sizes that are given.
        let descriptor = unsafe {
            open(bpf_cmd::BPF_PROG_LOAD, |attributes| {
                let program = &mut attributes.__bindgen_anon_3;
                program.prog_type = match kind {
                    RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
                    TypedTracepoint(_) | Function { .. } => bpf_prog_type::BPF_PROG_TYPE_TRACING,
                    PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
                    _ => bpf_prog_type::BPF_PROG_TYPE_KPROBE,
                } as u32;
                program.insn_cnt = code.len() as u32;
                program.insns = code.as_ptr() as u64;
                program.license = c"Dual MIT/GPL".as_ptr() as u64;
                program.prog_name[..5].copy_from_slice(&b"ichno".map(|byte| byte as _));
                if !log.is_empty() {
                    program.log_level = 1;
                    program.log_size = log.len() as u32;
                    program.log_buf = log.as_mut_ptr() as u64;
                }
                if let Uprobe { is_sleepable: true } | MultiUprobe { is_sleepable: true } = kind {
                    program.prog_flags = BPF_F_SLEEPABLE;
                }
                if let TypedTracepoint(id) = kind {
                    program.expected_attach_type = bpf_attach_type::BPF_TRACE_RAW_TP as u32;
                    program.attach_btf_id = id;
                }
                if let Function { id, module, is_return } = kind {
                    let end = if is_return {
                        bpf_attach_type::BPF_TRACE_FEXIT
                    } else {
                        bpf_attach_type::BPF_TRACE_FENTRY
                    };
                    program.expected_attach_type = end as u32;
                    program.attach_btf_id = id;
                    program.__bindgen_anon_1.attach_btf_obj_fd = module.unwrap_or(0);
                }
                if let MultiUprobe { .. } = kind {
                    program.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
                }
            })
        };
        descriptor.map(Self)
    }

    pub fn attach_to_tracepoint(&self, name: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the name is a C string.
        unsafe {
            open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
                attributes.raw_tracepoint.name = name.as_ptr() as u64;
                attributes.raw_tracepoint.prog_fd = number(&self.0);
            })
        }
    }

    /// It was loaded for its tracepoint or its function.
    pub fn attach_to_own_tracepoint(&self) -> io::Result<OwnedFd> {
        // SAFETY: the attributes have no pointer.
        unsafe {
            open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
                attributes.raw_tracepoint.prog_fd = number(&self.0)
            })
        }
    }

    /// Runs a program for a raw tracepoint once, on this thread.
    pub fn run(&self, argument: u64) -> io::Result<()> {
        // SAFETY: the arguments have the size that is given.
        let result = unsafe {
            bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
                attributes.test.prog_fd = number(&self.0);
                attributes.test.ctx_in = &raw const argument as u64;
                attributes.test.ctx_size_in = size_of::<u64>() as u32;
            })
        };
        result.map(drop)
    }

    /// How often the kernel did not run it, because it was already running on that CPU.
    pub fn misses(&self) -> u64 {
        // SAFETY: all zeros are a valid description, which then points to nothing and has the size
        // that is given.
        unsafe {
            let mut info: bpf_prog_info = std::mem::zeroed();
            let _ = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
                attributes.info.bpf_fd = number(&self.0);
                attributes.info.info = &raw mut info as u64;
                attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
            });
            info.recursion_misses
        }
    }

    /// `pid` 0 is every process.
    pub fn link_uprobes(
        &self,
        path: &CStr,
        places: &[Place],
        is_return: bool,
        pid: u32,
    ) -> io::Result<OwnedFd> {
        let column = |member: fn(&Place) -> u64| places.iter().map(member).collect::<Vec<_>>();
        let offsets = column(|place| place.offset);
        let semaphores = column(|place| place.semaphore);
        let cookies = column(|place| place.cookie);
        // SAFETY: the lists have the length that is given.
        unsafe {
            open(bpf_cmd::BPF_LINK_CREATE, |attributes| {
                let link = &mut attributes.link_create;
                link.__bindgen_anon_1.prog_fd = number(&self.0);
                link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
                let uprobes = &mut link.__bindgen_anon_3.uprobe_multi;
                uprobes.path = path.as_ptr() as u64;
                uprobes.offsets = offsets.as_ptr() as u64;
                uprobes.ref_ctr_offsets = semaphores.as_ptr() as u64;
                uprobes.cookies = cookies.as_ptr() as u64;
                uprobes.cnt = places.len() as u32;
                uprobes.flags = if is_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
                uprobes.pid = pid;
            })
        }
    }

    /// One probe as a perf event, for the memory that the thread `tid` has, or for every process.
    pub fn open_uprobe(
        &self,
        path: &CStr,
        place: &Place,
        is_return: bool,
        tid: Option<u32>,
    ) -> Result<OwnedFd, Error> {
        let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type");
        let mut attributes = perf_event_attr {
            type_: source.ok().and_then(|text| text.trim().parse().ok()).ok_or(Error::NoUprobes)?,
            size: size_of::<perf_event_attr>() as u32,
            config: place.semaphore << 32 | u64::from(is_return),
            ..perf_event_attr::default()
        };
        attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        attributes.__bindgen_anon_4.probe_offset = place.offset;
        // The program runs on every CPU, whichever one the event is for.
        let (pid, cpu) = tid.map_or((-1, 0), |tid| (tid as i32, -1));
        let refused = Error::refused("attach a probe");
        // SAFETY: the attributes have the size that they give, and point to a C string.
        unsafe {
            let event = open_perf_event(attributes, pid, cpu).map_err(&refused)?;
            let set = perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), number(&self.0));
            checked(set.into()).map(|_| event).map_err(refused)
        }
    }
}

/// # Safety
/// The attributes must have the size that they give, and any pointer among them must be valid.
pub unsafe fn open_perf_event(
    mut attributes: perf_event_attr,
    pid: i32,
    cpu: i32,
) -> io::Result<OwnedFd> {
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the caller vouches for the attributes, and the descriptor is new.
    unsafe {
        let opened = perf_event_open_sys::perf_event_open(&raw mut attributes, pid, cpu, -1, flags);
        checked(opened.into()).map(|descriptor| OwnedFd::from_raw_fd(descriptor))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PerfEvent {
    pub kind: u32,
    pub config: u64,
    /// The events from one sample to the next, or else the samples in a second.
    pub period: u64,
    pub is_frequency: bool,
    /// For a breakpoint: 2 for writes, and 3 for reads too.
    pub accesses: u32,
    pub address: u64,
    /// Of a breakpoint. A kprobe has its address here.
    pub length: u64,
}

/// A hash table whose keys and values are so many words.
pub struct Table {
    descriptor: OwnedFd,
    words: (usize, usize),
}

impl AsFd for Table {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Table {
    pub fn new(kind: MapKind, words: (usize, usize), entries: u32) -> Result<Self, Error> {
        Ok(Self { descriptor: create_map(kind, (8 * words.0, 8 * words.1), entries)?, words })
    }

    /// `command` writes so many `words` beside the key.
    fn element(&self, command: bpf_cmd, key: Option<&[u64]>, words: usize) -> Option<Vec<u64>> {
        assert!(key.is_none_or(|key| key.len() == self.words.0));
        let mut other = vec![0; words];
        // SAFETY: the key has the table's size, and each caller gives the size of the other.
        let result = unsafe {
            bpf(command, |attributes| {
                let element = &mut attributes.__bindgen_anon_2;
                element.map_fd = number(self);
                element.key = key.map_or(0, |key| key.as_ptr() as u64);
                element.__bindgen_anon_1.value =
                    if words == 0 { 0 } else { other.as_mut_ptr() as u64 };
            })
        };
        result.ok().map(|_| other)
    }

    pub fn keys(&self) -> Vec<Vec<u64>> {
        let next =
            |key: Option<&[u64]>| self.element(bpf_cmd::BPF_MAP_GET_NEXT_KEY, key, self.words.0);
        std::iter::successors(next(None), |key| next(Some(key))).collect()
    }

    pub fn get(&self, key: &[u64]) -> Option<Vec<u64>> {
        self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, Some(key), self.words.1)
    }

    pub fn remove(&self, key: &[u64]) {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, Some(key), 0);
    }
}

/// Where a uprobe is. Both places are offsets in its file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub offset: u64,
    /// 0 if it has none.
    pub semaphore: u64,
    pub cookie: u64,
}
