//! The values of `enum lttng_error_code` that the stand-ins give.

use std::ffi::{CStr, c_int};

pub const OK: c_int = 10;
pub const UNKNOWN: c_int = 11;
pub const UNKNOWN_DOMAIN: c_int = 14;
pub const NOT_SUPPORTED: c_int = 15;
pub const NO_FOLDER: c_int = 17;
pub const NO_DAEMON: c_int = 19;
pub const NO_SESSION: c_int = 23;
pub const NO_MEMORY: c_int = 26;
pub const SESSION_EXISTS: c_int = 28;
pub const NEVER_STARTED: c_int = 50;
pub const EVENT_ENABLED: c_int = 55;
pub const BAD_NAME: c_int = 73;
pub const NO_EVENT: c_int = 76;
pub const NO_CONTEXT: c_int = 78;
pub const NEEDS_ROOT: c_int = 79;
pub const ALREADY_STARTED: c_int = 80;
pub const ALREADY_STOPPED: c_int = 81;
pub const INVALID: c_int = 97;
pub const BAD_FILTER: c_int = 106;
pub const NO_SNAPSHOTS: c_int = 124;
pub const NO_ROTATION: c_int = 130;
pub const NO_CHANNEL: c_int = 146;

pub fn text(code: c_int) -> &'static CStr {
    match code.saturating_abs() {
        OK => c"Success",
        UNKNOWN => c"Unknown error",
        UNKNOWN_DOMAIN => c"Unknown tracing domain",
        NOT_SUPPORTED => c"Not supported by ichno's stand-in for LTTng",
        NO_FOLDER => c"The folder cannot be made",
        NO_DAEMON => c"No session daemon is available",
        NO_SESSION => c"Session name not found",
        NO_MEMORY => c"Not enough memory",
        SESSION_EXISTS => c"Session name already exists",
        NEVER_STARTED => c"The session must be started once",
        EVENT_ENABLED => c"The event is enabled already",
        BAD_NAME => c"A character of the session name is invalid",
        NO_EVENT => c"Event not found",
        NO_CONTEXT => c"The context is invalid",
        NEEDS_ROOT => c"Tracing the kernel needs privilege",
        ALREADY_STARTED => c"The session is started already",
        ALREADY_STOPPED => c"The session is stopped already",
        INVALID => c"Invalid parameter",
        BAD_FILTER => c"The filter is invalid",
        NO_SNAPSHOTS => c"The session is not in snapshot mode",
        NO_ROTATION => c"The session cannot be rotated",
        NO_CHANNEL => c"Channel not found",
        _ => c"Unknown error code",
    }
}
