//! The sites in programs that a script's handlers have.

use std::cell::RefCell;

use foldhash::HashMap;
use ichno_capture::{CapturePlan, ProbeIdentity, Role, Site};
use ichno_session::FilePlan;

use crate::Files;
use crate::files::{Named, OpenFile};
use crate::point::Kind;
use crate::sites::ProbeSite;

/// A site's index here is the engine's place for it. That goes for the entry in a return's role too.
#[derive(Default)]
pub(super) struct Sites {
    pub all: RefCell<Vec<Site>>,
    /// The index of each one's file.
    files: Vec<usize>,
    indexes: HashMap<SiteKey, usize>,
}

/// The file, address and role. Statements are also told apart by their names, for a saved trace's sake.
type SiteKey = (usize, u64, Role, Option<ProbeIdentity>);

impl Sites {
    pub fn add(&mut self, file: &Named, site: &ProbeSite, role: Role) -> usize {
        let identity =
            site.identity(file, if role == Role::Entry { Kind::Call } else { site.kind });
        let statement = (role == Role::Statement).then(|| identity.clone());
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
