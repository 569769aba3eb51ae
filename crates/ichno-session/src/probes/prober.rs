//! Takes a session's probes from its options to its summary.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ichno_capture::Role;
use ichno_ring::Control;
use ichno_symbols::code::Obstacle;

use super::kernel::{KernelProbes, KernelSource};
use super::matcher::Matcher;
use super::plans::{Loaded, Outcome, Plans, Wish, is_loader};
use super::running::RunningFiles;
use super::{choice, report};
use crate::catalog::{NumberedFile, PatchCosts};
use crate::clock::Clock;
use crate::context::Context;
use crate::images::Images;
use crate::remark::{Unpatchable, Unreached};
use crate::target::maps::Mapping;
use crate::target::processes::KnownProcesses;
use crate::target::{Aim, reach};
use crate::{
    Backend, CallLimits, Error, Mappings, Mode, Observer, Probes, Remark, Summary, Target,
};

/// The hits that a script's buffer holds by default.
const BURST: u64 = 1_100_000;

pub(crate) struct Prober {
    context: Context,
    /// `None` if programs get no runtime.
    plans: Option<Plans>,
    /// In place of those, for matching the files of a running target.
    running: Option<Mutex<RunningFiles>>,
    /// The files that the kernel probes from the start.
    kernel_files: Vec<Arc<NumberedFile>>,
    kernel: KernelProbes,
    limits: CallLimits,
    min_stamps: u64,
    /// What the values of the largest hit usually take.
    value_bytes: u64,
    mappings: Mappings,
}

