//! The instructions by which a call leaves its function, and what the function does on the way.

use std::ops::Range;

use ichno_capture::{LocationExpression, machine};

use super::imports::Imports;
use super::{Flow, Instruction, Obstacle, flow, instructions, native, target};
use crate::Binary;
use crate::frames::Row;
use crate::names::is_fragment;

/// The frame rule wherever the stack is as the call has left it.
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
    /// Of the jump.
    pub address: u64,
    pub callee: Callee,
    /// For a conditional jump, what is 1 when it is taken and otherwise 0.
    pub condition: Option<LocationExpression>,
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

/// Whether the stack at `address` is as a call leaves it, as far as the file tells.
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
        if code.is_empty() || code.iter().any(|instruction| flow(instruction) == Flow::Invalid) {
            return Err(Obstacle::NotCode);
        }
        let rows: Vec<Row> = self.binary.frames().rows(extent.start).unwrap_or_default();
        self.found.may_use_return_address |= rows.is_empty();
        let mut rows = rows.iter().peekable();
        for (index, instruction) in code.iter().enumerate() {
            while rows.next_if(|row| row.code.end <= instruction.ip()).is_some() {}
            let frame = rows.peek().and_then(|row| row.frame);
            self.check_stack(instruction, frame)?;
            self.follow(instruction, code[..index].last(), frame)?;
        }
        Ok(())
    }

    fn check_stack(
        &mut self,
        instruction: &Instruction,
        frame: Option<(u16, i64)>,
    ) -> Result<(), Obstacle> {
        let Some(frame) = frame else { return Ok(()) };
        // A compiler restores the stack pointer only while another register locates the frame.
        if frame.0 == machine::STACK && native::switches_stack(self.binary, instruction) {
            return Err(Obstacle::SwitchesStacks);
        }
        if frame == NO_FRAME && native::takes_return_address(instruction) {
            return Err(Obstacle::ReplacesReturnAddress);
        }
        self.found.may_use_return_address |= native::uses_return_address(instruction, frame);
        Ok(())
    }

    fn follow(
        &mut self,
        instruction: &Instruction,
        before: Option<&Instruction>,
        frame: Option<(u16, i64)>,
    ) -> Result<(), Obstacle> {
        let may_have_left = frame.is_none_or(|frame| frame == NO_FRAME);
        let is_switch = || native::is_switch(self.binary, instruction, before, |to| self.holds(to));
        let flow = flow(instruction);
        match (flow, flow.jump_target()) {
            (Flow::Return, _) if native::returns_elsewhere(instruction, before) => {
                return Err(Obstacle::ReplacesReturnAddress);
            }
            (Flow::Return, _) => self.found.returns.push(instruction.ip()),
            (Flow::SystemCall, _) => self.found.makes_system_call = true,
            (Flow::Call(to), _) if self.holds(to) && to != self.found.extents[0].start => {
                return Err(Obstacle::ReplacesReturnAddress);
            }
            (Flow::Call(to), _) => self.found.calls.push(self.callee(to)),
            (Flow::IndirectCall, _) => self.found.calls.push(self.pointed_callee(instruction)?),
            (Flow::IndirectJump, _) if may_have_left && !is_switch() => {
                self.add_tail_call(instruction, self.pointed_callee(instruction)?);
            }
            (Flow::Jump(to), _) if self.is_named(to, "__x86_return_thunk") => {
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
                (callee, _) if may_have_left => self.add_tail_call(instruction, callee),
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
        match native::named_slot(instruction).filter(|slot| self.imports.0.contains_key(slot)) {
            Some(slot) => Ok(Callee::Import(slot)),
            None => native::pointer(instruction).map(Callee::Pointer).ok_or(Obstacle::NotCode),
        }
    }

    fn add_tail_call(&mut self, jump: &Instruction, callee: Callee) {
        let condition = native::condition(jump);
        self.found.tail_calls.push(TailCall { address: jump.ip(), callee, condition });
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
