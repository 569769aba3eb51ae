//! Patches each file as it is loaded, before any of its code has run.

use std::arch::asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ichno_capture::patch::*;
use ichno_ring::sys::monotonic_ns;
use ichno_tracer::internal::{attach, say};

use crate::aside::{self, aside, is_own_code};
use crate::client::{self, Connection};
use crate::memory::PAGE;

const FILES: usize = 4096;
/// How far from its file an image is tried, and in what steps.
const REACH: u64 = 1 << 30;
const STEP: u64 = 1 << 20;

/// The start of `struct r_debug`, in `<link.h>`.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    files: *const c_void,
    hook: u64,
    /// 0 once a change is complete.
    state: c_int,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static mut environ: *const *const c_char;
    fn ichno_enter();
    fn ichno_trial(hook: *const Hook);
}

/// The program headers of each file that has been seen, and the last pass that saw it. Only the
/// thread that holds the loader's lock comes here.
static SEEN: [[AtomicU64; 2]; FILES] = [const { [const { AtomicU64::new(0) }; 2] }; FILES];
static PASS: AtomicU64 = AtomicU64::new(0);
static TRIAL_CLASS: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_patch_start(
    _: c_int,
    _: *const *const c_char,
    environment: *const *const c_char,
) {
    let mut shadow_stack = 0_u64;
    // SAFETY: this runs even before the C library's constructor, which sets `environ` to the same.
    // The instruction is `rdsspq rax`, which does nothing unless there is a shadow stack.
    unsafe {
        if environ.is_null() {
            environ = environment;
        }
        asm!(".byte 0xF3, 0x48, 0x0F, 0x1E, 0xC8", inout("rax") shadow_stack, options(nostack, nomem));
    }
    if !client::prepare() {
        return;
    } else if shadow_stack != 0 {
        return say("a process is not patched: its shadow stack guards its return addresses");
    }
    aside::prepare();
    aside(&mut || {
        attach();
        patch_all();
    });
    measure();
}

/// The loader has begun or ended a change.
pub fn patch_new() {
    // SAFETY: this thread holds the loader's lock.
    if unsafe { _r_debug.state } == 0 {
        patch_all();
    }
}

fn patch_all() {
    unsafe extern "C" fn visit(file: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid description.
        let file = unsafe { &*file };
        let find = |headers: u64| SEEN.iter().find(|seen| seen[0].load(Relaxed) == headers);
        let (headers, known) = (file.dlpi_phdr as u64, find(file.dlpi_phdr as u64));
        if let Some([seen, pass]) = known.or_else(|| find(0)) {
            seen.store(headers, Relaxed);
            pass.store(PASS.load(Relaxed), Relaxed);
            // SAFETY: as above.
            known.is_none().then(|| unsafe { patch(file) });
        }
        0
    }
    let pass = PASS.fetch_add(1, Relaxed) + 1;
    // SAFETY: the function has the signature that it is called with.
    unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };
    // Another file may be loaded where one of these was.
    let gone =
        SEEN.iter().filter(|seen| seen[0].load(Relaxed) != 0 && seen[1].load(Relaxed) != pass);
    gone.for_each(|seen| seen[0].store(0, Relaxed));
}

