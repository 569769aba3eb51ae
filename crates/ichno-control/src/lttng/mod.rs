//! What the stand-ins for `lttng` and `lttng-sessiond` need besides sessions.

pub mod daemon;
mod filter;

use std::path::PathBuf;

pub use filter::translate;

use crate::Error;
use crate::registry::Registry;

/// LTTng keeps this in `.lttngrc`, which is left to it.
const CURRENT: &str = "current";

pub fn home() -> PathBuf {
    std::env::var_os("LTTNG_HOME")
        .map(PathBuf::from)
        .or_else(std::env::home_dir)
        .unwrap_or_default()
}

/// The session that a command means if it names none.
pub fn current_session() -> Result<String, Error> {
    let registry = Registry::open()?;
    std::fs::read_to_string(registry.path(CURRENT))
        .map_err(|_| Error::Other("no session is current\n  create one, or name one".into()))
}

pub fn set_current_session(name: &str) -> Result<(), Error> {
    let registry = Registry::open()?;
    std::fs::write(registry.path(CURRENT), name).map_err(Error::doing("note the current session"))
}
