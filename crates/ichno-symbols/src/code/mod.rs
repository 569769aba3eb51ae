//! What machine code tells of a function.
//!
//! The files here hold for any processor. What they need to know of one is in `x86/` and `arm/`, which
//! offer the same names. On other machines, no instruction is found.

mod calls;
mod exits;
mod faults;
mod flow;
mod imports;
#[cfg_attr(target_arch = "aarch64", path = "arm/mod.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "x86/mod.rs")]
mod native;
mod obstacle;
mod places;
mod prologue;
mod returns;
mod survey;

pub use exits::{Callee, Exits, TailCall, is_called};
pub(crate) use faults::throws_from_signal_handler;
pub use flow::Flow;
pub(crate) use imports::Imports;
pub use native::{Instruction, can_fault, cheap_place, flow, instructions, probeable_place};
pub use obstacle::Obstacle;
pub use places::{hazard, is_emulated_at, loops_to_start, past_stack_check, unwinder_hook};
pub(crate) use prologue::first_stored;
pub use returns::ReturnAnalysis;
pub use survey::{Arrival, Survey, Way};

use crate::Binary;

/// From `address` to the end of its function.
fn rest(binary: &Binary, address: u64) -> impl Iterator<Item = Instruction> {
    instructions(binary, address..binary.extent(address).map_or(address, |extent| extent.end))
}

/// Of a direct jump or call.
pub fn target(instruction: &Instruction) -> Option<u64> {
    flow(instruction).target()
}

/// Whether the next instruction is not reached from this one, or only by a return.
pub fn ends_flow(instruction: &Instruction) -> bool {
    !matches!(flow(instruction), Flow::Next | Flow::Branch(_))
}
