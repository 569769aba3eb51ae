//! Places that stand for a function's entry.

use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use ichno_capture::machine;

use super::{instructions, number, rest, target};
use crate::Binary;

/// Instructions that a probe may be moved past.
const REACH: usize = 6;

/// The kernel emulates these. It single-steps any other, which costs a second trap.
fn is_emulated(instruction: &Instruction) -> bool {
    target(instruction).is_some() && !instruction.is_jcx_short() && !instruction.is_loop()
        || instruction.code() == Code::Push_r64
        || (instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 1)
}

/// The first instruction that is cheap to probe, if every call reaches it once, with its stack, its
/// memory and the registers that `is_read` as they were at `address`. Otherwise `address`.
pub fn cheap_place(binary: &Binary, address: u64, is_read: impl Fn(u16) -> bool) -> u64 {
    let mut factory = InstructionInfoFactory::new();
    for instruction in rest(binary, address).take(REACH) {
        if is_emulated(&instruction) {
            let skipped = address + 1..=instruction.ip();
            let is_entered =
                !skipped.is_empty() && jumps(binary, address).any(|to| skipped.contains(&to));
            return if is_entered { address } else { instruction.ip() };
        }
        let info = factory.info(&instruction);
        let written = info.used_registers().iter().filter(|used| used.access() != OpAccess::Read);
        let mut written = written.filter_map(|used| number(used.register()));
        if instruction.flow_control() != FlowControl::Next
            || !info.used_memory().is_empty()
            || matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
            || written.any(|register| register == machine::STACK || is_read(register))
        {
            break;
        }
    }
    address
}

/// The targets of the jumps in a function, and in the code that it jumps to.
fn jumps(binary: &Binary, address: u64) -> impl Iterator<Item = u64> {
    let jump = |i: Instruction| target(&i).filter(|_| !i.is_call_near());
    let own = binary.extent(address).unwrap_or_default();
    let direct: Vec<_> = rest(binary, address).filter_map(jump).collect();
    let mut others: Vec<_> =
        direct.iter().filter(|to| !own.contains(to)).filter_map(|&to| binary.extent(to)).collect();
    others.sort_by_key(|extent| extent.start);
    others.dedup();
    let back = others.into_iter().flat_map(move |extent| instructions(binary, extent));
    direct.into_iter().chain(back.filter_map(jump))
}

/// Whether its first instruction is also the head of a loop.
pub fn loops_to_start(binary: &Binary, address: u64) -> bool {
    rest(binary, address).any(|i| target(&i) == Some(address) && !i.is_call_near())
}

/// A Go function starts again after it has grown its stack. It passes this place once.
pub fn past_stack_check(binary: &Binary, address: u64) -> u64 {
    let restarts = |to: u64| {
        let mut code = rest(binary, to);
        code.find(|i| i.is_jmp_short_or_near() || i.flow_control() == FlowControl::Return)
            .is_some_and(|last| target(&last) == Some(address))
    };
    let head = rest(binary, address).take(REACH).take_while(|i| !i.is_stack_instruction());
    let checks = head.filter(|i| i.is_jcc_short_or_near() && target(i).is_some_and(restarts));
    checks.last().map_or(address, |check| check.next_ip())
}
