//! The instructions by which a call leaves its function, and what the function does on the way.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use ichno_capture::{Arithmetic, LocationExpression, machine};

use super::imports::Imports;
use super::{Obstacle, instructions, number, target};
use crate::Binary;
use crate::frames::Row;
use crate::names::is_fragment;

/// The frame rule wherever the return address is on top of the stack.
const NO_FRAME: (u16, i64) = (machine::STACK, machine::RETURN_BYTES);
/// A function has one part of rarely run code, or a few.
const MOST_EXTENTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    Code(u64),
    /// By the slot that the loader fills in.
    Import(u64),
    /// It is known only when the program runs. A jump to it may also stay in the function.
    Pointer(LocationExpression),
}

#[derive(Clone, Debug)]
pub struct TailCall {
    pub jump: Instruction,
    pub callee: Callee,
}

impl TailCall {
    /// For a conditional jump, the low four bits of its opcode.
    pub fn condition(&self) -> Option<u8> {
        (self.jump.condition_code() as u8).checked_sub(1)
    }

    pub fn address(&self) -> u64 {
        self.jump.ip()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Exits {
    /// The function's code, and then the parts that the compiler has moved away from it.
    pub extents: Vec<Range<u64>>,
    /// Each `ret`.
    pub returns: Vec<u64>,
    pub tail_calls: Vec<TailCall>,
    pub(super) calls: Vec<Callee>,
    /// It reads or writes its return address, or has no call frame information that would tell.
    pub(super) may_use_return_address: bool,
    pub(super) makes_system_call: bool,
}

/// Whether a return address is on top of the stack at `address`, as far as the file tells.
pub fn is_called(binary: &Binary, address: u64) -> bool {
    let rows = binary.frames().rows(address).unwrap_or_default();
    let first = rows.iter().find(|row| row.code.contains(&address));
    // `makecontext` arranges a return to this one.
    let is_returned_to =
        binary.function_at(address).is_some_and(|function| function.symbol == "__start_context");
    (address != binary.entry() || address == 0)
        && !is_returned_to
        && first.is_none_or(|row| row.has_caller && row.frame == Some(NO_FRAME))
}

pub(super) fn exits(binary: &Binary, imports: &Imports, address: u64) -> Result<Exits, Obstacle> {
    let own = binary.extent(address).ok_or(Obstacle::SizeUnknown)?;
    let mut search =
        Search { binary, imports, found: Exits { extents: vec![own], ..Exits::default() } };
    let mut done = 0;
    while let Some(extent) = search.found.extents.get(done).cloned() {
        search.read(extent)?;
        done += 1;
    }
    Ok(search.found)
}

struct Search<'a> {
    binary: &'a Binary,
    imports: &'a Imports,
    found: Exits,
}

impl Search<'_> {
    fn holds(&self, address: u64) -> bool {
        self.found.extents.iter().any(|extent| extent.contains(&address))
    }

    fn read(&mut self, extent: Range<u64>) -> Result<(), Obstacle> {
        let code: Vec<_> = instructions(self.binary, extent.clone()).collect();
        if code.is_empty() || code.iter().any(Instruction::is_invalid) {
            return Err(Obstacle::NotCode);
        }
        let rows: Vec<Row> = self.binary.frames().rows(extent.start).unwrap_or_default();
        self.found.may_use_return_address |= rows.is_empty();
        let mut rows = rows.iter().peekable();
        for (index, instruction) in code.iter().enumerate() {
            while rows.next_if(|row| row.code.end <= instruction.ip()).is_some() {}
            let frame = rows.peek().and_then(|row| row.frame);
            self.check_stack(instruction, frame)?;
            self.follow(instruction, &code[..index], frame)?;
        }
        Ok(())
    }

    fn check_stack(
        &mut self,
        instruction: &Instruction,
        frame: Option<(u16, i64)>,
    ) -> Result<(), Obstacle> {
        let Some((base, offset)) = frame else { return Ok(()) };
        // A compiler restores the stack pointer only while another register locates the frame.
        if base == machine::STACK && switches_stack(instruction) {
            return Err(Obstacle::SwitchesStacks);
        }
        if frame == Some(NO_FRAME) && instruction.mnemonic() == Mnemonic::Pop {
            return Err(Obstacle::ReplacesReturnAddress);
        }
        // These are padding, an address alone, a fence, and a stack that is being realigned.
        let harmless = [Mnemonic::Nop, Mnemonic::Lea, Mnemonic::Or, Mnemonic::Push];
        self.found.may_use_return_address |= instruction.memory_displacement64() as i64
            == offset - machine::RETURN_BYTES
            && number(instruction.memory_base()) == Some(base)
            && instruction.memory_index() == Register::None
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !harmless.contains(&instruction.mnemonic());
        Ok(())
    }

