//! Attaches a script's handlers to sites in programs, and to the kernel's hooks.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ichno_bpf::hooks::{Hook, Probe};
use ichno_capture::Role;
use ichno_script::{
    Call, Diagnostic, Engine, Miss, Names, Program, Routines, ScriptError, Side, Site,
};

use ichno_session::Backend;

use super::sites::Sites;
use crate::Files;
use crate::files::Named;
use crate::kernel::{Found, Kernel, KernelSite, Place, ProcessSite};
use crate::native::{Capturing, Native};
use crate::point::{Code, Kind, Wanted};
use crate::sites::{ProbeSite, find_sites};

/// Each takes the kernel tens of milliseconds to attach and to take off.
const KERNEL_FUNCTIONS: usize = 1000;

/// A script whose probe points are found.
pub struct Planned<'a> {
    pub warnings: Vec<String>,
    pub(super) program: &'a Program,
    pub(super) engine: Engine<'a>,
    pub(super) files: Files,
    pub(super) kernel: Kernel,
    pub(super) sites: Sites,
    /// Each glob of tracepoints, with its handler.
    pub(super) events: Vec<(String, usize)>,
    /// Their places follow those of the sites.
    pub(super) probes: Vec<Probe>,
    pub(super) routines: Routines,
}

/// The handlers of a place's entry, and of its return.
type Handlers = [Vec<(usize, Names)>; 2];

/// A site that gets a routine.
struct Routined {
    file: usize,
    site: ProbeSite,
    return_place: Option<usize>,
    handlers: Handlers,
}

struct Planner<'a, 'b> {
    program: &'a Program,
    engine: Engine<'a>,
    files: &'b mut Files,
    kernel: &'b Kernel,
    wants_lines: bool,
    warnings: Vec<String>,
    sites: Sites,
    events: Vec<(String, usize)>,
    hooks: Vec<(Hook, Place, Handlers)>,
    hook_indexes: HashMap<Hook, usize>,
    /// By place. It is `None` where sites get capture plans, which patches can run and traces can hold.
    routined: Option<BTreeMap<usize, Routined>>,
}

impl<'a> Planned<'a> {
    /// With `is_saved`, every hit brings what a trace needs.
    pub fn new(
        program: &'a Program,
        mut files: Files,
        is_saved: bool,
        backend: Backend,
    ) -> Result<Self, ScriptError> {
        let kernel = Kernel::default();
        let mut attempt = |has_routines: bool| {
            let mut planner = Planner {
                program,
                engine: Engine::new(program),
                files: &mut files,
                kernel: &kernel,
                wants_lines: program.needs().point || is_saved,
                warnings: Vec::new(),
                sites: Sites::default(),
                events: Vec::new(),
                hooks: Vec::new(),
                hook_indexes: HashMap::default(),
                routined: has_routines.then(BTreeMap::new),
            };
            program.attach(&mut |handler| planner.attach(handler))?;
            if is_saved && let Some((_, _, handlers)) = planner.hooks.first() {
                let point = program.point(handlers.iter().flatten().next().expect("it has one").0);
                return Err(point.span.says("-o cannot save the hits of the kernel's probe points\n `ichno record --syscalls --kernel GLOB` records the kernel"));
            }
            let (probes, routines) = planner.arm_routines()?;
            let Planner { engine, warnings, sites, events, .. } = planner;
            Ok::<_, Diagnostic>((engine, warnings, sites, events, probes, routines))
        };
        let has_programs = program.points().any(|point| point.family() == "process");
        let has_tests = |sites: &Sites| {
            let sites = sites.all.borrow();
            sites
                .iter()
                .filter_map(|site| site.capture.routine.as_ref())
                .any(|own| own.0.has_test())
        };
        let outcome = match backend {
            _ if is_saved || !has_programs => attempt(false),
            Backend::Patch => attempt(false).map_err(|mut error| {
                if attempt(true).is_ok() {
                    error.message +=
                        "\n only the kernel's probes can do this; leave out --backend patch";
                }
                error
            }),
            Backend::Automatic => attempt(false).or_else(|_| attempt(true)),
            // A capture plan is cheaper than a routine, unless that keeps hits in the kernel.
            Backend::Kernel { .. } => match attempt(true) {
                Ok(routined) if has_tests(&routined.2) => Ok(routined),
                routined => attempt(false).or(routined),
            },
        };
        let (engine, mut warnings, sites, events, probes, routines) =
            outcome.map_err(|error| program.source.error(error))?;
        warnings.append(&mut files.warnings);
        warnings.dedup();
        Ok(Self { warnings, program, engine, files, kernel, sites, events, probes, routines })
    }

    pub fn wants_tracepoints(&self) -> bool {
        !self.events.is_empty()
    }
}

impl Planner<'_, '_> {
    fn attach(&mut self, handler: usize) -> Result<(), Miss> {
        let nowhere = KernelSite { kernel: self.kernel, place: &Place::Nowhere, is_return: false };
        if self.engine.arm_own(handler, Some(&nowhere))? {
            return Ok(());
        }
        let point = self.program.point(handler);
        match Wanted::new(point)? {
            Wanted::Code(code) => self.attach_code(handler, &code)?,
            Wanted::Event(glob) => self.events.push((glob, handler)),
            Wanted::Kernel(wanted) => {
                for found in self
                    .kernel
                    .find(&wanted, point)
                    .map_err(|reason| Miss::Absent(point.span.says(reason)))?
                {
                    self.add_hook(handler, found);
                }
                let is_code = |(hook, ..): &&(Hook, _, _)| {
                    matches!(hook, Hook::Function { .. } | Hook::Instruction { .. })
                };
                if self.hooks.len() > KERNEL_FUNCTIONS
                    && let count = self.hooks.iter().filter(is_code).count()
                    && count > KERNEL_FUNCTIONS
                {
                    let reason = format!(
                        "this makes {count} places in the kernel's code, which is past the limit of {KERNEL_FUNCTIONS}"
                    );
                    return Err(point.span.says(reason).into());
                }
            }
        }
        Ok(())
    }

