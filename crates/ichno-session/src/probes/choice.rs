//! Chooses between patches and the kernel's probes, for sites that are known beforehand.

use std::sync::Arc;

use ichno_bpf::missing_privilege;
use ichno_capture::Role;
use ichno_patch::Patches;
use ichno_symbols::code::Obstacle;

use super::plans::patch;
use super::report;
use crate::catalog::NumberedFile;
use crate::remark::{Unpatchable, Unreached};
use crate::target::reach;
use crate::{Backend, Error, Observer, Remark, Target};

/// Each file's patches, or `None` for the kernel's probes.
pub(super) fn choose(
    files: &[Arc<NumberedFile>],
    backend: Backend,
    target: &Target,
    observer: &mut dyn Observer,
) -> Result<Option<Vec<Patches>>, Error> {
    if let Backend::Kernel { .. } = backend {
        return Ok(None);
    }
    let missing = missing_privilege();
    // Part of a script is better than none, where the kernel's probes are no choice.
    let allows_part = backend == Backend::Patch || missing.is_some();
    match (prepare(files, target, allows_part, observer), missing) {
        (Ok(patches), _) => {
            if backend == Backend::Automatic {
                observer.remark(&Remark::Patching);
            }
            Ok(Some(patches))
        }
        (Err(reason), _) if backend == Backend::Patch => Err(Error::CannotPatch(reason)),
        (Err(patches), Some(kernel)) => Err(Error::NoBackend { kernel, patches }),
        (Err(reason), None) => {
            observer.remark(&Remark::UsingKernel(reason));
            Ok(None)
        }
    }
}

fn prepare(
    files: &[Arc<NumberedFile>],
    target: &Target,
    allows_part: bool,
    observer: &mut dyn Observer,
) -> Result<Vec<Patches>, Unpatchable> {
    let Target::Command(words) = target else { return Err(Unpatchable::NotStarted) };
    let mut sites = files
        .iter()
        .flat_map(|file| file.plan.sites.iter().map(move |site| (&file.plan.binary, site)));
    if sites.clone().any(|(_, site)| site.capture.routine.is_some()) {
        return Err(Unpatchable::Routine);
    } else if sites.any(|(binary, site)| binary.linked_slot(site.address).is_some()) {
        return Err(Unpatchable::LinkageTable);
    }
    let command = reach::open_command(words);
    let programs =
        command.iter().map(|(_, file)| file).chain(files.iter().map(|file| &*file.plan.file));
    for program in programs {
        match reach::loader_refusal(program, std::process::id()) {
            // A library has no loader either, and a static program can start others.
            None | Some(Unreached::Obstacle(Obstacle::Static)) => {}
            Some(reason) => return Err(Unpatchable::Unreached(reason)),
        }
    }
    let patches: Vec<_> = files.iter().map(|file| patch(file, false, false)).collect();
    let outcomes =
        || files.iter().zip(&patches).map(|(file, patches)| (&file.plan, &patches.skipped[..]));
    let skipped = report::skipped(outcomes());
    let asked = files.iter().flat_map(|file| &file.plan.sites);
    let asked = asked.filter(|site| !matches!(site.role, Role::Return(_) | Role::Unwind)).count();
    let skipped_count: usize =
        outcomes().map(|(plan, skipped)| report::asked_for(plan, skipped).count()).sum();
    if skipped_count == asked || (skipped_count > 0 && !allows_part) {
        return Err(Unpatchable::Sites(skipped));
    }
    for (obstacle, names) in skipped {
        observer.remark(&Remark::Skipped { obstacle, names });
    }
    Ok(patches)
}
