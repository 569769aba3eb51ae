//! Runs a script's plan on live processes, and delivers its hits in time order.
//!
//! Each round reads the clock, then takes from every source what is stamped up to then. Whatever
//! caused a hit was committed before that hit was stamped, so causes always come first.

mod follow;
mod lanes;
mod launch;
pub(crate) mod save;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::Duration;

use follow::Follower;
use ichno_capture::{Hit, Site};
pub use ichno_ring::class;
use ichno_ring::sys;
use ichno_symbols::Binary;
use ichno_symbols::search::{self, Mapping};
use lanes::Lanes;
use launch::Held;
pub use save::Saver;

use crate::child::{SESSION, catch_signals, is_interrupted};
use crate::clock::{Clock, epoch_offset_ns};
use crate::kernel::{self, Hits};
use crate::memory::Memory;
use crate::patch::{Images, Server, Shared};
use crate::{Context, Error, Mode, Options};

/// The hits that a buffer holds by default.
pub(crate) const BURST: u64 = 1_100_000;
const NAP: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Plan {
    pub files: Vec<Arc<Binary>>,
    pub sites: Vec<Site>,
    /// Globs of the tracepoints that are wanted.
    pub events: Vec<String>,
    /// The thread's name and the CPU.
    pub needs_details: bool,
    pub needs_symbols: bool,
    /// Exceptions may cross the probed functions.
    pub unwinds: bool,
}

pub enum Subject {
    Command(Box<Command>),
    Process(u32),
    /// Every process that runs the files.
    All,
}

pub enum Backend {
    Kernel { allows_multi: bool },
    Patch(Images),
}

pub struct Settings {
    pub subject: Subject,
    pub backend: Backend,
    pub buffer_bytes: Option<u64>,
    /// Whether a thread waits when its ring is full. The kernel's probes never do.
    pub blocks: bool,
}

