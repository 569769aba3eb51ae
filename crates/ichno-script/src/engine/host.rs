//! What the engine asks of the world outside the script.

use ichno_capture::routine::{Folded, Machine};

use crate::diagnostic::Diagnostic;
use crate::plan::Unreadable;

/// A method's default is the answer of a host that lacks that ability.
pub trait Host {
    /// Returns whether anyone still reads.
    fn write(&mut self, output: &[u8]) -> bool;
    fn warn(&mut self, warning: &Diagnostic);
    /// Whether hits of the thread may be missing between these times.
    fn is_broken(&mut self, tid: u32, begin: i64, end: i64) -> bool;
    /// Without a process, the address is the kernel's.
    fn symbol(&mut self, _pid: Option<u32>, _address: u64, _wants_line: bool) -> Symbol {
        Symbol::default()
    }
    /// What reads the kernel's memory.
    fn machine(&mut self) -> Result<&mut dyn Machine, Unreadable> {
        Err(Unreadable::NoMemory)
    }
    /// Visits what the kernel has summed up until `time`, and has not told yet. `take` says whether it
    /// knows the witness.
    fn folded(&mut self, _time: i64, _take: &mut dyn FnMut(&Folded<'_>) -> bool) {}
    /// Only a trace has this.
    fn pid_of_thread(&mut self, _tid: u32) -> Option<u32> {
        None
    }
    /// The output goes on in the next file.
    fn switch_file(&mut self) {}
}

/// What is known of an address.
#[derive(Clone, Debug, Default)]
pub struct Symbol {
    /// The name, the address's distance from its start, and its size.
    pub function: Option<(String, u64, u64)>,
    pub module: Option<String>,
    /// A file and a line.
    pub line: Option<(String, u64)>,
}
