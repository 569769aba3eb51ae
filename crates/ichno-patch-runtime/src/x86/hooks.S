/* The ways into and out of the library's Rust code. Each leaves every register as it found it,
 * since a compiler that knows a callee may keep values in any that the callee does not use. */
#if defined(__x86_64__)
	.intel_syntax noprefix

/* These must equal `ichno_capture::patch::POOL_BYTES` and the size of `stubs::TABLE`. */
#define POOL_BYTES (1 << 21)
#define TABLE_BYTES (POOL_BYTES / 4)

	.macro routine name
	.globl \name
	.hidden \name
	.type \name, @function
	.p2align 4
\name:
	.cfi_startproc
	.endm

/* Applies `mov` one way or the other to the registers, which lie in DWARF's order. */
	.macro each_register one
	\one 1, rdx
	\one 2, rcx
	\one 4, rsi
	\one 5, rdi
	.irp n, 8, 9, 10, 11
	\one \n, r\n
	.endr
	.endm

	.macro store n, name
	mov [rsp + 256 + 8 * \n], \name
	.endm

	.macro load n, name
	mov \name, [rsp + 256 + 8 * \n]
	.endm

/* For the hits that `quick.rs` passes on. It calls `ichno_on_hook(registers, rax, the top of the
 * stack)`. Rust uses only SSE here, which leaves the upper parts of the vector registers alone. */
	.text
	routine ichno_hit_slowly
	push rbp
	.cfi_def_cfa_offset 16
	.cfi_offset rbp, -16
	mov rbp, rsp
	.cfi_def_cfa_register rbp
	lea rsp, [rsp - 256 - 8 * 19]
	mov [rbp - 16], rax
	lahf
	seto al
	mov [rbp - 8], rax
	and rsp, -16
	each_register store
	store 3, rbx
	.irp n, 12, 13, 14, 15
	store \n, r\n
	.endr
	mov rdx, [rbp]
	store 6, rdx
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps [rsp + 16 * \n], xmm\n
	.endr
	lea rdi, [rsp + 256]
	mov rsi, [rbp - 16]
	lea rdx, [rbp + 8]
	call ichno_on_hook
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps xmm\n, [rsp + 16 * \n]
	.endr
	each_register load
	mov rax, [rbp - 8]
	add al, 127
	sahf
	leave
	.cfi_def_cfa rsp, 8
	.cfi_restore rbp
	ret
	.cfi_endproc

/* Calls `rdi(rsi)`, which may use the C library, and so any of the processor's state. `rdx` is the
 * size of that, or 0 without XSAVE. `rcx` is the top of another stack to run on, or 0. */
	routine ichno_with_state_saved
	push rbp
	.cfi_def_cfa_offset 16
	.cfi_offset rbp, -16
	mov rbp, rsp
	.cfi_def_cfa_register rbp
	test rcx, rcx
	cmovnz rsp, rcx
	mov rcx, rdi
	mov rdi, rsi
	test rdx, rdx
	jz 1f
	sub rsp, rdx
	and rsp, -64
	xor edx, edx
	.irp n, 0, 1, 2, 3, 4, 5, 6, 7
	mov [rsp + 512 + 8 * \n], rdx
	.endr
	/* These are x87, SSE, AVX and AVX-512. */
	mov eax, 0xE7
	xsave64 [rsp]
	call rcx
	xor edx, edx
	mov eax, 0xE7
	xrstor64 [rsp]
	jmp 2f
1:	call rcx
2:	leave
	.cfi_def_cfa rsp, 8
	ret
	.cfi_endproc

/* One hit of the hook in `rdi`, as a trampoline makes it, in a function that address 0 has called. */
	routine ichno_trial
	push 0
	push rax
	.cfi_def_cfa_offset 24
	mov rax, rdi
	call ichno_hit
	pop rax
	pop rcx
	.cfi_def_cfa_offset 8
	ret
	.cfi_endproc

/* The compiler calls these by itself. The C library's use vector registers that a hit has not saved,
 * and a sanitizer's do not work before it has started. */
	routine memcpy
	mov rax, rdi
	mov rcx, rdx
	rep movsb
	ret
	.cfi_endproc

	routine memmove
	mov rax, rdi
	sub rax, rsi
	cmp rax, rdx
	jae memcpy
1:	mov cl, [rsi + rdx - 1]
	mov [rdi + rdx - 1], cl
	dec rdx
	jnz 1b
	mov rax, rdi
	ret
	.cfi_endproc

	routine memset
	mov r8, rdi
	mov eax, esi
	mov rcx, rdx
	rep stosb
	mov rax, r8
	ret
	.cfi_endproc

	.globl bcmp
	.hidden bcmp
	.set bcmp, memcmp
	routine memcmp
	xor eax, eax
	xor ecx, ecx
1:	cmp rcx, rdx
	je 2f
	movzx eax, byte ptr [rdi + rcx]
	movzx r8d, byte ptr [rsi + rcx]
	inc rcx
	sub eax, r8d
	jz 1b
2:	ret
	.cfi_endproc

	routine strlen
	mov rax, -1
1:	inc rax
	cmp byte ptr [rdi + rax], 0
	jne 1b
	ret
	.cfi_endproc

/* The stubs that calls return to, then their data, and then their table. To an unwinder, a stub is a
 * frame without contents whose caller is in its data. Its frame address is moved by 4, because libgcc
 * tells frames apart by that alone. The loader maps all of it read-only, so that it does not count
 * against the program's limit on data. */
	.section .ichno_pool, "a", @nobits
	.p2align 12
	.globl ichno_pool
	.hidden ichno_pool
ichno_pool:
	.cfi_startproc simple
	.cfi_def_cfa rsp, 4
	/* DW_CFA_val_expression rsp: DW_OP_lit4, DW_OP_minus */
	.cfi_escape 0x16, 7, 2, 0x34, 0x1C
	/* DW_CFA_expression rip: DW_OP_breg16 0, DW_OP_const1s -32, DW_OP_and, DW_OP_plus_uconst POOL_BYTES */
	.cfi_escape 0x10, 16, 10, 0x80, 0, 0x09, 0xE0, 0x1A, 0x23, 0x80, 0x80, 0x80, 0x01
	.skip POOL_BYTES
	.cfi_endproc
	.skip POOL_BYTES
	.globl ichno_stub_table
	.hidden ichno_stub_table
ichno_stub_table:
	.skip TABLE_BYTES

	.section .init_array, "aw"
	.p2align 3
	.quad ichno_patch_start
#endif
	.section .note.GNU-stack, "", %progbits
