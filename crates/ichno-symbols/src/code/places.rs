//! Where in a function a probe can go.

use ichno_capture::LocationExpression;
use ichno_capture::machine::Convention;

use super::{Flow, Obstacle, flow, instructions, native, rest};
use crate::Binary;

/// A Go function checks its stack within so many instructions.
const STACK_CHECK: usize = 6;

pub fn is_emulated_at(binary: &Binary, address: u64) -> bool {
    instructions(binary, address..address.saturating_add(15))
        .next()
        .is_some_and(|first| native::is_emulated(&first))
}

/// Why no probe of any kind may go at `address`, if so.
pub fn hazard(binary: &Binary, address: u64) -> Option<Obstacle> {
    let symbol = &binary.function_at(address)?.symbol;
    if symbol.starts_with("Builtins_") && binary.frames().extent(address).is_none() {
        Some(Obstacle::Copied)
    } else if symbol.trim_start_matches('_').starts_with("SafeFetch") {
        Some(Obstacle::FaultIsHandled)
    } else {
        None
    }
}

/// Where `_Unwind_SetIP` is, and the stack pointer of the handler that it is about to enter.
pub fn unwinder_hook(binary: &Binary) -> Option<(u64, LocationExpression)> {
    let find = |name| binary.functions.iter().find(|function| function.symbol == name);
    let hook = find("_Unwind_SetIP")?.address;
    // The context is opaque, but the function that gives this member of it is one load.
    let mut getter = rest(binary, find("_Unwind_GetCFA")?.address);
    let load = getter.find(|instruction| !native::is_landing_mark(instruction))?;
    let member = Convention::C.argument(0).plus(native::loaded_member(&load)?);
    (flow(&getter.next()?) == Flow::Return).then(|| (hook, member.load(8)))
}

/// Whether its first instruction is also the head of a loop.
pub fn loops_to_start(binary: &Binary, address: u64) -> bool {
    rest(binary, address).any(|i| flow(&i).jump_target() == Some(address))
}

/// A Go function starts again after it has grown its stack. It passes this place once.
pub fn past_stack_check(binary: &Binary, address: u64) -> u64 {
    let restarts = |to: u64| {
        let mut flows = rest(binary, to).map(|instruction| flow(&instruction));
        flows.find(|flow| matches!(flow, Flow::Jump(_) | Flow::Return)) == Some(Flow::Jump(address))
    };
    let head = rest(binary, address).take(STACK_CHECK).take_while(|i| !native::pushes_or_pops(i));
    let checks = head.filter(|i| matches!(flow(i), Flow::Branch(to) if restarts(to)));
    checks.last().map_or(address, |check| check.next_ip())
}
