//! The limit on this process's open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises it as far as an ordinary user may, and returns what it was.
pub(crate) fn raise_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    // If this is refused, the error comes when a descriptor is lacking.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}
