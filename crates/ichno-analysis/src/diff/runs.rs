//! Finds the separate runs in a folder.

use std::path::{Path, PathBuf};

use ichno_stream::Reader;

/// The folders into which LTTng and ichno divide one recording.
const PARTS: [&str; 7] = ["metadata", "ust", "kernel", "archives", "uid", "pid", "64-bit"];

struct Run {
    paths: Vec<PathBuf>,
    hosts: Vec<String>,
    /// Those of its first trace.
    times: (i64, i64),
}

/// The paths that make up each run under `path`. The traces of several hosts at one time are one run.
pub fn runs_in(path: &Path) -> Vec<Vec<PathBuf>> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let mut children = Vec::from_iter(entries.map(|entry| entry.path()));
    children.sort();
    if children.iter().any(|child| PARTS.iter().any(|part| child.ends_with(part))) {
        return vec![vec![path.to_owned()]];
    }
    let mut runs: Vec<Run> = Vec::new();
    for child in children {
        let reader = match Reader::open([&child]) {
            Ok(reader) => reader,
            Err(ichno_stream::Error::NoTrace(_)) => continue,
            Err(_) if child.is_file() => continue,
            // The caller opens it again, and reports why it cannot be read.
            Err(_) => return vec![vec![child]],
        };
        let catalog = reader.catalog();
        let host = catalog
            .traces
            .iter()
            .find_map(|trace| trace.host_name())
            .unwrap_or_default()
            .to_owned();
        let extents = catalog.streams.iter().filter_map(|stream| reader.extent(stream));
        let (begin, end) = extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        let is_together = |Run { hosts, times, .. }: &&mut Run| {
            !hosts.contains(&host) && begin <= times.1 && times.0 <= end
        };
        if let Some(Run { paths, hosts, .. }) = runs.iter_mut().find(is_together) {
            paths.push(child);
            hosts.push(host);
        } else {
            runs.push(Run { paths: vec![child], hosts: vec![host], times: (begin, end) });
        }
    }
    if runs.len() < 2 {
        return vec![vec![path.to_owned()]];
    }
    runs.into_iter().map(|run| run.paths).collect()
}
