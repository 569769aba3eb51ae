//! The instructions that every event's program has: they evaluate, and write a record and a stack.

use std::mem::offset_of;

use aya_obj::generated::BPF_RB_NO_WAKEUP;
use ichno_capture::Arithmetic::*;
use ichno_capture::LocationExpression;

use super::class::{Capture, Class, Head, TEXT_ROOMS};
use super::layouts::Layouts;
use super::own_task::UPID_BYTES;
use super::state::{CPU_BYTES, CPUS_AT, PIDS, State, cpu};
use super::tracepoint::Local;
use crate::assembler::Operand::{Address, FirstValue, Map, Number, Value};
use crate::assembler::*;

pub const ARGUMENTS: Register = 6;
const RECORD: Register = 7;
/// The address of this CPU's words.
pub const CPU_WORDS: Register = 8;
/// A spare register, whose value survives calls of helpers.
pub const KEPT: Register = 9;

/// These are places on the stack. The first has the machine's tid and pid.
pub const IDS: i16 = -8;
pub const CPU: i16 = IDS - 8;
pub const KEY: i16 = CPU - 8;
pub const SCRATCH: i16 = KEY - 8;
/// Whether a stack goes with the event.
pub const WANTS_STACK: i16 = SCRATCH - 8;
/// What goes with a stack: the event's time, and its class with its first cell above that.
const STACK_NOTE: i16 = WANTS_STACK - 16;
const LOCALS: i16 = STACK_NOTE - 8 * Local::End as i16;
/// Downwards from here is room for operands, or for the registers of a system call.
pub const FREE: i16 = LOCALS;

/// To `perf_event_output`, this stands for the current CPU.
const CURRENT_CPU: i64 = 0xFFFF_FFFF;

/// Where ichno's pid namespace is not the machine's.
#[derive(Clone, Copy)]
pub struct Namespace {
    pub device: u64,
    pub inode: u64,
    pub level: u32,
    pub address: u64,
}

/// What all programs of a recording are made for.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub state: &'a State,
    pub layouts: &'a Layouts,
    pub namespace: Option<Namespace>,
    /// Some tracepoint can fire while a program holds the ring's lock.
    pub guards_ring: bool,
}

pub struct Emitter<'a> {
    pub code: Assembler,
    pub setting: Setting<'a>,
}

pub fn local(local: Local, index: u8) -> i16 {
    LOCALS + 8 * (local as i16 + i16::from(index))
}

impl<'a> Emitter<'a> {
    /// Begins a program, which then has its arguments and the thread's ids.
    pub fn new(setting: Setting<'a>) -> Self {
        let mut code = Assembler::default();
        code.set(ARGUMENTS, Value(1));
        code.call(BPF_FUNC_get_current_pid_tgid, &[]);
        code.store(STACK, IDS, 0);
        Self { code, setting }
    }

    pub fn find_cpu(&mut self) {
        self.code.call(BPF_FUNC_get_smp_processor_id, &[]);
        self.code.store(STACK, CPU, 0);
        self.words_of_cpu(CPU_WORDS);
    }

    /// Puts in `to` the address of the words of the CPU in register 0.
    pub fn words_of_cpu(&mut self, to: Register) {
        let state = self.setting.state;
        self.code.with(And, 0, state.cpus as i32 - 1);
        self.code.with(Multiply, 0, CPU_BYTES as i32);
        self.code.set(to, FirstValue(&state.words));
        self.code.with(Add, to, CPUS_AT as i32);
        self.code.combine(Add, to, 0);
    }

    /// Puts in register 1 the address of the byte of the process in register 0.
    pub fn byte_of_process(&mut self, members: &crate::shared::Shared) {
        self.code.with(And, 0, PIDS as i32 - 1);
        self.code.set(1, FirstValue(members));
        self.code.combine(Add, 1, 0);
    }

