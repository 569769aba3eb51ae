//! One file's uprobes, and the processes that they are attached to.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use ichno_bpf::{Attachment, Kernel, Scope, Uprobes};
use ichno_ring::sys::monotonic_ns;
use ichno_symbols::code::Obstacle;

use super::keeper::Watch;
use super::patched::PatchedCode;
use super::{SharedNews, lease};
use crate::Remark;
use crate::catalog::NumberedFile;
use crate::remark::Remarks;
use crate::target::{maps, processes};
use crate::versions::{self, Status};

enum State {
    /// Nobody can write the file before the probes are off.
    Leased(Watch),
    /// A write shows only afterwards.
    Unguarded,
    /// The probes have been off since this time, because somebody has the file open for writing.
    Yielded(u64),
    /// The probes are off for good.
    Rewritten,
}

impl State {
    /// `None` if the file cannot have a lease now.
    fn leased(file: &File) -> Option<Self> {
        lease::take(file).then(|| Self::Leased(Watch::new(file.as_fd(), file.as_fd())))
    }
}

/// An attachment that the keeper can end. The watches come first, since they must be dropped first.
pub(super) struct Watched {
    _watches: Vec<Watch>,
    attachment: Attachment,
}

pub(super) struct Attached {
    pub plan: Arc<NumberedFile>,
    kernel: Arc<Kernel>,
    uprobes: Uprobes,
    file: Arc<File>,
    pub status: Status,
    state: State,
    is_per_process: bool,
    is_paused: bool,
    /// Whether the path led to this file at first. It did not if the file had been replaced, or lies
    /// in a container.
    was_at_path: bool,
    /// By pid, or under 0 for the whole file.
    attachments: HashMap<u32, Watched>,
    remarks: Remarks,
}

impl Attached {
    /// `members` is `None` where the target is every process.
    pub fn new(
        plan: Arc<NumberedFile>,
        kernel: Arc<Kernel>,
        uprobes: Uprobes,
        (file, status): (Arc<File>, Status),
        members: Option<&BTreeSet<u32>>,
        is_paused: bool,
        remarks: Remarks,
    ) -> Result<Self, ichno_bpf::Error> {
        let is_per_process = members
            .is_some_and(|members| maps::is_mapped_outside(&file, &plan.plan.binary.path, members));
        let state = State::leased(&file).unwrap_or(State::Unguarded);
        let attachments = HashMap::new();
        let mut attached = Self {
            plan,
            kernel,
            uprobes,
            file,
            status,
            state,
            is_per_process,
            is_paused,
            was_at_path: false,
            attachments,
            remarks,
        };
        attached.was_at_path = attached.is_at_path();
        attached.attach_all(members.unwrap_or(&BTreeSet::new()))?;
        Ok(attached)
    }

    fn attach_all(&mut self, members: &BTreeSet<u32>) -> Result<(), ichno_bpf::Error> {
        if self.is_paused {
            return Ok(());
        } else if !self.is_per_process {
            self.attachments.insert(0, self.attach_watched(Scope::File)?);
            return Ok(());
        }
        for &pid in members {
            self.attach(pid)?;
        }
        Ok(())
    }

    fn attach_watched(&self, scope: Scope) -> Result<Watched, ichno_bpf::Error> {
        let attachment = self.kernel.attach(&self.uprobes, scope)?;
        let watch = |descriptor| Watch::new(descriptor, self.file.as_fd());
        Ok(Watched { _watches: attachment.descriptors().map(watch).collect(), attachment })
    }

    fn attach(&mut self, pid: u32) -> Result<(), ichno_bpf::Error> {
        let patched = PatchedCode::new(&self.plan.plan.binary, self.status.inode.1, [pid]);
        if self.uprobes.offsets().any(|offset| patched.covers(offset)) {
            self.remarks
                .add(Remark::ProcessUnprobed { pid, reason: Obstacle::Patched.to_string() });
            return Ok(());
        }
        while let Some(tid) = processes::living_thread(pid) {
            match self.attach_watched(Scope::Process { pid, tid }) {
                Ok(attachment) => self.attachments.insert(pid, attachment),
                Err(error) if processes::living_thread(pid) == Some(tid) => return Err(error),
                // The thread has ended meanwhile.
                Err(_) => continue,
            };
            break;
        }
        Ok(())
    }

    pub fn pause(&mut self, is_paused: bool, members: &BTreeSet<u32>) {
        self.is_paused = is_paused;
        self.attachments.clear();
        if self.may_have_probes()
            && self.uprobes.offsets().next().is_some()
            && let Err(error) = self.attach_all(members)
        {
            self.remarks.add(Remark::ProcessUnprobed { pid: 0, reason: error.to_string() });
        }
    }

