//! The signals that ichno gets, and the dispositions that its command must get instead of ichno's.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use ichno_ring::sys;

/// These ask a process to end. So does every real-time signal that nobody has given a meaning.
const ENDING: [c_int; 11] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGALRM,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
];
/// These would end ichno too, and mean something else to it or to its command.
const OTHERS: [c_int; 4] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGCHLD, libc::SIGXFSZ];

/// Sets of signals: all that came, those that a process sent, and those that ichno was started ignoring.
static RECEIVED: AtomicU64 = AtomicU64::new(0);
static SENT: AtomicU64 = AtomicU64::new(0);
static IGNORED: AtomicU64 = AtomicU64::new(0);
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// For a session without shared memory.
pub(crate) static DOORBELL: AtomicU32 = AtomicU32::new(0);
static RUNG: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());

#[derive(Clone, Copy)]
pub(crate) struct Signals(u64);

const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn ending() -> impl Iterator<Item = c_int> {
    ENDING.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

impl Signals {
    /// Takes those that have come, and those of them that a process has sent. A terminal's Ctrl-C
    /// comes from the kernel instead, and has reached the command too.
    pub fn take() -> (Self, Self) {
        (Self(RECEIVED.swap(0, SeqCst)), Self(SENT.swap(0, SeqCst)))
    }

    pub fn has(self, signal: c_int) -> bool {
        self.0 & bit(signal) != 0
    }

    pub fn ending(self) -> impl Iterator<Item = c_int> {
        ending().filter(move |&signal| self.has(signal))
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let _errno = sys::KeepErrno::new();
    // SAFETY: the kernel passes valid information to an `SA_SIGINFO` handler.
    if unsafe { (*info).si_code } <= 0 {
        SENT.fetch_or(bit(signal), SeqCst);
    }
    RECEIVED.fetch_or(bit(signal), SeqCst);
    IS_INTERRUPTED.fetch_or(!OTHERS.contains(&signal), SeqCst);
    wake_session();
}

/// Whether a signal has asked this process to end, since it began to [`catch`] them.
pub fn is_interrupted() -> bool {
    IS_INTERRUPTED.load(SeqCst)
}

/// Ends the session's sleep, from any thread or signal handler.
pub fn wake_session() {
    // SAFETY: it is null, or lasts for ever.
    if let Some(doorbell) = unsafe { RUNG.load(SeqCst).as_ref() } {
        doorbell.store(1, SeqCst);
        sys::wake(doorbell);
    }
}

/// From now on, each signal rings this.
pub(crate) fn ring(doorbell: &'static AtomicU32) {
    RUNG.store(std::ptr::from_ref(doorbell).cast_mut(), SeqCst);
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid action, which the call only fills in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Notes whether SIGPIPE is ignored. It must run before `main`, for which Rust always ignores it.
pub extern "C" fn remember_sigpipe() {
    if is_ignored(libc::SIGPIPE) {
        IGNORED.fetch_or(bit(libc::SIGPIPE), SeqCst);
    }
}

/// From now on, no signal that can be caught ends this process.
pub fn catch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in ending().chain(OTHERS) {
            if is_ignored(signal) {
                IGNORED.fetch_or(bit(signal), SeqCst);
                // What `nohup` ignores stays ignored. But a shell ignores SIGINT for whatever a
                // script starts in the background, and that script may well send it.
                if [libc::SIGHUP, libc::SIGQUIT].contains(&signal) {
                    continue;
                }
            }
            // SAFETY: all zeros is a valid action, and the handler only touches atomics and a futex.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &raw const action, null_mut());
            }
        }
    });
}

/// Gives a new child the dispositions that ichno was started with. It is safe between `fork` and `exec`.
pub(crate) fn restore() {
    let ignored = Signals(IGNORED.load(SeqCst));
    for signal in ending().chain(OTHERS).chain([libc::SIGPIPE]) {
        // SAFETY: neither disposition runs any code.
        unsafe {
            libc::signal(signal, if ignored.has(signal) { libc::SIG_IGN } else { libc::SIG_DFL })
        };
    }
}

pub(crate) fn send(pid: u32, signal: c_int) {
    // SAFETY: it takes no pointer. The process may have ended, which is no matter.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}
