//! Finds the functions and marks that `record` asks for, in each file as it is loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use ichno_capture::{CapturePlan, ProbeIdentity, ProbeKind, Role, Site};
use ichno_symbols::{Function, Mark, Pattern};

use super::values::{self, WantedValue};
use crate::remark::{Absent, Remarks};
use crate::{FilePlan, Functions, Remark};

/// One `GLOB` or `GLOB@FILE`, which remembers whether anything has matched it.
struct Glob {
    text: String,
    /// Without the file.
    name: String,
    pattern: Pattern,
    files: Option<Pattern>,
    has_file: AtomicBool,
    has_match: AtomicBool,
}

impl Glob {
    fn new(text: &str) -> Self {
        let (name, file) =
            text.rsplit_once('@').map_or((text, None), |(name, file)| (name, Some(file)));
        let files = file.map(|file| {
            let real = Path::new(file).canonicalize().ok().filter(|_| file.contains('/'));
            let real = real.map(|path| path.to_string_lossy().into_owned());
            Pattern::new([file.to_owned(), format!("{file}.so*")].into_iter().chain(real))
        });
        Self {
            text: text.to_owned(),
            name: name.to_owned(),
            pattern: Pattern::new([name]),
            files,
            has_file: AtomicBool::new(false),
            has_match: AtomicBool::new(false),
        }
    }

    /// `paths` are the names of one file.
    fn is_for(&self, paths: &[&Path]) -> bool {
        let is_meant =
            |files: &Pattern| paths.iter().any(|path| files.matches_path(&path.to_string_lossy()));
        note(&self.has_file, self.files.as_ref().is_none_or(is_meant))
    }

    fn matches_function(&self, function: &Function, name: &str) -> bool {
        note(&self.has_match, self.pattern.matches(name) || self.pattern.matches(&function.symbol))
    }

    fn matches_mark(&self, mark: &Mark) -> bool {
        let (provider, name) = self.name.split_once(':').unwrap_or(("*", &self.name));
        // Marks are written with `__`, and shown by other tools with `-`.
        let names = Pattern::new([name.to_owned(), name.replace('-', "__")]);
        note(
            &self.has_match,
            names.matches(&mark.name) && Pattern::new([provider]).matches(&mark.provider),
        )
    }
}

fn note(flag: &AtomicBool, holds: bool) -> bool {
    if holds {
        flag.store(true, Relaxed);
    }
    holds
}

pub(super) struct Matcher {
    include: Vec<Glob>,
    exclude: Vec<Glob>,
    marks: Vec<Glob>,
    values: Vec<WantedValue>,
    stripped_programs: Mutex<BTreeSet<PathBuf>>,
    remarks: Remarks,
}

impl Matcher {
    pub fn new(functions: &Functions, remarks: Remarks) -> Self {
        let globs = |texts: &[String]| texts.iter().map(|text| Glob::new(text)).collect();
        Self {
            include: globs(&functions.include),
            exclude: globs(&functions.exclude),
            marks: globs(&functions.marks),
            values: functions.values.iter().map(|text| WantedValue::new(text)).collect(),
            stripped_programs: Mutex::default(),
            remarks,
        }
    }

    pub fn wants_calls(&self) -> bool {
        !self.include.is_empty()
    }

    /// Whether the file that has these names is worth reading.
    pub fn is_for(&self, paths: &[&Path]) -> bool {
        self.include.iter().chain(&self.marks).any(|glob| glob.is_for(paths))
    }

    /// Returns the names of the functions that match and can have no site.
    pub fn add_sites(&self, plan: &mut FilePlan, paths: &[&Path], program: &Path) -> Vec<String> {
        let binary = plan.binary.clone();
        if binary.is_stripped && binary.path == program {
            self.stripped_programs
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(program.to_owned());
        }
        let program = program.to_string_lossy();
        let [include, exclude, marks] = [&self.include, &self.exclude, &self.marks]
            .map(|globs| globs.iter().filter(|glob| glob.is_for(paths)).collect::<Vec<_>>());
        let mut indirect = Vec::new();
        for (function, name) in Self::find(plan, &include) {
            // Each glob must hear of each match.
            if exclude.iter().filter(|glob| glob.matches_function(&function, &name)).count() > 0 {
                continue;
            } else if function.is_indirect {
                indirect.push(name);
                continue;
            }
            let mut entry = site(
                function.address,
                Role::Entry,
                plan.identity(ProbeKind::Call, &program, &name),
            );
            let role = Role::Return(plan.sites.len());
            let mut exit =
                site(function.address, role, plan.identity(ProbeKind::Return, &program, &name));
            for value in &self.values {
                value.add_to_call(&binary, &mut entry, &mut exit);
            }
            plan.sites.extend([entry, exit]);
        }
        for mark in if marks.is_empty() { Vec::new() } else { binary.marks() } {
            if marks.iter().filter(|glob| glob.matches_mark(&mark)).count() > 0 {
                let mut identity = plan.identity(ProbeKind::Mark, &program, &mark.name);
                identity.provider = Some(mark.provider.clone());
                let mut site = site(mark.address, Role::Mark(mark.semaphore), identity);
                values::add_to_mark(&binary, &mark, &mut site, &self.remarks);
                for value in &self.values {
                    value.note_mark(&site);
                }
                plan.sites.push(site);
            }
        }
        indirect
    }

    fn find(plan: &FilePlan, globs: &[&Glob]) -> Vec<(Function, String)> {
        if globs.is_empty() {
            return Vec::new();
        }
        let found = plan.binary.find(&Pattern::new(globs.iter().map(|glob| &glob.name)));
        for glob in globs.iter().filter(|glob| !glob.has_match.load(Relaxed) && !found.is_empty()) {
            // A function is listed under one of its names, and this glob may have matched another.
            if !found.iter().any(|(function, name)| glob.matches_function(function, name)) {
                note(&glob.has_match, !plan.binary.find(&glob.pattern).is_empty());
            }
        }
        found
    }

    /// Names each pattern that has matched nothing.
    pub fn report(&self) {
        let stripped = self.stripped_programs.lock().unwrap_or_else(PoisonError::into_inner);
        let options = [
            ("--function", &self.include, Absent::Function(stripped.iter().cloned().collect())),
            ("--exclude-function", &self.exclude, Absent::RecordedFunction),
            ("--mark", &self.marks, Absent::Mark),
        ];
        for (option, globs, absent) in options {
            for glob in globs.iter().filter(|glob| !glob.has_match.load(Relaxed)) {
                let lacks_file = glob.files.is_some() && !glob.has_file.load(Relaxed);
                let absent = if lacks_file { Absent::File } else { absent.clone() };
                self.remarks.add(Remark::Unmatched { option, pattern: glob.text.clone(), absent });
            }
        }
        for value in &self.values {
            value.report(&self.remarks);
        }
    }
}

fn site(address: u64, role: Role, identity: ProbeIdentity) -> Site {
    Site {
        address,
        role,
        capture: CapturePlan::default(),
        is_reported: true,
        identity,
        fields: Vec::new(),
    }
}
