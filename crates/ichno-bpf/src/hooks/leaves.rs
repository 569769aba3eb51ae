//! What a routine reads at each kind of hook, and the program's places on the stack.

use ichno_capture::Arithmetic::*;
use ichno_capture::machine::{self, Convention};
use ichno_capture::routine::{Context, KEY_WORDS, SAVED_WORDS, Step, StepId};

use super::state::{self, CALL_KEY_WORDS, State};
use super::{SYSCALL_NUMBER, SYSCALL_RESULT};
use crate::assembler::Operand::{Address, FirstValue, Number, Value};
use crate::assembler::*;
use crate::events::OUTSIDE;
use crate::steps::{CONTEXT, Leaves, MEMORY};

/// The address of the thread's words, or 0.
pub const THREAD: Register = 8;
/// The address of the shared words.
pub const WORDS: Register = 9;

/// These are places on the stack. The first three are an open call's key.
pub const MACHINE_IDS: i16 = -8 * CALL_KEY_WORDS as i16;
pub const FRAME: i16 = MACHINE_IDS + 8;
pub const CALL: i16 = FRAME + 8;
pub const IDS: i16 = MACHINE_IDS - 8;
pub const TIME: i16 = IDS - 8;
pub const CPU: i16 = TIME - 8;
pub const PLACE: i16 = CPU - 8;
pub const NUMBER: i16 = PLACE - 8;
pub const SCRATCH: i16 = NUMBER - 8;
pub const ARGUMENTS: i16 = SCRATCH - 8 * 6;
pub const SAVED: i16 = ARGUMENTS - 8 * SAVED_WORDS as i16;
/// The place with the CPU, the timers' ticks, and the routine's words.
pub const FOLD_KEY: i16 = SAVED - 8 * (2 + KEY_WORDS as i16);

/// What the program's argument points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    /// A tracepoint's arguments.
    Words,
    Registers,
    /// The registers at a function's first instruction.
    EntryRegisters,
    /// A function's arguments and its result, which helpers give.
    Trampoline {
        is_return: bool,
    },
    /// The arguments of `sys_enter` or `sys_exit`. The call's own are on the stack.
    Syscall,
}

pub struct HookLeaves<'a> {
    pub state: &'a State,
    pub argument: Argument,
    pub saved: Vec<StepId>,
    /// Where the thread's words have the saves, if they are not on the stack.
    pub saves_at: Option<usize>,
    /// Whether each is on the stack yet.
    pub has_machine_ids: bool,
    pub has_ids: bool,
    pub has_time: bool,
}

/// Whether a trampoline has this register at that end of a call with so many parameters.
pub fn is_in_trampoline(register: u16, parameters: usize, is_return: bool) -> bool {
    if is_return {
        register == machine::RESULTS[0]
    } else {
        Convention::C.argument_registers()[..parameters].contains(&register)
    }
}

