//! The patch back end: jumps that replace the first instructions of functions, inside the process.
//!
//! All analysis happens here. The library in the program, `ichno-patch`, only asks for each file's
//! patches and applies them; `ichno_capture::patch` is their contract.

mod image;
mod server;
mod windows;

use std::collections::HashMap;
use std::path::PathBuf;

use ichno_capture::patch::{ENTRY, MARK};
use ichno_capture::{CapturePlan, Role};
use ichno_ring::Session;
use ichno_symbols::{Binary, Pattern};
pub use image::refusal;
use image::{Capture, Image, Wish};
pub(crate) use server::Server;
pub use server::Shared;
use server::{Identity, Planner, identity};

use crate::probe::Plan;
use crate::probe::save::call_description;

pub const INDIRECT: &str = "its code is chosen for the processor when the program loads";

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Those that were loaded and have a function that was asked for.
    pub files: Vec<FileReport>,
    /// What timing one call costs the program.
    pub cost_ns: Option<u64>,
    /// The dynamic loader could not be watched.
    pub misses_later_files: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FileReport {
    pub path: PathBuf,
    pub patched: usize,
    /// Each function's name, and the reason.
    pub skipped: Vec<(String, &'static str)>,
}

/// The first few, for a message.
pub fn listed(names: &[&str]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> =
        names.iter().take(SHOWN).map(|name| name.escape_debug().to_string()).collect();
    let more = names.len().saturating_sub(SHOWN);
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl FileReport {
    fn new<'a>(
        binary: &Binary,
        outcomes: impl Iterator<Item = (&'a str, Option<&'static str>)>,
    ) -> Self {
        let mut report = Self { path: binary.path.clone(), ..Self::default() };
        for (name, reason) in outcomes {
            report.patched += usize::from(reason.is_none());
            report.skipped.extend(reason.map(|reason| (name.to_owned(), reason)));
        }
        report
    }
}

/// The patches of a script's plan.
pub struct Images(HashMap<Identity, (FileReport, Image)>);

impl Images {
    pub fn new(plan: &Plan) -> Self {
        let capture = |index: usize| Capture {
            number: index as u32,
            capture: &plan.sites[index].capture,
            is_reported: plan.sites[index].is_reported,
        };
        let returns = plan.sites.iter().enumerate();
        let returns: HashMap<_, _> = returns
            .filter_map(|(index, site)| {
                if let Role::Return(entry) = site.role { Some((entry, index)) } else { None }
            })
            .collect();
        let files = plan.files.iter().enumerate().filter_map(|(file, binary)| {
            let (mut wishes, mut names, mut statements) = (Vec::new(), Vec::new(), Vec::new());
            for (index, site) in plan.sites.iter().enumerate().filter(|(_, site)| site.file == file)
            {
                let (role, semaphore) = match site.role {
                    Role::Entry => (ENTRY, 0),
                    Role::Mark(semaphore) => (MARK, semaphore),
                    Role::Return(_) => continue,
                    Role::Statement => {
                        statements.push((
                            &*site.function,
                            Some("a statement or an inlined copy needs the kernel's probes"),
                        ));
                        continue;
                    }
                };
                let exit = returns.get(&index).map(|&exit| capture(exit));
                wishes.push(Wish {
                    address: site.address,
                    role,
                    capture: capture(index),
                    exit,
                    semaphore,
                });
                names.push(&*site.function);
            }
            (wishes.len() + statements.len() > 0).then_some(())?;
            let (image, reasons) = Image::build(binary, &wishes);
            statements.dedup();
            Some((
                identity(&binary.path)?,
                (FileReport::new(binary, names.into_iter().zip(reasons).chain(statements)), image),
            ))
        });
        Self(files.collect())
    }

    pub fn reports(&self) -> impl Iterator<Item = &FileReport> {
        self.0.values().map(|(report, _)| report)
    }

    pub(crate) fn planner(mut self, class: u16) -> Planner {
        Box::new(move |_, identity| {
            self.0.remove(&identity).map(|(report, image)| (report, Some(image.encode([class; 2]))))
        })
    }
}

/// Plans the recording of every function that matches `GLOB` or `GLOB@FILE`.
pub(crate) fn recorded_functions(session: Session, globs: &[String]) -> Planner {
    let globs = globs.iter().map(|glob| glob.rsplit_once('@').unwrap_or((glob, "*")));
    let globs: Vec<_> = globs
        .map(|(name, file)| (name.to_owned(), Pattern::new([file, &format!("{file}.so*")])))
        .collect();
    Box::new(move |path, _| {
        let names = [Some(path.to_owned()), path.canonicalize().ok()];
        let is_meant = |file: &Pattern| {
            names.iter().flatten().any(|path| file.matches_path(&path.to_string_lossy()))
        };
        let own: Vec<_> =
            globs.iter().filter(|(_, file)| is_meant(file)).map(|(name, _)| name).collect();
        let binary = Binary::open(path).ok().filter(|_| !own.is_empty())?;
        let (indirect, found): (Vec<_>, Vec<_>) = binary
            .find(&Pattern::new(own))
            .into_iter()
            .partition(|(function, _)| function.is_indirect);
        (found.len() + indirect.len() > 0).then_some(())?;
        let capture = CapturePlan::default();
        let wishes = found.iter().zip(0..).map(|((function, _), number)| {
            let capture = Capture { number, capture: &capture, is_reported: true };
            Wish {
                address: function.address,
                role: ENTRY,
                capture,
                exit: Some(capture),
                semaphore: 0,
            }
        });
        let (image, mut reasons) = Image::build(&binary, &wishes.collect::<Vec<_>>());
        let classes = ["ichno:return", "ichno:call"].map(|name| {
            let description = call_description(name, found.iter().map(|(_, name)| name.clone()));
            session.class(&|describer| description.write(describer))
        });
        let answer = classes[0].zip(classes[1]).map(|classes| image.encode(classes.into()));
        if answer.is_none() {
            reasons.fill(Some("the names of this file's functions are past the limit of 8 MiB for all descriptions"));
        }
        let outcomes =
            found.iter().zip(reasons).chain(indirect.iter().zip(std::iter::repeat(Some(INDIRECT))));
        Some((
            FileReport::new(&binary, outcomes.map(|((_, name), reason)| (&**name, reason))),
            answer,
        ))
    })
}
