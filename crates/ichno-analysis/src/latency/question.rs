//! What the user wants measured.

use std::path::PathBuf;

use ichno_model::{Lookup, Pairing};

use crate::heat::Columns;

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
    pub lookups: Vec<Lookup>,
    /// The cases that each group lists.
    pub slowest: usize,
    /// Each bucket of a histogram also has its slowest case.
    pub bucket_cases: bool,
    /// Each group and each of its slowest cases also says where its time went.
    pub why: bool,
    /// Each group also keeps a sample of its durations, in order.
    pub keeps_order: bool,
    /// Each group also has a heat map with these columns.
    pub heat: Option<Columns>,
}

impl Options {
    pub fn new(measure: Measure) -> Self {
        Self {
            measure,
            by: Vec::new(),
            lookups: Vec::new(),
            slowest: 0,
            bucket_cases: false,
            why: false,
            keeps_order: false,
            heat: None,
        }
    }
}