impl HookLeaves<'_> {
    /// Each of these three leaves its value in register 0 too.
    pub fn machine_ids(&mut self, code: &mut Assembler) {
        if std::mem::replace(&mut self.has_machine_ids, true) {
            return code.load(0, STACK, MACHINE_IDS);
        }
        code.call(BPF_FUNC_get_current_pid_tgid, &[]);
        code.store(STACK, MACHINE_IDS, 0);
    }

    pub fn ids(&mut self, code: &mut Assembler) {
        let Some((device, inode)) = self.state.namespace else { return self.machine_ids(code) };
        if !std::mem::replace(&mut self.has_ids, true) {
            self.machine_ids(code);
            code.store(STACK, IDS, 0);
            let is_idle = code.jump_if(0, 0);
            let arguments =
                [Number(device as i64), Number(inode as i64), Address(STACK, IDS), Number(8)];
            code.call(BPF_FUNC_get_ns_current_pid_tgid, &arguments);
            let is_inside = code.jump_if(0, 0);
            code.load(0, STACK, MACHINE_IDS);
            code.set(1, Number(i64::from(OUTSIDE) << 32 | i64::from(OUTSIDE)));
            code.combine(Add, 0, 1);
            code.store(STACK, IDS, 0);
            code.land_all([is_idle, is_inside]);
        }
        code.load(0, STACK, IDS);
    }

    pub fn time(&mut self, code: &mut Assembler) {
        if std::mem::replace(&mut self.has_time, true) {
            return code.load(0, STACK, TIME);
        }
        code.call(BPF_FUNC_ktime_get_ns, &[]);
        code.store(STACK, TIME, 0);
    }

    /// Puts in register 1 the address of the byte of the process in register 0. The jump is taken if it has none.
    pub fn byte_of_process(&self, code: &mut Assembler) -> Jump {
        let is_outside = code.jump_if_above(0, state::PIDS as i32 - 1);
        code.set(1, FirstValue(self.state.members.as_ref().expect("some routine asks for it")));
        code.combine(Add, 1, 0);
        is_outside
    }

    fn register(&self, code: &mut Assembler, number: u16, cell: i16) {
        match (self.argument, number) {
            (Argument::Words, _) => code.load(0, CONTEXT, 8 * number as i16),
            (Argument::Registers | Argument::EntryRegisters, _) => {
                code.load(0, CONTEXT, 8 * machine::kernel_index(number) as i16)
            }
            (Argument::Trampoline { is_return }, _) => {
                // On Arm, the result has the same register as the first argument.
                let arguments = if is_return { &[] } else { Convention::C.argument_registers() };
                match arguments.iter().position(|&known| known == number) {
                    Some(index) => code.call(
                        BPF_FUNC_get_func_arg,
                        &[Value(CONTEXT), Number(index as i64), Address(MEMORY, cell)],
                    ),
                    None => {
                        code.call(BPF_FUNC_get_func_ret, &[Value(CONTEXT), Address(MEMORY, cell)])
                    }
                }
                code.load(0, MEMORY, cell);
            }
            (Argument::Syscall, SYSCALL_NUMBER) => code.load(0, STACK, NUMBER),
            (Argument::Syscall, SYSCALL_RESULT) => code.load(0, CONTEXT, 8),
            (Argument::Syscall, _) => code.load(0, STACK, ARGUMENTS + 8 * number as i16),
        }
    }
}

impl Leaves for HookLeaves<'_> {
    fn is_before_frame(&self) -> bool {
        machine::IS_ARM && self.argument == Argument::EntryRegisters
    }

    fn emit(&mut self, code: &mut Assembler, step: Step, cell: i16) {
        match step {
            Step::Register(number) => self.register(code, number, cell),
            Step::Context(Context::Ids) => self.ids(code),
            Step::Context(Context::Time) => self.time(code),
            Step::Setting(index) => {
                code.set(0, Value(WORDS));
                code.with(Add, 0, 8 * (state::SETTINGS as i32 + i32::from(index)));
                code.load(0, 0, 0);
            }
            Step::Thread(word) => {
                code.set(0, Number(0));
                let has_none = code.jump_if(THREAD, 0);
                code.load(0, THREAD, 8 * word as i16);
                code.land(has_none);
            }
            Step::Saved(of_entry) => {
                let index =
                    self.saved.iter().position(|&known| known == of_entry).expect("it is listed");
                match self.saves_at {
                    Some(first) => code.load(0, THREAD, 8 * (first + 1 + index) as i16),
                    None => code.load(0, STACK, SAVED + 8 * index as i16),
                }
            }
            Step::IsMember(_) => {
                code.set(2, Number(0));
                let is_outside = self.byte_of_process(code);
                code.load_narrow(1, 2, 1, 0);
                code.land(is_outside);
                code.set(0, Value(2));
            }
            other => unreachable!("the kernel's own probe points have no {other:?}"),
        }
    }
}
