//! Writes one file's trampolines, and the changes that lead to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Code, Encoder, Instruction};
use ichno_capture::patch::{CHECKED_BYTES, Change, Head, Reply, Segment, change};
use ichno_symbols::Binary;
use ichno_symbols::code::{ends_flow, target};
use zerocopy::IntoBytes;

use crate::hooks::Hooks;
use crate::moves::Moves;

const PAGE: u64 = 4096;
const JUMP: &[u8] = b"\xE9";

/// When a hook is taken, at its instruction. They are taken in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// Only when the function is called, and not when a loop in it comes back.
    Entry,
    /// In the middle of a function, where the bytes below the stack pointer are in use.
    Inside,
    /// Only if the instruction does leave the function.
    Exit,
}

/// From this offset of an image on, a thread is as it would be at `address` of the file, but with
/// more on its stack.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub offset: u32,
    pub pushed: u32,
    pub address: u64,
}

/// All that is done for one function.
#[derive(Default)]
pub struct Patch {
    /// It names the function if the program finds other code there.
    pub site: u32,
    pub moves: Vec<Moves>,
    /// Each instruction's hooks, by their offsets.
    pub hooks: BTreeMap<u64, Vec<(Moment, i32)>>,
    pub semaphores: Vec<u64>,
}

pub struct Image<'a> {
    binary: &'a Binary,
    bytes: Vec<u8>,
    /// The image is made as if it were at this address of the file.
    planned_at: u64,
    fixups: Vec<u64>,
    changes: Vec<Change>,
    encoder: Encoder,
    pub origins: Vec<Origin>,
}

impl<'a> Image<'a> {
    pub fn new(binary: &'a Binary, hooks: Hooks) -> Self {
        Self {
            binary,
            bytes: hooks.bytes,
            planned_at: binary.span().end.next_multiple_of(PAGE),
            fixups: Vec::new(),
            changes: Vec::new(),
            encoder: Encoder::new(64),
            origins: Vec::new(),
        }
    }

    pub fn add(&mut self, patch: &Patch) {
        let group = Change { group: patch.site, ..Change::default() };
        for moves in &patch.moves {
            self.add_checks(moves, group);
        }
        for moves in &patch.moves {
            let entries = self.add_trampoline(moves, &patch.hooks);
            for door in &moves.doors {
                let address = door.island.unwrap_or(door.address);
                let target = entries[&door.address];
                self.changes.push(Change { kind: change::LONG_JUMP, address, target, ..group });
                if let Some(target) = door.island {
                    self.changes.push(Change {
                        kind: change::SHORT_JUMP,
                        address: door.address,
                        target,
                        ..group
                    });
                }
            }
        }
        for &address in &patch.semaphores {
            self.changes.push(Change { kind: change::SEMAPHORE, address, ..group });
        }
    }

    fn add_checks(&mut self, moves: &Moves, group: Change) {
        let mut ranges: Vec<Range<u64>> = moves.taken.clone();
        for instruction in &moves.instructions {
            match ranges.last_mut() {
                Some(last) if last.end == instruction.ip() => last.end = instruction.next_ip(),
                _ => ranges.push(instruction.ip()..instruction.next_ip()),
            }
        }
        for range in ranges {
            let bytes = &self.binary.bytes_at(range.start)[..(range.end - range.start) as usize];
            for (part, address) in bytes.chunks(CHECKED_BYTES).zip(range.step_by(CHECKED_BYTES)) {
                let mut check =
                    Change { kind: change::CHECK, address, length: part.len() as u16, ..group };
                check.original[..part.len()].copy_from_slice(part);
                self.changes.push(check);
            }
        }
    }

