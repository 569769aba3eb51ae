//! Patches for x86-64, where a jump can be longer than the instruction that it replaces.

mod doors;
mod trampoline;

pub use doors::Function;
use ichno_symbols::Binary;

/// It fills the gaps between trampolines.
pub const TRAP_BYTE: u8 = 0xCC;

/// Moved instructions name the file's data by a distance too.
pub fn referred_end(binary: &Binary) -> u64 {
    binary.span().end
}