    /// Takes off the probes of these marks and calls. The file's others are off for a moment too.
    pub fn switch_off(&mut self, sites: &[u32], members: &BTreeSet<u32>, news: &SharedNews) {
        for &site in sites {
            self.uprobes.remove(site);
        }
        let since = monotonic_ns();
        let was_attached = !self.attachments.is_empty();
        self.attachments.clear();
        if was_attached && self.uprobes.offsets().next().is_some() {
            if let Err(error) = self.attach_all(members) {
                self.remarks.add(Remark::ProcessUnprobed { pid: 0, reason: error.to_string() });
            }
            news.lock().reattached.push(super::Window::since(0, since));
        }
    }

    /// Whether processes must be attached to one by one.
    pub fn follows_processes(&self) -> bool {
        self.is_per_process && !self.is_paused && self.may_have_probes()
    }

    fn may_have_probes(&self) -> bool {
        matches!(self.state, State::Leased(_) | State::Unguarded)
    }

    /// Whether hits stop as soon as some thread ends.
    pub fn has_anchors(&self) -> bool {
        self.attachments.values().any(|watched| watched.attachment.anchor.is_some())
    }

    /// Whether the process may have hit a site that the user has asked for. One that has ended may have.
    pub fn concerns(&self, pid: u32) -> bool {
        let mappings = maps::of_process(pid);
        let is_it = |mapping: &maps::Mapping| {
            mapping.inode == self.status.inode.1 || mapping.path == self.plan.plan.binary.path
        };
        self.plan.plan.is_asked_for() && (mappings.is_empty() || mappings.iter().any(is_it))
    }

    /// Attaches to the process, in place of any earlier attachment.
    pub fn add_process(&mut self, pid: u32) {
        // With both in place, some kernels would report each return twice.
        self.attachments.remove(&pid);
        if let Err(error) = self.attach(pid) {
            self.remarks.add(Remark::ProcessUnprobed { pid, reason: error.to_string() });
        }
    }

    pub fn remove_process(&mut self, pid: u32) -> Option<Watched> {
        self.attachments.remove(&pid)
    }

    /// The thread with which the process's probes end, if any.
    pub fn anchor(&self, pid: u32) -> Option<u32> {
        self.attachments.get(&pid)?.attachment.anchor
    }

    /// Whether the process, which lives on, has lost its probes with the thread `tid`.
    pub fn is_undone_by_exit(&self, pid: u32, tid: u32) -> bool {
        match self.attachments.get(&pid).map(|watched| watched.attachment.anchor) {
            None => false,
            Some(Some(anchor)) => anchor == tid,
            // A link keeps the probes that it has set, but sets no new ones.
            Some(None) => tid == pid && !self.concerns(pid),
        }
    }

    /// Takes the probes off before the file is rewritten, and puts them back if it has not changed.
    pub fn guard(&mut self, members: &BTreeSet<u32>, news: &SharedNews) {
        match &self.state {
            State::Leased(watch) if lease::is_wanted(&self.file) => {
                self.state = State::Yielded(watch.wanted_at().unwrap_or_else(monotonic_ns));
                self.attachments.clear();
                lease::release(&self.file);
            }
            &State::Yielded(since) => {
                let Some(leased) = State::leased(&self.file) else { return };
                self.state = leased;
                if !self.check_content() {
                    return;
                } else if let Err(error) = self.attach_all(members) {
                    self.remarks.add(Remark::ProcessUnprobed { pid: 0, reason: error.to_string() });
                }
                self.remarks.add(Remark::FileYielded(self.plan.plan.binary.path.clone()));
                news.add_window(0, since);
            }
            State::Unguarded if Status::of(&self.file).ok() != Some(self.status) => {
                self.check_content();
            }
            _ => {}
        }
    }

    /// Returns whether the file still holds what was planned for.
    fn check_content(&mut self) -> bool {
        self.status = Status::of(&self.file).unwrap_or(self.status);
        if !versions::has_content(&self.file, self.plan.plan.binary.content()) {
            self.state = State::Rewritten;
            self.attachments.clear();
            lease::release(&self.file);
        }
        !matches!(self.state, State::Rewritten)
    }

    /// Whether the file's path has come to lead to something that has no probes.
    pub fn is_outdated(&self) -> bool {
        match &self.state {
            State::Rewritten | State::Yielded(_) => true,
            // The keeper has made way for a writer, and the session has ended before it could look.
            State::Leased(watch) if watch.wanted_at().is_some() => true,
            _ => self.was_at_path && !self.is_at_path(),
        }
    }

    fn is_at_path(&self) -> bool {
        let status = self.plan.plan.binary.path.metadata();
        status.ok().is_none_or(|status| (status.dev(), status.ino()) == self.status.inode)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // The keeper must let go of the file before that is closed.
        self.state = State::Rewritten;
        self.attachments.clear();
        lease::release(&self.file);
    }
}
