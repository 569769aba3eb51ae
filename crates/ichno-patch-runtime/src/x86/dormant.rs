//! The test that a dormant patch makes at each hit. It changes no flag.

use std::arch::global_asm;
use std::mem::offset_of;

use ichno_capture::patch::{Hook, role};
use ichno_tracer::internal::Site;

use crate::dormant::SITE;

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
