//! What a session's events are: the classes of tracepoints, the probe sites, and what those cost.

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use ichno_bpf::{Trap, TrapCosts};
use ichno_capture::{
    CapturePlan, FieldFormat, Kind, Output, ProbeIdentity, ProbeKind, Role, SavedField, Site,
};
use ichno_ring::class::Description;
use ichno_ring::layout::MOST_CLASSES;
use ichno_symbols::{Binary, code};

/// One file's probe sites.
pub struct FilePlan {
    pub binary: Arc<Binary>,
    /// The very file that `binary` was read from.
    pub file: Arc<File>,
    pub sites: Vec<Site>,
}

impl FilePlan {
    /// Adds a site at which exceptions show, if the file has an unwinder. Returns whether it has.
    pub fn add_unwinder(&mut self, program: &str) -> bool {
        let Some((address, expression)) = code::unwinder_hook(&self.binary) else { return false };
        let outputs = vec![Output { expression, kind: Kind::Integer }];
        self.sites.push(Site {
            address,
            role: Role::Unwind,
            capture: CapturePlan { outputs, can_fault: true, ..CapturePlan::default() },
            is_reported: true,
            identity: self.identity(ProbeKind::Call, program, "_Unwind_SetIP"),
            fields: vec![SavedField { name: "landing".into(), format: FieldFormat::Hexadecimal }],
        });
        true
    }

    /// Of a site in this file, which `program` has loaded or is.
    pub fn identity(&self, kind: ProbeKind, program: &str, name: &str) -> ProbeIdentity {
        let path = self.binary.path.to_string_lossy();
        ProbeIdentity {
            kind,
            program: program.to_owned(),
            library: (path != program).then(|| path.into_owned()),
            function: Some(name.to_owned()),
            provider: None,
            label: None,
            source: None,
            variables: None,
        }
    }

    /// The same file with only the entries and marks for which `is_kept` holds, and their returns.
    pub(crate) fn subset(&self, is_kept: impl Fn(&Site) -> bool) -> Self {
        let mut sites = Vec::new();
        let mut new_indexes = HashMap::default();
        for (index, site) in self.sites.iter().enumerate() {
            let role = match site.role {
                Role::Return(entry) => new_indexes.get(&entry).copied().map(Role::Return),
                role => is_kept(site).then_some(role),
            };
            if let Some(role) = role {
                new_indexes.insert(index, sites.len());
                sites.push(Site { role, ..site.clone() });
            }
        }
        Self { binary: self.binary.clone(), file: self.file.clone(), sites }
    }

    /// Whether the user has asked for any of the sites.
    pub(crate) fn is_asked_for(&self) -> bool {
        self.sites.iter().any(|site| site.role != Role::Unwind)
    }
}

/// A plan whose sites have their numbers.
pub(crate) struct NumberedFile {
    pub plan: FilePlan,
    pub first_site: u32,
    pub is_go: bool,
    /// For each site, if the kernel probes this file.
    pub traps: OnceLock<Vec<Option<Trap>>>,
    /// In order, the entries whose tail calls go on in a function that is recorded too.
    pub chained: OnceLock<Vec<usize>>,
}

impl NumberedFile {
    pub fn has_site(&self, number: u32) -> bool {
        number
            .checked_sub(self.first_site)
            .is_some_and(|index| (index as usize) < self.plan.sites.len())
    }
}

/// What a hit of a patch costs in the program, apart from the values that it captures.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PatchCosts {
    /// For 1,000 hits that capture nothing, and for 1,000 others.
    pub quick_ns: u64,
    pub general_ns: u64,
    /// What reading the clock adds to each measurement of a capture.
    pub reading_stamps: u64,
}

/// The part that other threads add to.
#[derive(Default)]
pub(crate) struct Registry {
    files: Mutex<Vec<Arc<NumberedFile>>>,
    pub patch_costs: OnceLock<PatchCosts>,
    pub trap_costs: OnceLock<TrapCosts>,
}

impl Registry {
    pub fn add(&self, plan: FilePlan) -> Arc<NumberedFile> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let first_site =
            files.last().map_or(0, |last| last.first_site + last.plan.sites.len() as u32);
        let is_go = plan.binary.is_go();
        let file = Arc::new(NumberedFile {
            plan,
            first_site,
            is_go,
            traps: OnceLock::new(),
            chained: OnceLock::new(),
        });
        files.push(file.clone());
        file
    }
}

