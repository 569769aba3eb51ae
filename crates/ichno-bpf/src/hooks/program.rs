//! What a program does with one routine: it keeps, tests, folds and delivers, in that order.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};

use aya_obj::generated::{BPF_ANY, BPF_NOEXIST, BPF_RB_NO_WAKEUP, bpf_func_id};
use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{Fold, Frame, Phase, Routine, Step, StepId};

use super::folds::Folds;
use super::hits::Header;
use super::leaves::*;
use super::state::{self, CPU_BYTES, State};
use crate::Error;
use crate::assembler::Operand::{Address, FirstValue, Map, Number, Value};
use crate::assembler::*;
use crate::steps::{self, CONTEXT, MEMORY, Steps};
use crate::sys::{MapKind, create_map};

/// The memory of one program's routines, on each CPU. The kernel never runs a program twice at once there.
pub struct Memory {
    array: OwnedFd,
    bytes: usize,
}

impl Memory {
    pub fn new<'a>(state: &State, frames: impl Iterator<Item = &'a Frame>) -> Result<Self, Error> {
        let most =
            frames.map(|frame| steps::private_bytes(frame) + steps::delivered_bytes(frame)).max();
        let bytes = (most.unwrap_or(0) + size_of::<Header>()).next_multiple_of(CPU_BYTES);
        Ok(Self {
            array: create_map(MapKind::Array, (size_of::<u32>(), bytes * state.cpus), 1)?,
            bytes,
        })
    }

    /// Sets the registers and the CPU for what follows.
    pub fn find(&self, state: &State, code: &mut Assembler) {
        code.call(BPF_FUNC_get_smp_processor_id, &[]);
        code.with(And, 0, state.cpus as i32 - 1);
        code.store(STACK, CPU, 0);
        code.with(Multiply, 0, self.bytes as i32);
        code.set(MEMORY, FirstValue(&self.array));
        code.combine(Add, MEMORY, 0);
    }
}

/// Begins a program, and ends it unless the script runs.
pub fn begin(state: &State) -> Assembler {
    let mut code = Assembler::default();
    code.set(CONTEXT, Value(1));
    code.set(WORDS, FirstValue(&state.words));
    code.load(0, WORDS, word(state::IS_ON));
    code.exit_if_zero(0);
    code
}

fn word(index: usize) -> i16 {
    8 * index as i16
}

/// Puts in register 1 the address of this CPU's count of lockers.
fn lockers(code: &mut Assembler, lockers: &dyn AsFd) {
    code.load(2, STACK, CPU);
    code.with(Multiply, 2, CPU_BYTES as i32);
    code.set(1, FirstValue(lockers));
    code.combine(Add, 1, 2);
}

/// Ends the program if it has fired inside a helper of another, whose lock it would wait for.
pub fn leave_if_locking(state: &State, code: &mut Assembler) {
    if let Some(all) = &state.lockers {
        lockers(code, all);
        code.load(0, 1, 0);
        let is_free = code.jump_if(0, 0);
        code.exit();
        code.land(is_free);
    }
}

/// The stack has the place and, for a function, the frame and the call.
pub struct Body<'a> {
    pub state: &'a State,
    pub folds: &'a Folds,
    pub steps: Steps<'a>,
    pub leaves: HookLeaves<'a>,
    /// Of the header, in the memory.
    header: i16,
}

impl<'a> Body<'a> {
    pub fn emit(
        state: &'a State,
        folds: &'a Folds,
        code: &'a mut Assembler,
        routine: &'a (Routine, Frame),
        argument: Argument,
        saves_at: Option<usize>,
    ) {
        let leaves = HookLeaves {
            state,
            argument,
            saved: routine.0.saved(),
            saves_at,
            has_machine_ids: false,
            has_ids: false,
            has_time: false,
        };
        let steps = Steps::new(code, routine, 0, size_of::<Header>());
        Self { state, folds, steps, leaves, header: steps::private_bytes(&routine.1) as i16 }.run();
    }

