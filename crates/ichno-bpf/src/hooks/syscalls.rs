//! The programs at `sys_enter` and `sys_exit`. A table leads from a call's number to its routine.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::Arithmetic::*;
use ichno_capture::routine::{Frame, Routine, Step};

use super::attach::Attacher;
use super::leaves::{ARGUMENTS, Argument, NUMBER, PLACE, SCRATCH};
use super::program::{self, Body, Memory};
use super::{Hook, Probe};
use crate::Error;
use crate::assembler::Operand::{Address, FirstValue, Number, Value};
use crate::assembler::*;
use crate::calling::{self, ARGUMENTS_32_BIT, ARGUMENTS_64_BIT};
use crate::events::syscalls::{self, NUMBERS, SLOTS};
use crate::shared::Shared;
use crate::steps::CONTEXT;
use crate::sys::{Program, ProgramKind};

/// A jump reaches over no more instructions than this.
const INSTRUCTIONS: usize = 30_000;
/// A 32-bit program passes these their arguments in another way, so only a probe of all calls sees them.
const UNLIKE_32_BIT: [&str; 16] = [
    "clone",
    "fadvise64",
    "fallocate",
    "fanotify_mark",
    "lookup_dcookie",
    "lseek",
    "mmap",
    "pread64",
    "preadv",
    "preadv2",
    "pwrite64",
    "pwritev",
    "pwritev2",
    "readahead",
    "select",
    "sync_file_range",
];

/// One routine, and the slots that have it, each with its place.
struct Case<'a> {
    routine: &'a Arc<(Routine, Frame)>,
    slots: Vec<(usize, u32)>,
}

fn cases<'a>(probes: &[&'a Probe], end: usize) -> Vec<Case<'a>> {
    let calls = syscalls::all();
    let mut cases: Vec<Case<'_>> = Vec::new();
    for probe in probes {
        let Some((place, routine)) =
            probe.ends[end].as_ref().filter(|(_, routine)| !routine.0.is_idle())
        else {
            continue;
        };
        let is_wanted = |&slot: &usize| match probe.hook {
            Hook::Syscall(Some(name)) => {
                calls[slot].usual_name == name && (slot < NUMBERS || !UNLIKE_32_BIT.contains(&name))
            }
            _ => true,
        };
        for slot in (0..SLOTS).filter(is_wanted) {
            match cases.iter_mut().find(|case| Arc::ptr_eq(case.routine, routine)) {
                Some(case) => case.slots.push((slot, *place)),
                None => cases.push(Case { routine, slots: vec![(slot, *place)] }),
            }
        }
    }
    cases
}

impl Attacher<'_> {
    /// `probes` are either of single calls, or of all.
    pub fn attach_syscalls(&mut self, probes: &[&Probe], saves_at: usize) -> Result<(), Error> {
        for (end, name) in [(1, "sys_exit"), (0, "sys_enter")] {
            let cases = cases(probes, end);
            let typed = self.btf.and_then(|btf| btf.tracepoint(name));
            let emit = |case: &Case<'_>| {
                let mut code = Assembler::default();
                Body::emit(
                    self.state,
                    self.folds,
                    &mut code,
                    case.routine,
                    Argument::Syscall,
                    Some(saves_at),
                );
                code
            };
            let bodies: Vec<_> = cases.iter().map(emit).collect();
            let mut first = 0;
            while first < cases.len() {
                let mut length = 0;
                let fits = |body: &&Assembler| {
                    length += body.0.len() + 1;
                    length < INSTRUCTIONS
                };
                let range = first..first + bodies[first..].iter().take_while(fits).count().max(1);
                first = range.end;
                let memory = Memory::new(
                    self.state,
                    cases[range.clone()].iter().map(|case| &case.routine.1),
                )?;
                let table = Shared::new(8 * SLOTS)?;
                for (case, number) in cases[range.clone()].iter().zip(1..) {
                    for &(slot, place) in &case.slots {
                        table.long_words()[slot].store(u64::from(place) << 32 | number, Relaxed);
                    }
                }
                let mut code = program::begin(self.state);
                look_up(&mut code, &table, typed.is_some(), end == 1);
                let is_read = |number| {
                    let mut own = cases[range.clone()].iter();
                    own.any(|case| case.routine.0.steps().contains(&Step::Register(number)))
                };
                load_arguments(&mut code, typed.is_some(), &is_read);
                memory.find(self.state, &mut code);
                dispatch(&mut code, &bodies[range], 1);
                match typed {
                    Some(id) => self.attach_typed(
                        Program::load(&code.0, ProgramKind::TypedTracepoint(id))?,
                        name,
                    )?,
                    None => self.attach_raw(&code, name)?,
                }
            }
        }
        Ok(())
    }
}

