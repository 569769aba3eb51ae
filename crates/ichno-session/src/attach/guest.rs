//! What `/proc` tells of a process that may be invited.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ichno_ring::rendezvous::Member;

use super::Board;
use crate::Error;
use crate::libraries::{self, Library};
use crate::remark::Detached;
use crate::target::maps::{self, Mapping};
use crate::target::processes;

pub(super) struct Guest {
    pub pid: u32,
    pub mappings: Vec<Mapping>,
}

fn namespace(pid: &dyn std::fmt::Display, kind: &str) -> Option<u64> {
    std::fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|status| status.ino())
}

/// The last number on a line of a `status` file.
fn number(status: &str, key: &str) -> Option<u32> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(key))?
        .split_whitespace()
        .next_back()?
        .parse()
        .ok()
}

fn status(pid: u32, tid: u32) -> Option<String> {
    Some(
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?)
            .into_owned(),
    )
}

/// Its effective user.
pub(super) fn user(pid: u32) -> Option<u32> {
    Some(processes::living_process(pid)?.status().ok()?.euid)
}

pub(super) fn member(pid: u32) -> Option<Member> {
    const STRICT: u32 = 1;
    let statuses: Vec<_> =
        processes::threads(pid).into_iter().filter_map(|tid| status(pid, tid)).collect();
    let filters = |status: &String| match number(status, "Seccomp:") {
        Some(STRICT) => Member::MOST_FILTERS,
        _ => number(status, "Seccomp_filters:").unwrap_or(0),
    };
    Some(Member {
        namespace: namespace(&pid, "pid").or_else(|| namespace(&"self", "pid")).unwrap_or(0) as u32,
        pid: number(statuses.first()?, "NStgid:").unwrap_or(pid),
        filters: statuses.iter().map(filters).max()?,
    })
}

impl Guest {
    pub fn new(pid: u32) -> Self {
        Self { pid, mappings: maps::of_process(pid) }
    }

    pub fn name(&self) -> String {
        processes::living_process(self.pid)
            .and_then(|process| process.stat().ok())
            .map(|stat| stat.comm)
            .unwrap_or_default()
    }

    /// It has one for each copy of the tracer. Only recorders can write to theirs.
    pub fn board(&self) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| Board::is_at(mapping) && !mapping.is_writable)
    }

    pub fn reads(&self, board: &Board) -> bool {
        self.board().is_some_and(|mapping| {
            mapping.inode == board.inode && mapping.path.file_name() == board.path.file_name()
        })
    }

    pub fn shares_network(&self) -> bool {
        namespace(&self.pid, "net") == namespace(&"self", "net")
    }

    pub fn shares_mounts(&self) -> bool {
        namespace(&self.pid, "mnt") == namespace(&"self", "mnt")
    }

    fn lttng_tracepoints(&self) -> BTreeSet<String> {
        let files =
            maps::loaded_files(&self.mappings).filter(|mapping| !libraries::is_own(&mapping.path));
        files
            .filter_map(|mapping| mapping.open().ok())
            .flat_map(|file| ichno_symbols::lttng::tracepoints(&file))
            .collect()
    }

    /// Why its tracepoints are out of reach, if it shows that it has some.
    pub fn obstacle(&self) -> Option<Detached> {
        let has = |start: &str| {
            let is_it = |path: &Path| {
                path.file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
            };
            self.mappings
                .iter()
                .any(|mapping| is_it(&mapping.path) && !libraries::is_unpacked(&mapping.path))
        };
        let has_stand_in = libraries::find(Library::LttngStandIn, &self.mappings).is_some();
        if self.mappings.is_empty() {
            let is_hidden = std::fs::File::open(format!("/proc/{}/maps", self.pid));
            is_hidden
                .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
                .then_some(Detached::Hidden)
        } else if has("liblttng-ust.so") && !has_stand_in {
            Some(Detached::RealLttng)
        } else {
            // Under `ichno env`, the stand-in is also in programs that have no tracepoint.
            let has_any =
                || has("libichno.so") || (has_stand_in && !self.lttng_tracepoints().is_empty());
            (self.board().is_none() && has_any()).then_some(Detached::NoRendezvous)
        }
    }
}

/// A running program that a session can record.
pub struct Program {
    pub pid: u32,
    pub name: String,
    /// Those that it has for LTTng.
    pub tracepoints: BTreeSet<String>,
}

/// This user's running programs that have LTTng's tracepoints.
pub fn programs() -> Result<Vec<Program>, Error> {
    let board = Board::own()?;
    let guests = processes::all().into_iter().map(Guest::new).filter(|guest| guest.reads(&board));
    let programs = guests.map(|guest| Program {
        pid: guest.pid,
        name: guest.name(),
        tracepoints: guest.lttng_tracepoints(),
    });
    Ok(programs.filter(|program| !program.tracepoints.is_empty()).collect())
}
