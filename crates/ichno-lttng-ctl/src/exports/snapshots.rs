//! Snapshots, their outputs, and the clearing that follows one.

use std::ffi::{OsString, c_int};

use super::command::Call;
use super::types::Text;
use crate::codes;

const CLEAR_INVALID: c_int = -1;
const CLEAR_OK: c_int = 0;
const CLEAR_COMPLETED: c_int = 1;

#[derive(Default)]
struct Output {
    name: Option<OsString>,
    url: Option<OsString>,
    max_bytes: u64,
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_create() -> Box<Output> {
    Box::default()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_destroy(_: Option<Box<Output>>) {}

fn set(field: Option<&mut Option<OsString>>, value: Text) -> c_int {
    let Some(field) = field else { return -codes::INVALID };
    *field = value.get().map(OsString::from);
    0
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_set_name(name: Text, output: Option<&mut Output>) -> c_int {
    set(output.map(|output| &mut output.name), name)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_set_ctrl_url(url: Text, output: Option<&mut Output>) -> c_int {
    set(output.map(|output| &mut output.url), url)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_set_local_path(
    path: Text,
    output: Option<&mut Output>,
) -> c_int {
    lttng_snapshot_output_set_ctrl_url(path, output)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_output_set_size(bytes: u64, output: Option<&mut Output>) -> c_int {
    let Some(output) = output else { return -codes::INVALID };
    output.max_bytes = bytes;
    0
}

fn snapshot(action: &str, session: Text, output: Option<&Output>) -> c_int {
    let Some(session) = session.get() else { return -codes::INVALID };
    let none = Output::default();
    let Output { name, url, max_bytes } = output.unwrap_or(&none);
    Call::new(&["snapshot", action])
        .option("session", Some(session))
        .option("name", name.as_ref())
        .option("ctrl-url", url.as_ref())
        .number("max-size", Some(max_bytes).filter(|bytes| ![0, u64::MAX].contains(bytes)))
        .status()
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_add_output(session: Text, output: Option<&Output>) -> c_int {
    snapshot("add-output", session, output)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_snapshot_record(
    session: Text,
    output: Option<&Output>,
    _waits: c_int,
) -> c_int {
    snapshot("record", session, output)
}

/// The work is done when this returns, and the handle only holds its code.
#[unsafe(no_mangle)]
extern "C" fn lttng_clear_session(session: Text, handle: Option<&mut *mut c_int>) -> c_int {
    let code = Call::new(&["clear"]).operand(session.get()).values().err().unwrap_or(codes::OK);
    if let Some(handle) = handle {
        *handle = Box::into_raw(Box::new(code));
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn lttng_clear_handle_wait_for_completion(
    handle: Option<&c_int>,
    _timeout_ms: c_int,
) -> c_int {
    handle.map_or(CLEAR_INVALID, |_| CLEAR_COMPLETED)
}

#[unsafe(no_mangle)]
extern "C" fn lttng_clear_handle_get_result(
    handle: Option<&c_int>,
    out: Option<&mut c_int>,
) -> c_int {
    let Some((code, out)) = handle.zip(out) else { return CLEAR_INVALID };
    *out = *code;
    CLEAR_OK
}

#[unsafe(no_mangle)]
extern "C" fn lttng_clear_handle_destroy(_: Option<Box<c_int>>) {}
