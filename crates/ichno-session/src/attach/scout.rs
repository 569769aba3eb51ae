//! The thread that keeps a running target's roster up to date, and has its new processes invited and probed.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Invitation;
use crate::probes::Prober;
use crate::remark::Remarks;
use crate::target::{Roster, maps};
use crate::{Error, Remark, Selector};

const PERIOD: Duration = Duration::from_millis(250);

pub(crate) struct Scout {
    /// Without any, the target is whoever joins.
    pub selectors: Vec<Selector>,
    pub roster: Roster,
    /// With the inode of the memory that it offers.
    pub invitation: Option<(Arc<Invitation>, u64)>,
    pub probes: Arc<Prober>,
    pub remarks: Remarks,
}

impl Scout {
    /// The first roster, and the first process that was named.
    pub fn find(selectors: &[Selector]) -> Result<(Roster, u32), Error> {
        let roster = Roster::default();
        let mut first = None;
        for selector in selectors {
            let pids = selector.require()?;
            first = first.or(pids.first().copied());
            for pid in pids {
                roster.add(pid);
            }
        }
        roster.add_descendants();
        Ok((roster, first.unwrap_or(0)))
    }

    /// `joiners` are the pids that new threads give. The thread ends when their senders have.
    pub fn start(self, joiners: Receiver<u32>) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name("ichno-scout".into());
        thread.spawn(move || self.run(&joiners)).map(drop).map_err(Error::Thread)
    }

    fn run(&self, joiners: &Receiver<u32>) {
        let has_work = !self.selectors.is_empty() || self.probes.follows_files();
        // The first look finds what was started while the session was being set up.
        let mut next_look = Instant::now();
        loop {
            let wait = if has_work {
                next_look.saturating_duration_since(Instant::now())
            } else {
                Duration::MAX
            };
            let is_new = match joiners.recv_timeout(wait) {
                Ok(pid) => self.admit(pid),
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if Instant::now() >= next_look {
                self.look();
                next_look = Instant::now() + PERIOD;
            } else if is_new {
                self.probes.join(&self.roster.pids());
            }
        }
    }

    /// A process in another pid namespace gives a number that is some other's here.
    fn admit(&self, pid: u32) -> bool {
        let has_memory = |(_, inode): &(_, u64)| {
            maps::of_process(pid).iter().any(|mapping| mapping.inode == *inode)
        };
        let is_new = !self.roster.has(pid) && self.invitation.as_ref().is_some_and(has_memory);
        if is_new {
            self.roster.add(pid);
        }
        is_new
    }

    fn look(&self) {
        self.roster.forget_ended();
        for selector in
            self.selectors.iter().filter(|selector| !matches!(selector, Selector::Process(_)))
        {
            for pid in selector.processes() {
                self.roster.add(pid);
            }
        }
        if !self.selectors.is_empty() {
            self.roster.add_descendants();
        }
        if let Some(Err(error)) =
            self.invitation.as_ref().map(|(invitation, _)| invitation.update())
        {
            self.remarks.add(Remark::NotInvited(error.to_string()));
        }
        self.probes.join(&self.roster.pids());
    }
}
