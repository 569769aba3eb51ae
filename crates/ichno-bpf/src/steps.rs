//! Emits the steps of a routine. Each reads its operands from their cells, and writes its own.
//!
//! The cells are in memory that the verifier knows nothing about. So all paths look alike to it after
//! each step, and its work grows only with the routine's length.

use aya_obj::generated::bpf_func_id;
use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{
    CELL_BYTES, Context, Frame, KERNEL_FRAMES, Phase, Routine, Space, Step, StepId,
    USER_STACK_BYTES,
};
use ichno_capture::{TEXT_BYTES, TEXT_ROOM, machine};

use crate::assembler::Operand::{Address, Number, Value};
use crate::assembler::*;

/// These two registers hold the program's argument, and the memory of the cells.
pub const CONTEXT: Register = 6;
pub const MEMORY: Register = 7;
const PAGE_BYTES: i32 = 4096;

/// Emits the steps that depend on the kind of probe.
pub trait Leaves {
    /// Leaves the step's value in register 0. `cell` is a word of the memory that it may use. A step
    /// with operands has its first in that register.
    fn emit(&mut self, code: &mut Assembler, step: Step, cell: i16);

    /// Whether the probed function's caller is still only in the link register.
    fn is_before_frame(&self) -> bool {
        false
    }
}

pub struct Steps<'a> {
    pub code: &'a mut Assembler,
    pub routine: &'a Routine,
    frame: &'a Frame,
    /// The offsets of the word that counts the tail's bytes, of the end of the private cells, and of
    /// the first delivered cell.
    cursor: i16,
    private_end: i16,
    delivered: i16,
    /// The step whose value register 0 still has.
    held: Option<StepId>,
}

/// What a routine takes before its header and its delivered cells.
pub fn private_bytes(frame: &Frame) -> usize {
    CELL_BYTES * (1 + frame.private_cells)
}

/// Its delivered cells and its longest tail.
pub fn delivered_bytes(frame: &Frame) -> usize {
    CELL_BYTES * frame.delivered_cells + frame.tail_bytes
}

impl<'a> Steps<'a> {
    /// The routine's memory begins at `start`, and has room for a header before the delivered cells.
    pub fn new(
        code: &'a mut Assembler,
        (routine, frame): &'a (Routine, Frame),
        start: usize,
        header: usize,
    ) -> Self {
        let private_end = (start + private_bytes(frame)) as i16;
        Self {
            code,
            routine,
            frame,
            cursor: start as i16,
            private_end,
            delivered: private_end + header as i16,
            held: None,
        }
    }

    pub fn cell(&self, id: StepId) -> i16 {
        let index = self.frame.cell(id);
        CELL_BYTES as i16 * index + if index < 0 { self.private_end } else { self.delivered }
    }

    /// Of the delivered cells.
    pub fn fixed_bytes(&self) -> usize {
        CELL_BYTES * self.frame.delivered_cells
    }

    fn has_tail(&self) -> bool {
        self.frame.tail_bytes > 0
    }

    /// Puts in a register the bytes that the tail has taken.
    pub fn tail_length(&mut self, to: Register) {
        let fits = self.has_tail().then(|| {
            self.code.load(to, MEMORY, self.cursor);
            self.code.jump_if_below(to, self.frame.tail_bytes as i32)
        });
        self.code.set(to, Number(self.frame.tail_bytes as i64));
        self.code.land_all(fits);
    }

    /// Puts the value of a step that has been emitted in a register.
    pub fn fetch(&mut self, to: Register, id: StepId) {
        match self.routine.constant_of(id) {
            Some(number) => self.code.set(to, Number(number)),
            None if self.held == Some(id) && to == 0 => {}
            None if self.held == Some(id) => self.code.set(to, Value(0)),
            None => self.code.load(to, MEMORY, self.cell(id)),
        }
        self.held = self.held.filter(|_| to != 0);
    }

    pub fn emit(&mut self, phase: Phase, leaves: &mut dyn Leaves) {
        if phase == Phase::Tests && self.has_tail() {
            self.code.clear(MEMORY, self.cursor);
        }
        for &id in self.frame.steps(phase) {
            let cell = self.cell(id);
            let step = self.routine.step(id);
            if self.read(step, cell, leaves) {
                self.held = None;
                continue;
            }
            self.compute(step, cell, leaves);
            self.code.store(MEMORY, cell, 0);
            // The verifier allows no arithmetic on a pointer, but forgets what was stored.
            self.held = Some(id).filter(|_| {
                !matches!(
                    step,
                    Step::Context(Context::UserRegisters) | Step::Register(_) | Step::Saved(_)
                )
            });
        }
        self.held = None;
    }