pub trait Listener {
    /// What timing one patched call costs the program. It is told before the first hit.
    fn costs(&mut self, ns: u64);
    fn hit(&mut self, site: usize, hit: &Hit<'_>);
    /// A tracepoint.
    fn event(&mut self, class: u16, description: &class::Description, hit: &Hit<'_>);
    /// So many hits of this thread, or of any, are missing between the last that came and `time`.
    fn lost(&mut self, tid: Option<u32>, count: u64, time: u64);
}

/// What this process lacks for the kernel back end, if anything.
pub fn missing_privilege() -> Option<String> {
    kernel::missing_privilege()
}

/// Tells where processes have their files, even after they have ended.
#[derive(Clone)]
pub struct Memories(Follower, Option<Shared>);

impl Memories {
    pub fn of(&self, pid: u32) -> Vec<Mapping> {
        let current = Some(search::mappings(pid)).filter(|all| !all.is_empty());
        let last =
            || self.0.news().mappings.get(&pid).cloned().or_else(|| self.1.as_ref()?.mappings(pid));
        current.or_else(last).unwrap_or_default()
    }
}

pub struct Session<'a> {
    sites: &'a [Site],
    /// 0 for every process.
    pub pid: u32,
    held: Option<Held>,
    follower: Follower,
    hits: Option<Hits>,
    lanes: Option<Lanes>,
    patches: Option<Shared>,
    /// Every hit up to this time has been delivered.
    pub time: u64,
    /// What turns a time into the time of day.
    pub epoch: i64,
}

impl<'a> Session<'a> {
    /// Attaches the probes; a command waits for [`release`](Self::release). It takes over this
    /// process's signals and children, and must be called while that has one thread.
    pub fn start(
        plan: &'a Plan,
        Settings { subject, backend, buffer_bytes, blocks }: Settings,
    ) -> Result<Self, Error> {
        catch_signals();
        let (mut probes, mut hits, mut images) = (None, None, None);
        match backend {
            _ if plan.sites.is_empty() => {}
            Backend::Kernel { allows_multi } => {
                (probes, hits) = Some(kernel::load(plan, buffer_bytes, allows_multi)?).unzip()
            }
            Backend::Patch(prepared) => images = Some(prepared),
        }
        let (mut held, mut lanes, mut patches) = (None, None, None);
        let pid = match subject {
            Subject::All => 0,
            Subject::Process(pid) => pid,
            Subject::Command(mut command) => {
                if images.is_some() || !plan.events.is_empty() {
                    lanes.insert(rings(plan, buffer_bytes, blocks)?).memory.offer(&mut command)?;
                }
                let server = images.as_ref().map(|_| Server::bind(&mut command)).transpose()?;
                let pid = held.insert(Held::new(&mut command)?).pid;
                let parts = server.zip(images).zip(lanes.as_ref());
                patches = parts.map(|((server, images), lanes)| {
                    server.serve(images.planner(lanes.hit_class), plan.needs_symbols)
                });
                pid
            }
        };
        // A perf event takes a descriptor for each probe. The command keeps its own limit.
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: files.maximum, ..files },
        );
        let warnings = probes.as_mut().map(|probes| std::mem::take(&mut probes.warnings));
        let time = sys::monotonic_ns();
        let follower = Follower::start(pid, probes, plan.needs_symbols)?;
        follower.news().warnings.extend(warnings.into_iter().flatten());
        Ok(Self {
            sites: &plan.sites,
            pid,
            held,
            follower,
            hits,
            lanes,
            patches,
            time,
            epoch: epoch_offset_ns() as i64,
        })
    }

    pub fn release(&mut self) -> Result<(), Error> {
        self.held.take().map_or(Ok(()), Held::release)
    }

    pub fn memories(&self) -> Memories {
        Memories(self.follower.clone(), self.patches.clone())
    }

    pub fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.follower.news().warnings)
    }

    /// Of the command or process, if it has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        self.follower.news().status
    }

    pub fn patches(&self) -> Option<&Shared> {
        self.patches.as_ref()
    }

    /// Delivers the hits up to now. Returns whether more may come.
    pub fn round(&mut self, listener: &mut impl Listener) -> Result<bool, Error> {
        let is_over = is_interrupted() || self.follower.news().is_over;
        let (slots, cutoff) = self
            .lanes
            .as_mut()
            .map_or_else(|| (Vec::new(), sys::monotonic_ns()), Lanes::begin_round);
        self.hits.iter_mut().for_each(Hits::begin_round);
        self.patches.iter().filter_map(Shared::cost_ns).for_each(|ns| listener.costs(ns));
        // A source is a slot, or `None` for the kernel. The first turn of each only tells its time.
        let mut sources: BinaryHeap<_> = slots
            .into_iter()
            .map(Some)
            .chain([None])
            .map(|source| Reverse((None, source)))
            .collect();
        while let Some(Reverse((time, source))) = sources.pop() {
            let until = time.map(|_| sources.peek().and_then(|next| next.0.0).unwrap_or(cutoff));
            let next = match (source, &mut self.lanes, &mut self.hits) {
                (Some(slot), Some(lanes), _) => lanes.deliver(slot, until, listener)?,
                (None, _, Some(hits)) => loop {
                    match hits.peek(self.sites).filter(|&time| time <= cutoff) {
                        Some(time) if Some(time) <= until => hits.deliver(listener),
                        next => break next,
                    }
                },
                _ => None,
            };
            sources.extend(next.map(|time| Reverse((Some(time), source))));
        }
        self.time = cutoff;
        Ok(!is_over)
    }

    pub fn nap(&self) {
        match &self.lanes {
            Some(lanes) => {
                let doorbell = &lanes.memory.session.header.doorbell;
                sys::wait(doorbell, 0, NAP);
                doorbell.store(0, SeqCst);
            }
            None => std::thread::sleep(NAP),
        }
    }

    /// Accounts for what was lost after the last hit.
    pub fn finish(&mut self, listener: &mut impl Listener) {
        if let Some(lanes) = &mut self.lanes {
            lanes.memory.session.header.closed.store(1, Release);
            lanes.finish(listener);
        }
        let drops = self.hits.as_ref().map(Hits::last_drops).filter(|&count| count > 0);
        drops.into_iter().for_each(|count| listener.lost(None, count, self.time));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.follower.detach();
    }
}

fn rings(plan: &Plan, buffer_bytes: Option<u64>, blocks: bool) -> Result<Lanes, Error> {
    let largest =
        plan.sites.iter().map(|site| site.capture.fixed_bytes() + 32 * site.capture.texts()).max();
    let options = Options {
        include: plan.events.iter().cloned().chain(["ichno:hit".to_owned()]).collect(),
        mode: if blocks { Mode::Block } else { Mode::Discard },
        buffer_bytes: buffer_bytes
            .or(Some((BURST * (64 + largest.unwrap_or(0) as u64)).min(1 << 30))),
        contexts: Vec::from_iter(plan.needs_details.then_some(Context::CpuId)),
        ..Options::default()
    };
    let clock = Clock::new(true);
    let memory = Memory::new(&options, clock.uses_tsc)?;
    let _ = SESSION.set(memory.session);
    Ok(Lanes::new(memory, clock, plan.sites.len()))
}