pub struct Catalog {
    registry: Arc<Registry>,
    files: Vec<Arc<NumberedFile>>,
    /// For each site, the index of its file.
    site_files: Vec<u32>,
    pub(crate) tracepoints: HashMap<u16, Description>,
    /// By site: how many stamps its latest captures took.
    capture_stamps: HashMap<u32, Vec<u32>>,
    pub(crate) stamps_per_ns: f64,
    /// Calls are judged by their depth or duration, which costs more.
    pub(crate) has_call_limits: bool,
}

impl Catalog {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            files: Vec::new(),
            site_files: Vec::new(),
            tracepoints: HashMap::default(),
            capture_stamps: HashMap::default(),
            stamps_per_ns: 1.0,
            has_call_limits: false,
        }
    }

    /// Takes in the files that have been planned meanwhile.
    pub(crate) fn refresh(&mut self) {
        let files = self.registry.files.lock().unwrap_or_else(PoisonError::into_inner);
        for file in &files[self.files.len()..] {
            self.site_files
                .extend(std::iter::repeat_n(self.files.len() as u32, file.plan.sites.len()));
            self.files.push(file.clone());
        }
    }

    pub fn site_count(&self) -> usize {
        self.site_files.len()
    }

    #[inline]
    pub(crate) fn file_of(&self, site: u32) -> &NumberedFile {
        &self.files[self.site_files[site as usize] as usize]
    }

    #[inline]
    pub fn site(&self, number: u32) -> &Site {
        let file = self.file_of(number);
        &file.plan.sites[(number - file.first_site) as usize]
    }

    /// The number of the entry that belongs to a return site.
    #[inline]
    pub fn entry_of(&self, number: u32) -> Option<u32> {
        let Role::Return(entry) = self.site(number).role else { return None };
        Some(self.file_of(number).first_site + entry as u32)
    }

    /// Whether a tail call of this entry site goes on in a function whose entry is the next hit.
    pub(crate) fn is_chained(&self, number: u32) -> bool {
        let file = self.file_of(number);
        let index = (number - file.first_site) as usize;
        file.chained.get().is_some_and(|chained| chained.binary_search(&index).is_ok())
    }

    /// How the kernel gets past the site's probe, if the kernel has one there.
    pub(crate) fn trap(&self, number: u32) -> Option<Trap> {
        let file = self.file_of(number);
        file.traps.get()?[(number - file.first_site) as usize]
    }

    /// The class of a tracepoint's event that a sink has been given.
    pub fn description(&self, class: u16) -> &Description {
        &self.tracepoints[&class]
    }

    /// The class of an event that the session makes itself. No program's class is as great.
    pub(crate) fn own_class(&mut self, description: &Description) -> u16 {
        let mut class = MOST_CLASSES as u16;
        while self.tracepoints.entry(class).or_insert_with(|| description.clone()).name
            != description.name
        {
            class += 1;
        }
        class
    }

    pub(crate) fn note_capture(&mut self, site: u32, stamps: u32) {
        const KEPT: usize = 128;
        let latest = self.capture_stamps.entry(site).or_default();
        if latest.len() == KEPT {
            latest.drain(..KEPT / 2);
        }
        latest.push(stamps);
    }

    /// What one hit of the site costs the program, as far as that has been measured.
    pub fn hit_cost_ns(&self, number: u32) -> Option<u64> {
        let site = self.site(number);
        if self.file_of(number).traps.get().is_some() {
            let shares_trap = self.entry_of(number).and_then(|entry| self.trap(entry)).is_some();
            let costs = self.registry.trap_costs.get()?;
            return Some(self.trap(number).map_or(0, |trap| costs.of(trap, shares_trap)));
        }
        let costs = self.registry.patch_costs.get()?;
        if site.capture.outputs.is_empty() && site.capture.saves.is_empty() && !self.has_call_limits
        {
            return Some(if site.is_reported { costs.quick_ns.div_ceil(1000) } else { 0 });
        }
        let mut samples = self.capture_stamps.get(&number).cloned().unwrap_or_default();
        samples.sort_unstable();
        let stamps =
            samples.get(samples.len().saturating_sub(1) / 2).map_or(0, |&median| u64::from(median));
        let capture_ns = stamps.saturating_sub(costs.reading_stamps) as f64 / self.stamps_per_ns;
        Some(costs.general_ns.div_ceil(1000).saturating_add(capture_ns as u64))
    }

    /// What a call costs that ends at this return site.
    pub fn call_cost_ns(&self, exit: u32) -> Option<u64> {
        Some(self.hit_cost_ns(self.entry_of(exit)?)?.saturating_add(self.hit_cost_ns(exit)?))
    }
}
