//! The machine code of trampolines.

use ichno_capture::patch::Head;
use ichno_symbols::code::{Flow, Instruction, flow};

use crate::image::Image;

const JUMP: u32 = 0x1400_0000;
const JUMP_DISTANCE: u32 = 0x03FF_FFFF;
const LINK: u32 = 30;

impl Image<'_> {
    fn put(&mut self, word: u32) {
        self.bytes.extend(word.to_le_bytes());
    }

    /// Appends `adrp`, for an offset from the image's start.
    fn put_page(&mut self, register: u32, offset: u64) {
        let pages = (offset >> 12).wrapping_sub(self.bytes.len() as u64 >> 12) as u32;
        self.put(0x9000_0000 | (pages & 3) << 29 | (pages >> 2 & 0x7_FFFF) << 5 | register);
    }

    /// Appends `adrp` and `add`.
    fn put_offset(&mut self, register: u32, offset: u64) {
        self.put_page(register, offset);
        self.put(0x9100_0000 | (offset as u32 & 0xFFF) << 10 | register << 5 | register);
    }

    /// The same, for an address of the file.
    fn put_address(&mut self, register: u32, address: u64) {
        self.fixups.push(self.bytes.len() as u64);
        self.put_offset(register, address.wrapping_sub(self.planned_at));
    }

    pub fn call_hook(&mut self, hook: i32) {
        // stp x0, x30, [sp, -16]!
        self.put(0xA9BF_7BE0);
        self.has_pushed(16);
        self.put_offset(0, hook as u64);
        // ldr x30, [routine]; blr x30
        self.put_page(LINK, 0);
        self.put(0xF940_03DE | (std::mem::offset_of!(Head, routine) as u32 / 8) << 10);
        self.put(0xD63F_03C0);
        // ldp x0, x30, [sp], 16
        self.put(0xA8C1_7BE0);
        self.has_pushed(-16);
    }

    /// No function keeps anything below the stack pointer.
    pub fn call_hook_inside(&mut self, hook: i32) {
        self.call_hook(hook);
    }

    /// Appends what `write` does, for when the jump is taken. A conditional jump does not reach far,
    /// so one on the opposite condition skips that.
    fn when_taken(&mut self, jump: &Instruction, write: impl FnOnce(&mut Self)) {
        let opposite = match flow(jump) {
            // The condition `always` has no opposite.
            _ if jump.is(0xFF00_000E, 0x5400_000E) => return write(self),
            Flow::Branch(_) if jump.is(0xFF00_0000, 0x5400_0000) => jump.word & 0xFF00_001F ^ 1,
            Flow::Branch(_) if jump.field(25, 1) == 0 => jump.word & 0xFF00_001F ^ 1 << 24,
            Flow::Branch(_) => jump.word & 0xFFF8_001F ^ 1 << 24,
            _ => return write(self),
        };
        let start = self.bytes.len();
        self.put(0);
        write(self);
        let words = (self.bytes.len() - start) as u32 / 4;
        self.bytes[start..start + 4].copy_from_slice(&(opposite | words << 5).to_le_bytes());
    }

    /// Appends a jump on the same condition, which [`aim`](Self::aim) must complete.
    pub fn jump_as(&mut self, jump: &Instruction) {
        self.when_taken(jump, |image| image.put(JUMP));
    }

    /// Points the jump that ends at `end` to another offset of the image.
    pub fn aim(&mut self, end: usize, target: usize) {
        let words = (target.wrapping_sub(end - 4) / 4) as u32;
        self.bytes[end - 4..end].copy_from_slice(&(JUMP | words & JUMP_DISTANCE).to_le_bytes());
    }

    pub fn go_on_at(&mut self, address: u64) {
        self.fixups.push(self.bytes.len() as u64);
        self.put(JUMP);
        self.aim(self.bytes.len(), address.wrapping_sub(self.planned_at) as usize);
    }

    pub fn jump_to_file(&mut self, jump: &Instruction, to: u64, exit: Option<i32>) {
        self.when_taken(jump, |image| {
            if let Some(hook) = exit {
                image.call_hook(hook);
            }
            image.go_on_at(to);
        });
    }

    pub fn relocate(&mut self, instruction: Instruction) {
        let register = instruction.field(0, 5);
        if let Flow::Call(callee) = flow(&instruction) {
            // The callee returns straight to the file, where the unwinder knows the way.
            self.put_address(LINK, instruction.next_ip());
            self.go_on_at(callee);
        } else if let Some(address) = instruction.computed_address() {
            // To `add`, the last register would be the stack pointer, and not the one that discards.
            if register < 31 {
                self.put_address(register, address);
            }
        } else if let Some(address) = instruction.literal() {
            // These are `ldr` of 32 and of 64 bits, and `ldrsw`.
            const LOADS: [u32; 3] = [0xB940_0000, 0xF940_0000, 0xB980_0000];
            self.put_address(register, address);
            self.put(LOADS[instruction.field(30, 2) as usize] | register << 5 | register);
        } else {
            self.put(instruction.word);
        }
    }
}
