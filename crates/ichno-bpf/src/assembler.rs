//! eBPF instructions, as the kernel's `Documentation/bpf/standardization` defines them.

use std::os::fd::{AsFd, AsRawFd};

pub use aya_obj::generated::bpf_func_id::*;
use aya_obj::generated::*;
use ichno_capture::Arithmetic;
use ichno_capture::routine::Comparison;

pub type Register = u8;
/// The frame pointer.
pub const STACK: Register = 10;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Number(i64),
    Value(Register),
    /// A register and an offset from it.
    Address(Register, i16),
    Map(&'a dyn AsFd),
    /// The address of an array's first value.
    FirstValue(&'a dyn AsFd),
}

/// A jump whose target is not yet known.
#[must_use]
pub struct Jump(usize);

#[derive(Default)]
pub struct Assembler(pub Vec<bpf_insn>);

impl Assembler {
    fn emit(&mut self, code: u32, to: Register, from: Register, offset: i16, number: i32) {
        self.0.push(bpf_insn {
            code: code as u8,
            _bitfield_align_1: [],
            _bitfield_1: bpf_insn::new_bitfield_1(to, from),
            off: offset,
            imm: number,
        });
    }

    fn set_wide(&mut self, to: Register, kind: u32, number: i64) {
        self.emit(BPF_LD | BPF_DW | BPF_IMM, to, kind as u8, 0, number as i32);
        self.emit(0, 0, 0, 0, (number >> 32) as i32);
    }

    pub fn set(&mut self, to: Register, value: Operand<'_>) {
        match value {
            Operand::Number(number) if let Ok(small) = number.try_into() => {
                self.emit(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, small);
            }
            Operand::Number(number) => self.set_wide(to, 0, number),
            Operand::Value(from) => self.emit(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0),
            Operand::Address(from, offset) => {
                self.set(to, Operand::Value(from));
                self.with(Arithmetic::Add, to, offset.into());
            }
            Operand::Map(map) => {
                self.set_wide(to, BPF_PSEUDO_MAP_FD, map.as_fd().as_raw_fd().into())
            }
            Operand::FirstValue(map) => {
                self.set_wide(to, BPF_PSEUDO_MAP_VALUE, map.as_fd().as_raw_fd().into())
            }
        }
    }

    fn operation(operator: Arithmetic) -> u32 {
        BPF_ALU64
            | match operator {
                Arithmetic::Add => BPF_ADD,
                Arithmetic::Subtract => BPF_SUB,
                Arithmetic::Multiply => BPF_MUL,
                Arithmetic::And => BPF_AND,
                Arithmetic::Or => BPF_OR,
                Arithmetic::Xor => BPF_XOR,
                Arithmetic::ShiftLeft => BPF_LSH,
                Arithmetic::ShiftRight => BPF_ARSH,
                Arithmetic::ShiftRightUnsigned => BPF_RSH,
            }
    }

    pub fn combine(&mut self, operator: Arithmetic, to: Register, from: Register) {
        self.emit(Self::operation(operator) | BPF_X, to, from, 0, 0);
    }

    pub fn with(&mut self, operator: Arithmetic, to: Register, number: i32) {
        self.emit(Self::operation(operator) | BPF_K, to, 0, 0, number);
    }

    /// Without a sign. The result is 0 where the divisor is.
    pub fn divide(&mut self, to: Register, by: Register) {
        self.emit(BPF_ALU64 | BPF_DIV | BPF_X, to, by, 0, 0);
    }

    /// Adds `from` to a word, whatever other CPUs do with it, and leaves the word's old value in `from`.
    pub fn fetch_and_add(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(BPF_STX | BPF_ATOMIC | BPF_DW, to, from, offset, (BPF_ADD | BPF_FETCH) as i32);
    }

    pub fn load(&mut self, to: Register, from: Register, offset: i16) {
        self.emit(BPF_LDX | BPF_MEM | BPF_DW, to, from, offset, 0);
    }

    /// Reads a number of 1, 2 or 4 bytes.
    pub fn load_narrow(&mut self, bytes: u8, to: Register, from: Register, offset: i16) {
        let size = match bytes {
            1 => BPF_B,
            2 => BPF_H,
            _ => BPF_W,
        };
        self.emit(BPF_LDX | BPF_MEM | size, to, from, offset, 0);
    }

    pub fn store_byte(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(BPF_STX | BPF_MEM | BPF_B, to, from, offset, 0);
    }

    /// Adds to a word, whatever other CPUs do with it. It changes the register 5.
    pub fn add_atomically(&mut self, to: Register, offset: i16, number: i64) {
        self.set(5, Operand::Number(number));
        self.emit(BPF_STX | BPF_ATOMIC | BPF_DW, to, 5, offset, BPF_ADD as i32);
    }

    pub fn store(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(BPF_STX | BPF_MEM | BPF_DW, to, from, offset, 0);
    }

    pub fn store_low(&mut self, to: Register, offset: i16, from: Register) {
        self.emit(BPF_STX | BPF_MEM | BPF_W, to, from, offset, 0);
    }

    pub fn clear(&mut self, to: Register, offset: i16) {
        self.emit(BPF_ST | BPF_MEM | BPF_DW, to, 0, offset, 0);
    }

    /// Adds 1 to a word of an array's first value. It changes the registers 1 and 5.
    pub fn count(&mut self, array: &dyn AsFd, offset: usize) {
        self.set(1, Operand::FirstValue(array));
        self.add_atomically(1, offset as i16, 1);
    }

    pub fn call(&mut self, helper: bpf_func_id, arguments: &[Operand<'_>]) {
        // The last goes first, so that any of them can be what is now in register 0, or in its own.
        for (index, argument) in arguments.iter().enumerate().rev() {
            self.set(index as u8 + 1, *argument);
        }
        self.emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper as i32);
    }

    pub fn jump_if(&mut self, register: Register, number: i32) -> Jump {
        self.emit(BPF_JMP | BPF_JEQ | BPF_K, register, 0, 0, number);
        Jump(self.0.len() - 1)
    }

    pub fn jump_unless(&mut self, register: Register, number: i32) -> Jump {
        self.emit(BPF_JMP | BPF_JNE | BPF_K, register, 0, 0, number);
        Jump(self.0.len() - 1)
    }

    /// Compares without a sign.
    pub fn jump_if_below(&mut self, register: Register, number: i32) -> Jump {
        self.emit(BPF_JMP | BPF_JLT | BPF_K, register, 0, 0, number);
        Jump(self.0.len() - 1)
    }

    pub fn jump_where(&mut self, comparison: Comparison, left: Register, right: Register) -> Jump {
        let test = match comparison {
            Comparison::Equal => BPF_JEQ,
            Comparison::Less => BPF_JSLT,
            Comparison::Below => BPF_JLT,
        };
        self.emit(BPF_JMP | test | BPF_X, left, right, 0, 0);
        Jump(self.0.len() - 1)
    }

    pub fn jump_if_negative(&mut self, register: Register) -> Jump {
        self.emit(BPF_JMP | BPF_JSLT | BPF_K, register, 0, 0, 0);
        Jump(self.0.len() - 1)
    }

    /// Compares without a sign.
    pub fn jump_if_above(&mut self, register: Register, number: i32) -> Jump {
        self.emit(BPF_JMP | BPF_JGT | BPF_K, register, 0, 0, number);
        Jump(self.0.len() - 1)
    }

    pub fn land_all(&mut self, jumps: impl IntoIterator<Item = Jump>) {
        for jump in jumps {
            self.land(jump);
        }
    }

    pub fn jump(&mut self) -> Jump {
        self.emit(BPF_JMP | BPF_JA, 0, 0, 0, 0);
        Jump(self.0.len() - 1)
    }

    /// Makes this the jump's target. One that is too far becomes invalid, for the verifier to refuse.
    pub fn land(&mut self, Jump(from): Jump) {
        match i16::try_from(self.0.len() - from - 1) {
            Ok(distance) => self.0[from].off = distance,
            Err(_) => self.0[from].code = 0,
        }
    }

    pub fn exit(&mut self) {
        self.set(0, Operand::Number(0));
        self.emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
    }

    /// Ends the program if `register` is 0.
    pub fn exit_if_zero(&mut self, register: Register) {
        let goes_on = self.jump_unless(register, 0);
        self.exit();
        self.land(goes_on);
    }
}
