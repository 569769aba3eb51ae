//! The ways to name running processes.

use std::convert::Infallible;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use procfs::process::Process;
use wildmatch::WildMatch;

use super::maps;
use crate::Error;

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";
const UNIT_KINDS: [&str; 3] = [".service", ".scope", ".slice"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Process(u32),
    /// A glob of a process's name, or of its program's.
    Name(String),
    /// The real path of a program.
    Program(PathBuf),
    /// As `/proc/PID/cgroup` has it. The groups below it are included.
    Cgroup(PathBuf),
    /// Of systemd, which gives each unit a cgroup of its name.
    Unit(String),
}

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let path = Path::new(text);
        Ok(if let Ok(pid) = text.parse() {
            Self::Process(pid)
        } else if text.contains('/') && path.is_file() {
            Self::Program(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
        } else if text.contains('/') {
            Self::Cgroup(Path::new("/").join(path.strip_prefix(CGROUP_MOUNT).unwrap_or(path)))
        } else if UNIT_KINDS.iter().any(|kind| text.ends_with(kind)) {
            Self::Unit(text.to_owned())
        } else {
            Self::Name(text.to_owned())
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(pid) => write!(out, "process {pid}"),
            Self::Name(name) => write!(out, "process called `{name}`"),
            Self::Program(path) => write!(out, "process that runs {}", path.display()),
            Self::Cgroup(path) => write!(out, "process in the cgroup {}", path.display()),
            Self::Unit(name) => write!(out, "process in the unit {name}"),
        }
    }
}

impl Selector {
    /// Whether it is worth waiting for while it has no process, as a service that restarts is.
    pub(crate) fn outlasts_processes(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Unit(_))
    }

    /// Its processes, of which there must be some.
    pub fn require(&self) -> Result<Vec<u32>, Error> {
        if let &Self::Process(tid) = self
            && let Some(pid) = super::processes::process_of(tid).filter(|&pid| pid != tid)
        {
            return Err(Error::IsThread { tid, pid });
        }
        Some(self.processes())
            .filter(|pids| !pids.is_empty())
            .ok_or_else(|| Error::NoProcess(self.clone()))
    }

    /// Refuses a process that is named by its id, and of which ichno could learn nothing.
    pub(crate) fn check_access(&self) -> Result<(), Error> {
        let &Self::Process(pid) = self else { return Ok(()) };
        let is_hidden = std::fs::File::open(format!("/proc/{pid}/maps"))
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let owner = super::processes::living_process(pid).and_then(|process| process.status().ok());
        let is_strange =
            owner.is_some_and(|owner| owner.euid != rustix::process::geteuid().as_raw());
        if is_hidden && is_strange && ichno_bpf::missing_privilege().is_some() {
            Err(Error::Forbidden(pid))
        } else {
            Ok(())
        }
    }

    /// The processes that it names now, apart from ichno. A user's names stand only for their own.
    pub(crate) fn processes(&self) -> Vec<u32> {
        if let Self::Process(pid) = self {
            return Vec::from_iter(super::processes::living_thread(*pid).map(|_| *pid));
        }
        let user = rustix::process::geteuid();
        let is_own =
            |process: &Process| user.is_root() || process.uid().ok() == Some(user.as_raw());
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let found = all.filter(|process| {
            (self.outlasts_processes() || is_own(process)) && self.matches(process)
        });
        let pids = found.map(|process| process.pid as u32);
        pids.filter(|&pid| {
            !super::processes::is_ichno(pid) && super::processes::living_thread(pid).is_some()
        })
        .collect()
    }

    fn matches(&self, process: &Process) -> bool {
        let program = || maps::program_of(process);
        let is_in = |holds: &dyn Fn(&Path) -> bool| {
            process
                .cgroups()
                .is_ok_and(|groups| groups.0.iter().any(|group| holds(Path::new(&group.pathname))))
        };
        match self {
            Self::Process(pid) => process.pid as u32 == *pid,
            Self::Name(glob) => {
                let glob = WildMatch::new(glob);
                process.stat().is_ok_and(|stat| glob.matches(&stat.comm))
                    || program().is_some_and(|path| {
                        glob.matches(&path.file_name().unwrap_or_default().to_string_lossy())
                    })
            }
            Self::Program(path) => program().as_ref() == Some(path),
            Self::Cgroup(path) => is_in(&|group| group.starts_with(path)),
            Self::Unit(name) => is_in(&|group| group.iter().any(|part| part == &**name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_of_a_target_tells_its_kind() {
        let own = std::env::current_exe().unwrap();
        for (text, expected) in [
            ("412", Selector::Process(412)),
            ("redis-*", Selector::Name("redis-*".into())),
            ("nginx.service", Selector::Unit("nginx.service".into())),
            ("/sys/fs/cgroup/robot/arm.slice", Selector::Cgroup("/robot/arm.slice".into())),
            ("robot/arm", Selector::Cgroup("/robot/arm".into())),
            (own.to_str().unwrap(), Selector::Program(own.clone())),
        ] {
            assert_eq!(text.parse(), Ok(expected));
        }
    }
}
