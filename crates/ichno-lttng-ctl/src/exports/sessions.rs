//! Sessions, and the handles that name one of their domains.

use std::ffi::{c_char, c_int, c_uint};

use super::command::Call;
use super::types::{self, Domain, Handle, Session, Text, number};
use crate::codes;

#[unsafe(no_mangle)]
extern "C" fn lttng_strerror(code: c_int) -> *const c_char {
    codes::text(code).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_session_daemon_alive() -> c_int {
    Call::new(&["values", "daemon"])
        .values()
        .map_or_else(|code| -code, |values| (!values.is_empty()).into())
}

/// Sessions belong to one user, so no group matters.
#[unsafe(no_mangle)]
extern "C" fn lttng_set_tracing_group(name: Text) -> c_int {
    if name.get().is_some() { 0 } else { -codes::INVALID }
}

fn create(name: Text, url: Text) -> Call {
    Call::new(&["create"]).option("set-url", url.get()).operand(name.get())
}

#[unsafe(no_mangle)]
extern "C" fn lttng_create_session(name: Text, url: Text) -> c_int {
    create(name, url).status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_create_session_snapshot(name: Text, url: Text) -> c_int {
    create(name, url).flag("snapshot", true).flag("no-output", url.get().is_none()).status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_create_session_live(name: Text, url: Text, timer_us: c_uint) -> c_int {
    create(name, url).number("live", Some(timer_us)).status()
}

macro_rules! on_session {
    ($($function:ident => $subcommand:literal,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(name: Text) -> c_int {
            Call::new(&[$subcommand]).operand(name.get()).status()
        }
    )*};
}

on_session! {
    lttng_start_tracing => "start",
    lttng_stop_tracing => "stop",
    lttng_stop_tracing_no_wait => "stop",
    lttng_destroy_session => "destroy",
    lttng_destroy_session_no_wait => "destroy",
    // A session writes all that it has before it answers.
    lttng_data_pending => "list",
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_sessions(out: Option<&mut *mut Session>) -> c_int {
    types::list(
        Call::new(&["values", "sessions"]).values(),
        out,
        |session, [name, path, is_enabled, is_for_snapshots, live_timer]| {
            types::write(&mut session.name, name);
            types::write(&mut session.path, path);
            session.is_enabled = number(is_enabled);
            session.is_for_snapshots = number(is_for_snapshots);
            session.live_timer = number(live_timer);
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn lttng_list_domains(name: Text, out: Option<&mut *mut Domain>) -> c_int {
    let values = Call::new(&["values", "domains"]).option("session", name.get()).values();
    types::list(values, out, |domain, [kind, buffers]| {
        domain.kind = number(kind);
        domain.buffers = number(buffers);
    })
}

#[unsafe(no_mangle)]
extern "C" fn lttng_create_handle<'a>(
    name: Text,
    domain: Option<&Domain>,
) -> Option<&'a mut Handle> {
    let handle = types::allocate_one::<Handle>()?;
    types::write(&mut handle.session, name.get().unwrap_or_default());
    handle.domain = *domain.unwrap_or(&handle.domain);
    Some(handle)
}

macro_rules! freeing {
    ($($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(memory: *mut libc::c_void) {
            // SAFETY: it is null, or has come from `allocate`.
            unsafe { libc::free(memory) }
        }
    )*};
}

freeing!(lttng_destroy_handle lttng_channel_destroy lttng_event_destroy);
