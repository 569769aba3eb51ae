//! Where probes are, and what they deliver.

use crate::{CapturePlan, ProbeIdentity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Entry,
    /// With the index, among its file's sites, of the function's entry, which has the same address.
    Return(usize),
    Statement,
    /// With its semaphore's address, or 0.
    Mark(u64),
    /// The unwinder is about to run a handler. Its one output is that handler's stack pointer.
    Unwind,
}

/// One place in one file at which hits are taken.
#[derive(Clone, Debug)]
pub struct Site {
    /// As the file has it.
    pub address: u64,
    pub role: Role,
    pub capture: CapturePlan,
    /// Whether its hits are delivered. Those of an entry that only saves values for its return are not.
    pub is_reported: bool,
    /// It always names a function or a mark.
    pub identity: ProbeIdentity,
    /// How each output is saved in a trace.
    pub fields: Vec<SavedField>,
}

impl Site {
    /// The function's or the mark's name.
    pub fn name(&self) -> &str {
        self.identity.function.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SavedField {
    pub name: String,
    pub format: FieldFormat,
}

/// What an integer or a text means. The output's kind tells a floating point number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FieldFormat {
    Plain,
    Unsigned,
    Hexadecimal,
    /// A text of at most so many bytes.
    Bounded(u64),
    /// A text whose length is the next output.
    Counted,
}

/// Added to an entry site's number in a hit, it says that the call has left by a jump whose return
/// cannot be followed safely. Such a hit has the frame, and no values but a Go call's goroutine.
pub const TAIL_CALL: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Padded with null bytes.
    pub name: [u8; 16],
}
