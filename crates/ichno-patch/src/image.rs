//! Writes one file's trampolines, and the changes that lead to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ichno_capture::patch::{CHECKED_BYTES, Change, Head, Reply, Segment, change};
use ichno_symbols::Binary;
use ichno_symbols::code::{Instruction, ends_flow, flow};
use zerocopy::IntoBytes;

use crate::hooks::Hooks;
use crate::moves::Moves;
use crate::native::TRAP_BYTE;

const PAGE: u64 = 4096;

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
    pub binary: &'a Binary,
    pub bytes: Vec<u8>,
    /// The image is made as if it were at this address of the file.
    pub planned_at: u64,
    pub fixups: Vec<u64>,
    changes: Vec<Change>,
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
        self.bytes.resize(self.bytes.len().next_multiple_of(16), TRAP_BYTE);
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
                self.call_hook_inside(hook);
            }
            let exit = hooks_at(Moment::Exit).next();
            match flow(instruction).jump_target() {
                Some(to) if moved.contains(&to) => {
                    self.jump_as(instruction);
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
                self.go_on_at(instruction.next_ip());
            }
        }
        for (end, to) in inner_jumps {
            self.aim(end, labels[&to]);
        }
        entries
    }

    fn stands_for(&mut self, address: u64) {
        self.origins.push(Origin { offset: self.bytes.len() as u32, pushed: 0, address });
    }

    pub fn has_pushed(&mut self, bytes: i32) {
        let last = *self.origins.last().expect("some instruction has moved here");
        let pushed = last.pushed.wrapping_add_signed(bytes);
        self.origins.push(Origin { offset: self.bytes.len() as u32, pushed, ..last });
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
            referred_end: crate::native::referred_end(self.binary),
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
