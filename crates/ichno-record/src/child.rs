//! The command and its descendants, and the signals that the recorder gets.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ichno_ring::Session;
use rustix::process::{Pid, Signal, WaitOptions};

const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Bits by signal number: all that came, and those that a process sent to the recorder alone.
static RECEIVED: AtomicU64 = AtomicU64::new(0);
static SENT: AtomicU64 = AtomicU64::new(0);
/// Whose doorbell a signal rings.
pub(crate) static SESSION: OnceLock<Session> = OnceLock::new();

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // A terminal's Ctrl-C comes from the kernel, and has reached the command too.
    // SAFETY: the kernel passes valid information to an `SA_SIGINFO` handler.
    if unsafe { (*info).si_code } <= 0 {
        SENT.fetch_or(1 << signal, SeqCst);
    }
    RECEIVED.fetch_or(1 << signal, SeqCst);
    SESSION.get().into_iter().for_each(Session::wake_recorder);
}

/// Handlers, unlike masks and ignored signals, are not inherited by the command.
pub fn catch_signals() {
    // With SIGXFSZ caught, a file that is too large is an ordinary error.
    for signal in ENDING.into_iter().chain([libc::SIGUSR1, libc::SIGCHLD, libc::SIGXFSZ]) {
        // SAFETY: all zeros is a valid action, and the handler only touches atomics and a futex.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            // What `nohup` ignores stays ignored.
            if action.sa_sigaction != libc::SIG_IGN
                || [libc::SIGUSR1, libc::SIGCHLD].contains(&signal)
            {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &raw const action, std::ptr::null_mut());
            }
        }
    }
}

/// Whether a signal has asked for the end.
pub(crate) fn is_interrupted() -> bool {
    ENDING.iter().any(|signal| RECEIVED.load(SeqCst) & 1 << signal != 0)
}

pub(crate) struct Children {
    command: Pid,
    /// The command's, once it has ended.
    pub status: Option<ExitStatus>,
}

#[derive(Default)]
pub(crate) struct News {
    pub wants_snapshot: bool,
    /// The command and every descendant have ended, or the user will not wait for the rest.
    pub is_over: bool,
}

impl Children {
    pub fn launch(command: &mut Command) -> io::Result<Self> {
        // Orphans become ours, so a program that puts itself in the background is followed too.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self { command: Pid::from_child(&command.spawn()?), status: None })
    }

    pub fn poll(&mut self) -> News {
        let (received, sent) = (RECEIVED.swap(0, SeqCst), SENT.swap(0, SeqCst));
        let came = |signals: u64, signal: c_int| signals & 1 << signal != 0;
        let mut news = News { wants_snapshot: came(received, libc::SIGUSR1), is_over: false };
        for signal in ENDING {
            match self.status {
                None if came(sent, signal) => {
                    let _ = Signal::from_named_raw(signal)
                        .map(|s| rustix::process::kill_process(self.command, s));
                }
                Some(_) if came(received, signal) => news.is_over = true,
                _ => {}
            }
        }
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.command => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return news,
                Err(_) => return News { is_over: true, ..news },
            }
        }
    }
}
