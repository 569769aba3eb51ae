//! One file's uprobes, and the processes that they are attached to.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use ichno_bpf::{Attachment, Kernel, Scope, Uprobes};
use ichno_ring::sys::monotonic_ns;

use super::{SharedNews, lease};
use crate::Remark;
use crate::catalog::NumberedFile;
use crate::remark::Remarks;
use crate::target::{maps, processes};
use crate::versions::{self, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nobody can write the file before the probes are off.
    Leased,
    /// A write shows only afterwards.
    Unguarded,
    /// The probes have been off since this time, because somebody has the file open for writing.
    Yielded(u64),
    /// The probes are off for good.
    Rewritten,
}

pub(super) struct Attached {
    pub plan: Arc<NumberedFile>,
    kernel: Arc<Kernel>,
    uprobes: Uprobes,
    file: Arc<File>,
    pub status: Status,
    state: State,
    is_per_process: bool,
    /// It was not, if it had been replaced before the session, or lies in a container.
    was_at_path: bool,
    /// By pid, or under 0 for the whole file.
    attachments: HashMap<u32, Attachment>,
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
        remarks: Remarks,
    ) -> Result<Self, ichno_bpf::Error> {
        let is_per_process = members
            .is_some_and(|members| maps::is_mapped_outside(&file, &plan.plan.binary.path, members));
        let state = if lease::take(&file) { State::Leased } else { State::Unguarded };
        let attachments = HashMap::new();
        let mut attached = Self {
            plan,
            kernel,
            uprobes,
            file,
            status,
            state,
            is_per_process,
            was_at_path: false,
            attachments,
            remarks,
        };
        attached.was_at_path = attached.is_at_path();
        attached.attach_all(members.unwrap_or(&BTreeSet::new()))?;
        Ok(attached)
    }

    fn attach_all(&mut self, members: &BTreeSet<u32>) -> Result<(), ichno_bpf::Error> {
        if !self.is_per_process {
            self.attachments.insert(0, self.kernel.attach(&self.uprobes, Scope::File)?);
            return Ok(());
        }
        members.iter().try_for_each(|&pid| self.attach(pid))
    }

    fn attach(&mut self, pid: u32) -> Result<(), ichno_bpf::Error> {
        while let Some(tid) = processes::living_thread(pid) {
            match self.kernel.attach(&self.uprobes, Scope::Process { pid, tid }) {
                Ok(attachment) => self.attachments.insert(pid, attachment),
                Err(error) if processes::living_thread(pid) == Some(tid) => return Err(error),
                // The thread has ended meanwhile.
                Err(_) => continue,
            };
            break;
        }
        Ok(())
    }

    /// Whether processes must be attached to one by one.
    pub fn follows_processes(&self) -> bool {
        self.is_per_process && matches!(self.state, State::Leased | State::Unguarded)
    }

    /// Whether hits stop as soon as some thread ends.
    pub fn has_anchors(&self) -> bool {
        self.attachments.values().any(|attachment| attachment.anchor.is_some())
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

    pub fn remove_process(&mut self, pid: u32) -> Option<Attachment> {
        self.attachments.remove(&pid)
    }

    /// The thread with which the process's probes end, if any.
    pub fn anchor(&self, pid: u32) -> Option<u32> {
        self.attachments.get(&pid)?.anchor
    }

    /// Whether the process, which lives on, has lost its probes with the thread `tid`.
    pub fn is_undone_by_exit(&self, pid: u32, tid: u32) -> bool {
        match self.attachments.get(&pid).map(|attachment| attachment.anchor) {
            None => false,
            Some(Some(anchor)) => anchor == tid,
            // A link keeps the probes that it has set, but sets no new ones.
            Some(None) => tid == pid && !self.concerns(pid),
        }
    }

    /// Takes the probes off before the file is rewritten, and puts them back if it has not changed.
    pub fn guard(&mut self, members: &BTreeSet<u32>, news: &SharedNews) {
        match self.state {
            State::Leased if lease::is_wanted(&self.file) => {
                self.state = State::Yielded(monotonic_ns());
                self.attachments.clear();
                lease::release(&self.file);
            }
            State::Yielded(since) if lease::take(&self.file) => {
                self.state = State::Leased;
                if !self.check_content() {
                    return;
                } else if let Err(error) = self.attach_all(members) {
                    self.remarks.add(Remark::ProcessUnprobed { pid: 0, reason: error.to_string() });
                }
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
        self.state != State::Rewritten
    }

    /// Whether the file's path has come to lead to something that has no probes.
    pub fn is_outdated(&self) -> bool {
        matches!(self.state, State::Rewritten | State::Yielded(_))
            || (self.was_at_path && !self.is_at_path())
    }

    fn is_at_path(&self) -> bool {
        let status = self.plan.plan.binary.path.metadata();
        status.ok().is_none_or(|status| (status.dev(), status.ino()) == self.status.inode)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.attachments.clear();
        lease::release(&self.file);
    }
}
