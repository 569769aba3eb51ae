/* The ways into and out of the library's Rust code. Each leaves every register as it found it,
 * since a compiler that knows a callee may keep values in any that the callee does not use. */
#if defined(__aarch64__)
	.arch_extension sve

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

/* The registers lie in DWARF's order above a frame record, and then come the two words of flags. */
#define REGISTERS 16
#define FLAGS (REGISTERS + 8 * 34)
#define FRAME (FLAGS + 16)

	.macro each_register one
	.irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
	\one x\n, [sp, REGISTERS + 8 * \n]
	.endr
	.endm

#define SIXTEEN 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define THIRTY_TWO SIXTEEN, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31

	.macro each_vector one
	.irp n, THIRTY_TWO
	\one q\n, [sp, 16 * \n]
	.endr
	.endm

/* Writing a vector register clears its upper part, and a system call clears the predicates too. */
	.macro each_scalable one
	.irp n, THIRTY_TWO
	\one z\n, [sp, 2 + \n, mul vl]
	.endr
	.irp n, SIXTEEN
	\one p\n, [sp, \n, mul vl]
	.endr
	.endm

	.bss
	.globl ichno_has_sve
	.hidden ichno_has_sve
ichno_has_sve:
	.byte 0

/* x0 is the hook. The trampoline's own x0 and link register are on top of the stack. It calls
 * `ichno_on_hook(registers, x0, the word below those)`. */
	.text
	routine ichno_hit
	stp x29, x30, [sp, -FRAME]!
	.cfi_def_cfa_offset FRAME
	.cfi_offset x29, -FRAME
	.cfi_offset x30, 8 - FRAME
	each_register str
	.cfi_offset x19, REGISTERS + 8 * 19 - FRAME
	ldr x1, [sp, FRAME + 8]
	stp x29, x1, [sp, REGISTERS + 8 * 29]
	mrs x1, nzcv
	mrs x2, fpsr
	stp x1, x2, [sp, FLAGS]
	mov x29, sp
	.cfi_def_cfa_register x29
	adrp x19, ichno_has_sve
	ldrb w19, [x19, :lo12:ichno_has_sve]
	cbnz w19, 1f
	sub sp, sp, 16 * 32
	each_vector str
	b 2f
1:	addvl sp, sp, -32
	addvl sp, sp, -2
	each_scalable str
2:	mov x1, x0
	add x0, x29, REGISTERS
	add x2, x29, FRAME - 8
	bl ichno_on_hook
	cbnz w19, 3f
	each_vector ldr
	b 4f
3:	each_scalable ldr
4:	mov sp, x29
	.cfi_def_cfa_register sp
	ldp x1, x2, [sp, FLAGS]
	msr nzcv, x1
	msr fpsr, x2
	each_register ldr
	ldp x29, x30, [sp], FRAME
	.cfi_def_cfa_offset 0
	.cfi_restore x19
	.cfi_restore x29
	.cfi_restore x30
	ret
	.cfi_endproc

/* Calls `x0(x1)`, which may use the C library. `x3` is the top of another stack to run on, or 0. */
	routine ichno_with_state_saved
	stp x29, x30, [sp, -16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x29, sp
	.cfi_def_cfa_register x29
	cbz x3, 1f
	and sp, x3, -16
1:	mov x2, x0
	mov x0, x1
	blr x2
	mov sp, x29
	ldp x29, x30, [sp], 16
	.cfi_def_cfa sp, 0
	.cfi_restore x29
	.cfi_restore x30
	ret
	.cfi_endproc

/* One hit of the hook in `x0`, as a trampoline makes it, in a function that address 0 has called. */
	routine ichno_trial
	stp x29, x30, [sp, -16]!
	.cfi_def_cfa_offset 16
	.cfi_offset x30, -8
	stp x0, xzr, [sp, -16]!
	.cfi_def_cfa_offset 32
	bl ichno_hit
	ldr x30, [sp, 24]
	add sp, sp, 32
	.cfi_def_cfa_offset 0
	.cfi_restore x30
	ret
	.cfi_endproc

/* The compiler calls these by itself. The C library's may be patched, and a sanitizer's do not work
 * before it has started. */
	routine memcpy
	mov x3, 0
	b 2f
1:	ldrb w4, [x1, x3]
	strb w4, [x0, x3]
	add x3, x3, 1
2:	cmp x3, x2
	b.ne 1b
	ret
	.cfi_endproc

	routine memmove
	sub x3, x0, x1
	cmp x3, x2
	b.hs memcpy
1:	sub x2, x2, 1
	ldrb w4, [x1, x2]
	strb w4, [x0, x2]
	cbnz x2, 1b
	ret
	.cfi_endproc

	routine memset
	cbz x2, 2f
1:	sub x2, x2, 1
	strb w1, [x0, x2]
	cbnz x2, 1b
2:	ret
	.cfi_endproc

	.globl bcmp
	.hidden bcmp
	.set bcmp, memcmp
	routine memcmp
	mov x3, x0
	mov w0, 0
	cbz x2, 2f
1:	ldrb w0, [x3], 1
	ldrb w4, [x1], 1
	subs w0, w0, w4
	b.ne 2f
	sub x2, x2, 1
	cbnz x2, 1b
2:	ret
	.cfi_endproc

	routine strlen
	mov x1, x0
	mov x0, -1
1:	add x0, x0, 1
	ldrb w2, [x1, x0]
	cbnz w2, 1b
	ret
	.cfi_endproc

/* The stubs, their data and their table are as in `x86/hooks.S`. A stub is entered with its own address
 * in the link register, which a function may have signed. */
	.section .ichno_pool, "a", @nobits
	.p2align 12
	.globl ichno_pool
	.hidden ichno_pool
ichno_pool:
	.cfi_startproc simple
	.cfi_def_cfa sp, 4
	/* DW_CFA_val_expression sp: DW_OP_lit4, DW_OP_minus */
	.cfi_escape 0x16, 31, 2, 0x34, 0x1C
	/* DW_CFA_expression x30: DW_OP_breg30 0, DW_OP_const8u 2^48 - 32, DW_OP_and, DW_OP_plus_uconst POOL_BYTES */
	.cfi_escape 0x10, 30, 17, 0x8E, 0, 0x0E, 0xE0, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0x1A, 0x23, 0x80, 0x80, 0x80, 0x01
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
