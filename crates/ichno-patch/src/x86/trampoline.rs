//! The machine code of trampolines.

use iced_x86::{Code, Encoder, Instruction};
use ichno_capture::patch::Head;
use ichno_symbols::code::target;

use crate::image::Image;

const JUMP: &[u8] = b"\xE9";

impl Image<'_> {
    fn push_rax(&mut self) {
        self.bytes.push(0x50);
        self.has_pushed(8);
    }

    fn pop_rax(&mut self) {
        self.bytes.push(0x58);
        self.has_pushed(-8);
    }

    pub fn call_hook(&mut self, hook: i32) {
        self.push_rax();
        // lea rax, [hook]; call [routine]
        self.refer(b"\x48\x8D\x05", hook.into());
        self.refer(b"\xFF\x15", std::mem::offset_of!(Head, routine) as i64);
        self.pop_rax();
    }

    pub fn call_hook_inside(&mut self, hook: i32) {
        // lea rsp, [rsp-128]
        self.bytes.extend(b"\x48\x8D\x64\x24\x80");
        self.has_pushed(128);
        self.call_hook(hook);
        // lea rsp, [rsp+128]
        self.bytes.extend(b"\x48\x8D\xA4\x24\x80\0\0\0");
        self.has_pushed(-128);
    }

    /// Appends a jump on the same condition, which [`aim`](Self::aim) must complete.
    pub fn jump_as(&mut self, jump: &Instruction) {
        self.refer(&jump_opcode(jump), 0);
    }

    /// Points the jump that ends at `end` to another offset of the image.
    pub fn aim(&mut self, end: usize, target: usize) {
        let distance = target as i32 - end as i32;
        self.bytes[end - 4..end].copy_from_slice(&distance.to_ne_bytes());
    }

    pub fn go_on_at(&mut self, address: u64) {
        self.refer_to_file(JUMP, address);
    }

    pub fn jump_to_file(&mut self, jump: &Instruction, to: u64, exit: Option<i32>) {
        let Some(hook) = exit else { return self.refer_to_file(&jump_opcode(jump), to) };
        // A short jump on the opposite condition skips the hook.
        let skip = condition(jump).map(|condition| {
            self.bytes.extend([0x70 | (condition ^ 1), 0]);
            self.bytes.len()
        });
        self.call_hook(hook);
        self.refer_to_file(JUMP, to);
        if let Some(end) = skip {
            self.bytes[end - 1] = (self.bytes.len() - end) as u8;
        }
    }

    /// Appends `code` and the distance from its end to an offset in the image.
    fn refer(&mut self, code: &[u8], offset: i64) {
        self.bytes.extend(code);
        self.bytes.extend(((offset - (self.bytes.len() as i64 + 4)) as i32).to_ne_bytes());
    }

    /// The same, to an address of the file.
    fn refer_to_file(&mut self, code: &[u8], address: u64) {
        self.refer(code, address.wrapping_sub(self.planned_at) as i64);
        self.fixups.push(self.bytes.len() as u64 - 4);
    }

    pub fn relocate(&mut self, mut instruction: Instruction) {
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            // The callee returns straight to the file, where the unwinder knows the way.
            self.push_rax();
            self.push_rax();
            // lea rax, [next]; mov [rsp+8], rax
            self.refer_to_file(b"\x48\x8D\x05", instruction.next_ip());
            self.bytes.extend(b"\x48\x89\x44\x24\x08");
            self.pop_rax();
            if let Some(callee) = target(&instruction) {
                return self.refer_to_file(JUMP, callee);
            }
            instruction.set_code(Code::Jmp_rm64);
        } else if !instruction.is_ip_rel_memory_operand() {
            return self.bytes.extend(&self.binary.bytes_at(instruction.ip())[..instruction.len()]);
        }
        let start = self.bytes.len();
        let address = self.planned_at + start as u64;
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, address).expect("it was decoded, and the image is near");
        if instruction.is_ip_rel_memory_operand() {
            self.fixups.push((start + encoder.get_constant_offsets().displacement_offset()) as u64);
        }
        self.bytes.append(&mut encoder.take_buffer());
    }
}

/// The low four bits of a conditional jump's opcode.
fn condition(jump: &Instruction) -> Option<u8> {
    (jump.condition_code() as u8).checked_sub(1)
}

/// Of the same jump with a distance of 32 bits.
fn jump_opcode(jump: &Instruction) -> Vec<u8> {
    condition(jump).map_or(JUMP.to_vec(), |condition| vec![0x0F, 0x80 | condition])
}
