//! Gives the files of running processes their probes. Running code is never patched, so a function is
//! recorded by its dormant patch if it has one, and otherwise by the kernel.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use ichno_capture::{CapturePlan, Role, Site};
use ichno_ring::Control;
use procfs::process::{MMPermissions, Process};

use super::dormant::{self, Keys};
use super::kernel::KernelProbes;
use super::matcher::Matcher;
use super::plans::{self, Loaded};
use super::report;
use crate::context::Context;
use crate::libraries::{self, Library};
use crate::target::maps::{self, Mapping};
use crate::versions::Status;
use crate::{FilePlan, FileReport, Remark};

/// A file that has some of the sites that are asked for.
struct Known {
    plan: FilePlan,
    indirect: Vec<String>,
    /// Of each planner whose patches in it are recorded.
    planners: HashSet<PathBuf>,
    /// The addresses of the functions that have those.
    dormant: HashSet<u64>,
    /// Once the kernel has been given the rest: whether that was all of them.
    has_kernel_all: Option<bool>,
}

pub(super) struct RunningFiles {
    pub matcher: Matcher,
    context: Context,
    has_limits: bool,
    /// `None` until the session has its memory.
    pub control: Option<Control>,
    /// By pid and inode.
    seen: HashSet<(u32, u64)>,
    files: HashMap<Status, Option<Known>>,
    /// By the number of a call's entry: the keys of its dormant patches, each with its site.
    keys: HashMap<u32, Vec<(u64, u32)>>,
    is_paused: bool,
    is_late: bool,
    pub reports: Vec<FileReport>,
}

impl RunningFiles {
    pub fn new(matcher: Matcher, has_limits: bool, context: Context) -> Self {
        Self {
            matcher,
            context,
            has_limits,
            control: None,
            seen: HashSet::new(),
            files: HashMap::new(),
            keys: HashMap::new(),
            is_paused: false,
            is_late: false,
            reports: Vec::new(),
        }
    }

    /// `pids` are all of the target's processes.
    pub fn join(&mut self, pids: &[u32], kernel: &KernelProbes) {
        self.seen.retain(|(pid, _)| pids.binary_search(pid).is_ok());
        let mut loads = Vec::new();
        for &pid in pids {
            let mappings = maps::of_process(pid);
            let runtime = libraries::find(Library::PatchRuntime, &mappings);
            let planner = runtime.and_then(|runtime| runtime.path.parent());
            for mapping in maps::loaded_files(&mappings) {
                if !libraries::is_own(&mapping.path)
                    && self.seen.insert((pid, mapping.inode))
                    && let Some(status) = self.learn(pid, mapping, planner.is_some())
                {
                    let planner = planner.filter(|_| has_changed_code(mapping));
                    if let Some(planner) = planner {
                        self.wake(status, pid, planner);
                    }
                    loads.push((pid, status, planner.is_some()));
                }
            }
        }
        for (pid, status, is_patched) in loads {
            self.probe_rest(status, pid, is_patched, kernel);
        }
        self.is_late = true;
    }

    /// `None` unless the file has sites.
    fn learn(&mut self, pid: u32, mapping: &Mapping, has_runtime: bool) -> Option<Status> {
        let program = maps::program(pid)?;
        let path = mapping.path.clone();
        let wants_unwinder = self.matcher.wants_calls() && self.context.needs.whole_calls;
        if !(self.matcher.is_for(&[&path])
            || (wants_unwinder && has_runtime && plans::may_have_unwinder(&path, &program)))
        {
            return None;
        }
        let Ok(file) = mapping.open() else {
            self.context.remarks.add_unreached_file(path, crate::remark::Unreached::Unreadable);
            return None;
        };
        let status = Status::of(&file).ok()?;
        let known = self.files.entry(status).or_insert_with(|| {
            let loaded = Loaded { program, ..Loaded::program(file, path.clone(), path, pid) };
            let mut plan = FilePlan {
                binary: plans::read(&loaded)?.into(),
                file: loaded.file.clone(),
                sites: Vec::new(),
            };
            let indirect = self.matcher.add_sites(&mut plan, &[&loaded.path], &loaded.program);
            if wants_unwinder {
                plan.add_unwinder(&loaded.program.to_string_lossy());
            }
            if self.is_late && plan.is_asked_for() {
                self.context.remarks.add(Remark::LateFile(loaded.path));
            }
            let has_any = !plan.sites.is_empty() || !indirect.is_empty();
            has_any.then(|| Known {
                plan,
                indirect,
                planners: HashSet::new(),
                dormant: HashSet::new(),
                has_kernel_all: None,
            })
        });
        known.as_ref().map(|_| status)
    }