    /// Leaves the value in register 0. `depth` is how many operands are waiting.
    pub fn evaluate(&mut self, expression: &LocationExpression, depth: i16) {
        let slot = FREE - 8 * (depth + 1);
        match expression {
            LocationExpression::Constant(number) => self.code.set(0, Number(*number)),
            LocationExpression::Register(index) => self.code.load(0, ARGUMENTS, 8 * *index as i16),
            LocationExpression::Saved(index) if *index == Local::CurrentTask as u8 => {
                self.code.call(BPF_FUNC_get_current_task, &[]);
            }
            LocationExpression::Saved(index) if *index == Local::Jiffies as u8 => {
                self.code.call(BPF_FUNC_jiffies64, &[]);
            }
            LocationExpression::Saved(index) => {
                self.code.load(0, STACK, LOCALS + 8 * i16::from(*index))
            }
            LocationExpression::Load(address, bytes) => {
                self.evaluate(address, depth);
                // What cannot be read, as through a null pointer, is 0.
                self.code.clear(STACK, slot);
                self.code.call(
                    BPF_FUNC_probe_read_kernel,
                    &[Address(STACK, slot), Number((*bytes).into()), Value(0)],
                );
                self.code.load(0, STACK, slot);
            }
            LocationExpression::Binary(operator, both) => {
                self.evaluate(&both[0], depth);
                if let LocationExpression::Constant(number) = both[1] {
                    self.code.set(1, Number(number));
                } else {
                    self.code.store(STACK, slot, 0);
                    self.evaluate(&both[1], depth + 1);
                    self.code.set(1, Value(0));
                    self.code.load(0, STACK, slot);
                }
                self.code.combine(*operator, 0, 1);
            }
            LocationExpression::Address(_)
            | LocationExpression::AtEntry(_)
            | LocationExpression::Step(_) => {
                unreachable!("the kernel's events have no files, entries or routines")
            }
        }
    }

    /// Writes a record and perhaps a stack, and ends the program.
    pub fn record(&mut self, id: u16, class: &Class, may_want_stack: bool) {
        for &room in &TEXT_ROOMS[..if class.texts > 0 { 2 } else { 1 }] {
            self.reserve(size_of::<Head>() + class.cell_bytes + class.texts * room);
            self.head(id);
            let too_long = self.cells(class, room);
            if may_want_stack {
                self.note_stack(id, class);
            }
            self.code
                .call(BPF_FUNC_ringbuf_submit, &[Value(RECORD), Number(BPF_RB_NO_WAKEUP as i64)]);
            if may_want_stack {
                self.stack();
            }
            self.code.exit();
            if !too_long.is_empty() {
                self.code.land_all(too_long);
                self.code.call(
                    BPF_FUNC_ringbuf_discard,
                    &[Value(RECORD), Number(BPF_RB_NO_WAKEUP as i64)],
                );
            }
        }
    }

    fn reserve(&mut self, bytes: usize) {
        let Setting { state, guards_ring, .. } = self.setting;
        if guards_ring {
            self.code.add_atomically(CPU_WORDS, cpu::RESERVING, 1);
        }
        self.code
            .call(BPF_FUNC_ringbuf_reserve, &[Map(&state.ring), Number(bytes as i64), Number(0)]);
        self.code.set(RECORD, Value(0));
        if guards_ring {
            self.code.add_atomically(CPU_WORDS, cpu::RESERVING, -1);
        }
        let has_room = self.code.jump_unless(RECORD, 0);
        self.code.add_atomically(CPU_WORDS, cpu::DROPS, 1);
        self.code.exit();
        self.code.land(has_room);
    }

    /// The time is read once the record has its place, so a reader that has passed a time has every
    /// event up to it.
    fn head(&mut self, id: u16) {
        let code = &mut self.code;
        code.call(BPF_FUNC_ktime_get_ns, &[]);
        code.store(RECORD, offset_of!(Head, time) as i16, 0);
        code.clear(STACK, SCRATCH);
        if let Some(Namespace { device, inode, .. }) = self.setting.namespace {
            let arguments =
                [Number(device as i64), Number(inode as i64), Address(STACK, SCRATCH), Number(8)];
            code.call(BPF_FUNC_get_ns_current_pid_tgid, &arguments);
        }
        for (half, at) in [(0, offset_of!(Head, tid) as i16), (4, offset_of!(Head, pid) as i16)] {
            code.load_narrow(4, 0, STACK, IDS + half);
            code.store_low(RECORD, at, 0);
            code.load_narrow(4, 0, STACK, SCRATCH + half);
            code.store_low(RECORD, at + 4, 0);
        }
        code.load(0, STACK, CPU);
        code.with(ShiftLeft, 0, 16);
        code.with(Or, 0, id.into());
        code.store_low(RECORD, offset_of!(Head, class) as i16, 0);
        code.load(0, CPU_WORDS, cpu::DROPS);
        code.store_low(RECORD, offset_of!(Head, drops) as i16, 0);
    }