    fn run(&mut self) {
        let routine = self.steps.routine;
        let is_syscall_return = !self.leaves.saved.is_empty() && self.leaves.saves_at.is_some();
        let reads_thread =
            is_syscall_return || routine.steps().iter().any(|step| matches!(step, Step::Thread(_)));
        if reads_thread {
            self.look_up_thread();
        }
        if !self.leaves.saved.is_empty() {
            self.close_call();
        }
        self.steps.emit(Phase::Tests, &mut self.leaves);
        if let Some((pid, is_member)) = routine.membership {
            self.steps.fetch(0, pid);
            self.steps.fetch(2, is_member);
            let is_outside = self.leaves.byte_of_process(self.steps.code);
            self.steps.code.store_byte(1, 0, 2);
            self.steps.code.land(is_outside);
        }
        let keeps = [routine.saves_when, routine.stores_when] != [StepId::FALSE; 2];
        if keeps {
            self.exit_unless_any(&[routine.guard, routine.saves_when, routine.stores_when]);
        } else {
            self.exit_unless_any(&[routine.guard]);
        }
        self.steps.emit(Phase::Keeping, &mut self.leaves);
        if keeps {
            self.keep(reads_thread);
            self.exit_unless_any(&[routine.guard]);
        }
        if routine.guard != StepId::FALSE {
            self.steps.code.clear(MEMORY, self.header + offset_of!(Header, witness) as i16);
            if let Some(fold) = &routine.fold {
                self.steps.emit(Phase::Fold, &mut self.leaves);
                self.fold(fold);
            }
            self.steps.emit(Phase::Outputs, &mut self.leaves);
            self.deliver(routine.fold.as_ref());
        }
    }

    fn exit_unless_any(&mut self, conditions: &[StepId]) {
        let mut possible = conditions.iter().filter(|&&condition| condition != StepId::FALSE);
        let Some(&first) = possible.next() else { return self.steps.code.exit() };
        if conditions.contains(&StepId::TRUE) {
            return;
        }
        self.steps.fetch(0, first);
        for &condition in possible {
            self.steps.fetch(1, condition);
            self.steps.code.combine(Or, 0, 1);
        }
        self.steps.code.exit_if_zero(0);
    }

    /// Calls a helper that takes a lock.
    pub fn call_locking(&mut self, helper: bpf_func_id, arguments: &[Operand<'_>]) {
        let count = |code: &mut Assembler, change| {
            if let Some(all) = &self.state.lockers {
                lockers(code, all);
                code.add_atomically(1, 0, change);
            }
        };
        count(self.steps.code, 1);
        self.steps.code.call(helper, arguments);
        count(self.steps.code, -1);
    }

    pub fn count_drop(&mut self) {
        self.steps.code.add_atomically(WORDS, word(state::DROPS), 1);
    }

    pub fn zeros() -> Operand<'static> {
        Address(WORDS, word(state::ZEROS))
    }

    fn look_up_thread(&mut self) {
        let threads = self.state.threads.as_ref().expect("some routine has words");
        let code = &mut *self.steps.code;
        self.leaves.machine_ids(code);
        code.with(ShiftLeft, 0, 32);
        code.with(ShiftRightUnsigned, 0, 32);
        code.store(STACK, SCRATCH, 0);
        code.call(BPF_FUNC_map_lookup_elem, &[Map(threads), Address(STACK, SCRATCH)]);
        code.set(THREAD, Value(0));
    }

    /// Ends the program unless the call's entry has kept its saves.
    fn close_call(&mut self) {
        let code = &mut *self.steps.code;
        if let Some(first) = self.leaves.saves_at {
            code.exit_if_zero(THREAD);
            code.load(0, THREAD, word(first));
            code.exit_if_zero(0);
            return code.clear(THREAD, word(first));
        }
        let (calls, _) = self.state.calls.as_ref().expect("the entry has saves");
        let key = [Map(calls), Address(STACK, MACHINE_IDS)];
        self.leaves.machine_ids(code);
        code.call(BPF_FUNC_map_lookup_elem, &key);
        code.exit_if_zero(0);
        for index in 0..self.leaves.saved.len() {
            code.load(1, 0, word(index));
            code.store(STACK, SAVED + word(index), 1);
        }
        self.call_locking(BPF_FUNC_map_delete_elem, &key);
    }

    fn keep(&mut self, has_looked_up: bool) {
        let routine = self.steps.routine;
        // What follows runs only sometimes, so it must not be the first to put this on the stack.
        self.leaves.machine_ids(self.steps.code);
        if routine.saves_when != StepId::FALSE {
            self.steps.fetch(0, routine.saves_when);
            let is_unwanted = self.steps.code.jump_if(0, 0);
            match self.leaves.saves_at {
                Some(first) => {
                    let saves = [StepId::TRUE].into_iter().chain(routine.saves.iter().copied());
                    self.store((first as u16..).zip(saves), has_looked_up);
                }
                None => self.open_call(),
            }
            self.steps.code.land(is_unwanted);
        }
        if routine.stores_when != StepId::FALSE {
            self.steps.fetch(0, routine.stores_when);
            let is_unchanged = self.steps.code.jump_if(0, 0);
            self.store(routine.stores.iter().copied(), has_looked_up);
            self.steps.code.land(is_unchanged);
        }
    }

