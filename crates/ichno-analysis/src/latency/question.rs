//! What the user wants measured.

use std::path::PathBuf;

use ichno_model::Pairing;

#[derive(Clone, Debug)]
pub enum Measure {
    Pairs(Pairing),
    Period(String),
    Calls { binaries: Vec<PathBuf> },
    Syscalls,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub measure: Measure,
    pub by: Vec<String>,
    /// The cases that each group lists.
    pub slowest: usize,
    /// Each bucket of a histogram also has its slowest case.
    pub bucket_cases: bool,
    /// Each group and each of its slowest cases also says where its time went.
    pub why: bool,
}