    /// Leaves the value in register 0.
    fn compute(&mut self, step: Step, cell: i16, leaves: &mut dyn Leaves) {
        match step {
            Step::Binary(operator, a, b)
                if let Some(Ok(number)) = self.routine.constant_of(b).map(i32::try_from) =>
            {
                self.fetch(0, a);
                let is_shift = matches!(operator, ShiftLeft | ShiftRight | ShiftRightUnsigned);
                self.code.with(operator, 0, if is_shift { number & 63 } else { number });
            }
            Step::Binary(_, a, b) | Step::Divide(a, b) => {
                self.fetch(1, b);
                self.fetch(0, a);
                match step {
                    Step::Binary(operator, ..) => self.code.combine(operator, 0, 1),
                    _ => self.code.divide(0, 1),
                }
            }
            Step::Compare(comparison, a, b) => {
                self.fetch(1, a);
                self.fetch(2, b);
                self.code.set(0, Number(1));
                let holds = self.code.jump_where(comparison, 1, 2);
                self.code.set(0, Number(0));
                self.code.land(holds);
            }
            Step::Select(condition, a, b) => {
                self.fetch(1, condition);
                self.fetch(2, b);
                self.fetch(0, a);
                let holds = self.code.jump_unless(1, 0);
                self.code.set(0, Value(2));
                self.code.land(holds);
            }
            Step::BitLength(number) => {
                self.fetch(1, number);
                self.bit_length();
            }
            // The read has just left its outcome there.
            Step::Failed(_) => self.code.with(ShiftRightUnsigned, 0, 63),
            Step::Word(text, index) => {
                self.code.load(0, MEMORY, self.cell(text) + CELL_BYTES as i16 * i16::from(index))
            }
            Step::Context(Context::Cpu) => self.code.call(BPF_FUNC_get_smp_processor_id, &[]),
            Step::Context(Context::Task) => self.code.call(BPF_FUNC_get_current_task, &[]),
            Step::Context(Context::UserRegisters) => self.user_registers(),
            _ => {
                if let Some(operand) = step.operands().next() {
                    self.fetch(0, operand);
                }
                leaves.emit(self.code, step, cell);
            }
        }
    }

    /// From register 1 to register 0. It has no branch, which the processor could not foresee.
    fn bit_length(&mut self) {
        let code = &mut *self.code;
        code.set(0, Number(0));
        for power in (0..5).rev() {
            code.set(2, Number((1 << (1 << power)) - 1));
            code.combine(Subtract, 2, 1);
            code.with(ShiftRightUnsigned, 2, 63);
            code.with(ShiftLeft, 2, power);
            code.combine(ShiftRightUnsigned, 1, 2);
            code.combine(Add, 0, 2);
        }
        code.combine(Add, 0, 1);
    }

    fn user_registers(&mut self) {
        self.code.call(BPF_FUNC_get_current_task_btf, &[]);
        self.code.call(BPF_FUNC_task_pt_regs, &[Value(0)]);
    }

    /// Returns whether it is a step that writes its own cells. Register 0 is then negative if it has failed.
    fn read(&mut self, step: Step, cell: i16, leaves: &dyn Leaves) -> bool {
        let when = match step {
            Step::Load { when, .. } | Step::ShortText { when, .. } | Step::Text { when, .. } => {
                when
            }
            Step::Context(Context::Name | Context::KernelStack | Context::UserStack) => {
                StepId::TRUE
            }
            _ => return false,
        };
        for word in 0..step.words() {
            self.code.clear(MEMORY, cell + (CELL_BYTES * word) as i16);
        }
        let is_skipped = (when != StepId::TRUE).then(|| {
            self.fetch(0, when);
            self.code.jump_if(0, 0)
        });
        match step {
            Step::Load { address, bytes, space, .. } => {
                self.fetch(3, address);
                self.code
                    .call(copier(space), &[Address(MEMORY, cell), Number(bytes.into()), Value(3)]);
            }
            Step::ShortText { address, bytes, .. } => {
                self.fetch(3, address);
                self.code.call(
                    BPF_FUNC_probe_read_kernel_str,
                    &[Address(MEMORY, cell), Number(bytes.into()), Value(3)],
                );
            }
            Step::Context(Context::Name) => {
                self.code.call(BPF_FUNC_get_current_comm, &[Address(MEMORY, cell), Number(16)])
            }
            _ => self.append(step, cell, leaves),
        }
        self.code.land_all(is_skipped);
        true
    }

    /// Puts the tail's end in register 1. The jump is taken unless so many bytes fit there.
    fn find_room(&mut self, bytes: usize) -> Jump {
        self.code.load(0, MEMORY, self.cursor);
        let is_full = self.code.jump_if_above(0, (self.frame.tail_bytes - bytes) as i32);
        self.code.set(1, Value(MEMORY));
        self.code.with(Add, 1, i32::from(self.delivered) + self.fixed_bytes() as i32);
        self.code.combine(Add, 1, 0);
        is_full
    }

    /// Counts the bytes in register 0 as part of the cell's item.
    fn lengthen(&mut self, cell: i16) {
        for word in [cell, self.cursor] {
            self.code.load(1, MEMORY, word);
            self.code.combine(Add, 1, 0);
            self.code.store(MEMORY, word, 1);
        }
    }