    fn open_call(&mut self) {
        let (calls, words) = self.state.calls.as_ref().expect("it has saves");
        for index in 0..*words {
            self.steps
                .fetch(0, self.steps.routine.saves.get(index).copied().unwrap_or(StepId::FALSE));
            self.steps.code.store(STACK, SAVED + word(index), 0);
        }
        let arguments = [
            Map(calls),
            Address(STACK, MACHINE_IDS),
            Address(STACK, SAVED),
            Number(BPF_ANY.into()),
        ];
        self.call_locking(BPF_FUNC_map_update_elem, &arguments);
    }

    fn store(&mut self, words: impl Iterator<Item = (u16, StepId)>, has_looked_up: bool) {
        let threads = self.state.threads.as_ref().expect("some routine has words");
        if !has_looked_up {
            self.look_up_thread();
        }
        let is_known = self.steps.code.jump_unless(THREAD, 0);
        self.steps.code.load_narrow(4, 0, STACK, MACHINE_IDS);
        self.steps.code.store(STACK, SCRATCH, 0);
        self.call_locking(
            BPF_FUNC_map_update_elem,
            &[Map(threads), Address(STACK, SCRATCH), Self::zeros(), Number(BPF_NOEXIST.into())],
        );
        self.look_up_thread();
        let is_added = self.steps.code.jump_unless(THREAD, 0);
        self.count_drop();
        self.steps.code.exit();
        self.steps.code.land_all([is_known, is_added]);
        for (index, value) in words {
            self.steps.fetch(0, value);
            self.steps.code.store(THREAD, word(index.into()), 0);
        }
    }

    pub fn witness_at(&self) -> i16 {
        self.header + offset_of!(Header, witness) as i16
    }

    fn deliver(&mut self, fold: Option<&Fold>) {
        let at = |offset: usize| self.header + offset as i16;
        let code = &mut *self.steps.code;
        self.leaves.ids(code);
        code.store(MEMORY, at(offset_of!(Header, tid)), 0);
        if self.leaves.saves_at.is_none() {
            code.load(0, STACK, FRAME);
        }
        code.store(MEMORY, at(offset_of!(Header, frame)), 0);
        for (slot, offset) in [(PLACE, offset_of!(Header, place)), (CPU, offset_of!(Header, cpu))] {
            code.load(0, STACK, slot);
            code.store_low(MEMORY, at(offset), 0);
        }
        if self.state.has_names {
            code.call(
                BPF_FUNC_get_current_comm,
                &[Address(MEMORY, at(offset_of!(Header, name))), Number(16)],
            );
        }
        self.leaves.time(code);
        code.store(MEMORY, at(offset_of!(Header, time)), 0);

        let fixed = size_of::<Header>() + self.steps.fixed_bytes();
        self.steps.tail_length(3);
        self.steps.code.with(Add, 3, fixed as i32);
        let record = [
            Map(&self.state.ring),
            Address(MEMORY, self.header),
            Value(3),
            Number(BPF_RB_NO_WAKEUP as i64),
        ];
        self.call_locking(BPF_FUNC_ringbuf_output, &record);
        self.steps.code.exit_if_zero(0);
        self.count_drop();
        if let Some(fold) = fold {
            self.forget_witness(fold);
        }
        self.steps.code.exit();
    }
}

/// A program that forgets the words of a thread that has ended. `pid_at` is that member's offset in its task.
pub fn forget_thread(state: &State, pid_at: Option<i16>) -> Assembler {
    let mut code = begin(state);
    code.clear(STACK, SCRATCH);
    match pid_at {
        Some(offset) => {
            code.load(0, CONTEXT, 0);
            code.call(
                BPF_FUNC_probe_read_kernel,
                &[Address(STACK, SCRATCH), Number(4), Address(0, offset)],
            );
        }
        None => {
            code.call(BPF_FUNC_get_current_pid_tgid, &[]);
            code.store_low(STACK, SCRATCH, 0);
        }
    }
    code.call(
        BPF_FUNC_map_delete_elem,
        &[Map(state.threads.as_ref().expect("it has words")), Address(STACK, SCRATCH)],
    );
    code.exit();
    code
}
