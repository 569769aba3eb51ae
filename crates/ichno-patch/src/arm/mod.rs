//! Patches for AArch64, where a jump replaces exactly one instruction.

mod doors;
mod trampoline;

pub use doors::Function;
use ichno_symbols::Binary;

/// It fills the gaps between trampolines.
pub const TRAP_BYTE: u8 = 0;

/// Only jumps have a short reach, and they lead to code.
pub fn referred_end(binary: &Binary) -> u64 {
    binary.read_only_code().iter().map(|code| code.end).max().unwrap_or(binary.span().end)
}
