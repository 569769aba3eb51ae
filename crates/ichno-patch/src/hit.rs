//! Takes one hit. Nothing here may call the C library, which uses vector registers that are not saved.

use ichno_capture::patch::*;
use ichno_capture::{Arithmetic, SAVES, TEXT_BYTES, machine};
use ichno_tracer::internal::{Class, Reservation, commit, reserve, reserve_quickly};

use crate::aside::{aside, is_aside, is_own_code};
use crate::{files, memory, returns, saves};

/// By DWARF number.
type Registers = [u64; 17];

/// `top` is the return address into the trampoline, which follows the `rax` that it pushed.
#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_on_hook(registers: &mut Registers, hook: &'static Hook, top: *mut u64) {
    if is_aside() {
        return;
    }
    // SAFETY: the trampoline has laid out the stack so, and an entry has a return address there.
    unsafe {
        let stack = top.add(2);
        registers[0] = top.add(1).read();
        registers[usize::from(machine::STACK)] =
            stack as u64 + if hook.role == MARK { MARK_STACK } else { 0 };
        match hook.role {
            LOADER => {
                aside(&mut files::patch_new);
                files::measure();
            }
            MARK => take(hook, registers, 0),
            // The clock, or the CPU's number, for another hit.
            _ if is_own_code(stack.read()) && hook.flags & TRIAL == 0 => {}
            _ => {
                if hook.exit != 0 {
                    stack.write(returns::stub(
                        stack.read(),
                        &*std::ptr::from_ref(hook).byte_add(hook.exit as usize),
                    ));
                }
                take(hook, registers, stack as u64);
            }
        }
    }
}

/// `top` is the return address into the stub, and lies where the call's own did.
#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_on_return(registers: &mut Registers, _: u64, top: *mut u64) {
    // SAFETY: only stubs call this.
    let (hook, caller) = unsafe { returns::origin(top.read()) };
    (registers[usize::from(machine::STACK)], registers[usize::from(machine::COUNTER)]) =
        (top as u64 + 8, caller);
    take(hook, registers, top as u64);
}

#[inline(always)]
fn take(hook: &'static Hook, registers: &Registers, frame: u64) {
    let is_reported = hook.flags & REPORTED != 0;
    let (class, size) = (Class(hook.class), hook.size as usize);
    let room =
        is_reported.then(|| reserve_quickly(class, size).unwrap_or_else(|| reserve_aside(hook)));
    let room = room.filter(|room| !room.data.is_null());
    // SAFETY: the reservation has room for all that the hook's steps can write.
    unsafe {
        let mut end = room.as_ref().map(|room| {
            room.data.cast::<u32>().write_unaligned(hook.number);
            room.data.add(4).cast::<u64>().write_unaligned(frame);
            room.data.add(HIT_BYTES)
        });
        let mut has_read = false;
        if hook.steps > 0 || hook.flags & SAVING != 0 {
            has_read = evaluate(hook, registers, frame, &mut end);
        }
        let Some((room, end)) = room.zip(end) else { return };
        // Reading memory takes system calls, which are no part of the call that is timed.
        if has_read && hook.role == ENTRY {
            room.restamp();
        }
        if hook.flags & TRIAL != 0 { room.abandon() } else { commit(room.writer, end) }
    }
}

#[cold]
fn reserve_aside(hook: &Hook) -> Reservation {
    let mut room = Reservation { data: std::ptr::null_mut(), writer: std::ptr::null() };
    aside(&mut || room = reserve(Class(hook.class), hook.size as usize));
    if !room.data.is_null() && hook.role == ENTRY {
        // SAFETY: it is open.
        unsafe { room.restamp() };
    }
    room
}

/// Runs the hook's steps, and moves `end` past the outputs if there is a record. Returns whether it
/// may have read memory.
#[inline(never)]
unsafe fn evaluate(
    hook: &'static Hook,
    registers: &Registers,
    frame: u64,
    end: &mut Option<*mut u8>,
) -> bool {
    let own = std::ptr::from_ref(hook);
    // SAFETY: the steps follow the hook, and the head begins its image.
    let (steps, base) = unsafe {
        (
            std::slice::from_raw_parts(own.add(1).cast::<Step>(), hook.steps.into()),
            (*own.byte_sub(hook.offset as usize).cast::<Head>()).base,
        )
    };
    let is_saving = hook.flags & SAVING != 0;
    let saved =
        (is_saving && hook.role == RETURN).then(|| saves::take(frame, own as u64)).flatten();
    let (mut stack, mut height, mut saving) = ([0_i64; 8], 0_usize, [0; SAVES]);
    let (mut faults, mut has_fault, faults_at) =
        (0_u64, false, end.filter(|_| hook.flags & CAN_FAULT != 0));
    if let Some((end, _)) = end.as_mut().zip(faults_at) {
        *end = end.wrapping_add(8);
    }
    for &Step { code, operand } in steps {
        let mut pop = || {
            height = height.wrapping_sub(1);
            stack[height % stack.len()]
        };
        let value = match code {
            CONSTANT => Some(operand),
            REGISTER if operand == machine::COUNTER.into() && hook.role != RETURN => {
                Some(base.wrapping_add(hook.address) as i64)
            }
            REGISTER => registers.get(operand as usize).map(|&value| value as i64),
            ADDRESS => Some(base.wrapping_add(operand as u64) as i64),
            LOAD => memory::load(
                pop() as u64,
                operand as u64,
                registers[usize::from(machine::STACK)] - 8,
            )
            .map(|word| word as i64),
            SAVED => saved.as_ref().and_then(|saved| saved.get(operand as usize).copied()),
            BINARY => {
                let (right, left) = (pop(), pop());
                Arithmetic::ALL.get(operand as usize).map(|operator| operator.apply(left, right))
            }
            _ => {
                let value = pop();
                match (code, &mut *end) {
                    (SAVE, _) => saving[operand as usize % SAVES] = value,
                    (_, None) => break,
                    (_, Some(end)) => {
                        // SAFETY: the hook's size has room for each output.
                        let is_read = unsafe { put(code, value, end) };
                        faults |= u64::from(!is_read || has_fault) << operand
                    }
                }
                has_fault = false;
                continue;
            }
        };
        has_fault |= value.is_none();
        stack[height % stack.len()] = value.unwrap_or(0);
        height += 1;
    }
    if is_saving && hook.role == ENTRY {
        saves::put(frame, own as u64 + u64::from(hook.exit), saving);
    }
    // SAFETY: the word was left free for this.
    faults_at.inspect(|at| unsafe { at.cast::<u64>().write_unaligned(faults) }).is_some()
        || is_saving
}

/// Returns whether it could be read.
#[inline(always)]
unsafe fn put(code: u64, value: i64, end: &mut *mut u8) -> bool {
    const MOST: u64 = TEXT_BYTES as u64 - 1;
    // SAFETY: the caller vouches for 8 bytes, or those of a text.
    unsafe {
        if code == NUMBER {
            end.cast::<i64>().write_unaligned(value);
            *end = end.add(8);
            return true;
        }
        let read = memory::read(value as u64, *end, MOST);
        // Volatile, so that the compiler does not make it a call of `memchr`.
        let length = (0..read)
            .find(|&at| end.add(at as usize).read_volatile() == 0)
            .or((read == MOST).then_some(MOST));
        *end = end.add(length.unwrap_or(0) as usize + 1);
        end.sub(1).write(0);
        length.is_some()
    }
}
