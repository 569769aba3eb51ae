//! The program of each tracepoint: it keeps the shared state, and decides whether an event counts.

use aya_obj::generated::{BPF_ANY, bpf_insn};
use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;

use super::emitter::*;
use super::layouts::{Reading, argument};
use super::scheduler::TASK_DEAD;
use super::state::{IS_MEMBER, Target, cpu};
use super::syscalls::{self, Extra, IS_RECORDED, NUMBERS, PATHS, STACK_AT_ENTRY, STACK_AT_EXIT};
use super::tracepoint::{InterruptNews, Local, Source, Stacks, Subject, Tracepoint, Use};
use crate::assembler::Operand::{Address, FirstValue, Map, Number, Value};
use crate::assembler::*;
use crate::calling;

/// The source of each softirq's work, by its vector.
const SOFTIRQS: [Source; 10] = {
    use Source::*;
    [Softirq, Timer, Network, Network, Disk, Disk, Device, Softirq, Timer, Softirq]
};

pub fn of_tracepoint(setting: Setting<'_>, id: u16, tracepoint: &Tracepoint) -> Vec<bpf_insn> {
    let mut emitter = Emitter::new(setting);
    emitter.find_cpu();
    if tracepoint.fires_in_locks() {
        emitter.leave_if_reserving();
    }
    if let Some(news) = tracepoint.news {
        emitter.follow_interrupts(news);
    }
    if let Some(target) = &setting.state.target {
        emitter.filter(target, tracepoint);
    }
    if !tracepoint.is_recorded {
        emitter.code.exit();
        return emitter.code.0;
    }
    if matches!(tracepoint.subject, Subject::Waking) {
        emitter.find_interrupt();
    }
    if tracepoint.stacks != Stacks::Never {
        emitter.decide_on_stack(tracepoint);
    }
    emitter.record(id, &tracepoint.class, tracepoint.stacks != Stacks::Never);
    emitter.code.0
}

pub fn of_syscalls(
    setting: Setting<'_>,
    is_exit: bool,
    has_stacks: bool,
    is_typed: bool,
) -> Vec<bpf_insn> {
    let mut emitter = Emitter::new(setting);
    emitter.is_running();
    emitter.code.exit_if_zero(0);
    emitter.look_up_syscall(is_exit, is_typed);
    emitter.find_cpu();
    let id = if is_exit { syscalls::EXIT } else { syscalls::ENTRY };
    emitter.code.set(0, Value(KEPT));
    emitter.code.with(And, 0, syscalls::HAS_POINTEES.into());
    let has_pointees = emitter.code.jump_unless(0, 0);
    emitter.code.with(ShiftRightUnsigned, KEPT, 8);
    let has_paths = emitter.code.jump_unless(KEPT, 0);
    emitter.record(id, &syscalls::captures(Extra::Nothing), has_stacks);
    emitter.code.land(has_pointees);
    emitter.record(id, &syscalls::captures(Extra::Pointees), has_stacks);
    emitter.code.land(has_paths);
    emitter.find_paths();
    emitter.record(id, &syscalls::captures(Extra::Paths), has_stacks);
    emitter.code.0
}

