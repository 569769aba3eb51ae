//! What to record, and how.

use std::path::PathBuf;

use ichno_ctf::model::Version;

#[derive(Clone, Debug)]
pub struct Options {
    pub output: PathBuf,
    /// Globs of event names; none means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Events of a higher level are disabled.
    pub log_level: u8,
    pub mode: Mode,
    /// Of each thread's ring; `None` for the mode's default.
    pub buffer_bytes: Option<u64>,
    pub contexts: Vec<Context>,
    pub max_bytes: Option<u64>,
    pub version: Version,
    /// Whether to stamp with the TSC where the kernel trusts it.
    pub allows_tsc: bool,
}

/// What a thread does when its ring is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Discard,
    Block,
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Vpid,
    Vtid,
    Procname,
    CpuId,
}
