//! Keeps signal handlers out of work that must be done in one piece.
#![allow(unsafe_code)]

use ichno_ring::sandbox::{SystemCall, allows};

/// Where a seccomp filter forbids masking signals, `work` runs with them.
pub fn without_signals(work: impl FnOnce()) {
    if !allows(SystemCall::SignalMask) {
        return work();
    }
    let set_mask = |mask: u64| {
        let mut old = 0_u64;
        // SAFETY: the kernel's signal sets have 64 bits, and the pointers are to locals.
        unsafe {
            let how = libc::SIG_SETMASK;
            libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut old, 8_usize);
        }
        old
    };
    let before = set_mask(u64::MAX);
    work();
    set_mask(before);
}
