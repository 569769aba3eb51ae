//! The functions that stand before the C library's.
//!
//! Two of those are variadic. On Linux, such a function gets integers exactly as a plain one does.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use ichno_ring::Control;
use ichno_ring::notice::Topic;
use ichno_ring::sandbox::{self, Guard, SystemCall};
use ichno_ring::sys::{self, KeepErrno};

use crate::{departure, filter, lock};

/// The longest name that the kernel keeps.
const NAME_BYTES: usize = 15;

#[unsafe(export_name = "ichno_guard")]
static GUARD: Guard = Guard {
    forbidden: AtomicU32::new(0),
    control: AtomicPtr::new(null_mut()),
    preparers: [const { AtomicPtr::new(null_mut()) }; _],
};

/// The function of this name that the program would call without the guard.
struct Next(&'static CStr, AtomicPtr<c_void>);

static MLOCKALL: Next = Next(c"mlockall", AtomicPtr::new(null_mut()));
static PRCTL: Next = Next(c"prctl", AtomicPtr::new(null_mut()));
static SET_NAME: Next = Next(c"pthread_setname_np", AtomicPtr::new(null_mut()));
static SYSCALL: Next = Next(c"syscall", AtomicPtr::new(null_mut()));

impl Next {
    fn address(&self) -> *mut c_void {
        if self.1.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            self.1.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr()) }, Relaxed);
        }
        self.1.load(Relaxed)
    }

    /// # Safety
    /// `Function` must be the type of a pointer to it.
    unsafe fn get<Function>(&self) -> Function {
        // SAFETY: the caller vouches for the type, and the C library has all four functions.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Looking functions up is not safe in a signal handler, so it is done early.
extern "C" fn on_load() {
    for next in [&MLOCKALL, &PRCTL, &SET_NAME, &SYSCALL] {
        next.address();
    }
    sandbox::learn();
    departure::prepare();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    // SAFETY: this is the function's type, and the arguments are the program's own.
    unsafe {
        let next: unsafe extern "C" fn(c_int, ...) -> c_int = PRCTL.get();
        watch_prctl(option, a, b, || next(option, a, b, c, d).into()) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: this is the function's type, and the arguments are the program's own.
    unsafe {
        let next: unsafe extern "C" fn(c_long, ...) -> c_long = SYSCALL.get();
        let call = || next(number, a, b, c, d, e, f);
        match number {
            libc::SYS_prctl => watch_prctl(a as c_int, b, c, call),
            libc::SYS_seccomp if a as u32 == libc::SECCOMP_SET_MODE_STRICT && b as u32 == 0 => {
                enter_sandbox(u32::MAX, call)
            }
            libc::SYS_seccomp if a as u32 == libc::SECCOMP_SET_MODE_FILTER => {
                enter_sandbox(forbidden_by(c as _), call)
            }
            _ => call(),
        }
    }
}

/// # Safety
/// The arguments must be valid for the option.
unsafe fn watch_prctl(option: c_int, a: usize, b: usize, call: impl FnOnce() -> c_long) -> c_long {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        match option {
            libc::PR_SET_SECCOMP if a == libc::SECCOMP_MODE_STRICT as usize => {
                enter_sandbox(u32::MAX, call)
            }
            libc::PR_SET_SECCOMP => enter_sandbox(forbidden_by(b as _), call),
            // The recorder's socket is not used without a clock for its time limits.
            libc::PR_SET_TSC if a == libc::PR_TSC_SIGSEGV as usize => {
                enter_sandbox(SystemCall::Clock.bit() | SystemCall::Socket.bit(), call)
            }
            libc::PR_SET_NAME if a != 0 => {
                report_rename(libc::pthread_self(), a as _);
                call()
            }
            _ => call(),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(thread: libc::pthread_t, name: *const c_char) -> c_int {
    // SAFETY: this is the function's type, and the arguments are the program's own.
    unsafe {
        // A longer name is refused.
        if libc::strnlen(name, NAME_BYTES + 1) <= NAME_BYTES {
            report_rename(thread, name);
        }
        SET_NAME.get::<unsafe extern "C" fn(libc::pthread_t, *const c_char) -> c_int>()(
            thread, name,
        )
    }
}

#[unsafe(no_mangle)]
extern "C" fn mlockall(flags: c_int) -> c_int {
    // SAFETY: this is the function's type.
    let next: extern "C" fn(c_int) -> c_int = unsafe { MLOCKALL.get() };
    let errno_before = KeepErrno::new();
    if next(flags) == 0 {
        return 0;
    }
    let failure = KeepErrno::new();
    if sys::errno() != libc::ENOMEM || !lock::lock_program(flags) {
        std::mem::forget(errno_before);
        return -1;
    }
    std::mem::forget(failure);
    if flags & libc::MCL_FUTURE == 0 { 0 } else { next(flags & !libc::MCL_CURRENT) }
}

fn control() -> Option<Control> {
    let header = GUARD.control.load(Acquire);
    // SAFETY: a tracer has mapped the memory for ever.
    (!header.is_null()).then(|| unsafe { Control::new(header.cast(), (*header).settings) })
}

/// It comes before the change, so that the recorder never finds the new name without the notice.
///
/// # Safety
/// The thread must be alive, and `name` must be a string or have [`NAME_BYTES`] bytes.
unsafe fn report_rename(thread: libc::pthread_t, name: *const c_char) {
    let Some(control) = control() else { return };
    // SAFETY: the caller vouches for both.
    unsafe {
        let name = std::slice::from_raw_parts(name.cast(), libc::strnlen(name, NAME_BYTES));
        control.post(Topic::Rename, sys::tid_of(thread), 0, name);
    }
}

/// # Safety
/// `program` must be null, which libraries pass to ask what the kernel supports, or a valid filter.
unsafe fn forbidden_by(program: *const libc::sock_fprog) -> u32 {
    // SAFETY: the caller vouches for it.
    unsafe {
        match program.as_ref().filter(|program| !program.filter.is_null()) {
            Some(program) => {
                filter::forbidden_by(std::slice::from_raw_parts(program.filter, program.len.into()))
            }
            None => 0,
        }
    }
}

fn prepare_tracers() {
    for preparer in &GUARD.preparers {
        // SAFETY: a tracer has put such a function there, and takes it out before it is unloaded.
        let prepare: Option<extern "C" fn()> =
            unsafe { std::mem::transmute(preparer.load(Acquire)) };
        if let Some(prepare) = prepare {
            prepare();
        }
    }
}

fn enter_sandbox(forbidden: u32, install: impl FnOnce() -> c_long) -> c_long {
    let new = forbidden & !GUARD.forbidden.load(Relaxed);
    let loses_clock = new & SystemCall::Clock.bit() != 0;
    if new != 0 {
        prepare_tracers();
    }
    if let Some(control) = control().filter(|_| loses_clock) {
        let text = b"a process has turned its clock off, by strict seccomp or PR_SET_TSC, so its later events are lost";
        control.post(Topic::Remark, 0, 0, text);
    }
    // Other threads may get the filter at the same moment, so they must know it beforehand.
    let before = GUARD.forbidden.fetch_or(forbidden, Relaxed);
    if loses_clock {
        prepare_tracers();
    }
    let result = install();
    if result < 0 {
        GUARD.forbidden.fetch_and(before | !forbidden, Relaxed);
    } else {
        bequeath(forbidden | sandbox::inherited());
        if forbidden & SystemCall::ReadLink.bit() != 0 {
            spell_out_platform();
        }
    }
    result
}

/// Rewrites the variable where it lies, because `setenv` is not safe among threads.
fn bequeath(forbidden: u32) {
    // SAFETY: the name is a C string, and only a value of eight characters is written over.
    unsafe {
        let value = libc::getenv(sandbox::VARIABLE.as_ptr());
        if value.is_null() || libc::strlen(value) != 8 {
            return;
        }
        for index in 0..8 {
            let digit = forbidden >> (28 - 4 * index) & 0xF;
            value.add(index).write(b"0123456789abcdef"[digit as usize] as c_char);
        }
    }
}

/// Takes the loader's variable out of the paths of ichno's libraries, again where they lie.
fn spell_out_platform() {
    const VARIABLE: &[u8] = b"before-libasan.so/$PLATFORM";
    const SPELLED_OUT: &[u8] = b"before-libasan.so/x86_64///";
    for name in [c"LD_PRELOAD", c"LD_LIBRARY_PATH"] {
        // SAFETY: the name is a C string, and the value keeps its length.
        let value = unsafe {
            let Some(value) = std::ptr::NonNull::new(libc::getenv(name.as_ptr())) else { continue };
            std::slice::from_raw_parts_mut(
                value.as_ptr().cast::<u8>(),
                libc::strlen(value.as_ptr()),
            )
        };
        while let Some(at) = value.windows(VARIABLE.len()).position(|part| part == VARIABLE) {
            value[at..at + VARIABLE.len()].copy_from_slice(SPELLED_OUT);
        }
    }
}
