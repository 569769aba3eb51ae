//! The entries and returns that capture no value, in assembly so that five registers suffice.
//!
//! This is a shortcut and no second tracer: it does what `hit.rs` does where the stub exists and the
//! chunk has room, and passes any other hit on before it has changed anything.

use std::arch::global_asm;
use std::mem::offset_of;

use ichno_capture::patch::{ENTRY, HIT_BYTES, Hook, REPORTED, TRIAL};
use ichno_ring::layout::{RECORD_HEADER, Slot};
use ichno_tracer::internal::offsets::*;

use crate::returns::{BUCKETS, Data, POOL_BYTES, SCATTER, START, STRIDE, TABLE};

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

    // Writes the record for the hook in rsi, or goes to 9. It changes rax, rcx, rdx and rdi.
    .macro quick_record frame
    movzx eax, byte ptr [rsi + {flags}]
    and eax, ~{TRIAL}
    cmp eax, {REPORTED}
    jne 9f
    cmp word ptr [rsi + {steps}], 0
    jne 9f
    cmp word ptr [rsi + {class}], -1
    je 9f
    mov rdi, qword ptr fs:[0]
    add rdi, qword ptr [rip + ichno_thread@gottpoff]
    mov rax, qword ptr [rdi + {EPOCH}]
    test rax, rax
    jz 9f
    mov rax, qword ptr [rax]
    cmp rax, qword ptr [rdi + {OWN_EPOCH}]
    jne 9f
    movzx eax, byte ptr [rdi + {USES_TSC}]
    xor al, 1
    or al, byte ptr [rdi + {RECORDS_CPU}]
    or al, byte ptr [rdi + {BUSY}]
    jnz 9f
    mov byte ptr [rdi + {BUSY}], 1
    mov ecx, dword ptr [rdi + {HEAD_OFFSET}]
    lea eax, [rcx + {SIZE}]
    cmp eax, dword ptr [rdi + {LIMIT}]
    jbe 2f
    mov byte ptr [rdi + {BUSY}], 0
    jmp 9f
2:  lfence
    rdtsc
    add rcx, qword ptr [rdi + {CHUNK}]
    mov dword ptr [rcx], {SIZE}
    mov dword ptr [rcx + 8], eax
    mov dword ptr [rcx + 12], edx
    movzx eax, word ptr [rsi + {class}]
    mov dword ptr [rcx + 4], eax
    mov eax, dword ptr [rsi + {number}]
    mov dword ptr [rcx + {RECORD_HEADER}], eax
    lea rax, [rsp + \frame]
    mov qword ptr [rcx + {RECORD_HEADER} + 4], rax
    test byte ptr [rsi + {flags}], {TRIAL}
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
    .endm

    .pushsection .text.ichno_quick, "ax", @progbits
    // rax is the hook. Above the return into the trampoline lie its rax and the call's own return.
    quick_routine ichno_enter
    cmp byte ptr [rax + {role}], {ENTRY}
    jne ichno_enter_slowly
    quick_push rcx, rdx, rsi, rdi, r8
    mov rsi, rax
    mov rax, qword ptr [rip + ichno_aside@gottpoff]
    cmp byte ptr fs:[rax], 0
    jne 9f
    // The first bucket of `returns::stub`. Our own calls never have a stub, nor has a hook without an exit.
    mov rdx, qword ptr [rsp + 56]
    mov ecx, dword ptr [rsi + {exit}]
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
    quick_record 56
    mov qword ptr [rsp + 56], r8
    .cfi_remember_state
    quick_pop r8, rdi, rsi, rdx, rcx
    ret
    .cfi_restore_state
9:  mov rax, rsi
    quick_pop r8, rdi, rsi, rdx, rcx
    jmp ichno_enter_slowly
    .cfi_endproc

    // The return into the stub lies where the call's own did.
    quick_routine ichno_leave
    quick_push rax, rcx, rdx, rsi, rdi
    mov rsi, qword ptr [rsp + 40]
    and rsi, -{STRIDE}
    mov rsi, qword ptr [rsi + {POOL_BYTES} + {hook}]
    quick_record 40
    .cfi_remember_state
    quick_pop rdi, rsi, rdx, rcx, rax
    ret
    .cfi_restore_state
9:  quick_pop rdi, rsi, rdx, rcx, rax
    jmp ichno_leave_slowly
    .cfi_endproc
    .popsection
    "#,
    class = const offset_of!(Hook, class),
    exit = const offset_of!(Hook, exit),
    flags = const offset_of!(Hook, flags),
    number = const offset_of!(Hook, number),
    role = const offset_of!(Hook, role),
    steps = const offset_of!(Hook, steps),
    hook = const offset_of!(Data, hook),
    next = const offset_of!(Data, next),
    head = const offset_of!(Slot, ring.head),
    written = const offset_of!(Slot, written),
    TABLE = sym TABLE,
    BUCKETS = const BUCKETS,
    BUSY = const BUSY,
    CHUNK = const CHUNK,
    DATA = const POOL_BYTES - START,
    ENTRY = const ENTRY,
    EPOCH = const EPOCH,
    HEAD_CHUNK = const HEAD_CHUNK,
    HEAD_OFFSET = const HEAD_OFFSET,
    LIMIT = const LIMIT,
    OWN_EPOCH = const OWN_EPOCH,
    POOL_BYTES = const POOL_BYTES,
    RECORDS_CPU = const RECORDS_CPU,
    RECORD_HEADER = const RECORD_HEADER,
    REPORTED = const REPORTED,
    SCATTER = const SCATTER,
    SIZE = const RECORD_HEADER + HIT_BYTES,
    SLOT = const SLOT,
    START = const START,
    STRIDE = const STRIDE,
    TRIAL = const TRIAL,
    USES_TSC = const USES_TSC,
);
