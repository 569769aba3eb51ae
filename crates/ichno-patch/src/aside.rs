//! Work that calls the C library, whose functions may be patched too.

use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::arch::{asm, global_asm};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ichno_tracer::internal::KeepErrno;

use crate::memory::syscall;

unsafe extern "C" {
    fn ichno_with_state_saved(
        work: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
        bytes: usize,
    );
    /// The linker defines both.
    static __ehdr_start: u8;
    static __etext: u8;
}

static STATE_BYTES: AtomicUsize = AtomicUsize::new(0);

// Initial-exec, since `__tls_get_addr` may call `malloc`.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl ichno_aside",
    ".hidden ichno_aside",
    "ichno_aside: .zero 1",
    ".popsection"
);

#[inline(always)]
fn flag() -> *mut bool {
    let address;
    // SAFETY: this is the ABI's sequence for the address of an initial-exec variable.
    unsafe {
        asm!("mov {0}, qword ptr fs:[0]", "add {0}, qword ptr [rip + ichno_aside@gottpoff]", out(reg) address, options(nostack, pure, nomem))
    };
    address
}

pub fn prepare() {
    const OSXSAVE: u32 = 1 << 27;
    if __cpuid(1).ecx & OSXSAVE != 0 {
        // The legacy area and the header, or the end of the last part of AVX or AVX-512.
        let ends = [2, 7].map(|part| __cpuid_count(0xD, part)).map(|part| part.ebx + part.eax);
        STATE_BYTES.store(ends.into_iter().fold(576, u32::max) as usize, Relaxed);
    }
}

#[inline(always)]
pub fn is_own_code(address: u64) -> bool {
    (&raw const __ehdr_start as u64..&raw const __etext as u64).contains(&address)
}

/// Whether this thread's calls are ichno's, and not the program's.
#[inline(always)]
pub fn is_aside() -> bool {
    // SAFETY: the flag lasts as long as the thread.
    unsafe { flag().read_volatile() }
}

/// Runs `work` unseen. Signals wait, so that no handler's calls are taken for ours.
#[cold]
#[inline(never)]
pub fn aside(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn run(work: *mut c_void) {
        let _errno = KeepErrno::new();
        // SAFETY: it is the argument below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
    }
    let (all, mut before) = (u64::MAX, 0_u64);
    let mask = |set: *const u64, old: *mut u64| {
        // SAFETY: the pointers are null, or to sets of the size that is given.
        unsafe {
            syscall(
                libc::SYS_rt_sigprocmask,
                [libc::SIG_SETMASK as u64, set as u64, old as u64, 8, 0, 0],
            )
        }
    };
    mask(&raw const all, &raw mut before);
    // SAFETY: the flag lasts as long as the thread, and the routine only calls `run`.
    unsafe {
        let outer = flag().replace(true);
        ichno_with_state_saved(run, (&raw mut work).cast(), STATE_BYTES.load(Relaxed));
        flag().write_volatile(outer);
    }
    mask(&raw const before, std::ptr::null_mut());
}
