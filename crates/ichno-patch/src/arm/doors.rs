//! Chooses the instructions of one function that move to a trampoline. Each is its own door.

use std::collections::BTreeMap;
use std::ops::Range;

use ichno_symbols::Binary;
use ichno_symbols::code::{
    Flow, Instruction, Obstacle, Survey, Way, can_fault, flow, instructions,
};

use crate::moves::{Door, Moves, Padding};

pub struct Function<'a> {
    binary: &'a Binary,
    survey: &'a Survey,
    extent: Range<u64>,
    moved: BTreeMap<u64, Instruction>,
}

fn is_movable(instruction: &Instruction) -> bool {
    match flow(instruction) {
        // A thread that is cancelled in a system call must be in code that the unwinder knows.
        Flow::SystemCall | Flow::Trap | Flow::Invalid | Flow::IndirectCall => false,
        // Only a general register that is about to be loaded is free to hold the constant's address.
        _ if instruction.literal().is_some() => {
            instruction.field(26, 1) == 0
                && instruction.field(30, 2) < 3
                && instruction.field(0, 5) < 31
        }
        _ => !instruction.is_exclusive(),
    }
}

impl<'a> Function<'a> {
    pub fn new(binary: &'a Binary, survey: &'a Survey, _: &Padding, extent: Range<u64>) -> Self {
        Self { binary, survey, extent, moved: BTreeMap::new() }
    }

    /// Moves the instruction at `address`.
    pub fn require(&mut self, address: u64) -> Result<(), Obstacle> {
        // An exception may begin there, and the unwinder knows nothing of trampolines.
        let must_stay = |own: &Instruction| can_fault(own) && self.binary.throws_at_faults();
        let instruction = instructions(self.binary, address..self.extent.end).next();
        let instruction = instruction.filter(|own| is_movable(own) && !must_stay(own));
        self.moved.insert(address, instruction.ok_or(Obstacle::Unmovable)?);
        Ok(())
    }

    /// Moves the function's own jumps to `address`, so that a loop there does not count as a call.
    pub fn require_jumps_to(&mut self, address: u64) -> Result<(), Obstacle> {
        for arrival in self.survey.arrivals(address..address + 1) {
            if let Way::Jump(source) = arrival.way
                && self.extent.contains(&source)
            {
                self.require(source)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Moves, Obstacle> {
        Ok(Moves {
            doors: self.moved.keys().map(|&address| Door { address, island: None }).collect(),
            instructions: self.moved.into_values().collect(),
            taken: Vec::new(),
        })
    }
}
