//! Finds the programs that turn a fault into an exception, as with `-fnon-call-exceptions`.
//!
//! The unwinder then starts at the instruction that has faulted. That must be where the file's tables
//! say, and its function's return address must be the real one.

use super::exits::{Callee, exits};
use super::imports::Import;
use super::{Instruction, instructions, native, target};
use crate::Binary;

const INSTALLERS: [&str; 3] = ["sigaction", "signal", "__sysv_signal"];
const THROWERS: [&str; 2] = ["__cxa_throw", "__cxa_rethrow"];
/// How many calls may lie between a handler and its `throw`.
const DEEPEST_THROW: usize = 2;

/// Whether a function that installs a signal handler names one that throws.
pub(crate) fn throws_from_signal_handler(binary: &Binary) -> bool {
    let imports = binary.imports();
    let slots = |names: &[&str]| -> Vec<u64> {
        let is_named = |import: &Import| matches!(import, Import::Runtime(name) | Import::Foreign(name) if names.contains(&&**name));
        imports.0.iter().filter(|(_, import)| is_named(import)).map(|(slot, _)| *slot).collect()
    };
    let installers = slots(&INSTALLERS);
    let throwers = slots(&THROWERS);
    if installers.is_empty() || throwers.is_empty() {
        return false;
    }
    let installs = |instruction: &Instruction| {
        let slot = match target(instruction) {
            Some(address) => imports.linked_slot(binary, address),
            None => native::named_slot(instruction),
        };
        slot.is_some_and(|slot| installers.contains(&slot))
    };
    let mut installing = binary
        .frames()
        .extents()
        .filter(|extent| instructions(binary, extent.clone()).any(|i| installs(&i)));
    installing.any(|extent| {
        let names = native::Names::new(binary, extent.clone());
        let mut named = instructions(binary, extent).flat_map(|instruction| names.of(&instruction));
        named.any(|handler| throws(binary, handler, &throwers, DEEPEST_THROW))
    })
}

fn throws(binary: &Binary, function: u64, throwers: &[u64], depth: usize) -> bool {
    let Ok(exits) = exits(binary, binary.imports(), function) else { return false };
    let mut callees = exits.calls.iter().chain(exits.tail_calls.iter().map(|jump| &jump.callee));
    callees.any(|callee| match callee {
        Callee::Import(slot) => throwers.contains(slot),
        Callee::Code(address) => depth > 0 && throws(binary, *address, throwers, depth - 1),
        Callee::Pointer(_) => false,
    })
}
