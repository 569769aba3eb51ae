//! eBPF instructions, as the kernel's `Documentation/bpf/standardization` defines them.

use std::os::fd::{AsRawFd, OwnedFd};

use ichno_capture::Arithmetic;

pub type Register = u8;
/// The frame pointer.
pub const STACK: Register = 10;

#[derive(Clone, Copy)]
pub enum Operand {
    Number(i64),
    Value(Register),
    /// A register and an offset from it.
    Address(Register, i16),
}

#[derive(Clone, Copy)]
pub enum Helper {
    Lookup = 1,
    Update = 2,
    Delete = 3,
    Time = 5,
    Cpu = 8,
    Ids = 14,
    Name = 16,
    ReadWithoutFault = 112,
    ReadText = 114,
    IdsInNamespace = 120,
    Reserve = 131,
    Submit = 132,
    Discard = 133,
    Read = 148,
    Cookie = 174,
}

/// A jump whose target is not yet known.
#[must_use]
pub struct Jump(usize);

#[derive(Default)]
pub struct Assembler(pub Vec<u64>);

impl Assembler {
    fn emit(&mut self, code: u8, to: Register, from: Register, offset: i16, number: i32) {
        let head =
            u64::from(code) | u64::from(to | from << 4) << 8 | u64::from(offset as u16) << 16;
        self.0.push(head | u64::from(number as u32) << 32);
    }

    fn wide(&mut self, to: Register, kind: u8, number: i64) {
        self.emit(0x18, to, kind, 0, number as i32);
        self.emit(0, 0, 0, 0, (number >> 32) as i32);
    }

    pub fn set(&mut self, to: Register, value: Operand) {
        match value {
            Operand::Number(number) if let Ok(small) = number.try_into() => {
                self.emit(0xB7, to, 0, 0, small)
            }
            Operand::Number(number) => self.wide(to, 0, number),
            Operand::Value(from) => self.emit(0xBF, to, from, 0, 0),
            Operand::Address(from, offset) => {
                self.set(to, Operand::Value(from));
                self.with(Arithmetic::Add, to, offset.into());
            }
        }
    }

    pub fn map(&mut self, to: Register, map: &OwnedFd) {
        self.wide(to, 1, map.as_raw_fd().into());
    }

    /// The address of an array's first value.
    pub fn map_value(&mut self, to: Register, map: &OwnedFd) {
        self.wide(to, 2, map.as_raw_fd().into());
    }

    fn code(operator: Arithmetic) -> u8 {
        [0x07, 0x17, 0x27, 0x57, 0x47, 0xA7, 0x67, 0xC7, 0x77][operator as usize]
    }

    pub fn combine(&mut self, operator: Arithmetic, to: Register, from: Register) {
        self.emit(Self::code(operator) | 0x08, to, from, 0, 0);
    }

    pub fn with(&mut self, operator: Arithmetic, to: Register, number: i32) {
        self.emit(Self::code(operator), to, 0, 0, number);
    }

    pub fn load(&mut self, to: Register, from: Register, offset: i16) {
        self.emit(0x79, to, from, offset, 0);
    }

    pub fn store(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(0x7B, to, from, offset, 0);
    }

    pub fn store_low(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(0x63, to, from, offset, 0);
    }

    pub fn clear(&mut self, to: Register, offset: i16) {
        self.emit(0x7A, to, 0, offset, 0);
    }

    pub fn add_atomically(&mut self, to: Register, from: Register) {
        self.emit(0xDB, to, from, 0, 0);
    }

    /// The arguments go in the registers from `first` on.
    pub fn call(&mut self, helper: Helper, first: Register, arguments: &[Operand]) {
        (first..).zip(arguments).for_each(|(register, argument)| self.set(register, *argument));
        self.emit(0x85, 0, 0, 0, helper as i32);
    }

    pub fn jump_if(&mut self, register: Register, is_equal: bool, number: i32) -> Jump {
        self.emit(if is_equal { 0x15 } else { 0x55 }, register, 0, 0, number);
        Jump(self.0.len() - 1)
    }

    pub fn jump(&mut self) -> Jump {
        self.emit(0x05, 0, 0, 0, 0);
        Jump(self.0.len() - 1)
    }

    /// Makes this the jump's target. One that is too far becomes invalid, for the verifier to refuse.
    pub fn land(&mut self, Jump(from): Jump) {
        match i16::try_from(self.0.len() - from - 1) {
            Ok(distance) => self.0[from] |= (distance as u64) << 16,
            Err(_) => self.0[from] = 0,
        }
    }

    pub fn exit(&mut self) {
        self.set(0, Operand::Number(0));
        self.emit(0x95, 0, 0, 0, 0);
    }
}
