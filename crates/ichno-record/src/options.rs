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
    /// The functions whose calls are recorded: `GLOB`, or `GLOB@FILE` for those of some files.
    pub functions: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        let (output, include, exclude, buffer_bytes, contexts, max_bytes, functions) =
            Default::default();
        let (log_level, mode, version) = (u8::MAX, Mode::Discard, Version::Ctf1);
        Self {
            output,
            include,
            exclude,
            log_level,
            mode,
            buffer_bytes,
            contexts,
            max_bytes,
            version,
            allows_tsc: true,
            functions,
        }
    }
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
