//! When each step is evaluated, and where its value is kept.
//!
//! ```text
//! cells that only the routine uses │ cells that are delivered │ texts and stacks, one after another
//! ```
//!
//! The cell of a text or a stack has its length, with its offset among the others in the upper half.
//! It is negative where the memory could not be read, or no room was left.

use super::{Context, Delivered, Routine, Step, StepId};
use crate::machine::REGISTER_BYTES;
use crate::{Captured, Kind, TEXT_ROOM};

pub const CELL_BYTES: usize = 8;
/// Of each of the two kinds, so that an offset from between them has 16 bits.
const CELLS: usize = 2000;
/// The kernel's verifier keeps at most 8,192 branches waiting.
const STEPS: usize = 12_000;
const TEXTS_BYTES: usize = 8 << 10;
pub const KERNEL_FRAMES: usize = 64;
/// It is copied by whole pages, from the one that the stack pointer is in.
pub const USER_STACK_BYTES: usize = 32 << 10;

/// A back end acts after each of these, and may end the hit there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The conditions of the saves and the stores, the membership and the guard.
    Tests,
    /// What is saved and stored.
    Keeping,
    Fold,
    Outputs,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// By [`Phase`].
    order: [Vec<StepId>; 4],
    /// By step: the index of its first cell. Those that are not delivered count down from -1.
    cells: Vec<i16>,
    pub private_cells: usize,
    pub delivered_cells: usize,
    /// The most that texts and stacks can take.
    pub tail_bytes: usize,
}

impl Frame {
    /// `None` if the routine is too large for the kernel.
    pub fn new(routine: &Routine) -> Option<Self> {
        let steps = routine.steps();
        let roots = phase_roots(routine);
        let order = schedule(routine, &roots);
        // By step: the position of its last use.
        let mut last_uses = vec![0; steps.len()];
        for (position, id) in order.iter().flatten().enumerate() {
            for operand in routine.step(*id).operands() {
                last_uses[operand.index()] = position;
            }
        }
        for root in roots.iter().flatten() {
            last_uses[root.index()] = usize::MAX;
        }

        let mut frame = Self {
            cells: vec![0; steps.len()],
            private_cells: 0,
            delivered_cells: 0,
            tail_bytes: tail_bytes(steps),
            order: Default::default(),
        };
        let mut free = Vec::new();
        for (position, &id) in order.iter().flatten().enumerate() {
            let step = routine.step(id);
            frame.cells[id.index()] = if roots[Phase::Outputs as usize].contains(&id) {
                frame.delivered_cells += step.words();
                (frame.delivered_cells - step.words()) as i16
            } else if let Some(cell) = free.pop_if(|_| step.words() == 1) {
                cell
            } else {
                frame.private_cells += step.words();
                -(frame.private_cells as i16)
            };
            if frame.delivered_cells.max(frame.private_cells) > CELLS || position > STEPS {
                return None;
            }
            for operand in step.operands() {
                if last_uses[operand.index()] == position && routine.step(operand).words() == 1 {
                    last_uses[operand.index()] = usize::MAX;
                    free.push(frame.cells[operand.index()]);
                }
            }
        }
        frame.order = order;
        Some(frame)
    }

    pub fn steps(&self, phase: Phase) -> &[StepId] {
        &self.order[phase as usize]
    }

    pub fn cell(&self, id: StepId) -> i16 {
        self.cells[id.index()]
    }

    /// One value for each output. `payload` begins with the delivered cells.
    pub fn unpack<'a>(
        &'a self,
        routine: &'a Routine,
        payload: &'a [u8],
    ) -> impl Iterator<Item = Captured<'a>> {
        let values = routine.outputs.iter().map(move |output| self.read(routine, output, payload));
        values.map(|value| value.unwrap_or(Captured::Fault))
    }

    fn read<'a>(
        &self,
        routine: &Routine,
        output: &Delivered,
        payload: &'a [u8],
    ) -> Option<Captured<'a>> {
        let cells = |id| payload.get(CELL_BYTES * self.cell(id) as usize..);
        let word = |id| {
            routine.constant_of(id).or_else(|| Some(i64::from_ne_bytes(*cells(id)?.first_chunk()?)))
        };
        if word(output.fault)? != 0 {
            return None;
        }
        let step = routine.step(output.value);
        let value = word(output.value)?;
        Some(match output.kind {
            Kind::Integer => Captured::Integer(value),
            Kind::Double => Captured::Float(f64::from_bits(value as u64)),
            Kind::Single => Captured::Float(f32::from_bits(value as u32).into()),
            Kind::Text if step.has_any_length() => {
                let start =
                    CELL_BYTES * self.delivered_cells + usize::try_from(value >> 32).ok()?;
                Captured::Text(payload.get(start..)?.get(..value as u32 as usize)?)
            }
            Kind::Text => {
                let bytes = cells(output.value)?.get(..CELL_BYTES * step.words())?;
                Captured::Text(bytes.split(|&byte| byte == 0).next()?)
            }
        })
    }
}