    fn add_hook(&mut self, handler: usize, Found { hook, place, is_return, names }: Found) {
        let index = *self.hook_indexes.entry(hook.clone()).or_insert_with(|| {
            self.hooks.push((hook, place, Handlers::default()));
            self.hooks.len() - 1
        });
        self.hooks[index].2[usize::from(is_return)].push((handler, names));
    }

    fn attach_code(&mut self, handler: usize, code: &Code) -> Result<(), Miss> {
        let absent = |reason| Miss::Absent(self.program.point(handler).span.says(reason));
        let mut is_found = false;
        let mut last_reason = None;
        for file in self.files.find(code).map_err(absent)? {
            match find_sites(
                &self.files.all[file.index].binary,
                code,
                self.wants_lines,
                &mut self.warnings,
            ) {
                Ok(sites) => {
                    is_found = true;
                    for site in &sites {
                        self.arm(handler, &file, site, site.names(&file, code))?;
                    }
                }
                Err(reason) => last_reason = Some(reason),
            }
        }
        match last_reason {
            Some(reason) if !is_found => Err(absent(reason)),
            _ => Ok(()),
        }
    }

    fn arm(
        &mut self,
        handler: usize,
        file: &Named,
        site: &ProbeSite,
        names: Names,
    ) -> Result<(), Miss> {
        let entry = (site.kind == Kind::Return).then(|| self.sites.add(file, site, Role::Entry));
        let role = match (entry, &site.mark) {
            (Some(entry), _) => Role::Return(entry),
            (_, Some(mark)) => Role::Mark(mark.semaphore),
            _ if site.kind == Kind::Call => Role::Entry,
            _ => Role::Statement,
        };
        let place = self.sites.add(file, site, role);
        if let Some(routined) = &mut self.routined {
            let new = || Routined {
                file: file.index,
                site: site.clone(),
                return_place: None,
                handlers: Handlers::default(),
            };
            let own = routined.entry(entry.unwrap_or(place)).or_insert_with(new);
            own.return_place = own.return_place.or(entry.map(|_| place));
            own.handlers[usize::from(entry.is_some())].push((handler, names));
            return Ok(());
        }
        let binary = &self.files.all[file.index].binary;
        let all = &self.sites.all;
        let target = |index, is_return| Capturing {
            native: Native::new(binary, site, is_return),
            sites: all,
            index,
        };
        let mut at_entry = entry.map(|entry| (entry, target(entry, false)));
        let entry_target = at_entry.as_mut().map(|(entry, target)| (*entry, target as _));
        let opener = self.engine.arm(
            handler,
            place,
            names,
            &mut target(place, entry.is_some()),
            entry_target,
        )?;
        if let Some((opener, (entry, mut target))) = opener.zip(at_entry) {
            self.engine.arm_entry(&opener, entry, &mut target)?;
            all.borrow_mut()[entry].is_reported = true;
        }
        all.borrow_mut()[place].is_reported = true;
        Ok(())
    }

    fn arm_routines(&mut self) -> Result<(Vec<Probe>, Routines), Diagnostic> {
        let kernel = self.kernel;
        let routined = self.routined.take().unwrap_or_default();
        // The places, the sites and the handlers of a call's two ends.
        type Ends<'a> = ([usize; 2], [Box<dyn Site + 'a>; 2], &'a Handlers);
        let mut all: Vec<Ends<'_>> = Vec::new();
        for (&place, own) in &routined {
            let binary = &self.files.all[own.file].binary;
            let site = |is_return| {
                Box::new(ProcessSite { native: Native::new(binary, &own.site, is_return), kernel })
                    as _
            };
            all.push((
                [place, own.return_place.unwrap_or(place)],
                [false, true].map(site),
                &own.handlers,
            ));
        }
        for ((_, place, handlers), first) in
            self.hooks.iter().zip((self.sites.count()..).step_by(2))
        {
            let site = |is_return| Box::new(KernelSite { kernel, place, is_return }) as _;
            all.push(([first, first + 1], [false, true].map(site), handlers));
        }
        if all.is_empty() {
            return Ok(Default::default());
        }
        let calls = all.iter().map(|(places, sites, handlers)| {
            let side = |end: usize| Side {
                place: places[end],
                site: &*sites[end],
                handlers: &handlers[end],
            };
            Call { entry: side(0), exit: (!handlers[1].is_empty()).then(|| side(1)) }
        });
        let mut routines = self.engine.arm_routines(&Vec::from_iter(calls))?;

        let mut made = std::mem::take(&mut routines.all).into_iter().zip(&all).map(
            |([entry, exit], (places, ..))| {
                [
                    entry.map(|routine| (places[0] as u32, routine)),
                    exit.map(|routine| (places[1] as u32, routine)),
                ]
            },
        );
        for (place, routine) in made.by_ref().take(routined.len()).flatten().flatten() {
            let site = &mut self.sites.all.borrow_mut()[place as usize];
            site.is_reported = !routine.0.is_idle();
            site.capture.routine = Some(routine);
        }
        let probes = self
            .hooks
            .iter()
            .zip(made)
            .map(|((hook, ..), ends)| Probe { hook: hook.clone(), ends });
        Ok((probes.collect(), routines))
    }
}
