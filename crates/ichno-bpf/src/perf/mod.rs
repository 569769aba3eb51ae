//! Perf events: samples, stacks, and the kernel's records of mappings, threads and switches.
//!
//! A user needs no privilege to open these for their own processes. Each [`Buffer`] is one event on one
//! CPU, and follows all descendants of its process.

mod buffer;
mod records;

pub use buffer::{Buffer, Kind, Opening};
pub use records::{Content, Record, Sample};

fn cpu_list(name: &str) -> Vec<u32> {
    let text =
        std::fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let listed: Vec<u32> = text.trim().split(',').filter_map(range).flatten().collect();
    if listed.is_empty() {
        // A container may have no /sys.
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        return (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .map(|cpu| cpu as u32)
            .collect();
    }
    listed
}

pub fn online_cpus() -> Vec<u32> {
    cpu_list("online")
}

/// One more than the greatest number that a CPU can have.
pub(crate) fn cpu_limit() -> usize {
    cpu_list("possible").last().map_or(1, |&last| last as usize + 1)
}
