//! Errors, damage and warnings.

use std::path::Path;

/// Why nothing can be read, or why a selection makes no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(crate) ichno_stream::Error);

// An `io::Error` inside would take these from the type, and programs may rely on them.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

/// A fault in a file. It displays as what happened, where, and what was still read.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Damage(pub(crate) ichno_stream::Damage);

impl Damage {
    /// The damaged file or folder.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The fault's offset in bytes, where it is in a stream file.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset()
    }
}

/// A remark for the user, which its `Display` gives.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Warning(pub(crate) ichno_stream::Warning);