impl Emitter<'_> {
    /// Puts in register 0 whether the process in that register is the target's.
    fn is_member(&mut self) {
        let Some(target) = &self.setting.state.target else { return self.code.set(0, Number(1)) };
        self.byte_of_process(&target.members);
        self.code.load_narrow(1, 0, 1, 0);
        self.code.with(And, 0, IS_MEMBER.into());
    }

    fn is_running(&mut self) {
        self.code.load_narrow(4, 0, STACK, IDS + 4);
        self.is_member();
    }

    /// Leaves a member of the task in register 0, or else 0.
    fn read_task(&mut self, task: &Reading, member: &str) {
        let value = self.setting.layouts.task(task, member);
        self.evaluate(&value.unwrap_or(LocationExpression::Constant(0)), 0);
    }

    fn is_followed(&mut self, task: &Reading) {
        self.read_task(task, "tgid");
        self.is_member();
    }

    /// The event is about the ring's own lock, or has interrupted its holder.
    fn leave_if_reserving(&mut self) {
        self.code.load(0, CPU_WORDS, cpu::RESERVING);
        let is_free = self.code.jump_if(0, 0);
        self.code.exit();
        self.code.land(is_free);
    }

    fn follow_interrupts(&mut self, news: InterruptNews) {
        let code = &mut self.code;
        match news {
            InterruptNews::Enters(source) => {
                code.set(0, Number(source as i64));
                code.store(CPU_WORDS, cpu::HARD, 0);
            }
            InterruptNews::Leaves => code.clear(CPU_WORDS, cpu::HARD),
            InterruptNews::EntersSoftirq => {
                let digits =
                    SOFTIRQS.iter().rev().fold(0, |digits, source| digits << 4 | *source as i64);
                code.load(1, ARGUMENTS, 0);
                code.with(And, 1, 0xF);
                code.with(Multiply, 1, 4);
                code.set(0, Number(digits));
                code.combine(ShiftRightUnsigned, 0, 1);
                code.with(And, 0, 0xF);
                code.store(CPU_WORDS, cpu::SOFT, 0);
                code.load(0, STACK, IDS);
                code.store(CPU_WORDS, cpu::SOFT_THREAD, 0);
            }
            InterruptNews::LeavesSoftirq => code.clear(CPU_WORDS, cpu::SOFT),
            InterruptNews::Is(source) => {
                code.set(1, Number(source as i64));
                code.load(0, CPU_WORDS, cpu::HARD);
                let is_not_hard = code.jump_if(0, 0);
                code.store(CPU_WORDS, cpu::HARD, 1);
                let done = code.jump();
                code.land(is_not_hard);
                code.load(0, CPU_WORDS, cpu::SOFT);
                let is_not_soft = code.jump_if(0, 0);
                code.store(CPU_WORDS, cpu::SOFT, 1);
                code.land(is_not_soft);
                code.land(done);
            }
        }
    }

    /// Sets [`Local::Interrupt`], and leaves it in register 0.
    fn find_interrupt(&mut self) {
        let code = &mut self.code;
        code.load(0, CPU_WORDS, cpu::HARD);
        let is_hard = code.jump_unless(0, 0);
        code.load(1, CPU_WORDS, cpu::SOFT_THREAD);
        code.load(2, STACK, IDS);
        code.combine(Xor, 1, 2);
        let is_another_thread = code.jump_unless(1, 0);
        code.load(0, CPU_WORDS, cpu::SOFT);
        code.land(is_hard);
        code.land(is_another_thread);
        code.store(STACK, local(Local::Interrupt, 0), 0);
    }

    /// Ends the program unless the event concerns the target.
    fn filter(&mut self, target: &Target, tracepoint: &Tracepoint) {
        let task = argument(0);
        match &tracepoint.subject {
            Subject::Running(_) | Subject::Object(..) if !tracepoint.is_recorded => return,
            Subject::Running(tasks) => {
                self.is_running();
                for task in tasks {
                    let is_known = self.code.jump_unless(0, 0);
                    self.is_followed(&Some(task.clone()));
                    self.code.land(is_known);
                }
            }
            Subject::Object(key, usage) => self.follow_object(target, key, *usage),
            Subject::Switch => return self.follow_switch(target),
            Subject::Fork => self.follow_fork(target),
            Subject::Task | Subject::Waking | Subject::Wakeup | Subject::Migration => {
                self.is_followed(&task)
            }
        }
        self.code.exit_if_zero(0);
        match tracepoint.subject {
            Subject::Wakeup if let Some(cpu) = self.setting.layouts.cpu(&task) => {
                self.evaluate(&cpu.plus(1), 0);
                self.set_wait(target, &task, false);
            }
            Subject::Migration => {
                self.code.load(0, ARGUMENTS, 8);
                self.code.with(Add, 0, 1);
                self.set_wait(target, &task, true);
            }
            _ => {}
        }
    }

    /// A new process is the target's if its parent is. That also clears what an earlier process with
    /// its pid has left. Register 0 then says whether the new thread is the target's.
    fn follow_fork(&mut self, target: &Target) {
        self.read_task(&argument(1), "tgid");
        self.code.set(KEPT, Value(0));
        self.code.load_narrow(4, 0, STACK, IDS + 4);
        self.code.set(2, Value(0));
        self.code.combine(Xor, 2, KEPT);
        let is_thread = self.code.jump_if(2, 0);
        self.byte_of_process(&target.members);
        self.code.load_narrow(1, 2, 1, 0);
        let is_outsider = self.code.jump_if(2, 0);
        self.code.set(2, Number(IS_MEMBER.into()));
        self.code.land(is_outsider);
        self.code.set(0, Value(KEPT));
        self.byte_of_process(&target.members);
        self.code.store_byte(1, 0, 2);
        self.code.land(is_thread);
        self.code.set(0, Value(KEPT));
        self.is_member();
    }

    /// Puts in register 0 whether the thread that leaves its CPU could have run on.
    fn is_still_runnable(&mut self) {
        self.code.load(0, ARGUMENTS, 0);
        let is_preempted = self.code.jump_unless(0, 0);
        self.code.load(1, ARGUMENTS, 24);
        let blocks = self.code.jump_unless(1, 0);
        self.code.set(0, Number(1));
        self.code.land(is_preempted);
        self.code.land(blocks);
    }

    /// A switch counts if one of its threads is the target's, or one of those waits for this CPU.
    fn follow_switch(&mut self, target: &Target) {
        let [prev_followed, next_followed] =
            [Local::PrevFollowed, Local::NextFollowed].map(|own| local(own, 0));
        self.is_running();
        self.code.store(STACK, prev_followed, 0);
        let is_outsider = self.code.jump_if(0, 0);
        self.is_still_runnable();
        let blocks = self.code.jump_if(0, 0);
        self.code.load(0, STACK, CPU);
        self.code.with(Add, 0, 1);
        self.code.land(blocks);
        self.set_wait(target, &argument(1), false);
        self.code.load(0, ARGUMENTS, 24);
        let lives = self.code.jump_unless(0, TASK_DEAD as i32);
        self.code.call(BPF_FUNC_map_delete_elem, &[Map(&target.waits), Address(STACK, KEY)]);
        self.code.land(lives);
        self.code.land(is_outsider);

        self.is_followed(&argument(2));
        self.code.store(STACK, next_followed, 0);
        let is_outsider = self.code.jump_if(0, 0);
        self.code.set(0, Number(0));
        self.set_wait(target, &argument(2), false);
        self.code.land(is_outsider);

        let code = &mut self.code;
        code.load(0, CPU_WORDS, cpu::WAITING);
        for followed in [prev_followed, next_followed] {
            code.load(1, STACK, followed);
            code.combine(Or, 0, 1);
        }
        code.load(1, CPU_WORDS, cpu::SKIPPED_SWITCHES);
        let counts = code.jump_unless(0, 0);
        code.with(Add, 1, 1);
        code.store(CPU_WORDS, cpu::SKIPPED_SWITCHES, 1);
        code.exit();
        code.land(counts);
        code.store(STACK, local(Local::Skipped, 0), 1);
        code.clear(CPU_WORDS, cpu::SKIPPED_SWITCHES);
    }

    /// Register 0 has one more than the CPU that the task now waits for, or 0. With `only_moves`, a
    /// task that waited for none stays so. The scheduler's locks keep two CPUs from doing this at once.
    fn set_wait(&mut self, target: &Target, task: &Reading, only_moves: bool) {
        self.code.store(STACK, SCRATCH, 0);
        self.read_task(task, "pid");
        self.code.store(STACK, KEY, 0);
        self.code.call(BPF_FUNC_map_lookup_elem, &[Map(&target.waits), Address(STACK, KEY)]);
        let mut done = Vec::new();
        let is_known = self.code.jump_unless(0, 0);
        let mut is_stored = None;
        if !only_moves {
            let arguments = [
                Map(&target.waits),
                Address(STACK, KEY),
                Address(STACK, SCRATCH),
                Number(BPF_ANY.into()),
            ];
            self.code.call(BPF_FUNC_map_update_elem, &arguments);
            is_stored = Some(self.code.jump_if(0, 0));
        }
        done.push(self.code.jump());
        self.code.land(is_known);
        self.code.set(2, Value(0));
        self.code.load(0, 2, 0);
        if only_moves {
            done.push(self.code.jump_if(0, 0));
        }
        self.code.load(1, STACK, SCRATCH);
        self.code.store(2, 0, 1);
        self.count_waiting(-1);
        if let Some(jump) = is_stored {
            self.code.land(jump);
        }
        self.code.load(0, STACK, SCRATCH);
        self.count_waiting(1);
        self.code.land_all(done);
    }

    /// Register 0 has one more than a CPU, or 0.
    fn count_waiting(&mut self, change: i64) {
        let is_none = self.code.jump_if(0, 0);
        self.code.with(Subtract, 0, 1);
        self.words_of_cpu(1);
        self.code.add_atomically(1, cpu::WAITING, change);
        self.code.land(is_none);
    }

    /// Puts in register 0 whether the target runs, or the object is its own.
    fn follow_object(&mut self, target: &Target, key: &LocationExpression, usage: Use) {
        let element = [
            Map(&target.objects),
            Address(STACK, KEY),
            Address(STACK, KEY),
            Number(BPF_ANY.into()),
        ];
        self.evaluate(key, 0);
        self.code.store(STACK, KEY, 0);
        self.is_running();
        self.code.set(KEPT, Value(0));
        if matches!(usage, Use::Claims | Use::Touches) {
            // An interrupt acts for nobody in particular.
            self.find_interrupt();
            let is_interrupt = self.code.jump_unless(0, 0);
            let is_outsider = self.code.jump_if(KEPT, 0);
            self.code.call(BPF_FUNC_map_update_elem, &element);
            let done = self.code.jump();
            self.code.land(is_outsider);
            if usage == Use::Claims {
                self.code.call(BPF_FUNC_map_delete_elem, &element[..2]);
            }
            self.code.land(is_interrupt);
            self.code.land(done);
        }
        self.code.call(BPF_FUNC_map_lookup_elem, &element[..2]);
        let is_unknown = self.code.jump_if(0, 0);
        self.code.set(KEPT, Number(1));
        if usage == Use::Ends {
            self.code.call(BPF_FUNC_map_delete_elem, &element[..2]);
        }
        self.code.land(is_unknown);
        self.code.set(0, Value(KEPT));
    }

    /// No stack is ever taken of a thread outside the target.
    fn decide_on_stack(&mut self, tracepoint: &Tracepoint) {
        self.code.clear(STACK, WANTS_STACK);
        let mut unwanted = Vec::new();
        match (tracepoint.stacks, &tracepoint.subject) {
            (Stacks::AtWaits, Subject::Switch) => {
                self.is_still_runnable();
                unwanted.push(self.code.jump_unless(0, 0));
                self.code.load(0, ARGUMENTS, 24);
                unwanted.push(self.code.jump_if(0, TASK_DEAD as i32));
            }
            (Stacks::AtWaits, _) => {
                self.code.load(0, STACK, local(Local::Interrupt, 0));
                unwanted.push(self.code.jump_unless(0, 0));
            }
            _ => {}
        }
        self.is_running();
        self.code.store(STACK, WANTS_STACK, 0);
        self.code.land_all(unwanted);
    }

    /// Sets the locals of a system call, and leaves its entry of the table in [`KEPT`]. It ends the
    /// program if the call is not recorded.
    fn look_up_syscall(&mut self, is_exit: bool, is_typed: bool) {
        let base = if is_typed { 3 } else { STACK };
        // Without types, the parts are copied to the stack, one below the other.
        let register = |offset: i16| {
            let parts = calling::PARTS.iter();
            let mut copied = parts.clone().take_while(|part| part.start <= offset);
            let start = FREE - copied.clone().map(|part| part.len() as i16).sum::<i16>();
            let part = copied.find(|part| part.contains(&offset)).expect("the parts have each");
            if is_typed { offset } else { start + offset - part.start }
        };
        let code = &mut self.code;
        if is_typed {
            code.load(3, ARGUMENTS, 0);
        }
        for part in calling::PARTS.iter().filter(|_| !is_typed) {
            code.load(3, ARGUMENTS, 0);
            code.with(Add, 3, part.start.into());
            let copy = [Address(STACK, register(part.start)), Number(part.len() as i64), Value(3)];
            code.call(BPF_FUNC_probe_read_kernel, &copy);
        }
        // The second argument is an entry's number, or an exit's result.
        code.load(2, ARGUMENTS, 8);
        code.store(STACK, local(Local::Result, 0), 2);
        if is_exit {
            calling::load_number(code, 2, base, register(calling::NUMBER_AT));
        }
        code.load_narrow(2, 1, base, register(calling::MODE_AT));
        let is_32_bit = calling::jump_if_32_bit(code, 1);
        let take = |code: &mut Assembler, first_slot: usize, sigreturn: i64, places: [i16; 6]| {
            for (place, index) in places.into_iter().zip(0..) {
                code.load(1, base, register(place));
                code.store(STACK, local(Local::Arguments, index), 1);
            }
            code.set(0, Value(2));
            let is_listed = code.jump_if_below(0, NUMBERS as i32);
            code.set(0, Number(NUMBERS as i64 - 1));
            if is_exit {
                let has_number = code.jump_unless(2, -1);
                code.set(0, Number(sigreturn));
                code.land(has_number);
            }
            code.land(is_listed);
            code.with(Add, 0, first_slot as i32);
        };
        take(code, 0, calling::sigreturn(false), calling::ARGUMENTS_64_BIT);
        let is_taken = code.jump();
        code.land(is_32_bit);
        take(code, NUMBERS, calling::sigreturn(true), calling::ARGUMENTS_32_BIT);
        code.land(is_taken);

        // The call's own number goes above its slot.
        code.with(ShiftLeft, 2, 32);
        code.combine(Or, 2, 0);
        code.store(STACK, local(Local::Syscall, 0), 2);
        code.with(Multiply, 0, 4);
        code.set(1, FirstValue(&self.setting.state.words));
        code.combine(Add, 1, 0);
        code.load_narrow(4, KEPT, 1, 0);
        code.set(0, Value(KEPT));
        code.with(And, 0, if is_exit { STACK_AT_EXIT } else { STACK_AT_ENTRY }.into());
        code.store(STACK, WANTS_STACK, 0);
        code.set(0, Value(KEPT));
        code.with(And, 0, IS_RECORDED.into());
        code.exit_if_zero(0);
    }

    /// [`KEPT`] has a byte for each of the strings.
    fn find_paths(&mut self) {
        for path in 0..PATHS as u8 {
            self.code.set(0, Number(0));
            self.code.set(1, Value(KEPT));
            self.code.with(And, 1, 0xFF);
            self.code.with(ShiftRightUnsigned, KEPT, 8);
            for index in 0..6 {
                let is_other = self.code.jump_unless(1, i32::from(index) + 1);
                self.code.load(0, STACK, local(Local::Arguments, index));
                self.code.land(is_other);
            }
            self.code.store(STACK, local(Local::Paths, path), 0);
        }
    }
}