pub fn map(address: u64, bytes: u64, flags: c_int) -> Option<*mut u8> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: no caller asks to replace a mapping.
    let start = unsafe {
        libc::mmap(address as _, bytes as usize, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    (start != libc::MAP_FAILED).then_some(start.cast())
}

/// Below the file where that is possible, since the heap grows above a program.
fn map_near(file: &Range<u64>, bytes: u64) -> Option<*mut u8> {
    let below = (0..REACH)
        .step_by(STEP as usize)
        .filter_map(|gap| file.start.checked_sub(bytes + gap))
        .filter(|&at| at >= STEP / 16);
    let above = (0..REACH / STEP).rev().map(|steps| file.end + steps * STEP);
    let is_near = |&at: &u64| (at + bytes).max(file.end) - at.min(file.start) <= i32::MAX as u64;
    below.chain(above).filter(is_near).find_map(|at| {
        map(at & !(PAGE - 1), bytes, libc::MAP_FIXED_NOREPLACE)
            .filter(|&got| is_near(&(got as u64)))
    })
}

unsafe fn patch(file: &libc::dl_phdr_info) -> Option<()> {
    let base = file.dlpi_addr;
    let (mut path, mut status) = ([0_u8; libc::PATH_MAX as usize], MaybeUninit::uninit());
    // SAFETY: the loader's headers and name are valid, and the path has the room that is asked for.
    let (headers, status, loader_hook) = unsafe {
        let is_program = CStr::from_ptr(file.dlpi_name).is_empty();
        let name = if is_program { c"/proc/self/exe" } else { CStr::from_ptr(file.dlpi_name) };
        match name.to_bytes_with_nul() {
            whole @ [b'/', ..] if !is_program => {
                path.get_mut(..whole.len())?.copy_from_slice(whole)
            }
            // The kernel's own library has a name, and no file.
            relative if !relative.contains(&b'/') => return None,
            _ if is_program => {
                _ = libc::readlink(name.as_ptr(), path.as_mut_ptr().cast(), path.len() - 1)
            }
            relative => {
                let folder =
                    CStr::from_ptr(libc::getcwd(path.as_mut_ptr().cast(), path.len()).as_ref()?)
                        .count_bytes();
                path.get_mut(folder + 1..folder + 1 + relative.len())?.copy_from_slice(relative);
                path[folder] = b'/';
            }
        }
        (libc::stat(name.as_ptr(), status.as_mut_ptr()) == 0).then_some(())?;
        (
            slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()),
            status.assume_init(),
            _r_debug.hook,
        )
    };
    let segments = || headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
    let range = |header: &libc::Elf64_Phdr| {
        (base + header.p_vaddr) & !(PAGE - 1)..base + header.p_vaddr + header.p_memsz
    };
    let whole = range(segments().next()?).start..range(segments().next_back()?).end;
    (!is_own_code(whole.start)).then_some(())?;
    let loader_hook = if whole.contains(&loader_hook) { loader_hook - base } else { 0 };
    let request =
        Request { device: status.st_dev, inode: status.st_ino, loader_hook, ..Request::default() };
    let (connection, reply) =
        Connection::ask(request, CStr::from_bytes_until_nul(&path).ok()?.to_bytes())?;
    (reply.changes > 0).then_some(())?;

    let bytes = reply.image_bytes + 8 * reply.fixups + size_of::<Change>() as u64 * reply.changes;
    let refuse = |reason| {
        say(reason);
        None
    };
    let Some(image) = map_near(&whole, bytes) else {
        return refuse("a file is not patched: no memory near it is free");
    };
    let protect = |range: Range<u64>, access| {
        // SAFETY: the range is the image, or code that stays executable.
        unsafe { libc::mprotect(range.start as _, (range.end - range.start) as usize, access) == 0 }
    };
    let (runnable, code) = (libc::PROT_READ | libc::PROT_EXEC, || {
        segments().filter(|header| header.p_flags & (libc::PF_X | libc::PF_W) == libc::PF_X)
    });
    // SAFETY: the mapping has the size of the answer, whose offsets and addresses are the recorder's.
    // No other thread can be in this file's code yet, and this one is in none of the first bytes.
    unsafe {
        connection.read(slice::from_raw_parts_mut(image, bytes as usize))?;
        image.cast::<Head>().write(Head { routine: ichno_enter as *const () as u64, base });
        let fixups = slice::from_raw_parts(
            image.add(reply.image_bytes as usize).cast::<u64>(),
            reply.fixups as usize,
        );
        for distance in fixups.iter().map(|&offset| image.add(offset as usize).cast::<u32>()) {
            distance.write_unaligned(
                distance
                    .read_unaligned()
                    .wrapping_add((base + reply.planned_at).wrapping_sub(image as u64) as u32),
            );
        }
        if !protect(image as u64..image as u64 + bytes, runnable)
            || !code().all(|header| protect(range(header), runnable | libc::PROT_WRITE))
        {
            return refuse(
                "a file is not patched: this system does not let a process change its code",
            );
        }
        slice::from_raw_parts(fixups.as_ptr_range().end.cast(), reply.changes as usize)
            .iter()
            .for_each(|change| apply(change, base, image as u64));
    }
    code().for_each(|header| _ = protect(range(header), runnable));
    TRIAL_CLASS.fetch_max(reply.trial_class, Relaxed);
    Some(())
}

unsafe fn apply(&Change { kind, address, target }: &Change, base: u64, image: u64) {
    let at = base + address;
    // SAFETY: the caller has made the place writable.
    unsafe {
        match kind {
            LONG_JUMP => {
                let [a, b, c, d] = ((image + target).wrapping_sub(at + 5) as u32).to_ne_bytes();
                (at as *mut [u8; 5]).write([0xE9, a, b, c, d]);
            }
            SHORT_JUMP => {
                (at as *mut [u8; 2]).write([0xEB, target.wrapping_sub(address + 2) as u8])
            }
            _ => (at as *mut u16).write((at as *mut u16).read().wrapping_add(1)),
        }
    }
}

/// Tells the recorder what a timed call of an empty function costs here, if it has asked.
pub fn measure() {
    const CALLS: u64 = 200;
    static mut HOOKS: [Hook; 2] = [Hook {
        address: 0,
        number: 0,
        offset: 0,
        exit: 0,
        size: HIT_BYTES as u32,
        steps: 0,
        class: 0,
        role: ENTRY,
        flags: REPORTED | TRIAL,
        unused: 0,
    }; 2];
    let Some(class) = TRIAL_CLASS.swap(0, Relaxed).checked_sub(1).map(|class| class as u16) else {
        return;
    };
    let hooks = &raw mut HOOKS;
    // SAFETY: this runs at the start or under the loader's lock, and the hooks have no steps.
    let rounds = unsafe {
        *hooks = [
            Hook { class, exit: size_of::<Hook>() as u32, ..(*hooks)[0] },
            Hook { class, role: RETURN, ..(*hooks)[1] },
        ];
        [(); 9].map(|()| {
            let start = monotonic_ns();
            (0..CALLS).for_each(|_| ichno_trial(hooks.cast()));
            monotonic_ns() - start
        })
    };
    aside(&mut || {
        let mut rounds = rounds;
        rounds.sort_unstable();
        Connection::ask(
            Request {
                cost_ns: rounds[rounds.len() / 2].div_ceil(CALLS).max(1),
                ..Request::default()
            },
            &[],
        );
    });
}
