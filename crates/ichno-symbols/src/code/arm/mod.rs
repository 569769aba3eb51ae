//! AArch64's instructions, and the addresses that they name. Each is one word, whose fields are those of
//! the Arm Architecture Reference Manual, chapter C4.

mod jumps;
mod memory;
mod places;
mod prologue;
mod stack;

use std::ops::Range;

pub use jumps::{condition, is_switch, pointer};
use memory::Access;
use object::elf;
pub use places::{cheap_place, is_emulated, probeable_place};
pub use prologue::HOMED_ARGUMENTS;
pub(super) use prologue::follow_prologue;
pub use stack::*;

use super::Flow;
use crate::Binary;

pub const IMPORT_RELOCATIONS: [u32; 2] = [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT];
pub const INDIRECT_RELOCATION: u32 = elf::R_AARCH64_IRELATIVE;
const NOP: u32 = 0xD503_201F;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    address: u64,
    pub word: u32,
}

impl Instruction {
    pub fn ip(&self) -> u64 {
        self.address
    }

    pub fn next_ip(&self) -> u64 {
        self.address.wrapping_add(4)
    }

    /// Whether the bits of `mask` are these.
    pub fn is(&self, mask: u32, bits: u32) -> bool {
        self.word & mask == bits
    }

    pub fn field(&self, lowest: u32, count: u32) -> u32 {
        self.word >> lowest & ((1 << count) - 1)
    }

    fn signed(&self, lowest: u32, count: u32) -> i64 {
        i64::from((self.word << (32 - lowest - count)) as i32 >> (32 - count))
    }

    fn register(&self, lowest: u32) -> u16 {
        self.field(lowest, 5) as u16
    }

    /// The address that a field gives as a distance in words.
    fn relative(&self, lowest: u32, count: u32) -> u64 {
        self.address.wrapping_add_signed(4 * self.signed(lowest, count))
    }

    /// What an `adr` or `adrp` gives.
    pub fn computed_address(&self) -> Option<u64> {
        let distance = self.signed(5, 19) << 2 | i64::from(self.field(29, 2));
        match self.word & 0x9F00_0000 {
            0x1000_0000 => Some(self.address.wrapping_add_signed(distance)),
            0x9000_0000 => Some((self.address & !0xFFF).wrapping_add_signed(distance << 12)),
            _ => None,
        }
    }

    fn page(&self) -> Option<u64> {
        self.computed_address().filter(|_| self.field(31, 1) == 1)
    }

    /// The address of the constant that it loads from among the code.
    pub fn literal(&self) -> Option<u64> {
        self.is(0x3B00_0000, 0x1800_0000).then(|| self.relative(5, 19))
    }

    /// What an `add` or `sub` of a constant adds, if it sets no flags.
    fn added(&self) -> Option<i64> {
        let amount = i64::from(self.field(10, 12)) << (12 * self.field(22, 1));
        let sign = if self.field(30, 1) == 0 { 1 } else { -1 };
        self.is(0x3F80_0000, 0x1100_0000).then_some(sign * amount)
    }

    /// Whether it is an exclusive load or store, between two of which no other code may run.
    pub fn is_exclusive(&self) -> bool {
        self.is(0x3F80_0000, 0x0800_0000)
    }
}

pub fn instructions(binary: &Binary, range: Range<u64>) -> impl Iterator<Item = Instruction> {
    let words = binary.bytes_at(range.start).as_chunks().0.iter();
    let count = range.end.saturating_sub(range.start) / 4;
    words.zip(0..count).map(move |(word, index)| Instruction {
        address: range.start + 4 * index,
        word: u32::from_le_bytes(*word),
    })
}

pub fn flow(instruction: &Instruction) -> Flow {
    let is = |mask, bits| instruction.is(mask, bits);
    if is(0xFC00_0000, 0x1400_0000) {
        Flow::Jump(instruction.relative(0, 26))
    } else if is(0xFC00_0000, 0x9400_0000) {
        Flow::Call(instruction.relative(0, 26))
    } else if is(0xFF00_0000, 0x5400_0000) || is(0x7E00_0000, 0x3400_0000) {
        // These are `b.cond`, `cbz` and `cbnz`.
        Flow::Branch(instruction.relative(5, 19))
    } else if is(0x7E00_0000, 0x3600_0000) {
        // These are `tbz` and `tbnz`.
        Flow::Branch(instruction.relative(5, 14))
    } else if is(0xFE00_0000, 0xD600_0000) {
        // The branches to a register, with and without authentication.
        match instruction.field(21, 3) {
            0 => Flow::IndirectJump,
            1 => Flow::IndirectCall,
            2 => Flow::Return,
            _ => Flow::Trap,
        }
    } else if is(0xFFE0_001F, 0xD400_0001) {
        Flow::SystemCall
    } else if is(0xFF00_0000, 0xD400_0000) || is(0xFFFF_0000, 0) {
        // These are `brk` with its kin, and `udf`.
        Flow::Trap
    } else if is(0x9E00_0000, 0) || is(0x1A00_0000, 0x0200_0000) {
        Flow::Invalid
    } else {
        Flow::Next
    }
}

/// Whether linkers put it between functions.
pub fn is_filler(instruction: &Instruction) -> bool {
    [0, NOP].contains(&instruction.word)
}

/// Whether it only says that an indirect jump may arrive here.
pub fn is_landing_mark(instruction: &Instruction) -> bool {
    instruction.is(0xFFFF_FF3F, 0xD503_241F)
}

/// No single instruction both names a word of the file and calls through it.
pub fn named_slot(_: &Instruction) -> Option<u64> {
    None
}

/// The word that the code at `address` jumps through, if it looks like an entry of a linkage table.
pub fn linked_slot(binary: &Binary, address: u64) -> Option<u64> {
    let code = instructions(binary, address..address.saturating_add(24));
    let mut code = code.skip_while(is_landing_mark);
    let page = code.next()?.page()?;
    let load = Access::of(&code.next()?).filter(|load| load.is_load && load.base == 16)?;
    let leaves = code.any(|instruction| flow(&instruction) == Flow::IndirectJump);
    leaves.then(|| page.wrapping_add_signed(load.offset))
}

/// The offset of the word that it loads from where the first argument points.
pub fn loaded_member(instruction: &Instruction) -> Option<i64> {
    let access = Access::of(instruction)?;
    (access.is_load && access.base == 0 && access.bytes == 8).then_some(access.offset)
}

/// The addresses that a function's instructions put in registers.
pub struct Names {
    /// Each register with each page that an `adrp` gives it. Any of them may reach any `add`.
    pages: Vec<(u16, u64)>,
}

impl Names {
    pub fn new(binary: &Binary, extent: Range<u64>) -> Self {
        let code = instructions(binary, extent);
        let mut pages = Vec::from_iter(code.filter_map(|own| Some((own.register(0), own.page()?))));
        pages.sort_unstable();
        pages.dedup();
        Self { pages }
    }

    pub fn of(&self, instruction: &Instruction) -> Vec<u64> {
        let Some(offset @ 0..0x1000) = instruction.added() else {
            let whole = instruction.computed_address().filter(|_| instruction.page().is_none());
            return Vec::from_iter(whole);
        };
        let source = instruction.register(5);
        let first = self.pages.partition_point(|(register, _)| *register < source);
        let pages = self.pages[first..].iter().take_while(|(register, _)| *register == source);
        pages.map(|(_, page)| page | offset as u64).collect()
    }
}

/// A patch takes one instruction, so the targets of a `switch` need not be known.
pub fn may_name_table(_: &Instruction) -> bool {
    false
}
