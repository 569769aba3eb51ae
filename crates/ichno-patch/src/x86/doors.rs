//! Chooses the instructions of one function that move to a trampoline.
//!
//! Wherever control can enter moved code, the file needs a jump to the trampoline: a *door*. A door
//! takes five bytes, or two if an *island* of five unused bytes is near. An instruction is often
//! shorter than that, so its neighbours move with it. A jump that moves needs no door at its target.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, Register};
use ichno_symbols::Binary;
use ichno_symbols::code::{Obstacle, Survey, Way, can_fault, ends_flow, instructions, target};

use crate::moves::{Door, Moves, Padding, take};

const LONG: u64 = 5;
const SHORT: u64 = 2;
/// No more jumps than this are moved to do away with one door.
const MOST_SOURCES: usize = 16;

struct Item {
    instruction: Instruction,
    /// Control arrives here in a way that cannot be redirected.
    is_entered: bool,
    /// It is filler that nothing runs.
    is_dead: bool,
    /// An exception may begin here, and the unwinder knows nothing of trampolines.
    must_stay: bool,
    /// The function's own jumps to it.
    sources: Vec<usize>,
}

pub struct Function<'a> {
    items: Vec<Item>,
    moved: BTreeSet<usize>,
    padding: &'a Padding,
}

fn is_movable(instruction: &Instruction) -> bool {
    let is_direct = instruction.is_jcc_short_or_near()
        || instruction.is_jmp_short_or_near()
        || instruction.is_call_near();
    // A thread that is cancelled in a system call must be in code that the unwinder knows.
    let is_trap = matches!(
        instruction.mnemonic(),
        Mnemonic::INVALID
            | Mnemonic::Syscall
            | Mnemonic::Int3
            | Mnemonic::Int
            | Mnemonic::Xbegin
            | Mnemonic::Ud2
            | Mnemonic::Hlt
    );
    let calls_through_stack = instruction.is_call_near_indirect()
        && [instruction.memory_base(), instruction.op0_register()].contains(&Register::RSP);
    !is_trap
        && (is_direct || target(instruction).is_none())
        && !calls_through_stack
        && !instruction.is_call_far_indirect()
}

impl<'a> Function<'a> {
    pub fn new(binary: &Binary, survey: &Survey, padding: &'a Padding, extent: Range<u64>) -> Self {
        let is_opaque = survey.is_opaque(extent.start);
        let item = |instruction| Item {
            instruction,
            is_entered: is_opaque,
            is_dead: false,
            must_stay: false,
            sources: Vec::new(),
        };
        let items = instructions(binary, extent.clone()).map(item).collect();
        let mut function = Self { items, moved: BTreeSet::new(), padding };
        for arrival in survey.arrivals(extent.clone()) {
            let source = match arrival.way {
                Way::Jump(from) => function.index(from),
                _ => None,
            };
            match (function.index(arrival.address), source) {
                (Some(index), Some(source)) => function.items[index].sources.push(source),
                (Some(index), None) => function.items[index].is_entered = true,
                // Code can skip a prefix by jumping into an instruction, which must then stay whole.
                (None, _) => function.pin(arrival.address),
            }
        }
        function.find_dead_code();
        if binary.throws_at_faults() {
            for item in function.items.iter_mut().filter(|item| can_fault(&item.instruction)) {
                item.must_stay = true;
            }
        }
        function
    }

    fn index(&self, address: u64) -> Option<usize> {
        self.items.binary_search_by_key(&address, |item| item.instruction.ip()).ok()
    }

    fn pin(&mut self, address: u64) {
        let after = self.items.partition_point(|item| item.instruction.ip() < address);
        if let Some(item) = self.items[..after].last_mut() {
            let mut pinned = Instruction::default();
            pinned.set_len(item.instruction.len());
            pinned.set_next_ip(item.instruction.next_ip());
            item.instruction = pinned;
        }
    }

