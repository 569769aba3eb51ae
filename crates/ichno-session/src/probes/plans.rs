//! Works out, once for each file that a process loads, what that file gets.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use ichno_capture::Role;
use ichno_capture::patch::role;
use ichno_patch::{Patches, Wanted};
use ichno_symbols::code::Obstacle;
use ichno_symbols::{Binary, Layout};

use super::matcher::Matcher;
use super::{dormant, report};
use crate::catalog::NumberedFile;
use crate::context::Context;
use crate::remark::Unreached;
use crate::target::maps;
use crate::versions::{self, Derived, Status, Versions};
use crate::{FilePlan, FileReport, Remark};

/// The function that glibc's loader calls when files come or go.
const LOADER_HOOK: &str = "_dl_debug_state";

/// A file that a process has mapped, or is about to run.
pub(super) struct Loaded {
    pub file: Arc<File>,
    /// Its real path, as the process sees it.
    pub path: PathBuf,
    /// The path by which the process has asked for it.
    pub name: PathBuf,
    pub program: PathBuf,
    /// The process's root folder.
    pub root: PathBuf,
    /// It is a program that will not load the runtime.
    pub is_out_of_reach: bool,
}

impl Loaded {
    /// The program that the process `pid` runs, or is about to.
    pub fn program(file: File, path: PathBuf, name: PathBuf, pid: u32) -> Self {
        let program = path.clone();
        Self {
            file: file.into(),
            path,
            name,
            program,
            root: maps::root(pid),
            is_out_of_reach: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Outcome {
    pub layout: Layout,
    /// `None` if the file has no site.
    pub file: Option<Arc<NumberedFile>>,
    pub patches: Patches,
    /// The sites cannot be patched, and are left to the kernel.
    pub is_for_kernel: bool,
    /// The functions that match and can have no site.
    pub indirect: Vec<String>,
    /// Some process has it.
    pub is_loaded: AtomicBool,
}

impl Derived for Outcome {
    fn content(&self) -> Option<&[u8]> {
        self.file.as_ref().map(|file| file.plan.binary.content())
    }
}

pub(super) enum Wish {
    /// Only these files have sites, and each of them is planned already.
    Listed(Vec<Arc<Outcome>>),
    Matching(Matcher),
}

pub(super) struct Plans {
    wish: Wish,
    is_filtered: bool,
    versions: Versions<Outcome>,
    reports: Mutex<Vec<FileReport>>,
    /// Exceptions may cross some recorded function, and some file has the code that carries them.
    may_unwind: AtomicBool,
    has_unwinder: AtomicBool,
    context: Context,
}

impl Outcome {
    pub fn listed(file: Arc<NumberedFile>, patches: Patches) -> Arc<Self> {
        let layout = Layout::read(&file.plan.file).unwrap_or_default();
        Arc::new(Self { layout, file: Some(file), patches, ..Self::default() })
    }
}

impl Plans {
    pub fn new(wish: Wish, is_filtered: bool, context: Context) -> Self {
        Self {
            wish,
            is_filtered,
            versions: Versions::new(),
            reports: Mutex::default(),
            may_unwind: false.into(),
            has_unwinder: false.into(),
            context,
        }
    }

    pub fn is_matching(&self) -> bool {
        matches!(self.wish, Wish::Matching(_))
    }

    pub fn outcome(&self, loaded: &Loaded) -> Arc<Outcome> {
        let outcome = self.versions.get(&loaded.path, &loaded.file, || {
            let outcome = match &self.wish {
                Wish::Listed(outcomes) => self.find(outcomes, loaded),
                Wish::Matching(matcher) => self.search(matcher, loaded),
            };
            outcome.unwrap_or_else(|| without_sites(loaded).into())
        });
        if outcome.patches.lacks_service && is_loader(&loaded.path) {
            self.context.remarks.add(Remark::LoaderUnwatched);
        }
        outcome.is_loaded.store(true, Relaxed);
        outcome
    }

    fn find(&self, outcomes: &[Arc<Outcome>], loaded: &Loaded) -> Option<Arc<Outcome>> {
        let inode = |file: &File| Status::of(file).ok().map(|status| status.inode);
        let is_meant = |plan: &FilePlan| {
            plan.binary.path == loaded.path || inode(&plan.file) == inode(&loaded.file)
        };
        let outcome = outcomes
            .iter()
            .find(|outcome| outcome.file.as_ref().is_some_and(|file| is_meant(&file.plan)))?;
        if !versions::has_content(&loaded.file, outcome.content()?) {
            self.context.remarks.add(Remark::FileChanged(loaded.path.clone()));
            outcome.is_loaded.store(true, Relaxed);
            return None;
        }
        Some(outcome.clone())
    }

    fn search(&self, matcher: &Matcher, loaded: &Loaded) -> Option<Arc<Outcome>> {
        let paths = [&*loaded.path, &loaded.name];
        let wants_unwinder = matcher.wants_calls() && self.context.needs.whole_calls;
        let may_unwind = may_have_unwinder(&loaded.path, &loaded.program);
        if !(matcher.is_for(&paths) || (wants_unwinder && may_unwind)) {
            return None;
        }
        let Some(binary) = read(loaded) else {
            let files = vec![loaded.path.display().to_string()];
            self.context
                .remarks
                .add(Remark::FilesUnreached { files, reason: Unreached::Unreadable });
            return None;
        };
        let mut plan =
            FilePlan { binary: binary.into(), file: loaded.file.clone(), sites: Vec::new() };
        let indirect = matcher.add_sites(&mut plan, &paths, &loaded.program);
        let is_asked_for = plan.is_asked_for();
        let is_for_kernel =
            loaded.is_out_of_reach || ichno_patch::refusal(&plan.binary) == Some(Obstacle::Go);
        if wants_unwinder && (is_asked_for || !is_for_kernel) {
            let has_unwinder = plan.add_unwinder(&loaded.program.to_string_lossy());
            self.has_unwinder.fetch_or(has_unwinder, Relaxed);
            self.may_unwind.fetch_or(is_asked_for && plan.binary.unwinds(), Relaxed);
        }
        let mut outcome =
            Outcome { layout: Layout::read(&loaded.file)?, indirect, ..Outcome::default() };
        if plan.sites.is_empty() {
            outcome.patches = services_only(&plan.binary);
            if !outcome.indirect.is_empty() {
                self.add_report(report::of_file(&plan, &[], &outcome.indirect, false));
            }
            return Some(outcome.into());
        }
        let file = self.context.registry.add(plan);
        outcome.is_for_kernel = is_for_kernel;
        if !is_for_kernel {
            let is_dormant = self.context.dormant_lists.is_some();
            outcome.patches = patch(&file, self.is_filtered, is_dormant);
            if let Some(folder) = &self.context.dormant_lists {
                outcome.patches.reply.key = dormant::publish(folder, &file, &outcome.patches);
            }
            // A limit may leave out the call that a jump leads to.
            if !self.is_filtered {
                file.chained.get_or_init(|| outcome.patches.chained.clone());
            }
            if is_asked_for || !outcome.indirect.is_empty() {
                self.add_report(report::of_file(
                    &file.plan,
                    &outcome.patches.skipped,
                    &outcome.indirect,
                    false,
                ));
            }
        }
        outcome.file = Some(file);
        Some(outcome.into())
    }

    pub fn add_report(&self, report: FileReport) {
        self.reports.lock().unwrap_or_else(PoisonError::into_inner).push(report);
    }

    /// Remarks on what has never matched or loaded, and returns what became of the rest.
    pub fn finish(&self) -> Vec<FileReport> {
        if self.may_unwind.load(Relaxed) && !self.has_unwinder.load(Relaxed) {
            self.context.remarks.add(Remark::NoUnwinder);
        }
        match &self.wish {
            Wish::Matching(matcher) => matcher.report(),
            Wish::Listed(outcomes) => {
                let unloaded = outcomes.iter().filter(|outcome| !outcome.is_loaded.load(Relaxed));
                for file in unloaded
                    .filter_map(|outcome| outcome.file.as_ref())
                    .filter(|file| file.plan.is_asked_for())
                {
                    self.context.remarks.add(Remark::NeverLoaded(file.plan.binary.path.clone()));
                }
            }
        }
        std::mem::take(&mut self.reports.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn has_name(path: &Path, beginnings: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    beginnings.iter().any(|beginning| name.starts_with(beginning.as_bytes()))
}

pub(super) fn may_have_unwinder(path: &Path, program: &Path) -> bool {
    path == program || has_name(path, &["libgcc_s", "libunwind"])
}

pub(super) fn is_loader(path: &Path) -> bool {
    has_name(path, &["ld-linux", "ld-2."])
}

fn is_c_library(path: &Path) -> bool {
    has_name(path, &["libc.so", "libc-2."])
}

pub(super) fn read(loaded: &Loaded) -> Option<Binary> {
    Binary::parse(&loaded.path, versions::read(&loaded.file).ok()?, &loaded.root).ok()
}

fn without_sites(loaded: &Loaded) -> Outcome {
    let has_services = is_loader(&loaded.path) || is_c_library(&loaded.path);
    let content = has_services.then(|| versions::read(&loaded.file).ok()).flatten();
    let binary = content.and_then(|content| Binary::parse_alone(&loaded.path, content).ok());
    Outcome {
        layout: Layout::read(&loaded.file).unwrap_or_default(),
        patches: binary.as_ref().map(services_only).unwrap_or_default(),
        ..Outcome::default()
    }
}

/// The functions of this file that the runtime needs for itself.
fn services(binary: &Binary) -> Vec<(u64, u16)> {
    let (name, role) = if is_loader(&binary.path) {
        (LOADER_HOOK, role::LOADER)
    } else if is_c_library(&binary.path) {
        ("execve", role::EXEC)
    } else {
        return Vec::new();
    };
    binary.symbol(name).map(|address| (address, role)).into_iter().collect()
}

fn services_only(binary: &Binary) -> Patches {
    plan(
        binary,
        Wanted {
            sites: &[],
            first_site: 0,
            services: &services(binary),
            is_filtered: false,
            is_dormant: false,
        },
    )
}

pub(super) fn patch(file: &NumberedFile, is_filtered: bool, is_dormant: bool) -> Patches {
    let FilePlan { binary, sites, .. } = &file.plan;
    if !is_loader(&binary.path) {
        return plan(
            binary,
            Wanted {
                sites,
                first_site: file.first_site,
                services: &services(binary),
                is_filtered,
                is_dormant,
            },
        );
    }
    let entries =
        sites.iter().enumerate().filter(|(_, site)| !matches!(site.role, Role::Return(_)));
    Patches {
        skipped: entries.map(|(index, _)| (index, Obstacle::Loader)).collect(),
        ..services_only(binary)
    }
}

fn plan(binary: &Binary, wanted: Wanted<'_>) -> Patches {
    static PLANS: AtomicU64 = AtomicU64::new(1);
    let mut patches = ichno_patch::plan(binary, wanted);
    patches.lacks_service |= wanted.services.is_empty() && is_loader(&binary.path);
    if !patches.body.is_empty() {
        patches.reply.plan = PLANS.fetch_add(1, Relaxed);
    }
    patches
}
