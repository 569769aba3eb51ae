//! Where probes are, and what they deliver.

use crate::CapturePlan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Entry,
    /// With the index of the function's entry site, which has the same address.
    Return(usize),
    Statement,
    /// With its semaphore's address, or 0.
    Mark(u64),
}

#[derive(Clone, Debug)]
pub struct Site {
    /// Index into the plan's files.
    pub file: usize,
    /// As the file has it.
    pub address: u64,
    pub role: Role,
    pub capture: CapturePlan,
    /// An entry that only serves its return need not be.
    pub is_reported: bool,
    pub function: String,
    /// The probe point and, if a script asks for them all, ` ; PARAMETERS ; LOCALS ;`.
    pub description: String,
    /// For each output.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Padded with null bytes.
    pub name: [u8; 16],
}

#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub thread: &'a Thread,
    pub cpu: u32,
    /// The same at a call's entry and its return, and unique among the process's open calls.
    pub frame: u64,
    pub payload: &'a [u8],
}