    fn find_dead_code(&mut self) {
        for index in 0..self.items.len() {
            let follows_call = index > 0 && {
                let before = &self.items[index - 1].instruction;
                before.is_call_near()
                    || before.is_call_near_indirect()
                    || (ends_flow(before) && !is_movable(before))
            };
            let is_reached = index > 0 && self.falls_through(index - 1);
            let item = &mut self.items[index];
            item.is_entered |= index == 0 || follows_call;
            if !is_reached && !item.is_entered && item.sources.is_empty() {
                // Real code that nothing seems to reach is reached in some way that is not known.
                item.is_dead =
                    matches!(item.instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
                item.is_entered = !item.is_dead;
            }
        }
    }

    fn falls_through(&self, index: usize) -> bool {
        !self.items[index].is_dead && !ends_flow(&self.items[index].instruction)
    }

    fn can_move(&self, index: usize) -> bool {
        let item = &self.items[index];
        item.is_dead || (!item.must_stay && is_movable(&item.instruction))
    }

    fn unmoved_sources(&self, index: usize) -> impl Iterator<Item = usize> {
        self.items[index].sources.iter().copied().filter(|source| !self.moved.contains(source))
    }

    fn is_jumped_to(&self, index: usize) -> bool {
        self.items[index].is_entered || self.unmoved_sources(index).next().is_some()
    }

    fn is_fallen_into(&self, index: usize) -> bool {
        index > 0 && !self.moved.contains(&(index - 1)) && self.falls_through(index - 1)
    }

    fn is_door(&self, index: usize) -> bool {
        self.is_jumped_to(index) || self.is_fallen_into(index)
    }

    fn doors(&self) -> Vec<usize> {
        self.moved.iter().copied().filter(|&index| self.is_door(index)).collect()
    }

    /// The bytes that the door may overwrite, and the index of the instruction after them.
    fn room(&self, door: usize) -> (Range<u64>, usize) {
        let is_free = |index: &usize| self.moved.contains(index) && !self.is_door(*index);
        let next = door + 1 + (door + 1..).take_while(is_free).count();
        let start = self.items[door].instruction.ip();
        let mut end = self.items[next - 1].instruction.next_ip();
        if next == self.items.len() && end - start < LONG {
            end = self.padding.get(&end).map_or(end, |&padding_end| padding_end.min(start + LONG));
        }
        (start..end, next)
    }

    /// Moves the instruction at `address`.
    pub fn require(&mut self, address: u64) -> Result<(), Obstacle> {
        let index =
            self.index(address).filter(|&index| self.can_move(index)).ok_or(Obstacle::Unmovable)?;
        self.moved.insert(index);
        Ok(())
    }

    /// Moves the function's own jumps to `address`, so that a loop there does not count as a call.
    pub fn require_jumps_to(&mut self, address: u64) -> Result<(), Obstacle> {
        let index = self.index(address).ok_or(Obstacle::Unmovable)?;
        for source in self.items[index].sources.clone() {
            self.require(self.items[source].instruction.ip())?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Moves, Obstacle> {
        loop {
            while self.widen_doors() {}
            match self.place_islands() {
                Ok(moves) => return Ok(moves),
                Err(door)
                    if self.room(door).0.count() >= SHORT as usize && self.make_island(door) => {}
                Err(door) if self.room(door).1 == self.items.len() => {
                    return Err(Obstacle::TooShort);
                }
                Err(_) => return Err(Obstacle::Entered),
            }
        }
    }

    /// Returns whether any more instructions have moved.
    fn widen_doors(&mut self) -> bool {
        let before = self.moved.len();
        for door in self.doors() {
            let (room, next) = self.room(door);
            if self.is_door(door) && room.end - room.start < LONG {
                let more = self.widening(door, room, next);
                self.moved.extend(more);
            }
        }
        self.moved.len() > before
    }

    /// The instructions whose moving best gives a narrow door more room, or does away with it.
    fn widening(&self, door: usize, room: Range<u64>, next: usize) -> Vec<usize> {
        let has_next =
            next < self.items.len() && !self.items[next].is_entered && self.can_move(next);
        let can_grow_forward = has_next && !self.is_jumped_to(next);
        let can_grow_backward = !self.is_jumped_to(door) && self.can_move(door - 1);
        // A call that has moved costs a mispredicted return.
        let is_call = |index: usize| self.items[index].instruction.mnemonic() == Mnemonic::Call;
        if can_grow_forward && !(is_call(next) && can_grow_backward) {
            return vec![next];
        } else if can_grow_backward {
            return vec![door - 1];
        } else if room.end - room.start >= SHORT
            && find_island(self.padding, room.start, room.end).is_some()
        {
            return Vec::new();
        }
        let mut before_door: Vec<_> = self.unmoved_sources(door).collect();
        before_door.extend(self.is_fallen_into(door).then(|| door - 1));
        let is_feasible = |all: &[usize]| {
            all.len() <= MOST_SOURCES && all.iter().all(|&index| self.can_move(index))
        };
        if !self.items[door].is_entered && is_feasible(&before_door) {
            return before_door;
        } else if !has_next {
            return Vec::new();
        }
        let after_door: Vec<_> = self.unmoved_sources(next).chain([next]).collect();
        if is_feasible(&after_door) { after_door } else { Vec::new() }
    }

    /// The error is a door that has neither room nor an island.
    fn place_islands(&self) -> Result<Moves, usize> {
        let mut moves = Moves::default();
        let start = self.items[0].instruction.ip();
        let end = self.items[self.items.len() - 1].instruction.next_ip();
        let near = self.padding.range(start.saturating_sub(128)..end + 128);
        let mut unused: Padding = near.map(|(&start, &end)| (start, end)).collect();
        let dead = self
            .items
            .iter()
            .enumerate()
            .filter(|(index, item)| item.is_dead && !self.moved.contains(index));
        unused.extend(dead.map(|(_, item)| (item.instruction.ip(), item.instruction.next_ip())));
        let rooms: Vec<_> =
            self.doors().into_iter().map(|door| (door, self.room(door).0)).collect();
        for (_, room) in &rooms {
            if room.end > end {
                take(&mut unused, end..room.end);
                moves.taken.push(end..room.end);
            } else if room.end - room.start >= 2 * LONG {
                unused.insert(room.start + LONG, room.end);
            }
        }
        for (door, room) in rooms {
            let mut island = None;
            if room.end - room.start < LONG {
                let found = find_island(&unused, room.start, room.end)
                    .filter(|_| room.end - room.start >= SHORT);
                let place = found.ok_or(door)?;
                take(&mut unused, place..place + LONG);
                moves.taken.push(place..place + LONG);
                island = Some(place);
            }
            moves.doors.push(Door { address: room.start, island });
        }
        let living =
            self.moved.iter().map(|&index| &self.items[index]).filter(|item| !item.is_dead);
        moves.instructions = living.map(|item| item.instruction).collect();
        Ok(moves)
    }

    /// Moves a straight run of instructions near the door, only for the bytes that this frees.
    fn make_island(&mut self, door: usize) -> bool {
        let address = self.items[door].instruction.ip();
        let is_plain = |index: usize| {
            let item = &self.items[index];
            !self.moved.contains(&index)
                && !item.is_dead
                && self.can_move(index)
                && !ends_flow(&item.instruction)
        };
        let mut firsts: Vec<_> =
            (door.saturating_sub(64)..self.items.len().min(door + 64)).collect();
        firsts.retain(|&first| {
            self.items[first].instruction.ip().abs_diff(address) < 112 && is_plain(first)
        });
        firsts.sort_by_key(|first| first.abs_diff(door));
        let run = firsts.into_iter().find_map(|first| {
            let rest = (first + 1..self.items.len())
                .take_while(|&index| is_plain(index) && !self.is_jumped_to(index));
            let start = self.items[first].instruction.ip();
            let mut lasts = std::iter::once(first).chain(rest);
            lasts
                .find(|&last| self.items[last].instruction.next_ip() - start >= 2 * LONG)
                .map(|last| first..=last)
        });
        run.map(|run| self.moved.extend(run)).is_some()
    }
}

/// Unused bytes that a short jump at `door` can reach, other than those that end at `room_end`'s door itself.
fn find_island(unused: &Padding, door: u64, room_end: u64) -> Option<u64> {
    let from = door + SHORT;
    let mut near = unused.range(from.saturating_sub(128)..from + 128);
    near.find(|&(&start, &end)| end - start >= LONG && !(door..room_end).contains(&start))
        .map(|(&start, _)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The doors, as offsets with their islands', that the last instruction of `code` needs.
    fn doors(code: &str) -> Result<Vec<(u64, Option<u64>)>, Obstacle> {
        let folder = tempfile::tempdir().unwrap();
        let function = |name, code| {
            format!(".type {name}, @function\n{name}:\n{code}\n.size {name}, . - {name}\n")
        };
        let wall = ".rept 200\ncld\n.endr\nret";
        let source =
            [function("before", wall), function("tested", code), function("after", wall)].concat();
        std::fs::write(folder.path().join("code.s"), source).unwrap();
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-shared", "-nostdlib", "code.s"]).current_dir(folder.path());
        assert!(compiler.status().unwrap().success());
        let binary = Binary::open(&folder.path().join("a.out")).unwrap();
        let start = binary.symbol("tested").unwrap();
        let extent = binary.extent(start).unwrap();
        let survey = Survey::new(&binary);
        let mut function = Function::new(&binary, &survey, &survey.padding, extent.clone());
        function.require(extent.end - 1)?;
        let offsets =
            |door: &Door| (door.address - start, door.island.map(|island| island - start));
        Ok(function.finish()?.doors.iter().map(offsets).collect())
    }

    #[test]
    fn a_return_takes_the_instructions_before_it() {
        assert_eq!(doors("mov $1, %eax\nadd $8, %rsp\npop %rbx\nret"), Ok(vec![(5, None)]));
    }

    #[test]
    fn a_jump_to_a_lone_return_moves_with_it() {
        let code = "test %rdi, %rdi\njz 1f\nmov $1, %eax\nmov $2, %edx\n1: ret";
        assert_eq!(doors(code), Ok(vec![(3, None)]));
    }

    #[test]
    fn a_return_just_after_a_call_gets_an_island_in_moved_code() {
        let code = "mov $1, %esi\nmov $2, %edi\ncall after\nleave\nret";
        assert_eq!(doors(code), Ok(vec![(0, None), (15, Some(5))]));
    }

    #[test]
    fn one_byte_that_is_returned_to_has_no_room() {
        assert_eq!(doors("call after\nret"), Err(Obstacle::TooShort));
    }
}
