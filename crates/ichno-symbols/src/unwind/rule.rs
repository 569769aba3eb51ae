//! How to get from one address's registers to its caller's (DWARF 5, section 6.4).

use gimli::{
    CfaRule, Encoding, EvaluationResult, Expression, Location, NativeEndian, RegisterRule,
    UnwindSection, UnwindTableRow, Value,
};
use ichno_capture::machine;
use smallvec::SmallVec;

type Slice<'a> = gimli::EndianSlice<'a, NativeEndian>;

/// By DWARF's numbers.
pub type Registers = [u64; PROGRAM_COUNTER + 1];
pub const FRAME_POINTER: usize = machine::FRAME_POINTER as usize;
pub const STACK_POINTER: usize = machine::STACK as usize;
pub const PROGRAM_COUNTER: usize = machine::COUNTER as usize;
pub const RETURN_COLUMN: usize = machine::RETURN_COLUMN as usize;
/// On Arm, a frame pointer does not tell where the caller's stack ends. The stack pointer is then this.
pub const UNKNOWN_STACK: u64 = 0;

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
    has_caller: bool,
    is_signal_frame: bool,
}

impl Rule {
    pub fn new<'a>(
        row: &UnwindTableRow<usize>,
        section: &impl UnwindSection<Slice<'a>>,
        has_caller: bool,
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
        Some(Self { frame, saved, has_caller, is_signal_frame })
    }

    /// The kernel's `rt_sigframe` is on top of the stack, and has all registers in DWARF's order.
    pub fn of_arm_signal_frame() -> Self {
        const FIRST_REGISTER: i64 = 312;
        let stored = |number| (number, Place::Frame(FIRST_REGISTER + 8 * i64::from(number)), true);
        Self {
            frame: Place::Register(machine::STACK, 0),
            saved: (0..=machine::COUNTER).map(stored).collect(),
            has_caller: true,
            is_signal_frame: true,
        }
    }

    fn find_frame(&self, own: &Registers, read: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        if own[STACK_POINTER] != UNKNOWN_STACK {
            return self.frame.find(own, None, read);
        }
        // The frame pointer points to where the function has saved its caller's.
        self.saved.iter().find_map(|saved| match saved {
            (machine::FRAME_POINTER, Place::Frame(offset), true) => {
                Some(own[FRAME_POINTER].wrapping_add_signed(offset.wrapping_neg()))
            }
            _ => None,
        })
    }

    /// `read` gives the word at an address of the stack.
    pub fn apply(&self, registers: &mut Registers, read: &impl Fn(u64) -> Option<u64>) -> Step {
        if !self.has_caller {
            return Step::Outermost;
        }
        let own = *registers;
        let Some(frame) = self.find_frame(&own, read) else { return Step::Unreadable };
        registers[STACK_POINTER] = frame;
        for (register, place, is_stored) in &self.saved {
            let address = place.find(&own, Some(frame), read);
            match if *is_stored { address.and_then(read) } else { address } {
                Some(value) => registers[usize::from(*register)] = value,
                None if usize::from(*register) == RETURN_COLUMN => return Step::Unreadable,
                // An epilogue has already popped it, and left the rule as it was.
                None => {}
            }
        }
        if self.is_signal_frame {
            return Step::Interrupted;
        }
        registers[PROGRAM_COUNTER] = registers[RETURN_COLUMN] & machine::ADDRESS_BITS;
        Step::Caller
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_signal_frame_is_found_through_the_stack() {
        // DW_OP_breg7 160, then DW_OP_deref for the frame; DW_OP_breg7 168 for the address.
        let rule = Rule {
            frame: Place::Computed([0x77, 0xA0, 0x01, 0x06].into()),
            saved: SmallVec::from_iter([(16, Place::Computed([0x77, 0xA8, 0x01].into()), true)]),
            has_caller: true,
            is_signal_frame: true,
        };
        let mut registers = Registers::default();
        registers[STACK_POINTER] = 1000;
        assert_eq!(rule.apply(&mut registers.clone(), &|_| None), Step::Unreadable);
        assert_eq!(rule.apply(&mut registers, &|address| Some(2 * address)), Step::Interrupted);
        assert_eq!((registers[STACK_POINTER], registers[PROGRAM_COUNTER]), (2320, 2336));
    }
}
