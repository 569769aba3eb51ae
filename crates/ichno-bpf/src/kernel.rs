//! What this kernel can do, and the maps of one session.

use std::sync::Arc;

use crate::emit::{self, Context};
use crate::maps::Maps;
use crate::ring::Ring;
use crate::sys::{Place, Program, ProgramKind};
use crate::{Error, Hits, TaskEvents, missing_privilege};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Of the ring that all hits share.
    pub buffer_bytes: u64,
    /// Hits have their thread's name and their CPU.
    pub has_details: bool,
    /// Only hits of the target's processes count, and not those of every process.
    pub has_target: bool,
    /// Some return may need to know of its entry.
    pub tracks_calls: bool,
    pub has_routines: bool,
    /// Many uprobes may share one link, where the kernel can do that.
    pub allows_multi: bool,
}

pub struct Kernel {
    pub(crate) maps: Arc<Maps>,
    pub(crate) has_multi: bool,
    pub(crate) has_safe_return_probes: bool,
    has_details: bool,
    is_sleepable: bool,
}

impl Kernel {
    /// There are task events only where there is a target.
    #[allow(unsafe_code)]
    pub fn new(settings: Settings) -> Result<(Self, Hits, Option<TaskEvents>), Error> {
        if let Some(missing) = missing_privilege() {
            return Err(missing);
        }
        let ring_bytes = settings.buffer_bytes.clamp(64 << 10, 1 << 30).next_power_of_two();
        let maps = Arc::new(Maps::new(
            ring_bytes as u32,
            settings.has_target,
            settings.tracks_calls,
            settings.has_routines,
        )?);
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let mut kernel = Self {
            maps: maps.clone(),
            has_multi: false,
            has_safe_return_probes: has_safe_return_probes(&release),
            has_details: settings.has_details,
            is_sleepable: false,
        };
        let empty = emit::program(kernel.context(None), &[], Some(0));
        let multi = Program::load(&empty, ProgramKind::MultiUprobe { is_sleepable: false });
        kernel.has_multi =
            settings.allows_multi && multi.is_ok_and(|program| filters_by_process(&program));
        kernel.is_sleepable =
            Program::load(&empty, ProgramKind::Uprobe { is_sleepable: true }).is_ok();
        // SAFETY: both rings were just made with these sizes, and get one reader each.
        let (hit_ring, task_ring) = unsafe {
            let task_ring = maps
                .members
                .as_ref()
                .map(|members| Ring::new(&members.events, Maps::task_ring_bytes()));
            (Ring::new(&maps.hits, ring_bytes as usize)?, task_ring.transpose()?)
        };
        let tasks = task_ring.map(|ring| TaskEvents::new(maps.clone(), ring)).transpose()?;
        Ok((kernel, Hits::new(hit_ring, maps, settings.has_details), tasks))
    }

    pub(crate) fn context(&self, pid: Option<u32>) -> Context<'_> {
        Context {
            maps: &self.maps,
            has_details: self.has_details,
            is_sleepable: self.is_sleepable,
            pid,
        }
    }
}

/// Whether `uprobe_multi` exists and can be limited to a process. Before Linux 6.10, its filter let
/// only one thread through; the same fix made a negative pid invalid.
fn filters_by_process(program: &Program) -> bool {
    // A folder can hold no probe, so nothing is ever attached.
    let refusal =
        |pid| program.link_uprobes(c"/", &[Place::default()], false, pid).err()?.raw_os_error();
    refusal(std::process::id()) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
}

/// From Linux 6.11, a return probe makes the program call the kernel. Until that call was exempted,
/// a seccomp filter killed the program for it.
fn has_safe_return_probes(release: &str) -> bool {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version: [u32; 3] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
    !matches!(version, [6, 11, _] | [6, 12, ..14] | [6, 13, ..3])
}

#[cfg(test)]
mod tests {
    #[test]
    fn return_probes_are_avoided_where_seccomp_kills_for_them() {
        for (release, expected) in [
            ("6.1.0-47-cloud-amd64", true),
            ("6.11.0-29-generic", false),
            ("6.12.9", false),
            ("6.12.48+deb13", true),
        ] {
            assert_eq!(super::has_safe_return_probes(release), expected, "{release}");
        }
    }
}
