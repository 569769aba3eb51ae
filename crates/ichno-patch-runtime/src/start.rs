//! Patches each file as it is loaded, before any of its code has run.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::patch::{PLANNER_VARIABLE, Request, VARIABLE, advice, request};
use ichno_ring::layout::BLOCK;
use ichno_ring::notice::Topic;
use ichno_ring::socket::Failure;
use ichno_ring::sys;
use ichno_tracer::internal::{attach_to_launcher, attach_to_offers, control};

use crate::client::Client;
use crate::loader::{self, LinkMap};
use crate::unseen::{is_own_code, post, unseen};
use crate::{apply, bind, client, costs, files, native, settings, stubs};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_patch_start(
    _: c_int,
    _: *const *const c_char,
    environment: *const *const c_char,
) {
    // SAFETY: this runs even before the C library's constructor, which sets `environ` to the same.
    // There is no other thread yet, and the library is linked without RELRO.
    unsafe {
        if environ.is_null() {
            environ = environment;
        }
        bind::bind_to_c_library();
    }
    let is_dormant = sys::variable(VARIABLE).is_none();
    let socket = if is_dormant { PLANNER_VARIABLE } else { ichno_ring::socket::VARIABLE };
    if !client::prepare(socket) {
        return;
    }
    let _errno = sys::KeepErrno::new();
    if is_dormant {
        // A set-uid program must not take code from its caller.
        // SAFETY: it has no precondition.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            return;
        }
        settings::IS_DORMANT.store(true, Relaxed);
        attach_to_offers();
    } else {
        attach_to_launcher();
        let Some(control) = control() else { return };
        settings::USES_COUNTER.store(control.settings.uses_counter != 0, Relaxed);
        settings::MAY_BLOCK.store(control.settings.mode == BLOCK, Relaxed);
    }
    if native::has_shadow_stack() {
        return post(Topic::ShadowStack, 0, &[]);
    }
    native::prepare();
    // SAFETY: nothing is patched yet, and there is no other thread.
    unsafe {
        stubs::prepare();
        patch_new_files();
    }
}

/// # Safety
/// The caller must hold the loader's lock, or be the only thread.
pub unsafe fn patch_new_files() {
    let mut must_measure = false;
    // SAFETY: the caller vouches for the lock.
    unseen(&mut || unsafe {
        if !loader::is_consistent() {
            return;
        }
        files::forget_unloaded(loader::link_maps());
        let mut client = None;
        for file in loader::link_maps().filter(|file| !files::is_known(file)) {
            let Some(entry) = files::add(file) else { return };
            // The kernel's own library has a name, and no file.
            if file.name() == b"linux-vdso.so.1" || is_own_code(file.base) {
                continue;
            }
            let opened =
                client.get_or_insert_with(Client::open).as_ref().map_err(|failure| *failure);
            match opened.and_then(|client| patch(client, file, entry)) {
                Ok(advice) => must_measure |= advice & advice::MEASURE != 0,
                Err(failure) => {
                    client::report(failure, file.name());
                    client = Some(Err(failure));
                }
            }
        }
    });
    if must_measure {
        costs::measure();
    }
}

/// Returns the recorder's advice.
///
/// # Safety
/// The file must be loaded, and none of its code may have run on another thread.
unsafe fn patch(client: &Client, file: &LinkMap, entry: &files::Entry) -> Result<u64, Failure> {
    let numbers = [file.base, file.dynamic as u64, loader::hook()];
    client.ask(Request { kind: request::FILE, numbers, name_bytes: 0 }, file.name())?;
    let reply = client.reply()?;
    entry.describe(file.base, &reply);
    settings::DEPTH.store(reply.depth, Relaxed);
    settings::MIN_STAMPS.store(reply.min_stamps, Relaxed);
    if reply.advice & advice::SANDBOXED != 0 {
        settings::IS_SANDBOXED.store(true, Relaxed);
    }
    if reply.plan != 0 {
        // SAFETY: the reply is for this file, and the caller vouches for the rest.
        unsafe { apply::receive_and_apply(client, file, &reply, entry)? };
    }
    Ok(reply.advice)
}
