//! The hits that capture no value, in assembly so that five registers suffice.
//!
//! This is a shortcut and no second tracer: it does what `hit.rs` does where the stub exists and the
//! chunk has room, and passes any other hit on before it has changed anything.

use std::arch::global_asm;
use std::mem::offset_of;

use ichno_capture::patch::{HIT_BYTES, Hook, flag};
use ichno_ring::layout::{HIT, RECORD_HEADER, Slot};
use ichno_tracer::internal::offsets::*;

use super::CALL_BYTES;
use crate::stubs::{BUCKETS, Data, POOL_BYTES, SCATTER, START, STRIDE, TABLE};

global_asm!(
    r#"
    .macro quick_routine name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 5
\name:
    .cfi_startproc
    .endm

    .macro quick_push registers:vararg
    .irp register, \registers
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
    .endm

    .macro quick_pop registers:vararg
    .irp register, \registers
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    .endm

    .macro quick_restore_flags
    quick_pop rax
    add al, 127
    sahf
    .endm

    .pushsection .text.ichno_quick, "ax", @progbits
    // rax is the hook. Above the return into the trampoline lie its rax and the call's own return.
    quick_routine ichno_hit
    quick_push rcx, rdx, rsi, rdi, r8
    mov rsi, rax
    // Assembly that is written by hand can pass and return values in the flags.
    lahf
    seto al
    quick_push rax
    test word ptr [rsi + {flags}], {GENERAL}
    jnz 9f
    mov rax, qword ptr [rip + ichno_is_unseen@gottpoff]
    cmp byte ptr fs:[rax], 0
    jne 9f
    .hidden __etext
    // r8 is the return address that the call goes on with. This library's own calls are no hits.
    mov r8, qword ptr [rsp + 64]
    lea rax, [rip + __etext]
    cmp r8, rax
    jae 1f
    lea rax, [rip + __ehdr_start]
    cmp r8, rax
    jae 9f
1:  test word ptr [rsi + {flags}], {STUBBED}
    jnz 5f

2:  mov rdi, qword ptr fs:[0]
    add rdi, qword ptr [rip + ichno_thread@gottpoff]
    mov rax, qword ptr [rdi + {EPOCH}]
    test rax, rax
    jz 9f
    mov rax, qword ptr [rax]
    cmp rax, qword ptr [rdi + {OWN_EPOCH}]
    jne 9f
    movzx eax, byte ptr [rdi + {USES_COUNTER}]
    xor al, 1
    or al, byte ptr [rdi + {RECORDS_CPU}]
    or al, byte ptr [rdi + {BUSY}]
    jnz 9f
    mov byte ptr [rdi + {BUSY}], 1
    mov ecx, dword ptr [rdi + {HEAD_OFFSET}]
    lea eax, [rcx + {SIZE}]
    cmp eax, dword ptr [rdi + {LIMIT}]
    ja 8f
    lfence
    rdtsc
    add rcx, qword ptr [rdi + {CHUNK}]
    prefetchw [rcx + {WRITE_AHEAD}]
    mov dword ptr [rcx], {SIZE}
    mov dword ptr [rcx + 4], {HIT}
    mov dword ptr [rcx + 8], eax
    mov dword ptr [rcx + 12], edx
    mov eax, dword ptr [rsi + {site}]
    mov dword ptr [rcx + {RECORD_HEADER}], eax
    lea rax, [rsp + 64]
    mov qword ptr [rcx + {RECORD_HEADER} + 4], rax
    test word ptr [rsi + {flags}], {TRIAL}
    jnz 3f
    mov ecx, dword ptr [rdi + {HEAD_OFFSET}]
    add ecx, {SIZE}
    mov dword ptr [rdi + {HEAD_OFFSET}], ecx
    mov eax, dword ptr [rdi + {HEAD_CHUNK}]
    shl rax, 32
    or rax, rcx
    mov rdx, qword ptr [rdi + {SLOT}]
    mov qword ptr [rdx + {head}], rax
    inc qword ptr [rdx + {written}]
3:  mov byte ptr [rdi + {BUSY}], 0
4:  mov qword ptr [rsp + 64], r8
    .cfi_remember_state
    quick_restore_flags
    quick_pop r8, rdi, rsi, rdx, rcx
    ret
    .cfi_restore_state

    // This looks in the first bucket that `stubs::stub` would.
5:  mov rdx, r8
    movsxd rcx, dword ptr [rsi + {to_return}]
    add rcx, rsi
    mov rax, rcx
    shl rax, 20
    xor rax, rdx
    movabs r8, {SCATTER}
    imul rax, r8
    shr rax, 40
    and eax, {BUCKETS} - 1
    lea r8, [rip + {TABLE}]
    mov eax, dword ptr [r8 + 4 * rax]
    imul eax, eax, {STRIDE}
    lea r8, [rip + ichno_pool + {START}]
    add r8, rax
    cmp rdx, qword ptr [r8 + {DATA} + {next}]
    jne 9f
    cmp rcx, qword ptr [r8 + {DATA} + {hook}]
    jne 9f
    test word ptr [rsi + {flags}], {REPORTED}
    jnz 2b
    jmp 4b

8:  mov byte ptr [rdi + {BUSY}], 0
9:  quick_restore_flags
    mov rax, rsi
    quick_pop r8, rdi, rsi, rdx, rcx
    jmp ichno_hit_slowly
    .cfi_endproc

    // A stub calls this. The return into the stub lies where the call's own did.
    quick_routine ichno_leave
    quick_push rax
    mov rax, qword ptr [rsp + 8]
    mov rax, qword ptr [rax - {CALL_BYTES} + {DATA} + {hook}]
    call ichno_hit
    quick_pop rax
    ret
    .cfi_endproc
    .popsection
    "#,
    flags = const offset_of!(Hook, flags),
    site = const offset_of!(Hook, site),
    to_return = const offset_of!(Hook, to_return),
    hook = const offset_of!(Data, hook),
    next = const offset_of!(Data, next),
    head = const offset_of!(Slot, ring.head),
    written = const offset_of!(Slot, written),
    TABLE = sym TABLE,
    BUCKETS = const BUCKETS,
    BUSY = const BUSY,
    CALL_BYTES = const CALL_BYTES,
    CHUNK = const CHUNK,
    DATA = const POOL_BYTES - START,
    EPOCH = const EPOCH,
    GENERAL = const flag::GENERAL,
    HEAD_CHUNK = const HEAD_CHUNK,
    HEAD_OFFSET = const HEAD_OFFSET,
    HIT = const HIT,
    LIMIT = const LIMIT,
    OWN_EPOCH = const OWN_EPOCH,
    RECORDS_CPU = const RECORDS_CPU,
    RECORD_HEADER = const RECORD_HEADER,
    REPORTED = const flag::REPORTED,
    SCATTER = const SCATTER,
    SIZE = const RECORD_HEADER + HIT_BYTES,
    SLOT = const SLOT,
    START = const START,
    STRIDE = const STRIDE,
    STUBBED = const flag::STUBBED,
    TRIAL = const flag::TRIAL,
    USES_COUNTER = const USES_COUNTER,
    WRITE_AHEAD = const WRITE_AHEAD,
);