fn phase_roots(routine: &Routine) -> [Vec<StepId>; 4] {
    let mut tests = vec![routine.guard, routine.saves_when, routine.stores_when];
    tests.extend(routine.membership.iter().flat_map(|&(pid, is_member)| [pid, is_member]));
    let stores = routine.stores.iter().map(|&(_, value)| value);
    let keeping = routine.saves.iter().copied().chain(stores).collect();
    let mut folded = Vec::new();
    if let Some(fold) = &routine.fold {
        folded.push(fold.when);
        folded.extend(&fold.key);
        folded.extend(fold.totals.iter().map(|total| total.operand()));
    }
    let outputs = routine.outputs.iter().flat_map(|output| [output.value, output.fault]).collect();
    [tests, keeping, folded, outputs]
}

/// Each step goes in the first phase that needs it.
fn schedule(routine: &Routine, roots: &[Vec<StepId>; 4]) -> [Vec<StepId>; 4] {
    let steps = routine.steps();
    let mut failures = vec![None; steps.len()];
    let mut early = Vec::new();
    for (step, id) in steps.iter().zip((0..).map(StepId)) {
        match step {
            Step::Failed(read) => failures[read.index()] = Some(id),
            // The stores replace these.
            Step::Thread(_) | Step::IsMember(_) => early.push(id),
            _ => {}
        }
    }
    let mut is_done: Vec<_> = steps.iter().map(|step| step.words() == 0).collect();
    std::array::from_fn(|phase| {
        let early = early.iter().filter(|_| phase == Phase::Keeping as usize);
        let is_needed = routine.needed_by(roots[phase].iter().chain(early).copied());
        let mut order = Vec::new();
        for id in (0..steps.len() as u32).map(StepId).filter(|id| is_needed[id.index()]) {
            // Whether a read has failed is known only just after it.
            for id in [Some(id), failures[id.index()]].into_iter().flatten() {
                if !std::mem::replace(&mut is_done[id.index()], true) {
                    order.push(id);
                }
            }
        }
        order
    })
}

fn tail_bytes(steps: &[Step]) -> usize {
    let texts = steps.iter().filter(|step| matches!(step, Step::Text { .. })).count();
    let stacks = steps.iter().map(|step| match step {
        Step::Context(Context::KernelStack) => 8 * KERNEL_FRAMES,
        Step::Context(Context::UserStack) => REGISTER_BYTES + USER_STACK_BYTES,
        _ => 0,
    });
    ((texts * TEXT_ROOM).min(TEXTS_BYTES) + stacks.sum::<usize>()).next_multiple_of(CELL_BYTES)
}

#[cfg(test)]
mod tests {
    use super::super::{Builder, Space};
    use super::*;
    use crate::Arithmetic::Add;

    #[test]
    fn a_long_chain_of_pointers_takes_few_cells_and_comes_after_the_guard() {
        let mut builder = Builder::default();
        let mut pointer = builder.add(Step::Register(0));
        builder.guard = builder.truth(pointer);
        for _ in 0..100 {
            let address = builder.with(Add, pointer, 8);
            let when = StepId::TRUE;
            pointer = builder.add(Step::Load { address, bytes: 8, space: Space::Kernel, when });
        }
        let fault = builder.add(Step::Failed(pointer));
        builder.outputs.push(Delivered { value: pointer, fault, kind: Kind::Integer });
        let routine = builder.finish();
        let frame = Frame::new(&routine).unwrap();
        assert_eq!([Phase::Tests, Phase::Outputs].map(|phase| frame.steps(phase).len()), [3, 201]);
        assert!(frame.private_cells <= 4);

        let unpack = |words: [i64; 2]| {
            format!(
                "{:?}",
                frame.unpack(&routine, words.map(i64::to_ne_bytes).as_flattened()).next()
            )
        };
        assert_eq!([unpack([7, 0]), unpack([0, 1])], ["Some(Integer(7))", "Some(Fault)"]);
    }
}
