//! Tells a file that is still being written from one that was cut off.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A writer that opens the file anew for each write is given this long for its next.
const PAUSE: Duration = Duration::from_millis(50);
/// Nobody is looked for behind a file that has not changed for this long.
pub(crate) const ABANDONED: Duration = Duration::from_secs(3600);

/// `size` is what the file had when it was found.
pub(crate) fn is_growing(path: &Path, size: u64) -> bool {
    let has_changed = || fs::metadata(path).is_ok_and(|status| status.len() != size);
    let age = fs::metadata(path)
        .and_then(|status| status.modified())
        .map_or(ABANDONED, |time| time.elapsed().unwrap_or_default());
    if has_changed() || (age < ABANDONED && has_writer(path)) {
        return true;
    }
    std::thread::sleep(PAUSE.saturating_sub(age));
    has_changed()
}

/// As far as this user can see. One search serves the many files of a trace.
fn has_writer(path: &Path) -> bool {
    static SEARCH: Mutex<Option<(Instant, HashSet<PathBuf>)>> = Mutex::new(None);
    let mut search = SEARCH.lock().unwrap_or_else(PoisonError::into_inner);
    search.take_if(|(time, _)| time.elapsed() > PAUSE);
    let (_, written) = search.get_or_insert_with(|| {
        let written = written_files();
        (Instant::now(), written)
    });
    path.canonicalize().is_ok_and(|path| written.contains(&path))
}

fn written_files() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors =
        entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    // A descriptor's link has the permissions with which it was opened.
    let for_writing = descriptors.filter(|link| {
        link.metadata().is_ok_and(|status| status.permissions().mode() & 0o200 != 0)
    });
    for_writing.filter_map(|link| link.path().read_link().ok()).collect()
}
