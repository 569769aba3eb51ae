//! Why a session could not start, or had to stop.

use std::io;
use std::path::{Path, PathBuf};

use crate::Selector;
use crate::libraries::UnpackError;
use crate::remark::Unpatchable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {source}")]
    Launch { program: String, source: io::Error },
    #[error("there is no {0}")]
    NoProcess(Selector),
    #[error(
        "{tid} is a thread of process {pid}\n  write -x {pid}, and test tid() in a script or in --where"
    )]
    IsThread { tid: u32, pid: u32 },
    #[error("process {0} is another user's\n  only root can attach to it")]
    Forbidden(u32),
    #[error("cannot reach running programs through {}: {source}\n  ICHNO_HOME chooses another folder", path.display())]
    Rendezvous { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error("there is no user `{name}`")]
    UnknownUser { name: String },
    #[error("only root can run a command as another user")]
    UserNeedsRoot,
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{} already holds a trace\n  choose a new folder, or remove it", folder.display())]
    HoldsTrace { folder: PathBuf },
    #[error("{} already holds other files\n  choose a new folder, or remove it", folder.display())]
    HoldsOtherFiles { folder: PathBuf },
    #[error("a trace's size must be at least {} KiB", smallest >> 10)]
    TraceTooSmall { smallest: u64 },
    #[error("a buffer's size must be from 4 KiB to 1 GiB")]
    BufferSize,
    #[error("the globs are past the limit of {} KiB", limit >> 10)]
    GlobsTooLong { limit: usize },
    #[error("too little shared memory for the buffers: {0}\n  try a smaller --buffer-size")]
    TooLittleMemory(Shortage),
    #[error("recording needs /proc: {0}")]
    NoProc(io::Error),
    #[error("cannot make a socket for the programs that are recorded: {0}")]
    Socket(io::Error),
    #[error("cannot patch: {0}")]
    CannotPatch(Unpatchable),
    #[error("{kernel}\n  patching needs no privilege, but {patches}")]
    NoBackend { kernel: ichno_bpf::Error, patches: Unpatchable },
    #[error("nothing can be probed, because {0}")]
    NothingProbed(Unpatchable),
    #[error("{0}{hint}", hint = without_privilege(.0))]
    KernelEvents(ichno_bpf::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Kernel(#[from] ichno_bpf::Error),
}

fn without_privilege(error: &ichno_bpf::Error) -> &'static str {
    match error {
        ichno_bpf::Error::Privilege { .. } => {
            "\n  --syscalls, --kernel, --stacks and --all need them, and --sched and --sample do not; \
             `sudo ichno record --user $USER` runs the command as you"
        }
        _ => "",
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Shortage {
    #[error("the machine has {} MiB", bytes >> 20)]
    Installed { bytes: u64 },
    #[error("the limit on file size (ulimit -f) is {bytes} bytes")]
    FileSize { bytes: u64 },
    #[error(transparent)]
    Refused(io::Error),
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write { path: path.to_owned(), source }
    }
}