    fn follow(
        &mut self,
        instruction: &Instruction,
        before: &[Instruction],
        frame: Option<(u16, i64)>,
    ) -> Result<(), Obstacle> {
        let may_have_left = frame.is_none_or(|frame| frame == NO_FRAME);
        match (instruction.flow_control(), target(instruction)) {
            (FlowControl::Return, _)
                if before.last().is_some_and(|last| last.mnemonic() == Mnemonic::Push) =>
            {
                return Err(Obstacle::ReplacesReturnAddress);
            }
            (FlowControl::Return, _) => self.found.returns.push(instruction.ip()),
            (FlowControl::Call, None) => self.found.makes_system_call = true,
            (FlowControl::Call, Some(to))
                if self.holds(to) && to != self.found.extents[0].start =>
            {
                return Err(Obstacle::ReplacesReturnAddress);
            }
            (FlowControl::Call, Some(to)) => self.found.calls.push(self.callee(to)),
            (FlowControl::IndirectCall, _) => {
                self.found.calls.push(self.pointed_callee(instruction)?)
            }
            (FlowControl::IndirectBranch, _)
                if may_have_left && !self.is_switch(instruction, before) =>
            {
                let callee = self.pointed_callee(instruction)?;
                self.found.tail_calls.push(TailCall { jump: *instruction, callee });
            }
            (FlowControl::UnconditionalBranch, Some(to))
                if self.is_named(to, "__x86_return_thunk") =>
            {
                self.found.returns.push(instruction.ip());
            }
            // Such a jump stands for one through a register, which may be a `switch`.
            (_, Some(to)) if may_have_left && self.is_named(to, "__x86_indirect_thunk") => {
                return Err(Obstacle::NotCode);
            }
            (_, Some(to)) if !self.holds(to) => match (self.callee(to), self.binary.extent(to)) {
                (Callee::Code(_), Some(extent)) if self.is_own_part(to, &extent) => {
                    if self.found.extents.len() == MOST_EXTENTS {
                        return Err(Obstacle::NotCode);
                    }
                    self.found.extents.push(extent);
                }
                (callee, _) if may_have_left => {
                    self.found.tail_calls.push(TailCall { jump: *instruction, callee });
                }
                _ => return Err(Obstacle::NotCode),
            },
            _ => {}
        }
        Ok(())
    }

    /// Whether `address` is another function, whose name begins so.
    fn is_named(&self, address: u64, beginning: &str) -> bool {
        !self.holds(address)
            && self
                .binary
                .function_at(address)
                .is_some_and(|function| function.symbol.starts_with(beginning))
    }

    fn callee(&self, address: u64) -> Callee {
        self.imports.linked_slot(self.binary, address).map_or(Callee::Code(address), Callee::Import)
    }

    fn pointed_callee(&self, instruction: &Instruction) -> Result<Callee, Obstacle> {
        let slot =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        if let Some(slot) = slot.filter(|slot| self.imports.0.contains_key(slot)) {
            return Ok(Callee::Import(slot));
        }
        let register = |register| number(register).map(LocationExpression::Register);
        if let Some(value) = register(instruction.op0_register()) {
            return Ok(Callee::Pointer(value));
        }
        if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            return Err(Obstacle::NotCode);
        }
        let displacement = instruction.memory_displacement64() as i64;
        let mut address = match (slot, register(instruction.memory_base())) {
            (Some(slot), _) => LocationExpression::Address(slot),
            (_, Some(base)) => base.plus(displacement),
            _ => LocationExpression::Constant(displacement),
        };
        if let Some(index) = register(instruction.memory_index()) {
            let scaled = index.with(Arithmetic::Multiply, instruction.memory_index_scale().into());
            address = address.binary(Arithmetic::Add, scaled);
        }
        Ok(Callee::Pointer(address.load(8)))
    }

    /// Whether the jump has one of the forms in which compilers write a `switch`.
    fn is_switch(&self, jump: &Instruction, before: &[Instruction]) -> bool {
        let is_untracked = jump.segment_prefix() == Register::DS;
        let adds_table = jump.op0_kind() == OpKind::Register
            && before.last().is_some_and(|last| {
                last.mnemonic() == Mnemonic::Add && last.op0_register() == jump.op0_register()
            });
        let has_table = jump.memory_base() == Register::None && jump.memory_index_scale() == 8;
        let first_entry = self.binary.bytes_at(jump.memory_displacement64()).first_chunk();
        let leads_here = first_entry.is_some_and(|entry| self.holds(u64::from_ne_bytes(*entry)));
        is_untracked || adds_table || (has_table && leads_here)
    }

    /// Whether the code around `to` is part of this function, and not another one.
    fn is_own_part(&self, to: u64, extent: &Range<u64>) -> bool {
        if let Some(function) = self.binary.function_at(to) {
            return is_fragment(&function.symbol);
        }
        let start = self.found.extents[0].start;
        let mut jumps = instructions(self.binary, extent.clone()).filter_map(|jump| target(&jump));
        to != extent.start
            || !is_called(self.binary, to)
            || jumps.any(|back| back != start && self.holds(back))
    }
}

pub(super) fn switches_stack(instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RSP
        && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop)
}