    /// Returns the jumps that are taken where a text needs more room than this.
    fn cells(&mut self, class: &Class, room: usize) -> Vec<Jump> {
        let mut at = size_of::<Head>() as i16;
        let mut text_at = at + class.cell_bytes as i16;
        let mut too_long = Vec::new();
        for capture in &class.captures {
            match capture {
                Capture::Word(value) => {
                    self.evaluate(value, 0);
                    self.code.store(RECORD, at, 0);
                }
                Capture::Thread(task) => self.thread(task, at),
                Capture::Bytes(address, bytes) | Capture::UserBytes(address, bytes) => {
                    self.evaluate(address, 0);
                    let is_user = matches!(capture, Capture::UserBytes(..));
                    self.code.call(
                        if is_user { BPF_FUNC_probe_read_user } else { BPF_FUNC_probe_read_kernel },
                        &[Address(RECORD, at), Number(*bytes as i64), Value(0)],
                    );
                }
                Capture::Text { address, is_user } => {
                    self.evaluate(address, 0);
                    self.code.clear(RECORD, text_at);
                    let is_null = self.code.jump_if(0, 0);
                    let read = if *is_user {
                        BPF_FUNC_probe_read_user_str
                    } else {
                        BPF_FUNC_probe_read_kernel_str
                    };
                    self.code
                        .call(read, &[Address(RECORD, text_at), Number(room as i64), Value(0)]);
                    if room == TEXT_ROOMS[0] {
                        too_long.push(self.code.jump_if(0, room as i32));
                    }
                    self.code.land(is_null);
                    self.code.store(RECORD, at, 0);
                    text_at += room as i16;
                }
            }
            at += capture.cell_bytes() as i16;
        }
        too_long
    }

    /// Writes a task's id on the machine and, if it has one there, in ichno's namespace.
    fn thread(&mut self, task: &LocationExpression, at: i16) {
        let layouts = self.setting.layouts;
        let task = Some(task.clone());
        self.evaluate(&layouts.task(&task, "pid").unwrap_or(LocationExpression::Constant(0)), 0);
        self.code.store(RECORD, at, 0);
        let (Some(namespace), (Some(level), Some(numbers))) =
            (self.setting.namespace, layouts.ids(&task))
        else {
            return;
        };
        self.evaluate(&level, 0);
        let is_above = self.code.jump_if_below(0, namespace.level as i32);
        let upid = numbers.plus(i64::from(namespace.level) * UPID_BYTES);
        self.evaluate(&upid.clone().plus(8).load(8).with(Xor, namespace.address as i64), 0);
        let is_beside = self.code.jump_unless(0, 0);
        self.evaluate(&upid.load(4), 0);
        self.code.store_low(RECORD, at + 4, 0);
        self.code.land(is_above);
        self.code.land(is_beside);
    }

    fn note_stack(&mut self, id: u16, class: &Class) {
        self.code.load(0, RECORD, offset_of!(Head, time) as i16);
        self.code.store(STACK, STACK_NOTE, 0);
        self.code.set(0, Number(id.into()));
        self.code.store(STACK, STACK_NOTE + 8, 0);
        if class.cell_bytes > 0 {
            self.code.load(0, RECORD, size_of::<Head>() as i16);
            self.code.store_low(STACK, STACK_NOTE + 12, 0);
        }
    }

    /// The perf event adds the registers, a copy of the thread's stack, and the kernel's frames.
    fn stack(&mut self) {
        self.code.load(0, STACK, WANTS_STACK);
        self.code.exit_if_zero(0);
        let outputs = Map(&self.setting.state.outputs);
        let arguments = [
            Value(ARGUMENTS),
            outputs,
            Number(CURRENT_CPU),
            Address(STACK, STACK_NOTE),
            Number(16),
        ];
        self.code.call(BPF_FUNC_perf_event_output, &arguments);
    }
}
