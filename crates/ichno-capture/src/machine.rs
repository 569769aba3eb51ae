//! This machine's registers, by their DWARF numbers, and its calling convention.

use crate::LocationExpression;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const IS_X86: bool = cfg!(target_arch = "x86_64");
pub const IS_KNOWN: bool = IS_X86 || IS_ARM;

pub const STACK: u16 = if IS_ARM { 31 } else { 7 };
/// The last register that a probe can read.
pub const COUNTER: u16 = if IS_ARM { 32 } else { 16 };
/// A result's first and second word.
pub const RESULTS: [u16; 2] = [0, 1];
/// What a call leaves on the stack.
pub const RETURN_BYTES: i64 = if IS_ARM { 0 } else { 8 };
const ARGUMENTS: &[u16] = if IS_ARM { &[0, 1, 2, 3, 4, 5, 6, 7] } else { &[5, 4, 1, 2, 8, 9] };

/// The integer argument with this index, at a function's first instruction.
pub fn argument(index: usize) -> LocationExpression {
    match ARGUMENTS.get(index) {
        Some(&register) => LocationExpression::Register(register),
        None => {
            let offset = RETURN_BYTES + 8 * (index - ARGUMENTS.len()) as i64;
            LocationExpression::Register(STACK).plus(offset).load(8)
        }
    }
}

/// The register's word in the kernel's `pt_regs`.
pub fn kernel_index(register: u16) -> usize {
    const X86: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    if IS_ARM { register.into() } else { X86[usize::from(register)] }
}

/// The whole of the register that an assembler calls `name`, or calls a part of so.
pub fn register(name: &str) -> Option<LocationExpression> {
    if IS_ARM {
        let number = name.strip_prefix(['x', 'w']).and_then(|number| number.parse().ok());
        let named = [("sp", STACK), ("pc", COUNTER)].iter().find(|known| known.0 == name);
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
