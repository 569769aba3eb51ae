//! Knows when the target has ended, and what a signal to ichno means for it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::WaitOptions;

use super::processes::KnownProcesses;
use super::signals::{self, Signals};
use super::{Launched, Roster, reach};
use crate::remark::Remarks;
use crate::{Error, Summary};

pub(crate) enum Subject {
    Command(Launched),
    /// With their descendants, as far as the kernel's events have told of those.
    Running {
        first: u32,
        roster: Roster,
        known: KnownProcesses,
    },
    /// Only the user or the time ends the session. It has the first process, or 0.
    Endless(u32),
}

pub(crate) struct Followed {
    subject: Subject,
    forwards_signals: bool,
    is_flight_recorder: bool,
    status: Option<ExitStatus>,
}

#[derive(Default)]
pub(crate) struct News {
    pub wants_snapshot: bool,
    /// Every process has ended, or the user will not wait for the rest.
    pub is_over: bool,
}

impl Followed {
    pub fn new(subject: Subject, forwards_signals: bool, is_flight_recorder: bool) -> Self {
        Self { subject, forwards_signals, is_flight_recorder, status: None }
    }

    /// 0 for every process.
    pub fn pid(&self) -> u32 {
        match &self.subject {
            Subject::Command(launched) => launched.pid,
            Subject::Running { first, .. } | Subject::Endless(first) => *first,
        }
    }

    /// The command's, once it has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub fn release(&mut self) -> Result<(), Error> {
        if let Subject::Command(launched) = &mut self.subject { launched.release() } else { Ok(()) }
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
            let is_user_signal = (received.has(libc::SIGUSR1) && !self.is_flight_recorder)
                || received.has(libc::SIGUSR2);
            let is_command = matches!(self.subject, Subject::Command(_));
            news.is_over = received.ending().next().is_some() || (is_user_signal && !is_command);
        }
        news.is_over |= match &self.subject {
            Subject::Command(_) => !self.reap(),
            Subject::Running { roster, known, .. } => known.is_empty() && !roster.has_living(),
            Subject::Endless(_) => false,
        };
        news
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() as u32 == self.pid() => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Waits for the command, after the session has ended without it.
    pub fn wait(&mut self) {
        while self.status.is_none() && !self.poll().is_over {
            std::thread::sleep(Duration::from_millis(4));
        }
    }

    /// Says why a command has given no event, if its file tells.
    pub fn explain(&self, summary: &Summary, remarks: &Remarks) {
        if let Subject::Command(launched) = &self.subject
            && summary.threads == 0
            && summary.disabled.is_empty()
            && let Some(remark) =
                reach::why_silent(&launched.program, self.status.and_then(|status| status.code()))
        {
            remarks.add(remark);
        }
    }
}
