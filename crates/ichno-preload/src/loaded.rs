//! Looks at the libraries that the process has loaded.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ichno_tracer::internal::say;

use crate::describe::bytes;

/// The libraries that ichno stands in for, and the version that it serves.
const SERVED: [&str; 2] = ["liblttng-ust.so.", "liblttng-ust-tracepoint.so."];
const VERSION: &str = "1";

fn each_object(mut visit: impl FnMut(&libc::dl_phdr_info)) {
    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives valid information, and `visit` is the one below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&libc::dl_phdr_info)>())(&*info) };
        0
    }
    let mut visit: &mut dyn FnMut(&libc::dl_phdr_info) = &mut visit;
    // SAFETY: the callback is done with `visit` when this returns.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

fn file_name(object: &libc::dl_phdr_info) -> &[u8] {
    // SAFETY: the loader names every object, the program itself with an empty string.
    unsafe { bytes(object.dlpi_name) }.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// How many objects were loaded along with the program. It must first be called before `main`.
#[unsafe(no_mangle)]
pub extern "C" fn ichno_count_permanent() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| {
        // Unless this library is preloaded, it may have come long after the program.
        let preloaded =
            ichno_ring::sys::variable(c"LD_PRELOAD").and_then(|paths| str::from_utf8(paths).ok());
        let mut count = 0;
        if preloaded.is_some_and(|paths| paths.contains(SERVED[0])) {
            each_object(|_| count += 1);
        }
        count
    })
}

/// Whether the address lies in an object that can never be unloaded.
pub fn is_permanent(address: usize) -> bool {
    let mut left = ichno_count_permanent();
    let mut is_found = false;
    each_object(|object| {
        let Some(fewer) = left.checked_sub(1) else { return };
        left = fewer;
        // SAFETY: the loader has mapped the headers.
        let headers =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        is_found |= headers.iter().filter(|header| header.p_type == libc::PT_LOAD).any(|header| {
            (address as u64).wrapping_sub(object.dlpi_addr + header.p_vaddr) < header.p_memsz
        });
    });
    is_found
}

/// Says once if the process has a version of LTTng-UST that ichno does not stand in for.
#[unsafe(no_mangle)]
pub extern "C" fn ichno_check_versions() {
    static SAID: AtomicBool = AtomicBool::new(false);
    each_object(|object| {
        let name = str::from_utf8(file_name(object)).unwrap_or_default();
        let version = SERVED.iter().find_map(|stem| name.strip_prefix(stem)?.split('.').next());
        if version.is_some_and(|version| version != VERSION) && !SAID.swap(true, Relaxed) {
            say(&format!(
                "LTTng tracepoints are not recorded: the program uses {name}, and ichno serves only \
                 liblttng-ust.so.{VERSION} (LTTng-UST 2.13 and later)"
            ));
        }
    });
}

/// Whether the program, or a library other than ichno's own, was linked with LTTng-UST.
#[unsafe(no_mangle)]
pub extern "C" fn ichno_is_needed() -> bool {
    let mut found = false;
    each_object(|object| {
        let stand_ins = [&b"liblttng-ust-tracepoint."[..], b"liblttng-ust-common."];
        let is_ours = stand_ins.iter().any(|stem| file_name(object).starts_with(stem));
        // SAFETY: the loader keeps the object loaded while it is visited.
        found |= !is_ours && unsafe { needs(object, b"liblttng-ust.so.1") };
    });
    found
}

/// Whether `object` names `library` in its dynamic section.
///
/// # Safety
/// `object` must come from the loader, and still be loaded.
unsafe fn needs(object: &libc::dl_phdr_info, library: &[u8]) -> bool {
    const DT_NULL: usize = 0;
    const DT_NEEDED: usize = 1;
    const DT_STRTAB: usize = 5;
    let base = object.dlpi_addr as usize;
    // SAFETY: the loader has mapped the headers, the dynamic section and its strings.
    unsafe {
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let Some(dynamic) = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC) else {
            return false;
        };
        let first = (base + dynamic.p_vaddr as usize) as *const [usize; 2];
        let entries = (0..).map(|index| first.add(index).read());
        let mut entries = entries.take_while(|[tag, _]| *tag != DT_NULL);
        let Some([_, strings]) = entries.clone().find(|[tag, _]| *tag == DT_STRTAB) else {
            return false;
        };
        // Whether the loader has added the base to this address depends on the architecture.
        let strings = if strings < base { base + strings } else { strings };
        entries.any(|[tag, name]| tag == DT_NEEDED && bytes((strings + name) as _) == library)
    }
}

/// Whether the process's seccomp filter lets a thread fence the others, and sleep.
#[unsafe(no_mangle)]
pub extern "C" fn ichno_allows_barrier() -> bool {
    ichno_ring::sandbox::allows(ichno_ring::sandbox::SystemCall::Barrier)
}
