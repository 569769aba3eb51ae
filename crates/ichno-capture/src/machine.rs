//! This machine's registers, by their DWARF numbers, and its calling conventions.

use crate::{Arithmetic, LocationExpression};

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const IS_X86: bool = cfg!(target_arch = "x86_64");
pub const IS_KNOWN: bool = IS_X86 || IS_ARM;

pub const STACK: u16 = if IS_ARM { 31 } else { 7 };
/// The program counter, which is the last register that a probe can read.
pub const COUNTER: u16 = if IS_ARM { 32 } else { 16 };
pub const FRAME_POINTER: u16 = if IS_ARM { 29 } else { 6 };
/// The column of the return address in call frame information. On Arm, it is the link register.
pub const RETURN_COLUMN: u16 = if IS_ARM { 30 } else { COUNTER };
/// The condition flags, and what says whether the kernel was running. Only the kernel's probes can
/// read these. Arm has both in `pstate`, which DWARF does not number.
pub const FLAGS: u16 = 49;
pub const MODE: u16 = 51;
/// Where Go keeps the running goroutine.
pub const GOROUTINE: u16 = if IS_ARM { 28 } else { 14 };
/// The bits of a return address that are no signature of Arm's pointer authentication.
pub const ADDRESS_BITS: u64 = if IS_ARM { (1 << 48) - 1 } else { u64::MAX };
/// The size of the part of the kernel's `pt_regs` that has the registers.
pub const REGISTER_BYTES: usize = 8 * if IS_ARM { 34 } else { 21 };
/// The registers of a C result's first and second word. Go's first is the same.
pub const RESULTS: [u16; 2] = [0, 1];
/// The size of the return address that a call leaves on the stack.
pub const RETURN_BYTES: i64 = if IS_ARM { 0 } else { 8 };
/// How many floating-point registers carry a Go function's arguments.
pub const GO_FLOAT_REGISTERS: usize = if IS_ARM { 16 } else { 15 };

/// How a function takes its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    C,
    /// Go's `ABIInternal`, since Go 1.17 on x86-64 and 1.18 on Arm.
    GoRegisters,
    /// Go's `ABI0`, which assembly and older releases use. Results are on the stack too.
    GoStack,
}

impl Convention {
    /// The registers that carry integer arguments, in order.
    pub fn argument_registers(self) -> &'static [u16] {
        match self {
            Self::C if IS_ARM => &[0, 1, 2, 3, 4, 5, 6, 7],
            // RDI, RSI, RDX, RCX, R8 and R9.
            Self::C => &[5, 4, 1, 2, 8, 9],
            Self::GoRegisters if IS_ARM => &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
            // RAX, RBX, RCX, RDI, RSI and R8 to R11.
            Self::GoRegisters => &[0, 3, 2, 5, 4, 8, 9, 10, 11],
            Self::GoStack => &[],
        }
    }

    /// The address of the first argument on the stack, at a function's first instruction.
    pub fn stack_arguments(self) -> LocationExpression {
        // On Arm, a Go caller keeps its own link register in the word below the arguments.
        LocationExpression::Register(STACK).plus(if self == Self::C { RETURN_BYTES } else { 8 })
    }

    /// The word of integer arguments with this index, at a function's first instruction.
    pub fn argument(self, index: usize) -> LocationExpression {
        let registers = self.argument_registers();
        match registers.get(index) {
            Some(&register) => LocationExpression::Register(register),
            None => self.stack_arguments().plus(8 * (index - registers.len()) as i64).load(8),
        }
    }
}

/// The index of the register's word in the kernel's `pt_regs`.
pub fn kernel_index(register: u16) -> usize {
    const X86: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    match register {
        FLAGS | MODE if IS_ARM => 33,
        FLAGS => 18,
        MODE => 17,
        _ if IS_ARM => register.into(),
        _ => X86[usize::from(register)],
    }
}

/// At a function's first instruction, and at those by which it leaves.
pub fn return_address() -> LocationExpression {
    if IS_ARM {
        LocationExpression::Register(RETURN_COLUMN).with(Arithmetic::And, ADDRESS_BITS as i64)
    } else {
        LocationExpression::Register(STACK).load(8)
    }
}

/// At the same places, what tells a call from the other open calls of its thread: the address of the
/// word below the caller's stack. x86-64 has the return address there.
pub fn call_frame() -> LocationExpression {
    LocationExpression::Register(STACK).plus(RETURN_BYTES - 8)
}

/// It is 1 where the registers are a program's, and 0 where they are the kernel's.
pub fn is_user() -> LocationExpression {
    let mode = LocationExpression::Register(MODE);
    // Arm has the exception level in bits 2 and 3, and x86-64 the ring in the lowest two.
    let level = || mode.clone().bits(2, 2, false);
    if IS_ARM {
        level().plus(-1).with(Arithmetic::ShiftRightUnsigned, 63)
    } else {
        mode.bits(0, 1, false)
    }
}

/// The register that an assembler calls `name`. The name of a low part, such as `eax`, gives all of it.
pub fn register(name: &str) -> Option<LocationExpression> {
    if IS_ARM {
        let number = name.strip_prefix(['x', 'w']).and_then(|number| number.parse().ok());
        let named = [
            ("sp", STACK),
            ("pc", COUNTER),
            ("ip", COUNTER),
            ("fp", FRAME_POINTER),
            ("lr", RETURN_COLUMN),
        ];
        let named = named.iter().find(|known| known.0 == name);
        return named
            .map(|known| known.1)
            .or(number.filter(|&n| n < STACK))
            .map(LocationExpression::Register);
    }
    if let Some(number) = name.strip_prefix('r').map(|rest| rest.trim_end_matches(['d', 'w', 'b']))
        && let Ok(number @ 8..16) = number.parse()
    {
        return Some(LocationExpression::Register(number));
    }
    let stems = ["ax", "dx", "cx", "bx", "si", "di", "bp", "sp"].into_iter().zip(0..);
    stems.chain([("ip", COUNTER)]).find_map(|(stem, number)| {
        let letter = stem.strip_suffix('x');
        if letter.is_some() && name.strip_suffix('h') == letter {
            return Some(LocationExpression::Register(number).bits(8, 8, false));
        }
        let is_it = name.strip_prefix(['r', 'e']).unwrap_or(name) == stem
            || name.strip_suffix('l') == letter.or(Some(stem));
        is_it.then_some(LocationExpression::Register(number))
    })
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn arguments_fill_their_registers_and_then_the_stack() {
        let conventions = [
            (Convention::C, "rdi rsi rdx rcx r8 r9"),
            (Convention::GoRegisters, "rax rbx rcx rdi rsi r8 r9 r10 r11"),
            (Convention::GoStack, ""),
        ];
        for (convention, names) in conventions {
            let mut expected: Vec<_> = names.split_whitespace().filter_map(register).collect();
            expected.push(LocationExpression::Register(STACK).plus(8).load(8));
            let found: Vec<_> = (0..expected.len()).map(|at| convention.argument(at)).collect();
            assert_eq!(found, expected, "{convention:?}");
        }
    }
}
