//! The kernel's probes, from the session's side.
//!
//! A uprobe covers one process or all. Where no process outside the target maps a file, the file is
//! probed, and the kernel's programs leave out strangers. Elsewhere each process is probed by itself
//! ([`attached`]), and a thread follows the kernel's events to find new ones ([`follower`]). No process
//! is ever stopped, so a new one runs unprobed for a moment, and that is reported as a loss window.

mod attached;
mod follower;
mod keeper;
mod lease;
mod limits;
mod patched;
mod probes;
mod source;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ichno_bpf::Hits;
pub(super) use probes::KernelProbes;
pub(crate) use source::KernelSource;

/// A time in which a process ran without some of its probes. Its pid is 0 if that is not known.
#[derive(Clone, Copy, Debug)]
struct Window {
    pid: u32,
    begin: u64,
    end: u64,
}

impl Window {
    fn since(pid: u32, begin: u64) -> Self {
        Self { pid, begin, end: ichno_ring::sys::monotonic_ns().max(begin) }
    }
}

/// What other threads leave for the source.
#[derive(Default)]
struct News {
    hits: Option<Hits>,
    unprobed: Vec<Window>,
    /// The times at which a file's probes were attached anew, without some of them.
    reattached: Vec<Window>,
    /// The time, the pid and the tid of each thread that has ended.
    exits: Vec<(u64, u32, u32)>,
}

#[derive(Clone, Default)]
struct SharedNews(Arc<Mutex<News>>);

impl SharedNews {
    fn lock(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The window ends now.
    fn add_window(&self, pid: u32, begin: u64) {
        self.lock().unprobed.push(Window::since(pid, begin));
    }
}
