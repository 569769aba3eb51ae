//! How to get from one address's registers to its caller's (DWARF 5, section 6.4).

use gimli::{
    CfaRule, Encoding, EvaluationResult, Expression, Location, NativeEndian, RegisterRule,
    UnwindSection, UnwindTableRow, Value,
};
use smallvec::SmallVec;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;

/// By DWARF's numbers for x86-64.
pub type Registers = [u64; 17];
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const PROGRAM_COUNTER: usize = 16;

/// No real expression comes near this many operations.
const OPERATIONS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The registers are now the caller's, at a return address.
    Caller,
    /// They are now those of the code that a signal has interrupted.
    Interrupted,
    /// The thread began in this frame.
    Outermost,
    /// The rule needs a word that is not at hand.
    Unreadable,
}

#[derive(Debug)]
enum Place {
    /// `register + offset`
    Register(u16, i64),
    /// `frame + offset`
    Frame(i64),
    Computed(Box<[u8]>),
}

#[derive(Debug)]
pub(super) struct Rule {
    /// The canonical frame address: the stack pointer before the call.
    frame: Place,
    /// Each register of the caller, with whether it is stored at the place, or is the place itself.
    saved: SmallVec<[(u16, Place, bool); 2]>,
    is_signal_frame: bool,
}

impl Rule {
    pub fn new<'a>(
        row: &UnwindTableRow<usize>,
        section: &impl UnwindSection<Slice<'a>>,
        is_signal_frame: bool,
    ) -> Option<Self> {
        let computed = |expression: &gimli::UnwindExpression<usize>| {
            Some(Place::Computed(expression.get(section).ok()?.0.slice().into()))
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Place::Register(register.0, *offset),
            CfaRule::Expression(expression) => computed(expression)?,
        };
        let mut saved = SmallVec::new();
        for (register, rule) in
            row.registers().filter(|(register, _)| usize::from(register.0) <= PROGRAM_COUNTER)
        {
            let (place, is_stored) = match rule {
                RegisterRule::Offset(offset) => (Place::Frame(*offset), true),
                RegisterRule::ValOffset(offset) => (Place::Frame(*offset), false),
                RegisterRule::Register(other) => (Place::Register(other.0, 0), false),
                RegisterRule::Expression(expression) => (computed(expression)?, true),
                RegisterRule::ValExpression(expression) => (computed(expression)?, false),
                _ => continue,
            };
            saved.push((register.0, place, is_stored));
        }
        Some(Self { frame, saved, is_signal_frame })
    }

    /// `read` gives the word at an address of the stack.
    pub fn apply(&self, registers: &mut Registers, read: &impl Fn(u64) -> Option<u64>) -> Step {
        if !self.saved.iter().any(|(register, ..)| usize::from(*register) == PROGRAM_COUNTER) {
            return Step::Outermost;
        }
        let own = *registers;
        let Some(frame) = self.frame.find(&own, None, read) else { return Step::Unreadable };
        registers[STACK_POINTER] = frame;
        for (register, place, is_stored) in &self.saved {
            let address = place.find(&own, Some(frame), read);
            match if *is_stored { address.and_then(read) } else { address } {
                Some(value) => registers[usize::from(*register)] = value,
                None if usize::from(*register) == PROGRAM_COUNTER => return Step::Unreadable,
                // An epilogue has already popped it, and left the rule as it was.
                None => {}
            }
        }
        if self.is_signal_frame { Step::Interrupted } else { Step::Caller }
    }
}

impl Place {
    #[inline]
    fn find(
        &self,
        registers: &Registers,
        frame: Option<u64>,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        match self {
            Self::Register(register, offset) => {
                Some(registers.get(usize::from(*register))?.wrapping_add_signed(*offset))
            }
            Self::Frame(offset) => Some(frame?.wrapping_add_signed(*offset)),
            Self::Computed(code) => compute(code, registers, frame, read),
        }
    }
}

fn compute(
    code: &[u8],
    registers: &Registers,
    frame: Option<u64>,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(Slice::new(code, NativeEndian)).evaluation(encoding);
    evaluation.set_max_iterations(OPERATIONS);
    if let Some(frame) = frame {
        evaluation.set_initial_value(frame);
    }
    let mut state = evaluation.evaluate().ok()?;
    loop {
        let next = match state {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(*registers.get(usize::from(register.0))?)),
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(address)?))
            }
            _ => return None,
        };
        state = next.ok()?;
    }
    let Location::Address { address } = evaluation.as_result().first()?.location else {
        return None;
    };
    Some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_frame_is_found_through_the_stack() {
        // DW_OP_breg7 160, then DW_OP_deref for the frame; DW_OP_breg7 168 for the address.
        let rule = Rule {
            frame: Place::Computed([0x77, 0xA0, 0x01, 0x06].into()),
            saved: SmallVec::from_iter([(16, Place::Computed([0x77, 0xA8, 0x01].into()), true)]),
            is_signal_frame: true,
        };
        let mut registers = Registers::default();
        registers[STACK_POINTER] = 1000;
        assert_eq!(rule.apply(&mut registers.clone(), &|_| None), Step::Unreadable);
        assert_eq!(rule.apply(&mut registers, &|address| Some(2 * address)), Step::Interrupted);
        assert_eq!((registers[STACK_POINTER], registers[PROGRAM_COUNTER]), (2320, 2336));
    }
}