    /// Has the file's dormant patches recorded. `planner` is the folder of their lists, as the process `pid` sees it.
    fn wake(&mut self, status: Status, pid: u32, planner: &Path) {
        let (Some(Some(known)), Some(control)) = (self.files.get_mut(&status), self.control) else {
            return;
        };
        if !known.planners.insert(planner.to_owned()) {
            return;
        }
        let keys =
            Keys::read(&maps::path_in(pid, planner), dormant::content_hash(&known.plan.binary));
        let mut plan = known.plan.subset(|site| keys.of(site).is_some());
        for site in plan.sites.iter_mut().filter(|site| site.role != Role::Unwind) {
            if self.has_limits || !site.fields.is_empty() {
                self.context.remarks.add(Remark::DormantIsPlain);
            }
            *site = Site { capture: CapturePlan::default(), fields: Vec::new(), ..site.clone() };
            known.dormant.insert(site.address);
        }
        if plan.is_asked_for() {
            self.reports.push(report::of_file(&plan, &[], &[], false));
        }
        let file = self.context.registry.add(plan);
        // A return comes first, so that no call is recorded without it.
        for (index, site) in file.plan.sites.iter().enumerate().rev() {
            let entry = if let Role::Return(entry) = site.role { entry } else { index };
            let Some(key) = keys.of(site) else { continue };
            let number = file.first_site + index as u32;
            if !control.set_site(key, (!self.is_paused).then_some(number)) {
                self.context.remarks.add(Remark::TooManyDormant(control.settings.site_count / 2));
            }
            self.keys.entry(file.first_site + entry as u32).or_default().push((key, number));
        }
    }

    fn probe_rest(&mut self, status: Status, pid: u32, is_patched: bool, kernel: &KernelProbes) {
        let Some(Some(known)) = self.files.get_mut(&status) else { return };
        let remarks = &self.context.remarks;
        let path = known.plan.binary.path.clone();
        let is_first = known.has_kernel_all.is_none();
        if !*known.has_kernel_all.get_or_insert(known.dormant.is_empty()) && !is_patched {
            let reason =
                format!("it lacks the dormant patches that others have in {}", path.display());
            remarks.add(Remark::ProcessUnprobed { pid, reason });
        }
        let plan = known
            .plan
            .subset(|site| site.role != Role::Entry || !known.dormant.contains(&site.address));
        if !is_first || (!plan.is_asked_for() && known.indirect.is_empty()) {
            return;
        } else if !plan.is_asked_for() {
            return self.reports.push(report::of_file(&plan, &[], &known.indirect, true));
        }
        let file = self.context.registry.add(plan);
        match kernel.probe(&file, &file.plan.file) {
            Ok(caveats) => {
                let caveats = caveats.unwrap_or_default();
                self.reports.push(report::of_file(
                    &file.plan,
                    &caveats.skipped,
                    &known.indirect,
                    true,
                ));
                if let Some(remark) = report::looping(&file, &caveats.looping) {
                    remarks.add(remark);
                }
            }
            Err(error) => {
                let sites = file
                    .plan
                    .sites
                    .iter()
                    .filter(|site| matches!(site.role, Role::Entry | Role::Mark(_)));
                let names = sites.map(|site| site.name().to_owned()).collect();
                remarks.add(Remark::NeedsKernel { path, names, cause: error.to_string() });
            }
        }
    }

    pub fn pause(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        let Some(control) = self.control else { return };
        for &(key, number) in self.keys.values().flatten() {
            control.set_site(key, (!is_paused).then_some(number));
        }
    }

    /// Returns whether the call had dormant patches.
    pub fn switch_off(&mut self, entry: u32) -> bool {
        let Some((keys, control)) = self.keys.remove(&entry).zip(self.control) else {
            return false;
        };
        for (key, _) in keys.into_iter().rev() {
            control.set_site(key, None);
        }
        true
    }
}

/// A process that could not reach its planner has patched nothing, and shares all of the file's code.
fn has_changed_code(file: &Mapping) -> bool {
    let maps = Process::new(file.tid as i32).and_then(|process| process.smaps());
    let mut code = maps
        .into_iter()
        .flatten()
        .filter(|map| map.inode == file.inode && map.perms.contains(MMPermissions::EXECUTE));
    code.any(|map| {
        ["Anonymous", "Swap"]
            .iter()
            .any(|key| map.extension.map.get(*key).is_some_and(|&bytes| bytes > 0))
    })
}
