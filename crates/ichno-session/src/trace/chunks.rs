//! The folders of a named session, which are LTTng's: the current traces, archived chunks, and snapshots.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

pub(super) const PROGRAMS: &str = "ust";
pub(super) const KERNEL: &str = "kernel";
const ARCHIVES: &str = "archives";
/// The levels below `ust` in `ust/uid/UID/64-bit`, and one for an index.
const DEEPEST: usize = 4;

/// Moves the current traces, if there are any, to a new folder among the archives. Returns that.
pub(super) fn archive(folder: &Path, since: jiff::Timestamp) -> Result<Option<PathBuf>, Error> {
    let current: Vec<_> =
        [PROGRAMS, KERNEL].into_iter().filter(|name| folder.join(name).is_dir()).collect();
    if current.is_empty() {
        return Ok(None);
    }
    let [begin, end] = [since, jiff::Timestamp::now()].map(|time| local(time, "%Y%m%dT%H%M%S%z"));
    let chunk = numbered(&folder.join(ARCHIVES), "", |number| format!("{begin}-{end}-{number}"))?;
    for name in current {
        fs::rename(folder.join(name), chunk.join(name)).map_err(Error::writing(&chunk))?;
    }
    Ok(Some(chunk))
}

/// Sets aside what an earlier session has left, whether it ended or was killed.
pub(super) fn archive_earlier(folder: &Path) -> Result<(), Error> {
    let paths = [PROGRAMS, KERNEL].map(|name| folder.join(name));
    if let Some(folder) =
        paths.into_iter().find(|path| path.exists() && !has_only_traces(path, DEEPEST))
    {
        return Err(Error::HoldsOtherFiles { folder });
    }
    let made = [PROGRAMS, KERNEL]
        .into_iter()
        .find_map(|name| folder.join(name).metadata().ok()?.modified().ok());
    archive(folder, made.and_then(|time| time.try_into().ok()).unwrap_or_default()).map(drop)
}

fn has_only_traces(folder: &Path, depth: usize) -> bool {
    let is_sound = |entry: std::io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| depth > 0 && has_only_traces(&entry.path(), depth - 1))
    };
    folder.join("metadata").is_file()
        || fs::read_dir(folder).is_ok_and(|mut entries| entries.all(is_sound))
}

pub(super) fn new_snapshot(folder: &Path, name: &str) -> Result<PathBuf, Error> {
    let time = local(jiff::Timestamp::now(), "%Y%m%d-%H%M%S");
    numbered(folder, &format!("{name}-"), |number| format!("{name}-{time}-{number}"))
}

fn local(time: jiff::Timestamp, format: &str) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// Makes a folder whose name ends in the next number among those that begin with `stem`.
fn numbered(parent: &Path, stem: &str, name: impl Fn(u64) -> String) -> Result<PathBuf, Error> {
    fs::create_dir_all(parent).map_err(Error::writing(parent))?;
    let entries = fs::read_dir(parent).map_err(Error::writing(parent))?.flatten();
    let numbers = entries.filter_map(|entry| {
        entry.file_name().to_str()?.strip_prefix(stem)?.rsplit('-').next()?.parse().ok()
    });
    let path = parent.join(name(numbers.max().map_or(0, |last: u64| last.saturating_add(1))));
    fs::create_dir(&path).map_err(Error::writing(&path))?;
    Ok(path)
}
