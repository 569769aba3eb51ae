//! Damage and warnings, which travel beside the events.

use std::fmt;
use std::path::{Path, PathBuf};

/// A beginning and an end; `None` where it is open.
pub type Window = (Option<i64>, Option<i64>);

/// A fault in a file. It displays as what happened, where, and what was still read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Damage {
    path: PathBuf,
    offset: Option<u64>,
    message: String,
    pub(crate) is_jump: bool,
    pub(crate) skipped_bytes: u64,
    pub(crate) place: Option<DamagePlace>,
}

/// Whose events damage may have cost, and when.
#[derive(Clone, Copy, Debug)]
pub struct DamagePlace {
    /// The stream's rank.
    pub stream: usize,
    pub window: Window,
    /// The thread that owned the stream then, where the tracer keeps threads apart.
    pub tid: Option<u32>,
    pub pid: Option<u32>,
}

impl Damage {
    pub(crate) fn new(path: &Path, offset: Option<u64>, message: String) -> Self {
        Self {
            path: path.to_owned(),
            offset,
            message,
            is_jump: false,
            skipped_bytes: 0,
            place: None,
        }
    }

    /// `cause` at `offset` of a stream file; `outcome` says what became of the data around it.
    pub(crate) fn at(path: &Path, offset: u64, cause: impl fmt::Display, outcome: &str) -> Self {
        let message = format!("{}, offset {offset}: {cause}\n  {outcome}", path.display());
        Self::new(path, Some(offset), message)
    }

    pub(crate) fn jump(path: &Path, offset: u64, cause: impl fmt::Display, outcome: &str) -> Self {
        Self {
            is_jump: true,
            ..Self::at(path, offset, format_args!("the clock jumps back{cause}"), outcome)
        }
    }

    /// Whether it is time that runs backwards.
    pub fn is_jump(&self) -> bool {
        self.is_jump
    }

    pub(crate) fn skipping(self, skipped_bytes: u64) -> Self {
        Self { skipped_bytes, ..self }
    }

    /// The bytes of a stream file that were passed over.
    pub fn skipped_bytes(&self) -> u64 {
        self.skipped_bytes
    }

    /// `None` for damage outside any stream.
    pub fn place(&self) -> Option<DamagePlace> {
        self.place
    }

    /// The damaged file or folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The fault's offset in bytes, where it is in a stream file.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }
}

/// A remark for the user, which its `Display` gives.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Warning {
    message: String,
    pub(crate) reset_stream: Option<PathBuf>,
}

impl Warning {
    pub fn new(message: String) -> Self {
        Self { message, reset_stream: None }
    }

    /// Where it is about a counter of losses that started again.
    pub fn reset_stream(&self) -> Option<&Path> {
        self.reset_stream.as_deref()
    }
}