/// Sets the number and the place, and leaves the case in register 8. It ends the program if there is none.
fn look_up(code: &mut Assembler, table: &Shared, is_typed: bool, is_exit: bool) {
    if is_exit {
        let (base, offset) = find_register(code, is_typed, calling::NUMBER_AT);
        calling::load_number(code, 8, base, offset);
    } else {
        code.load(8, CONTEXT, 8);
    }
    syscall_register(code, is_typed, calling::MODE_AT);
    let is_32_bit = calling::jump_if_32_bit(code, 0);
    let take = |code: &mut Assembler, sigreturn: i64, first_slot: usize| {
        if is_exit {
            let has_number = code.jump_unless(8, -1);
            code.set(8, Number(sigreturn));
            code.land(has_number);
        }
        code.set(1, Number(i64::from(first_slot > 0) << 32));
        code.combine(Add, 1, 8);
        code.store(STACK, NUMBER, 1);
        let is_listed = code.jump_if_below(8, NUMBERS as i32);
        code.set(8, Number(NUMBERS as i64 - 1));
        code.land(is_listed);
        code.with(Add, 8, first_slot as i32);
    };
    take(code, calling::sigreturn(false), 0);
    let is_taken = code.jump();
    code.land(is_32_bit);
    take(code, calling::sigreturn(true), NUMBERS);
    code.land(is_taken);
    code.with(ShiftLeft, 8, 3);
    code.set(1, FirstValue(table));
    code.combine(Add, 1, 8);
    code.load_narrow(4, 0, 1, 0);
    code.exit_if_zero(0);
    code.load_narrow(4, 1, 1, 4);
    code.store(STACK, PLACE, 1);
    code.set(8, Value(0));
}

/// One body then serves both instruction sets, which halves the verifier's work.
fn load_arguments(code: &mut Assembler, is_typed: bool, is_read: &dyn Fn(u16) -> bool) {
    let numbers: Vec<_> = (0..6).filter(|&number| is_read(number)).collect();
    if numbers.is_empty() {
        return;
    }
    let load = |code: &mut Assembler, places: [i16; 6], unused_bits| {
        for &number in &numbers {
            syscall_register(code, is_typed, places[usize::from(number)]);
            if unused_bits > 0 {
                code.with(ShiftLeft, 0, unused_bits);
                code.with(ShiftRightUnsigned, 0, unused_bits);
            }
            code.store(STACK, ARGUMENTS + 8 * number as i16, 0);
        }
    };
    syscall_register(code, is_typed, calling::MODE_AT);
    let is_32_bit = calling::jump_if_32_bit(code, 0);
    load(code, ARGUMENTS_64_BIT, 0);
    let is_loaded = code.jump();
    code.land(is_32_bit);
    load(code, ARGUMENTS_32_BIT, 32);
    code.land(is_loaded);
}

/// Leaves a word of the call's `pt_regs` in register 0.
fn syscall_register(code: &mut Assembler, is_typed: bool, offset: i16) {
    let (base, offset) = find_register(code, is_typed, offset);
    code.load(0, base, offset);
}

/// Where such a word can be loaded from. With types, a program can follow the pointer itself.
fn find_register(code: &mut Assembler, is_typed: bool, offset: i16) -> (u8, i16) {
    code.load(0, CONTEXT, 0);
    if is_typed {
        return (0, offset);
    }
    code.call(
        BPF_FUNC_probe_read_kernel,
        &[Address(STACK, SCRATCH), Number(8), Address(0, offset)],
    );
    (STACK, SCRATCH)
}

/// Register 8 has the case, and `first` is that of the first body.
fn dispatch(code: &mut Assembler, bodies: &[Assembler], first: usize) {
    if let [only] = bodies {
        return code.0.extend(&only.0);
    }
    let (lower, upper) = bodies.split_at(bodies.len() / 2);
    let is_upper = code.jump_if_above(8, (first + lower.len() - 1) as i32);
    dispatch(code, lower, first);
    code.land(is_upper);
    dispatch(code, upper, first + lower.len());
}