    /// Returns the offset at which a door enters each instruction.
    fn add_trampoline(
        &mut self,
        moves: &Moves,
        hooks: &BTreeMap<u64, Vec<(Moment, i32)>>,
    ) -> BTreeMap<u64, u64> {
        self.bytes.resize(self.bytes.len().next_multiple_of(16), 0xCC);
        let moved: BTreeSet<_> = moves.instructions.iter().map(Instruction::ip).collect();
        let mut entries = BTreeMap::new();
        let mut labels = BTreeMap::new();
        let mut inner_jumps = Vec::new();
        for instruction in &moves.instructions {
            let address = instruction.ip();
            let hooks_at = |moment| {
                let all = hooks.get(&address).into_iter().flatten();
                all.filter(move |(own, _)| *own == moment).map(|(_, hook)| *hook)
            };
            entries.insert(address, self.bytes.len() as u64);
            self.stands_for(address);
            for hook in hooks_at(Moment::Entry) {
                self.call_hook(hook);
            }
            labels.insert(address, self.bytes.len());
            for hook in hooks_at(Moment::Inside) {
                // lea rsp, [rsp-128]
                self.bytes.extend(b"\x48\x8D\x64\x24\x80");
                self.has_pushed(128);
                self.call_hook(hook);
                // lea rsp, [rsp+128]
                self.bytes.extend(b"\x48\x8D\xA4\x24\x80\0\0\0");
                self.has_pushed(-128);
            }
            let exit = hooks_at(Moment::Exit).next();
            match target(instruction).filter(|_| !instruction.is_call_near()) {
                Some(to) if moved.contains(&to) => {
                    self.refer(&jump_opcode(instruction), 0);
                    inner_jumps.push((self.bytes.len(), to));
                }
                Some(to) => self.jump_to_file(instruction, to, exit),
                None => {
                    if let Some(hook) = exit {
                        self.call_hook(hook);
                    }
                    self.relocate(*instruction);
                }
            }
            if !ends_flow(instruction) && !moved.contains(&instruction.next_ip()) {
                self.stands_for(instruction.next_ip());
                self.refer_to_file(JUMP, instruction.next_ip());
            }
        }
        for (end, to) in inner_jumps {
            let distance = labels[&to] as i32 - end as i32;
            self.bytes[end - 4..end].copy_from_slice(&distance.to_ne_bytes());
        }
        entries
    }

    fn stands_for(&mut self, address: u64) {
        self.origins.push(Origin { offset: self.bytes.len() as u32, pushed: 0, address });
    }

    fn has_pushed(&mut self, bytes: i32) {
        let last = *self.origins.last().expect("some instruction has moved here");
        let pushed = last.pushed.wrapping_add_signed(bytes);
        self.origins.push(Origin { offset: self.bytes.len() as u32, pushed, ..last });
    }

    fn push_rax(&mut self) {
        self.bytes.push(0x50);
        self.has_pushed(8);
    }

    fn pop_rax(&mut self) {
        self.bytes.push(0x58);
        self.has_pushed(-8);
    }

    fn call_hook(&mut self, hook: i32) {
        self.push_rax();
        // lea rax, [hook]; call [routine]
        self.refer(b"\x48\x8D\x05", hook.into());
        self.refer(b"\xFF\x15", std::mem::offset_of!(Head, routine) as i64);
        self.pop_rax();
    }

    fn jump_to_file(&mut self, jump: &Instruction, to: u64, exit: Option<i32>) {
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

    fn relocate(&mut self, mut instruction: Instruction) {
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
        self.encoder.encode(&instruction, address).expect("it was decoded, and the image is near");
        if instruction.is_ip_rel_memory_operand() {
            self.fixups
                .push((start + self.encoder.get_constant_offsets().displacement_offset()) as u64);
        }
        self.bytes.append(&mut self.encoder.take_buffer());
    }

    /// `safe_targets` are addresses of the file, in order.
    pub fn finish(mut self, safe_targets: &[u64]) -> (Reply, Vec<u8>) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        let safe_targets: Vec<u32> =
            safe_targets.iter().filter_map(|&address| address.try_into().ok()).collect();
        let head = Head {
            safe_targets: self.bytes.len() as u32,
            safe_target_count: safe_targets.len() as u32,
            ..Head::default()
        };
        self.bytes[..size_of::<Head>()].copy_from_slice(head.as_bytes());
        self.bytes.extend(safe_targets.as_bytes());
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        let segments = self.changed_segments();
        let reply = Reply {
            image_bytes: self.bytes.len() as u64,
            planned_at: self.planned_at,
            fixups: self.fixups.len() as u64,
            segments: segments.len() as u64,
            changes: self.changes.len() as u64,
            ..Reply::default()
        };
        self.bytes.extend(self.fixups.as_bytes());
        self.bytes.extend(segments.as_bytes());
        self.bytes.extend(self.changes.as_bytes());
        (reply, self.bytes)
    }

    /// The pages from the first change to the last, in each segment that is not writable anyway.
    fn changed_segments(&self) -> Vec<Segment> {
        let mut segments = Vec::new();
        for code in self.binary.read_only_code() {
            let addresses = || {
                self.changes
                    .iter()
                    .map(|change| change.address)
                    .filter(|address| code.contains(address))
            };
            if let Some((first, last)) = addresses().min().zip(addresses().max()) {
                segments.push(Segment {
                    start: first & !(PAGE - 1),
                    end: code.end.min(last + CHECKED_BYTES as u64),
                });
            }
        }
        segments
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