    fn append(&mut self, step: Step, cell: i16, leaves: &dyn Leaves) {
        self.held = None;
        self.code.load(0, MEMORY, self.cursor);
        self.code.with(ShiftLeft, 0, 32);
        self.code.store(MEMORY, cell, 0);
        let mut failures = Vec::new();
        match step {
            Step::Text { address, length: None, space, .. } => {
                failures.push(self.find_room(TEXT_ROOM));
                self.fetch(3, address);
                let helper = if space == Space::User {
                    BPF_FUNC_probe_read_user_str
                } else {
                    BPF_FUNC_probe_read_kernel_str
                };
                self.code.call(helper, &[Value(1), Number(TEXT_ROOM as i64), Value(3)]);
                failures.push(self.code.jump_if_negative(0));
                self.code.with(Subtract, 0, 1);
            }
            Step::Text { address, length: Some(length), space, .. } => {
                failures.push(self.find_room(TEXT_ROOM));
                self.fetch(3, address);
                self.bounded_length(2, length);
                self.code.call(copier(space), &[Value(1), Value(2), Value(3)]);
                failures.push(self.code.jump_if_negative(0));
                self.bounded_length(0, length);
            }
            Step::Context(Context::KernelStack) => {
                failures.push(self.find_room(8 * KERNEL_FRAMES));
                failures.push(self.kernel_stack(leaves.is_before_frame()));
            }
            _ => failures.extend(self.user_stack(cell)),
        }
        self.lengthen(cell);
        let is_done = self.code.jump();
        self.code.land_all(failures);
        self.code.set(0, Number(-1));
        self.code.store(MEMORY, cell, 0);
        self.code.land(is_done);
    }

    /// Writes the kernel's stack at register 1, and leaves its bytes in register 0.
    fn kernel_stack(&mut self, is_before_frame: bool) -> Jump {
        // The kernel follows frame pointers, and so would go from the function to its caller's caller.
        let known: &[u16] =
            if is_before_frame { &[machine::COUNTER, machine::RETURN_COLUMN] } else { &[] };
        for &register in known {
            self.code.load(0, CONTEXT, 8 * machine::kernel_index(register) as i16);
            self.code.store(1, 0, 0);
            self.code.with(Add, 1, 8);
        }
        self.code.set(0, Value(1));
        let room = 8 * (KERNEL_FRAMES - known.len()) as i64;
        let skipped = i64::from(is_before_frame);
        self.code
            .call(BPF_FUNC_get_stack, &[Value(CONTEXT), Value(0), Number(room), Number(skipped)]);
        let has_failed = self.code.jump_if_negative(0);
        self.code.with(Add, 0, 8 * known.len() as i32);
        has_failed
    }

    /// One byte past the limit says that the bytes were cut, as for a string.
    fn bounded_length(&mut self, to: Register, length: StepId) {
        self.fetch(to, length);
        let is_short = self.code.jump_if_below(to, TEXT_BYTES as i32);
        self.code.set(to, Number(TEXT_BYTES as i64));
        self.code.land(is_short);
    }

    /// Appends the registers, and then the stack's pages until one is absent. Register 0 is then 0.
    fn user_stack(&mut self, cell: i16) -> [Jump; 2] {
        self.user_registers();
        self.code.set(3, Value(0));
        let is_full = self.find_room(machine::REGISTER_BYTES + USER_STACK_BYTES);
        self.code.call(
            BPF_FUNC_probe_read_kernel,
            &[Value(1), Number(machine::REGISTER_BYTES as i64), Value(3)],
        );
        let is_unreadable = self.code.jump_if_negative(0);
        self.code.set(0, Number(machine::REGISTER_BYTES as i64));
        self.lengthen(cell);
        let mut ends = Vec::new();
        for page in 0..USER_STACK_BYTES as i32 / PAGE_BYTES {
            ends.push(self.find_room(PAGE_BYTES as usize));
            // The stack pointer is in the copy of the registers, at the item's start.
            self.code.load(0, MEMORY, cell);
            self.code.with(ShiftRightUnsigned, 0, 32);
            ends.push(
                self.code
                    .jump_if_above(0, (self.frame.tail_bytes - machine::REGISTER_BYTES) as i32),
            );
            self.code.set(3, Value(MEMORY));
            self.code.with(Add, 3, i32::from(self.delivered) + self.fixed_bytes() as i32);
            self.code.combine(Add, 3, 0);
            self.code.load(3, 3, 8 * machine::kernel_index(machine::STACK) as i16);
            self.code.with(And, 3, -PAGE_BYTES);
            self.code.with(Add, 3, page * PAGE_BYTES);
            self.code
                .call(BPF_FUNC_probe_read_user, &[Value(1), Number(PAGE_BYTES.into()), Value(3)]);
            ends.push(self.code.jump_if_negative(0));
            self.code.set(0, Number(PAGE_BYTES.into()));
            self.lengthen(cell);
        }
        self.code.land_all(ends);
        self.code.set(0, Number(0));
        [is_full, is_unreadable]
    }
}

fn copier(space: Space) -> bpf_func_id {
    if space == Space::User { BPF_FUNC_probe_read_user } else { BPF_FUNC_probe_read_kernel }
}
