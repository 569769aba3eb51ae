//! Attaches a script's handlers to sites in programs.

use std::cell::RefCell;

use foldhash::HashMap;
use ichno_capture::{CapturePlan, Role, Site};
use ichno_record::probe::Plan;
use ichno_script::{Engine, Miss, Names, Program};

use crate::Files;
use crate::native::{Capturing, Native};
use crate::point::{Code, Kind, Wanted};
use crate::spots::{Spot, spots};

/// A script whose probe points are found. The engine's places are the plan's sites.
pub struct Planned<'a> {
    pub plan: Plan,
    pub warnings: Vec<String>,
    pub(super) program: &'a Program,
    pub(super) engine: Engine<'a>,
    pub(super) files: Files,
    /// The handler of each of the plan's events.
    pub(super) event_handlers: Vec<usize>,
}

#[derive(Default)]
struct Sites {
    all: RefCell<Vec<Site>>,
    /// By file, address and role. Statements are told apart by their lines, for a saved trace's sake.
    indexes: HashMap<(usize, u64, Role, String), usize>,
}

impl Sites {
    fn site(&mut self, file: usize, spot: &Spot, role: Role, description: String) -> usize {
        let line = if role == Role::Statement { description.clone() } else { String::new() };
        *self.indexes.entry((file, spot.address, role, line)).or_insert_with(|| {
            let (all, function) = (self.all.get_mut(), spot.function.clone());
            all.push(Site {
                file,
                address: spot.address,
                role,
                capture: CapturePlan::default(),
                is_reported: false,
                function,
                description,
                names: Vec::new(),
            });
            all.len() - 1
        })
    }
}

impl<'a> Planned<'a> {
    /// With `is_saved`, every hit brings what a trace needs. An error is rendered.
    pub fn new(program: &'a Program, files: Files, is_saved: bool) -> Result<Self, String> {
        let needs = program.needs();
        let plan = Plan {
            needs_details: needs.details || is_saved,
            needs_symbols: needs.symbols,
            ..Plan::default()
        };
        let mut planned = Self {
            plan,
            warnings: Vec::new(),
            program,
            engine: Engine::new(program),
            files,
            event_handlers: Vec::new(),
        };
        let mut sites = Sites::default();
        let attached = program.attach(&mut |handler| {
            match planned.engine.arm_own(handler)? {
                true => {}
                false => match Wanted::new(program.point(handler))? {
                    Wanted::Code(code) => {
                        planned.attach(handler, &code, needs.point || is_saved, &mut sites)?
                    }
                    Wanted::Event(glob) => {
                        planned.plan.events.push(glob);
                        planned.event_handlers.push(handler);
                    }
                },
            }
            Ok(())
        });
        attached.map_err(|error| program.source.render(&error))?;
        planned.plan.sites = sites.all.into_inner();
        planned.plan.files = planned.files.all.clone();
        planned.warnings.dedup();
        Ok(planned)
    }

    /// Only the kernel back end needs to know.
    pub fn find_exceptions(&mut self) {
        self.plan.unwinds = self.plan.sites.iter().any(|site| matches!(site.role, Role::Return(_)))
            && self.files.unwinds();
    }

    fn attach(
        &mut self,
        handler: usize,
        code: &Code,
        wants_lines: bool,
        sites: &mut Sites,
    ) -> Result<(), Miss> {
        let absent = |reason: String| Miss::Absent(self.program.point(handler).span.says(reason));
        let (mut reason, mut has_any) = (String::new(), false);
        for (file, head) in self.files.find(code).map_err(absent)? {
            let binary = &*self.files.all[file];
            for spot in spots(binary, code, wants_lines, &mut self.warnings)
                .map_err(|why| reason = why)
                .unwrap_or_default()
            {
                let point = head.clone() + &spot.describe(code.kind);
                let entry = matches!(spot.kind, Kind::Call | Kind::Return).then(|| {
                    sites.site(
                        file,
                        &spot,
                        Role::Entry,
                        head.clone()
                            + &Spot { kind: Kind::Call, ..spot.clone() }.describe(Kind::Call),
                    )
                });
                let site = match (spot.kind, entry, &spot.mark) {
                    (Kind::Call, Some(entry), _) => entry,
                    (_, Some(entry), _) => {
                        sites.site(file, &spot, Role::Return(entry), point.clone())
                    }
                    (_, _, mark) => sites.site(
                        file,
                        &spot,
                        mark.as_ref().map_or(Role::Statement, |mark| Role::Mark(mark.semaphore)),
                        point.clone(),
                    ),
                };
                let target = |site, is_return| Capturing {
                    native: Native::new(binary, &spot, is_return),
                    sites: &sites.all,
                    site,
                };
                let mut at_entry =
                    entry.filter(|&entry| entry != site).map(|entry| (entry, target(entry, false)));
                let (names, mut own) = (
                    Names { point, function: spot.function.clone() },
                    target(site, at_entry.is_some()),
                );
                let opener = self.engine.arm(
                    handler,
                    site,
                    names,
                    &mut own,
                    at_entry.as_mut().map(|(entry, target)| (*entry, target as _)),
                )?;
                if let Some((opener, (entry, mut target))) = opener.zip(at_entry) {
                    self.engine.arm_entry(&opener, entry, &mut target)?;
                    sites.all.borrow_mut()[entry].is_reported = true;
                }
                (sites.all.borrow_mut()[site].is_reported, has_any) = (true, true);
            }
        }
        has_any.then_some(()).ok_or_else(|| absent(reason))
    }
}
