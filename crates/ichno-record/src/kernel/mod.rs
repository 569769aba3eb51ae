//! The kernel back end: uprobes, with eBPF programs that are emitted here.

mod assembler;
mod emit;
mod hits;
mod place;
mod ring;
mod sys;

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use emit::{DETAIL_BYTES, Duty, HEAD_BYTES, SITE_BITS, SMALL_CELL, Surroundings};
pub(crate) use hits::Hits;
use ichno_capture::SAVES;
use place::Probe;
use sys::{Map, Places};

use crate::Error;
use crate::probe::{BURST, Plan};

/// Shapes that one program chooses between. The verifier limits its branches.
const SHAPES: usize = 64;
const OPEN_CALLS: u32 = 1 << 18;
const MACHINE_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Programs that are loaded, and where they go.
pub(crate) struct Probes {
    groups: Vec<Group>,
    pub is_multi: bool,
    pub warnings: Vec<String>,
}

struct Group {
    program: Arc<OwnedFd>,
    path: CString,
    is_return: bool,
    places: Places,
}

/// Probes stay in one process while this lives.
pub(crate) struct Attachment(Vec<OwnedFd>);

impl Drop for Attachment {
    /// The kernel waits tens of milliseconds for each, and those waits can overlap.
    fn drop(&mut self) {
        let (mut rest, share) = (std::mem::take(&mut self.0), 16);
        let each = rest.len().div_ceil(share);
        std::thread::scope(|scope| {
            while !rest.is_empty() {
                let some = rest.split_off(rest.len().saturating_sub(each));
                scope.spawn(|| drop(some));
            }
        });
    }
}

/// What this process lacks for using the kernel's probes, if anything.
pub(crate) fn missing_privilege() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let held = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())?;
    let has = |bit: u32| held >> bit & 1 == 1;
    let lacking = [(39, "CAP_BPF"), (38, "CAP_PERFMON")]
        .into_iter()
        .filter(|(bit, _)| !has(*bit) && !has(21));
    let lacking: Vec<_> = lacking.map(|(_, name)| name).collect();
    (!lacking.is_empty()).then(|| format!("the kernel's probes need root, or the capabilities CAP_BPF and CAP_PERFMON; this process lacks {}", lacking.join(" and ")))
}

fn failed(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "\n  perf events need CAP_SYS_ADMIN; a container, a user namespace or kernel lockdown can also forbid this"
            }
            _ => "",
        };
        Error::Setup(format!("the kernel refused to {action}: {error}{hint}"))
    }
}

pub(crate) fn load(
    plan: &Plan,
    buffer_bytes: Option<u64>,
    allows_multi: bool,
) -> Result<(Probes, Hits), Error> {
    if let Some(missing) = missing_privilege() {
        return Err(Error::Setup(missing));
    }
    let place::Placement { mut probes, shapes, warnings, .. } =
        place::place(plan).map_err(Error::Setup)?;
    let head = 8 + HEAD_BYTES + if plan.needs_details { DETAIL_BYTES } else { 0 };
    let largest = shapes
        .iter()
        .map(|shape| head + shape.capture.fixed_bytes() + SMALL_CELL * shape.capture.texts())
        .max();
    let bytes = buffer_bytes
        .unwrap_or(BURST * largest.unwrap_or(0) as u64)
        .clamp(64 << 10, 1 << 30)
        .next_power_of_two();
    let open_calls =
        if shapes.iter().any(|shape| shape.duty != Duty::None) { OPEN_CALLS } else { 1 };
    let ring = sys::map(Map::Ring, 0, 0, bytes as u32)
        .map_err(failed("make a ring buffer, which needs Linux 5.8"))?;
    let drops = sys::map(Map::Array, 4, 8, 1).map_err(failed("make a map"))?;
    let calls =
        sys::map(Map::Hash, 16, 8 * SAVES as u32, open_calls).map_err(failed("make a map"))?;
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").ok().map(|file| (file.dev(), file.ino()));
    let namespace = namespace.filter(|(_, inode)| *inode != MACHINE_NAMESPACE);
    let mut around = Surroundings {
        ring: &ring,
        drops: &drops,
        calls: &calls,
        has_details: plan.needs_details,
        is_sleepable: true,
        namespace,
    };
    let empty = emit::program(&around, &[], Some(0));
    let is_multi = allows_multi
        && sys::program(&empty, true, false).is_ok_and(|program| sys::has_multi(&program));
    around.is_sleepable = sys::program(&empty, is_multi, true).is_ok();

    // At one instruction, the kernel runs the probe that was attached last first.
    probes.sort_by_key(|probe| std::cmp::Reverse(probe.rank));
    let (mut groups, mut programs) = (BTreeMap::new(), BTreeMap::new());
    for (index, &Probe { file, offset, semaphore, is_return, shape, cookie, rank }) in
        probes.iter().enumerate()
    {
        let key = if is_multi { shape / SHAPES } else { index };
        if let Entry::Vacant(vacant) = programs.entry(key) {
            let code = match is_multi {
                true => emit::program(
                    &around,
                    &shapes.iter().skip(key * SHAPES).take(SHAPES).collect::<Vec<_>>(),
                    None,
                ),
                false => emit::program(&around, &[&shapes[shape]], Some(cookie)),
            };
            vacant.insert(Arc::new(
                sys::program(&code, is_multi, around.is_sleepable)
                    .map_err(failed("load a program"))?,
            ));
        }
        let group =
            groups.entry((std::cmp::Reverse(rank), key, file, is_return)).or_insert_with(|| {
                Group {
                    program: programs[&key].clone(),
                    path: CString::new(plan.files[file].path.as_os_str().as_bytes())
                        .unwrap_or_default(),
                    is_return,
                    places: Places::default(),
                }
            });
        group.places.offsets.push(offset);
        group.places.semaphores.push(semaphore);
        group.places.cookies.push(cookie | ((shape % SHAPES) as u64) << (2 * SITE_BITS));
    }
    let ring = ring::Ring::new(&ring, bytes as usize).map_err(failed("map the ring buffer"))?;
    Ok((
        Probes { groups: groups.into_values().collect(), is_multi, warnings },
        Hits::new(ring, drops, plan.needs_details),
    ))
}

impl Probes {
    /// `pid` 0 is every process.
    pub fn attach(&self, pid: u32) -> Result<Attachment, Error> {
        let (attach, mut attachment) =
            (if self.is_multi { sys::link } else { sys::event }, Attachment(Vec::new()));
        for Group { program, path, is_return, places } in &self.groups {
            attachment.0.push(
                attach(program, path, places, *is_return, pid).map_err(failed("attach a probe"))?,
            );
        }
        Ok(attachment)
    }
}
