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
    stp x1, x2, [sp, -16]!
    .cfi_adjust_cfa_offset 16
    ldrh w1, [x0, {role}]
    sub w1, w1, {LOADER}
    cbz w1, 1f
    adrp x2, {SITE}
    add x2, x2, :lo12:{SITE}
    ldr x1, [x2, {generation}]
    ldr x1, [x1]
    ldr x2, [x2, {disabled_at}]
    eor x1, x1, x2
    cbz x1, 2f
    .cfi_remember_state
1:  ldp x1, x2, [sp], 16
    .cfi_adjust_cfa_offset -16
    b ichno_hit
    .cfi_restore_state
2:  ldp x1, x2, [sp], 16
    .cfi_adjust_cfa_offset -16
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
