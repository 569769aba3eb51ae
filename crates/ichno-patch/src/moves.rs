//! The instructions of one function that move to a trampoline, and the jumps that lead there.

use std::collections::BTreeMap;
use std::ops::Range;

use ichno_symbols::code::Instruction;

/// Unused bytes: each run's start and end.
pub type Padding = BTreeMap<u64, u64>;

#[derive(Debug, Default)]
pub struct Moves {
    /// By address.
    pub instructions: Vec<Instruction>,
    pub doors: Vec<Door>,
    /// The padding between functions that the doors use.
    pub taken: Vec<Range<u64>>,
}

/// A jump to the trampoline, wherever control can enter moved code. A short one goes by way of an
/// *island* of unused bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Door {
    pub address: u64,
    pub island: Option<u64>,
}

/// `bytes` must begin a run, or lie outside all of them.
pub fn take(unused: &mut Padding, bytes: Range<u64>) {
    if let Some(end) = unused.remove(&bytes.start).filter(|&end| end > bytes.end) {
        unused.insert(bytes.end, end);
    }
}
