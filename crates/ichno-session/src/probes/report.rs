//! Says which of the sites that were asked for are probed.

use ichno_capture::{Role, Site};
use ichno_symbols::code::Obstacle;

use crate::catalog::NumberedFile;
use crate::remark::by_obstacle;
use crate::{FilePlan, FileReport, Remark};

/// Sites by their index in a file, each with the reason that it is not probed.
pub(super) type Skipped = [(usize, Obstacle)];

/// Leaves out the sites that only ichno wants.
pub(super) fn asked_for<'a>(
    plan: &'a FilePlan,
    skipped: &'a Skipped,
) -> impl Iterator<Item = (&'a Site, Obstacle)> {
    let sites = skipped.iter().map(|&(index, obstacle)| (&plan.sites[index], obstacle));
    sites.filter(|(site, _)| site.role != Role::Unwind)
}

/// The names of what is skipped in these files.
pub(super) fn skipped<'a>(
    files: impl Iterator<Item = (&'a FilePlan, &'a Skipped)>,
) -> Vec<(Obstacle, Vec<String>)> {
    let sites = files.flat_map(|(plan, skipped)| asked_for(plan, skipped));
    by_obstacle(sites.map(|(site, obstacle)| (site.name(), obstacle)))
}

/// `indirect` names the functions that have matched and got no site.
pub(super) fn of_file(
    plan: &FilePlan,
    skipped: &Skipped,
    indirect: &[String],
    is_by_kernel: bool,
) -> FileReport {
    let count = |is_it: fn(Role) -> bool| {
        let asked = plan.sites.iter().filter(|site| is_it(site.role)).count();
        (asked, asked - asked_for(plan, skipped).filter(|(site, _)| is_it(site.role)).count())
    };
    let (functions, probed) = count(|role| role == Role::Entry);
    let names = asked_for(plan, skipped).map(|(site, obstacle)| (site.name(), obstacle));
    FileReport {
        path: plan.binary.path.clone(),
        is_by_kernel,
        functions: (functions + indirect.len(), probed),
        marks: count(|role| matches!(role, Role::Mark(_))),
        skipped: by_obstacle(
            names.chain(indirect.iter().map(|name| (&**name, Obstacle::Indirect))),
        ),
    }
}

/// `sites` are by their index in the file.
pub(super) fn looping(file: &NumberedFile, sites: &[usize]) -> Option<Remark> {
    let names: Vec<_> = sites.iter().map(|&site| file.plan.sites[site].name().to_owned()).collect();
    (!names.is_empty()).then_some(Remark::Looping(names))
}