impl Prober {
    pub fn new(
        probes: Probes,
        target: &Target,
        context: Context,
        clock: &mut Clock,
        observer: &mut dyn Observer,
    ) -> Result<Arc<Self>, Error> {
        let mut limits = CallLimits::default();
        let mut files = Vec::new();
        let mut kernel_files = Vec::new();
        let mut allows_multi = true;
        let mut running = None;
        let is_matching = matches!(probes, Probes::Matching(_));
        let wish = match probes {
            Probes::None => None,
            Probes::Matching(functions) => {
                limits = functions.limits;
                let matcher = Matcher::new(&functions, context.remarks.clone());
                if let Target::Command(_) = target {
                    Some(Wish::Matching(matcher))
                } else {
                    running = Some(
                        RunningFiles::new(
                            matcher,
                            limits != CallLimits::default(),
                            context.clone(),
                        )
                        .into(),
                    );
                    None
                }
            }
            Probes::Planned { files: plans, backend } => {
                files.extend(plans.into_iter().map(|plan| context.registry.add(plan)));
                allows_multi = backend != Backend::Kernel { allows_multi: false };
                if let Some(patches) = choice::choose(&files, backend, target, observer)? {
                    let outcomes = files.iter().cloned().zip(patches);
                    Some(Wish::Listed(
                        outcomes.map(|(file, patches)| Outcome::listed(file, patches)).collect(),
                    ))
                } else {
                    kernel_files.clone_from(&files);
                    // Only a process's own runtime can tell where its files are before it ends.
                    (context.needs.mappings && matches!(target, Target::Command(_)))
                        .then(|| Wish::Listed(Vec::new()))
                }
            }
        };
        let sites = || files.iter().flat_map(|file| &file.plan.sites);
        let value_bytes = sites()
            .map(|site| site.capture.fixed_bytes() + 32 * site.capture.texts())
            .max()
            .unwrap_or(0) as u64;
        let hit_bytes = ichno_bpf::Hits::overhead_bytes(context.needs.names || context.needs.cpu)
            as u64
            + value_bytes;
        let settings = ichno_bpf::Settings {
            buffer_bytes: context.buffer_bytes.unwrap_or(if is_matching {
                64 << 20
            } else {
                BURST * hit_bytes
            }),
            has_details: context.needs.names || context.needs.cpu,
            has_target: !matches!(target, Target::All),
            tracks_calls: is_matching || sites().any(|site| matches!(site.role, Role::Return(_))),
            has_routines: sites().any(|site| site.capture.routine.is_some()),
            allows_multi,
        };
        let min_stamps = limits.min_time.map_or(0, |time| clock.stamps_in(time));
        let mappings = Mappings::default();
        Ok(Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let on_exec =
                move |pid| this.upgrade().is_some_and(|this| this.program_has_started(pid));
            Self {
                plans: wish
                    .map(|wish| Plans::new(wish, limits != CallLimits::default(), context.clone())),
                running,
                kernel_files,
                kernel: KernelProbes::new(
                    settings,
                    context.clone(),
                    mappings.clone(),
                    Arc::new(on_exec),
                ),
                context,
                limits,
                min_stamps,
                value_bytes,
                mappings,
            }
        }))
    }

    pub fn has_call_limits(&self) -> bool {
        self.limits != CallLimits::default()
    }

    pub fn uses_runtime(&self) -> bool {
        self.plans.is_some()
    }

    /// Of a thread's ring that holds a burst of hits.
    pub fn burst_bytes(&self) -> u64 {
        (BURST * (64 + self.value_bytes)).min(1 << 30)
    }

    pub fn kernel_source(&self) -> KernelSource {
        self.kernel.source(self.limits)
    }

    pub fn processes(&self) -> KnownProcesses {
        self.kernel.processes()
    }

    pub fn mappings(&self) -> Mappings {
        self.mappings.clone()
    }

    fn running(&self) -> Option<MutexGuard<'_, RunningFiles>> {
        self.running.as_ref().map(|running| running.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether it must be told again and again to [`join`](Self::join) the target's processes.
    pub fn follows_files(&self) -> bool {
        self.running.is_some()
    }

    /// Probes whatever these have loaded since the last time. They are in order.
    pub fn join(&self, pids: &[u32]) {
        if let Some(mut running) = self.running() {
            running.join(pids, &self.kernel);
        }
    }

    /// Takes the probes of running programs off, or puts them back.
    pub fn pause(&self, is_paused: bool) {
        if let Some(mut running) = self.running() {
            running.pause(is_paused);
            self.kernel.pause(is_paused);
        }
    }

    /// `site` is a mark, or a call's entry.
    pub fn switch_off(&self, site: u32) {
        if !self.running().is_some_and(|mut running| running.switch_off(site)) {
            self.kernel.switch_off(site);
        }
    }

    /// A command is still held back.
    pub fn attach(
        &self,
        target: &Target,
        aim: &Aim,
        control: Option<Control>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        self.kernel.aim(aim);
        if let (Some(mut running), Aim::Running(roster)) = (self.running(), aim) {
            running.control = control;
            running.join(&roster.pids(), &self.kernel);
        }
        let mut outcomes = Vec::new();
        for file in &self.kernel_files {
            let caveats = self.kernel.probe(file, &file.plan.file)?.unwrap_or_default();
            if let Some(remark) = report::looping(file, &caveats.looping) {
                observer.remark(&remark);
            }
            outcomes.push((&file.plan, caveats));
        }
        let skipped =
            report::skipped(outcomes.iter().map(|(plan, caveats)| (*plan, &caveats.skipped[..])));
        let mut sites =
            outcomes.iter().flat_map(|(plan, caveats)| plan.sites.iter().zip(&caveats.traps));
        if !skipped.is_empty()
            && !sites.any(|(site, trap)| site.role != Role::Unwind && trap.is_some())
        {
            return Err(Error::NothingProbed(Unpatchable::Sites(skipped)));
        }
        for (obstacle, names) in skipped {
            observer.remark(&Remark::Skipped { obstacle, names });
        }
        if let (Target::Command(words), &Aim::Held(pid)) = (target, aim)
            && let Some((path, file)) = reach::open_command(words)
        {
            let program = Loaded::program(file, path, PathBuf::from(&words[0]), pid);
            self.program_starts(pid, program, true);
        }
        Ok(())
    }

    /// For a program that a process without the runtime has started. Returns whether it has only now got probes.
    fn program_has_started(&self, pid: u32) -> bool {
        let link = PathBuf::from(format!("/proc/{pid}/exe"));
        let (Ok(path), Ok(file)) = (link.read_link(), std::fs::File::open(&link)) else {
            return false;
        };
        let before = self.kernel.file_count();
        if let Some(plans) = self.patching_plans().filter(|_| !is_loader(&path))
            && let Some(reason @ (Unreached::Musl | Unreached::Obstacle(_))) =
                reach::loader_refusal(&file, pid)
        {
            self.program_is_unreached(
                plans,
                Loaded::program(file, path.clone(), path, pid),
                reason,
            );
        }
        self.kernel.file_count() > before
    }

    fn probe_by_kernel(
        &self,
        plans: &Plans,
        outcome: &Outcome,
        loaded: &Loaded,
        why_unpatched: Unreached,
    ) {
        let Some(file) = outcome
            .file
            .as_ref()
            .filter(|_| outcome.is_for_kernel && self.context.dormant_lists.is_none())
        else {
            return;
        };
        let remarks = &self.context.remarks;
        match self.kernel.probe(file, &loaded.file) {
            Ok(None) => {}
            Ok(Some(caveats)) => {
                plans.add_report(report::of_file(
                    &file.plan,
                    &caveats.skipped,
                    &outcome.indirect,
                    true,
                ));
                if let Some(remark) = report::looping(file, &caveats.looping) {
                    remarks.add(remark);
                }
                if self.context.mode == Mode::Overwrite && !self.context.needs.holds_programs {
                    remarks.add(Remark::KernelCannotOverwrite);
                }
            }
            Err(error) => {
                let reason =
                    Unreached::Neither { patches: why_unpatched.into(), kernel: error.to_string() };
                remarks.add(Remark::Unreached { program: loaded.path.clone(), reason });
            }
        }
    }

    /// Takes the kernel's probes off.
    pub fn stop(&self) {
        self.kernel.stop();
    }

    pub fn report(&self, summary: &mut Summary) {
        summary.files = self.plans.as_ref().map(Plans::finish).unwrap_or_default();
        if let Some(mut running) = self.running() {
            running.matcher.report();
            summary.files = std::mem::take(&mut running.reports);
        }
    }

    /// Whether the runtime is there for patches, and not only for the mappings.
    fn patching_plans(&self) -> Option<&Plans> {
        self.plans.as_ref().filter(|_| self.kernel_files.is_empty())
    }

    /// The outcome is applied if it is not for the kernel.
    pub(super) fn file_is_loaded(&self, loaded: &Loaded) -> Arc<Outcome> {
        let Some(plans) = &self.plans else { return Arc::default() };
        let outcome = plans.outcome(loaded);
        self.probe_by_kernel(plans, &outcome, loaded, Unreached::Obstacle(Obstacle::Go));
        outcome
    }

    pub(super) fn file_is_unreached(&self, path: &Path, reason: Unreached) {
        if self.patching_plans().is_some() {
            self.context.remarks.add_unreached_file(path.to_owned(), reason);
        }
    }

    pub(super) fn program_starts(&self, pid: u32, program: Loaded, has_environment: bool) {
        let Some(plans) = self.patching_plans().filter(|_| !is_loader(&program.path)) else {
            return;
        };
        let refusal = reach::loader_refusal(&program.file, pid)
            .or((!has_environment).then_some(Unreached::EnvironmentLost));
        if let Some(reason) = refusal {
            self.program_is_unreached(plans, program, reason);
        } else if plans.is_matching() && ichno_symbols::Layout::read(&program.file).is_some() {
            // The program need not wait for its own plan later, when it has a limit on waiting.
            plans.outcome(&program);
        }
    }

    /// The program will not load the runtime.
    fn program_is_unreached(&self, plans: &Plans, mut program: Loaded, reason: Unreached) {
        let remarks = &self.context.remarks;
        match reason {
            Unreached::Musl | Unreached::Obstacle(_) if plans.is_matching() => {
                program.is_out_of_reach = true;
                let outcome = plans.outcome(&program);
                if reason == Unreached::Musl {
                    remarks.add(Remark::MuslLibraries(program.path.clone()));
                }
                let is_go = outcome.file.as_ref().is_some_and(|file| file.is_go);
                let reason = if is_go { Unreached::Obstacle(Obstacle::Go) } else { reason };
                self.probe_by_kernel(plans, &outcome, &program, reason);
            }
            // A script has named no site in it, or the kernel would have been chosen.
            Unreached::Obstacle(_) => {}
            reason => remarks.add(Remark::Unreached { program: program.path, reason }),
        }
    }

    pub(super) fn note_mappings(&self, pid: u32, mappings: &[Mapping]) {
        if self.context.needs.mappings {
            self.mappings.remember(pid, mappings.to_vec());
        }
    }

    pub(super) fn images(&self) -> Option<&Images> {
        self.context.images.as_ref()
    }

    pub(super) fn note_costs(&self, costs: PatchCosts) {
        self.context.registry.patch_costs.get_or_init(|| costs);
    }

    /// Dormant patches are not measured.
    pub(super) fn knows_costs(&self) -> bool {
        self.context.registry.patch_costs.get().is_some() || self.context.dormant_lists.is_some()
    }

    /// The limit on depth, and the fewest stamps that a call must take.
    pub(super) fn limits(&self) -> (u64, u64) {
        (self.limits.depth.map_or(u64::MAX, u64::from), self.min_stamps)
    }
}
