//! Knows when the target has ended, and what a signal to ichno means for it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::WaitOptions;

use super::processes::{self, KnownProcesses};
use super::signals::{self, Signals};
use super::{Launched, reach};
use crate::remark::Remarks;
use crate::{Error, Summary};

pub(crate) struct Followed {
    launched: Option<Launched>,
    /// `None` for every process.
    pid: Option<u32>,
    /// The descendants of a process that ichno did not start.
    known: KnownProcesses,
    forwards_signals: bool,
    status: Option<ExitStatus>,
}

#[derive(Default)]
pub(crate) struct News {
    pub wants_snapshot: bool,
    /// Every process has ended, or the user will not wait for the rest.
    pub is_over: bool,
}

impl Followed {
    pub fn new(
        launched: Option<Launched>,
        pid: Option<u32>,
        known: KnownProcesses,
        forwards_signals: bool,
    ) -> Self {
        Self { launched, pid, known, forwards_signals, status: None }
    }

    pub fn pid(&self) -> u32 {
        self.pid.unwrap_or(0)
    }

    /// The command's, once it has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub fn release(&mut self) -> Result<(), Error> {
        self.launched.as_mut().map_or(Ok(()), Launched::release)
    }

    pub fn poll(&mut self) -> News {
        let (received, sent) = Signals::take();
        let mut news = News { wants_snapshot: received.has(libc::SIGUSR1), is_over: false };
        if self.forwards_signals && self.status.is_none() {
            for signal in sent.ending() {
                signals::send(self.pid(), signal);
            }
            // The kernel sends this for ichno's own limit, and kills it soon after.
            news.is_over = received.has(libc::SIGXCPU) && !sent.has(libc::SIGXCPU);
        } else {
            // These two are often meant for a server, and sent to its whole process group.
            let is_user_signal = received.has(libc::SIGUSR1) || received.has(libc::SIGUSR2);
            news.is_over =
                received.ending().next().is_some() || (is_user_signal && self.launched.is_none());
        }
        news.is_over |= match self.pid {
            Some(_) if self.launched.is_some() => !self.reap(),
            Some(pid) => self.known.is_empty() && processes::living_thread(pid).is_none(),
            None => false,
        };
        news
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid.as_raw_pid() as u32) == self.pid => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Waits for the command, after the session has failed.
    pub fn wait(&mut self) {
        while self.status.is_none() && !self.poll().is_over {
            std::thread::sleep(Duration::from_millis(4));
        }
    }

    /// Says why a command has given no event, if its file tells.
    pub fn explain(&self, summary: &Summary, remarks: &Remarks) {
        if let Some(launched) =
            self.launched.as_ref().filter(|_| summary.threads == 0 && summary.disabled.is_empty())
            && let Some(remark) =
                reach::why_silent(&launched.program, self.status.and_then(|status| status.code()))
        {
            remarks.add(remark);
        }
    }
}
