//! Starts the kernel's side when the first file needs it, and gives each file its probes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

use ichno_bpf::{Caveats, Error, Kernel, Settings, TrapCosts};
use ichno_capture::Role;

use super::attached::Attached;
use super::follower::{Files, Follower, OnExec};
use super::patched::PatchedCode;
use super::{KernelSource, SharedNews};
use crate::catalog::NumberedFile;
use crate::context::Context;
use crate::descriptors;
use crate::target::Aim;
use crate::target::processes::{self, KnownProcesses};
use crate::versions::Status;
use crate::{CallLimits, Mappings, Remark};

#[derive(Default)]
struct Background(Mutex<Option<JoinHandle<()>>>);

impl Background {
    /// It does nothing if its thread has been started already.
    fn start(&self, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let mut thread = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_none() {
            *thread = Some(std::thread::Builder::new().spawn(work)?);
        }
        Ok(())
    }

    fn join(&self) {
        let thread = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let _ = thread.map(JoinHandle::join);
    }
}

pub(in crate::probes) struct KernelProbes {
    settings: Settings,
    context: Context,
    aim: OnceLock<Aim>,
    switched_off: Arc<Mutex<Vec<u32>>>,
    /// It is only set by the holder of `files`.
    kernel: OnceLock<Arc<Kernel>>,
    files: Files,
    known: KnownProcesses,
    news: SharedNews,
    mappings: Mappings,
    on_exec: OnExec,
    is_stopping: Arc<AtomicBool>,
    /// It is only used by the holder of `files`.
    is_paused: AtomicBool,
    follower: Background,
    measurement: Background,
}

impl KernelProbes {
    pub fn new(settings: Settings, context: Context, mappings: Mappings, on_exec: OnExec) -> Self {
        Self {
            settings,
            context,
            aim: OnceLock::new(),
            switched_off: Arc::default(),
            kernel: OnceLock::new(),
            files: Files::new(),
            known: KnownProcesses::default(),
            news: SharedNews::default(),
            mappings,
            on_exec,
            is_stopping: Arc::default(),
            is_paused: false.into(),
            follower: Background::default(),
            measurement: Background::default(),
        }
    }

    /// A command must have been forked, so that it keeps its own limit on descriptors.
    pub fn aim(&self, aim: &Aim) {
        self.aim.get_or_init(|| aim.clone());
        // A perf event takes a descriptor for each probe, and a patched program one for each request.
        descriptors::raise_limit();
    }

    pub fn processes(&self) -> KnownProcesses {
        self.known.clone()
    }

    pub fn source(&self, limits: CallLimits) -> KernelSource {
        KernelSource::new(self.news.clone(), limits, self.settings.has_target)
    }

    /// It returns at once, though the kernel takes tens of milliseconds.
    pub fn switch_off(&self, site: u32) {
        self.switched_off.lock().unwrap_or_else(PoisonError::into_inner).push(site);
    }

    pub fn pause(&self, is_paused: bool) {
        let mut files = self.files.lock();
        self.is_paused.store(is_paused, Relaxed);
        let members = self.known.lock().clone();
        for file in files.iter_mut().flatten() {
            file.pause(is_paused, &members);
        }
    }

    pub fn file_count(&self) -> usize {
        self.files.lock().as_ref().map_or(0, Vec::len)
    }

    /// `file` holds what `plan` was made from. Returns `None` if it has those probes already.
    pub fn probe(
        &self,
        plan: &Arc<NumberedFile>,
        file: &Arc<File>,
    ) -> Result<Option<Caveats>, Error> {
        let unreadable = |source| Error::Refused { action: "open a probed file", source };
        let status = Status::of(file).map_err(unreadable)?;
        let mut files = self.files.lock();
        let Some(files) = &mut *files else { return Ok(None) };
        if files
            .iter()
            .any(|known| known.status.inode == status.inode && Arc::ptr_eq(&known.plan, plan))
        {
            return Ok(None);
        }
        let kernel = match self.kernel.get() {
            Some(kernel) => kernel,
            None => {
                let kernel = self.start()?;
                self.kernel.get_or_init(|| kernel)
            }
        };
        let sites = &plan.plan.sites;
        let members = self.settings.has_target.then(|| self.known.lock().clone());
        let pids = members
            .as_ref()
            .map_or_else(processes::all, |members| members.iter().copied().collect());
        let patched = PatchedCode::new(&plan.plan.binary, status.inode.1, pids);
        let (uprobes, caveats) = kernel.load(
            file.try_clone().map_err(unreadable)?,
            &plan.plan.binary,
            sites,
            plan.first_site,
            &|offset| patched.covers(offset),
        )?;
        let is_new = plan.traps.set(caveats.traps.clone()).is_ok();
        let remarks = self.context.remarks.clone();
        files.push(Attached::new(
            plan.clone(),
            kernel.clone(),
            uprobes,
            (file.clone(), status),
            members.as_ref(),
            self.is_paused.load(Relaxed),
            remarks,
        )?);
        if sites
            .iter()
            .any(|site| matches!(site.role, Role::Return(entry) if sites[entry].is_reported))
        {
            self.measure_costs();
        }
        Ok(is_new.then_some(caveats))
    }

    fn start(&self) -> Result<Arc<Kernel>, Error> {
        let (kernel, hits, tasks) = Kernel::new(self.settings)?;
        self.news.lock().hits = Some(hits);
        let aim = self.aim.get().cloned().unwrap_or(Aim::Held(0));
        let follower = Follower {
            newcomers: if let Aim::Running(roster) = &aim {
                Some(roster.subscribe())
            } else {
                None
            },
            aim,
            switched_off: self.switched_off.clone(),
            tasks,
            known: self.known.clone(),
            files: self.files.clone(),
            news: self.news.clone(),
            mappings: self.context.needs.mappings.then(|| self.mappings.clone()),
            on_exec: self.on_exec.clone(),
            is_stopping: self.is_stopping.clone(),
            found_early: 0,
            headless: BTreeSet::new(),
            killed: BTreeSet::new(),
            undone_since: BTreeMap::new(),
        };
        follower.take_stock();
        let spawned = self.follower.start(|| follower.run());
        spawned.map_err(|source| Error::Refused { action: "start a thread", source })?;
        Ok(kernel.into())
    }

    /// Without this figure, the summary and the trace state no cost.
    fn measure_costs(&self) {
        let registry = self.context.registry.clone();
        let settings = self.settings;
        let measure =
            move || drop(TrapCosts::measure(settings, |costs| _ = registry.trap_costs.set(costs)));
        let _ = self.measurement.start(measure);
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Release);
        // The last forks and exits may have left windows.
        if self.files.lock().iter().flatten().any(Attached::follows_processes) {
            self.follower.join();
        }
        let files = self.files.lock().take().unwrap_or_default();
        for file in files.iter().filter(|file| file.is_outdated()) {
            let path = &file.plan.plan.binary.path;
            if !files
                .iter()
                .any(|other| other.plan.plan.binary.path == *path && !other.is_outdated())
            {
                self.context.remarks.add(Remark::FileChanged(path.clone()));
            }
        }
        // The kernel's waits for each file can overlap.
        std::thread::scope(|scope| {
            for file in files {
                let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(file));
            }
        });
        self.measurement.join();
    }
}
