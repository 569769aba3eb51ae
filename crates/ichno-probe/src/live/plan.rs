//! Attaches a script's handlers to sites in programs.

use std::cell::RefCell;

use foldhash::HashMap;
use ichno_capture::{CapturePlan, Role, Site, SourceLine};
use ichno_script::{Engine, Miss, Names, Program};
use ichno_session::FilePlan;

use crate::Files;
use crate::files::{Named, OpenFile};
use crate::native::{Capturing, Native};
use crate::point::{Code, Kind, Wanted};
use crate::sites::{ProbeSite, find_sites};

/// A script whose probe points are found.
pub struct Planned<'a> {
    pub warnings: Vec<String>,
    pub(super) program: &'a Program,
    pub(super) engine: Engine<'a>,
    pub(super) files: Files,
    pub(super) sites: Sites,
    /// Each glob of tracepoints, with its handler.
    pub(super) events: Vec<(String, usize)>,
}

/// A site's index here is the engine's place for it. That goes for the entry in a return's role too.
#[derive(Default)]
pub(super) struct Sites {
    all: RefCell<Vec<Site>>,
    /// The index of each one's file.
    files: Vec<usize>,
    indexes: HashMap<SiteKey, usize>,
}

/// The file, address and role. Statements are also told apart by function and line, for a saved trace's sake.
type SiteKey = (usize, u64, Role, Option<(String, Option<SourceLine>)>);

impl Sites {
    fn add(&mut self, file: &Named, site: &ProbeSite, role: Role) -> usize {
        let identity =
            site.identity(file, if role == Role::Entry { Kind::Call } else { site.kind });
        let statement =
            (role == Role::Statement).then(|| (site.function.clone(), identity.source.clone()));
        *self.indexes.entry((file.index, site.address, role, statement)).or_insert_with(|| {
            let capture = CapturePlan::default();
            self.all.get_mut().push(Site {
                address: site.address,
                role,
                capture,
                is_reported: false,
                identity,
                fields: Vec::new(),
            });
            self.files.push(file.index);
            self.files.len() - 1
        })
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    /// Also returns, by the session's number for each site, the engine's place. An unwinder has none.
    pub fn into_plans(
        self,
        files: &mut Files,
        is_saved: bool,
    ) -> (Vec<FilePlan>, Vec<Option<usize>>) {
        let sites = self.all.into_inner();
        let wants_unwinder =
            is_saved && sites.iter().any(|site| matches!(site.role, Role::Return(_)));
        if wants_unwinder {
            files.open_unwinder();
        }
        let plan = |OpenFile { binary, file }: &OpenFile| FilePlan {
            binary: binary.clone(),
            file: file.clone(),
            sites: Vec::new(),
        };
        let mut plans: Vec<_> = files.all.iter().map(|file| (plan(file), Vec::new())).collect();
        let mut positions = Vec::new();
        for (place, (mut site, &file)) in sites.into_iter().zip(&self.files).enumerate() {
            let (plan, places) = &mut plans[file];
            if let Role::Return(entry) = &mut site.role {
                *entry = positions[*entry];
            }
            positions.push(plan.sites.len());
            plan.sites.push(site);
            places.push(Some(place));
        }
        for (plan, places) in &mut plans {
            let path = plan.binary.path.to_string_lossy().into_owned();
            if wants_unwinder && plan.add_unwinder(&path) {
                places.push(None);
            }
        }
        plans.retain(|(plan, _)| !plan.sites.is_empty());
        let (plans, places): (_, Vec<_>) = plans.into_iter().unzip();
        (plans, places.concat())
    }
}

impl<'a> Planned<'a> {
    /// With `is_saved`, every hit brings what a trace needs. An error is rendered.
    pub fn new(program: &'a Program, files: Files, is_saved: bool) -> Result<Self, String> {
        let engine = Engine::new(program);
        let mut planned = Self {
            warnings: Vec::new(),
            program,
            engine,
            files,
            sites: Sites::default(),
            events: Vec::new(),
        };
        let wants_lines = program.needs().point || is_saved;
        let attached = program.attach(&mut |handler| {
            if planned.engine.arm_own(handler)? {
                return Ok(());
            }
            match Wanted::new(program.point(handler))? {
                Wanted::Code(code) => planned.attach(handler, &code, wants_lines)?,
                Wanted::Event(glob) => planned.events.push((glob, handler)),
            }
            Ok(())
        });
        attached.map_err(|error| program.source.render(&error))?;
        planned.warnings.append(&mut planned.files.warnings);
        planned.warnings.dedup();
        Ok(planned)
    }

    pub fn wants_tracepoints(&self) -> bool {
        !self.events.is_empty()
    }

    fn attach(&mut self, handler: usize, code: &Code, wants_lines: bool) -> Result<(), Miss> {
        let absent = |reason: String| Miss::Absent(self.program.point(handler).span.says(reason));
        let mut outcome = Err(String::new());
        for file in self.files.find(code).map_err(absent)? {
            match find_sites(
                &self.files.all[file.index].binary,
                code,
                wants_lines,
                &mut self.warnings,
            ) {
                Ok(sites) => {
                    outcome = Ok(());
                    for site in &sites {
                        self.arm(handler, &file, site, code.kind)?;
                    }
                }
                Err(reason) => outcome = outcome.or(Err(reason)),
            }
        }
        outcome.map_err(absent)
    }

    fn arm(
        &mut self,
        handler: usize,
        file: &Named,
        site: &ProbeSite,
        asked: Kind,
    ) -> Result<(), Miss> {
        let entry = (site.kind == Kind::Return).then(|| self.sites.add(file, site, Role::Entry));
        let role = match (entry, &site.mark) {
            (Some(entry), _) => Role::Return(entry),
            (_, Some(mark)) => Role::Mark(mark.semaphore),
            _ if site.kind == Kind::Call => Role::Entry,
            _ => Role::Statement,
        };
        let place = self.sites.add(file, site, role);
        let binary = &self.files.all[file.index].binary;
        let all = &self.sites.all;
        let target = |index, is_return| Capturing {
            native: Native::new(binary, site, is_return),
            sites: all,
            index,
        };
        let mut at_entry = entry.map(|entry| (entry, target(entry, false)));
        let names = Names { point: site.probe_point(file, asked), function: site.function.clone() };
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
}
