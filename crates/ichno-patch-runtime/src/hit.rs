//! Takes one hit. Outside `unseen`, it may ask the C library only for the time and the CPU, since
//! on x86-64 other functions use vector registers that are not saved.

use std::sync::atomic::AtomicBool;

use ichno_capture::machine::{self, Convention};
use ichno_capture::patch::{Hook, RED_ZONE_BYTES, flag, role};
use ichno_ring::notice::Topic;
use ichno_tracer::internal::own_slot;

use crate::capture::{Hit, Registers};
use crate::record::record;
use crate::stubs::{self, Refusal};
use crate::unseen::{is_own_code, is_unseen, post_once, unseen};
use crate::{dormant, exec, open_calls, start};

/// `top` is the return address into the trampoline, which follows the `rax` that it pushed. Arm has
/// `x0` and the link register above `top`, so `stack` is the place of the return address on both.
#[unsafe(no_mangle)]
unsafe extern "C" fn ichno_on_hook(registers: &mut Registers, hook: &'static Hook, top: *mut u64) {
    if is_unseen() {
        return;
    }
    // SAFETY: the trampoline has laid out the stack so, and the hook is its own.
    unsafe {
        let is_inside = hook.role == role::MARK || hook.role == role::POINTER_JUMP;
        let stack = top.add(2).byte_add(if is_inside { RED_ZONE_BYTES as usize } else { 0 });
        registers[0] = top.add(1).read();
        registers[usize::from(machine::STACK)] = stack as u64 + 8 - machine::RETURN_BYTES as u64;
        match hook.role {
            role::LOADER => start::patch_new_files(),
            role::EXEC if dormant::is_on() => {}
            _ if dormant::is_on() && !dormant::is_wanted(&Hit::new(hook, registers, 0)) => {}
            role::EXEC => {
                let argument = |index: usize| {
                    registers[usize::from(Convention::C.argument_registers()[index])]
                };
                unseen(&mut || exec::announce(argument(0) as _, argument(2) as _));
            }
            role::MARK => take(Hit::new(hook, registers, 0), false),
            // A thread that has recorded nothing has no call for an exception to end.
            role::UNWIND if own_slot().is_none() && !dormant::is_on() => {}
            role::POINTER_JUMP => on_pointer_jump(Hit::new(hook, registers, stack as u64), stack),
            // This library reads the clock, or the CPU's number, for another hit.
            _ if is_own_code(stack.read()) => {}
            role::RETURN => {
                registers[usize::from(machine::STACK)] = stack.add(1) as u64;
                registers[usize::from(machine::COUNTER)] =
                    stubs::caller(stack.read() & machine::ADDRESS_BITS);
                take(Hit::new(hook, registers, stack as u64), false);
            }
            role::FOLLOW => follow(Hit::new(hook, registers, stack as u64), stack),
            _ => on_call(Hit::new(hook, registers, stack as u64), stack),
        }
    }
}

#[inline(always)]
fn take(hit: Hit<'_>, is_tail_called: bool) {
    if dormant::is_on() {
        dormant::record(hit)
    } else if hit.hook().flags & flag::FILTERED == 0 {
        record(hit)
    } else {
        open_calls::judge(hit, is_tail_called)
    }
}

/// # Safety
/// `return_address` must point to that of the call in progress.
#[inline(always)]
unsafe fn on_call(hit: Hit<'_>, return_address: *mut u64) {
    static IS_POSTED: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; _];
    let hook = hit.hook();
    // SAFETY: the caller vouches for it.
    unsafe {
        let is_tail_called = stubs::is_stub(return_address.read());
        if hook.flags & flag::STUBBED != 0 {
            match stubs::stub(return_address.read(), hit.return_hook()) {
                Ok(stub) => return_address.write(stub),
                Err(Refusal::GeneratedCaller) => {
                    let is_posted = &IS_POSTED[hook.site as usize % IS_POSTED.len()];
                    post_once(is_posted, Topic::GeneratedCaller, hook.site.into());
                }
                Err(Refusal::Exhausted) => {}
            }
        }
        take(hit, is_tail_called);
    }
}

/// Sees to it that a tail call's return is taken, or else ends the call here.
///
/// # Safety
/// As for [`on_call`].
unsafe fn follow(hit: Hit<'_>, return_address: *mut u64) {
    // SAFETY: the caller vouches for it.
    unsafe {
        match stubs::stub(return_address.read(), hit.return_hook()) {
            Ok(stub) => return_address.write(stub),
            Err(_) => take(hit.fallback(), false),
        }
    }
}

/// # Safety
/// `stack` must be where the return address is, if the jump leaves the function.
unsafe fn on_pointer_jump(hit: Hit<'_>, stack: *mut u64) {
    let hook = hit.hook();
    let head = hit.head();
    let target = hit.trusted_value().wrapping_sub(head.base);
    if (1..hook.function_bytes.into()).contains(&target.wrapping_sub(hook.address)) {
        return;
    }
    // SAFETY: the list lies in the image. A jump that leaves the function has its return address on top.
    unsafe {
        if is_own_code(stack.read()) {
            return;
        }
        let first = std::ptr::from_ref(head).byte_add(head.safe_targets as usize).cast::<u32>();
        let safe_targets = std::slice::from_raw_parts(first, head.safe_target_count as usize);
        if target.try_into().is_ok_and(|target| safe_targets.binary_search(&target).is_ok()) {
            follow(hit, stack);
        } else {
            take(hit.fallback(), false);
        }
    }
}
