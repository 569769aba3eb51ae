//! What x86-64 machine code tells of a function. On other machines, it tells nothing.

mod calls;
mod exits;
mod faults;
mod imports;
mod obstacle;
mod places;
mod prologue;
mod returns;
mod survey;

use std::ops::Range;

pub use exits::{Callee, Exits, TailCall, is_called};
pub use faults::can_fault;
pub(crate) use faults::throws_from_signal_handler;
use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register};
use ichno_capture::machine;
pub(crate) use imports::Imports;
pub use obstacle::Obstacle;
pub use places::{
    cheap_place, hazard, is_emulated_at, loops_to_start, past_stack_check, probeable_place,
    unwinder_hook,
};
pub(crate) use prologue::first_stored;
pub use returns::ReturnAnalysis;
pub use survey::{Arrival, Survey, Way, ends_flow};

use crate::Binary;

pub fn instructions(binary: &Binary, range: Range<u64>) -> impl Iterator<Item = Instruction> {
    let bytes = if machine::IS_X86 { binary.bytes_at(range.start) } else { &[] };
    let bytes = &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)];
    Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE).into_iter()
}

/// From `address` to the end of its function.
fn rest(binary: &Binary, address: u64) -> impl Iterator<Item = Instruction> {
    instructions(binary, address..binary.extent(address).map_or(address, |extent| extent.end))
}

/// Of a direct jump or call.
pub fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// The DWARF number of the general register that `register` is part of.
fn number(register: Register) -> Option<u16> {
    const FIRST: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let index = register.is_gpr().then(|| register.full_register().number())?;
    Some(FIRST.get(index).copied().unwrap_or(index as u16))
}
