//! Which instructions the kernel can probe, and at what cost.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use ichno_capture::machine;

use super::{instructions, number};
use crate::Binary;
use crate::code::{flow, rest, target};

/// Instructions that a probe may be moved past.
const REACH: usize = 6;

/// The kernel emulates these. It single-steps any other, which costs a second trap.
pub fn is_emulated(instruction: &Instruction) -> bool {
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
            let skipped = address.saturating_add(1)..=instruction.ip();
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

/// The first instruction from `address` on that the kernel can probe, if what is before it only
/// changes vector registers and flags. The kernel passes over any other without a word.
pub fn probeable_place(binary: &Binary, address: u64) -> Option<u64> {
    const REFUSED: &[u8] = b"\x06\x07\x0E\x16\x17\x1E\x1F\x27\x2F\x37\x3F\x60\x61\x62\x6C\x6D\x6E\x6F\x82\x9A\xCC\xCD\xCE\xCF\xD4\xD5\xD6\xE4\xE5\xE6\xE7\xEA\xEC\xED\xEE\xEF\xF1\xF4\xFA\xFB";
    let mut factory = InstructionInfoFactory::new();
    for instruction in
        instructions(binary, address..address.saturating_add(15 * REACH as u64)).take(REACH)
    {
        let bytes = &binary.bytes_at(instruction.ip())[..instruction.len()];
        // It takes the opcode of a vector instruction for an older one's.
        let opcode = match bytes {
            [0xC5, _, opcode, ..]
            | [0xC4, _, _, opcode, ..]
            | [0x62, _, _, _, opcode, ..]
            | [opcode, ..] => opcode,
            [] => return None,
        };
        let has_old_segment = matches!(
            instruction.segment_prefix(),
            Register::CS | Register::DS | Register::ES | Register::SS
        );
        if !instruction.has_lock_prefix() && !has_old_segment && !REFUSED.contains(opcode) {
            return Some(instruction.ip());
        }
        let used = factory.info(&instruction).used_registers();
        let changes_general =
            used.iter().any(|used| used.access() != OpAccess::Read && used.register().is_gpr());
        let is_fence = instruction.mnemonic() == Mnemonic::Or
            && instruction.try_immediate(1).is_ok_and(|bits| bits == 0);
        let writes_memory = instruction.op0_kind() == OpKind::Memory && !is_fence;
        if changes_general
            || writes_memory
            || instruction.flow_control() != FlowControl::Next
            || jumps(binary, address).any(|to| to == instruction.next_ip())
        {
            return None;
        }
    }
    (!machine::IS_X86).then_some(address)
}

/// The targets of the jumps in a function, and in the code that it jumps to.
fn jumps(binary: &Binary, address: u64) -> impl Iterator<Item = u64> {
    let jump = |i: Instruction| flow(&i).jump_target();
    let own = binary.extent(address).unwrap_or_default();
    let direct: Vec<_> = rest(binary, address).filter_map(jump).collect();
    let mut others: Vec<_> =
        direct.iter().filter(|to| !own.contains(to)).filter_map(|&to| binary.extent(to)).collect();
    others.sort_by_key(|extent| extent.start);
    others.dedup();
    let back = others.into_iter().flat_map(move |extent| instructions(binary, extent));
    direct.into_iter().chain(back.filter_map(jump))
}
