//! The instructions by which a call returns.

use std::ops::Range;

use iced_x86::FlowControl;

use super::{instructions, target};
use crate::Binary;

/// Functions that are followed through jumps, from one.
const FOLLOWED: usize = 32;

#[derive(Debug, Default)]
pub struct Exits {
    pub own: Vec<u64>,
    /// In code that it jumps to. They end other calls too.
    pub borrowed: Vec<u64>,
    /// It also jumps to a place that cannot be followed, such as another library.
    pub escapes: bool,
    pub calls_itself: bool,
    /// The code that was followed, and the slots from which it takes the targets of other jumps.
    pub(super) extents: Vec<Range<u64>>,
    pub(super) slots: Vec<u64>,
}

/// `None` where the code cannot be read with certainty.
pub fn exits(binary: &Binary, address: u64) -> Option<Exits> {
    let (mut found, mut extents, mut done) = (Exits::default(), vec![binary.extent(address)?], 0);
    while let Some(extent) = extents.get(done).cloned() {
        let mut all = instructions(binary, extent).peekable();
        all.peek()?;
        for instruction in all {
            match (instruction.flow_control(), target(&instruction)) {
                _ if instruction.is_invalid() => return None,
                (FlowControl::Return, _) if done == 0 => found.own.push(instruction.ip()),
                (FlowControl::Return, _) => found.borrowed.push(instruction.ip()),
                (FlowControl::Call, to) => found.calls_itself |= to == Some(address),
                // A switch takes its target from a register or a table.
                (FlowControl::IndirectBranch, _) if instruction.is_ip_rel_memory_operand() => {
                    found.slots.push(instruction.ip_rel_memory_address());
                }
                (_, Some(to)) if !extents.iter().any(|extent| extent.contains(&to)) => {
                    match (stub_slot(binary, to), binary.extent(to)) {
                        (Some(slot), _) => found.slots.push(slot),
                        (_, Some(extent)) if extents.len() < FOLLOWED => extents.push(extent),
                        _ => found.escapes = true,
                    }
                }
                _ => {}
            }
        }
        done += 1;
    }
    Some(Exits { escapes: found.escapes || !found.slots.is_empty(), extents, ..found })
}

/// If it is an entry of the procedure linkage table, the slot that holds its target.
fn stub_slot(binary: &Binary, address: u64) -> Option<u64> {
    let mut code = instructions(binary, address..address + 16);
    code.find(|instruction| instruction.mnemonic() != iced_x86::Mnemonic::Endbr64)
        .filter(|first| first.is_jmp_near_indirect() && first.is_ip_rel_memory_operand())
        .map(|first| first.ip_rel_memory_address())
}
