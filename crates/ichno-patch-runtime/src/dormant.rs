//! Patches that were made before any recorder came, under `ichno env -f`.
//!
//! While nobody wants them, a hit compares the generation as a tracepoint does, and returns. It changes no
//! flag and no return address.

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use ichno_capture::TAIL_CALL;
use ichno_capture::patch::{HIT_BYTES, Hook, role};
use ichno_tracer::internal::{
    Site, is_arranged, look_up_dormant, prepare, record_dormant_hit, wants_dormant_hit,
};

use crate::capture::Hit;
use crate::settings::IS_DORMANT;
use crate::unseen::unseen;

static SITE: Site = Site::new();

global_asm!(
    r#"
    .pushsection .text.ichno_dormant, "ax", @progbits
    .globl ichno_dormant_hit
    .hidden ichno_dormant_hit
    .type ichno_dormant_hit, @function
    .p2align 5
ichno_dormant_hit:
    .cfi_startproc
    push rcx
    .cfi_adjust_cfa_offset 8
    push rdx
    .cfi_adjust_cfa_offset 8
    movzx ecx, word ptr [rax + {role}]
    lea ecx, [rcx - {LOADER}]
    jrcxz 1f
    mov rcx, qword ptr [rip + {SITE} + {generation}]
    mov rcx, qword ptr [rcx]
    mov rdx, qword ptr [rip + {SITE} + {disabled_at}]
    not rdx
    lea rcx, [rcx + rdx + 1]
    jrcxz 2f
    .cfi_remember_state
1:  pop rdx
    .cfi_adjust_cfa_offset -8
    pop rcx
    .cfi_adjust_cfa_offset -8
    jmp ichno_hit_slowly
    .cfi_restore_state
2:  pop rdx
    .cfi_adjust_cfa_offset -8
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .popsection
    "#,
    role = const offset_of!(Hook, role),
    LOADER = const role::LOADER,
    SITE = sym SITE,
    generation = const Site::GENERATION_OFFSET,
    disabled_at = const Site::DISABLED_AT_OFFSET,
);

#[inline(always)]
pub fn is_on() -> bool {
    IS_DORMANT.load(Relaxed)
}

fn key(hit: &Hit<'_>) -> u64 {
    hit.head().key.wrapping_add((hit.hook().site & !TAIL_CALL).into())
}

/// Whether some recorder wants this hook's call, or mark.
#[inline]
pub fn is_wanted(hit: &Hit<'_>) -> bool {
    if !SITE.is_enabled() || !is_arranged() {
        let mut is_awake = false;
        unseen(&mut || {
            is_awake = look_up_dormant(&SITE);
            prepare();
        });
        if !is_awake {
            return false;
        }
    }
    wants_dormant_hit(key(hit))
}

pub fn record(hit: Hit<'_>) {
    // Only the unwinder's hook captures a value.
    let mut payload = [0; HIT_BYTES + 32];
    let Some(room) = payload.get_mut(..hit.hook().size as usize) else { return };
    let length = hit.capture(Some(room));
    let work = || {
        record_dormant_hit(
            key(&hit),
            hit.hook().site & TAIL_CALL,
            &payload[size_of::<u32>()..length],
        )
    };
    if is_arranged() { work() } else { unseen(&mut || work()) }
}
