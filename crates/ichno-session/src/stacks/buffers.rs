//! Opens perf's buffers, as large as the limit on locked memory allows.

use ichno_bpf::Error;
use ichno_bpf::events::Events;
use ichno_bpf::perf::{Buffer, Kind, Opening, online_cpus};

use crate::target::Aim;

/// Of all CPUs' buffers for the stacks of events, which come in bursts.
const ALL_OUTPUT_BYTES: usize = 256 << 20;
/// The buffers are halved at most this often, which leaves what any user may lock.
const HALVINGS: u32 = 4;

pub(crate) struct Wanted<'a> {
    pub aim: &'a Aim,
    pub sample_hz: Option<u32>,
    /// Its programs ask for stacks.
    pub events: Option<&'a Events>,
    /// No program tells of threads, so perf's records must.
    pub tells_of_threads: bool,
    pub has_switches: bool,
}

pub(super) fn open(wanted: &Wanted<'_>) -> Result<Vec<Buffer>, Error> {
    let mut includes_kernel = true;
    let mut halvings = 0;
    loop {
        match attempt(wanted, includes_kernel, halvings) {
            Err(Error::Paranoid { .. } | Error::PerfForbidden(_)) if includes_kernel => {
                includes_kernel = false
            }
            Err(Error::NoLockedMemory) if halvings < HALVINGS => halvings += 1,
            outcome => return outcome,
        }
    }
}

fn attempt(
    wanted: &Wanted<'_>,
    includes_kernel: bool,
    halvings: u32,
) -> Result<Vec<Buffer>, Error> {
    let cpus = online_cpus();
    let output_bytes = (ALL_OUTPUT_BYTES / cpus.len().next_power_of_two()).clamp(1 << 20, 32 << 20);
    let (pid, is_running) = match wanted.aim {
        Aim::Held(pid) => (Some(*pid), false),
        // The buffers must outlast any one of the threads that they follow.
        Aim::Running(_) => (Some(std::process::id()), true),
        Aim::Machine => (None, false),
    };
    let mut buffers = Vec::new();
    for cpu in cpus {
        let open = |kind, pid: Option<u32>, bytes: usize| {
            let is_idle = is_running && pid.is_some();
            Buffer::open(Opening {
                kind,
                pid,
                is_idle,
                cpu,
                bytes: bytes >> halvings,
                includes_kernel,
            })
        };
        buffers.push(open(Kind::Threads { has_switches: wanted.has_switches }, pid, 1 << 20)?);
        if let Some(hz) = wanted.sample_hz {
            buffers.push(open(
                Kind::Samples { period_ns: 1_000_000_000 / u64::from(hz) },
                pid,
                4 << 20,
            )?);
        }
        if let Some(events) = wanted.events {
            // It holds only what the programs put there, which is the target's.
            let output = open(Kind::Output, None, output_bytes)?;
            events.send_stacks(cpu, &output);
            buffers.push(output);
        }
    }
    Ok(buffers)
}
