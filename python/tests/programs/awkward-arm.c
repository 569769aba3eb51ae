/* Functions whose first or last instructions are hard to move on AArch64. Each result is printed. */
#include <stdio.h>
#include <sys/auxv.h>

#define FUNCTION(name, code) \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": .cfi_startproc\n" code \
		"\n.cfi_endproc\n.size " #name ", . - " #name)
#define ENTER "stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x30, -8\n"
#define LEAVE "ldp x29, x30, [sp], 16\n.cfi_def_cfa_offset 0\n.cfi_restore x30\nret"
#define SCRATCH "1, 2, 8, 9, 15, 16, 17, 18"

long table[2] = { 5, 6 };

/* These three rely on `quiet` leaving every register alone, as a compiler may. */
FUNCTION(quiet, "ret");
FUNCTION(holder, ENTER ".irp n, " SCRATCH "\nmov x\\n, x0\nfmov d\\n, x0\n.endr\nbl quiet\n"
	 ".irp n, " SCRATCH "\nadd x0, x0, x\\n\nfmov x3, d\\n\nadd x0, x0, x3\n.endr\n" LEAVE);
FUNCTION(flagged, ENTER "cmp x0, 5\nbl quiet\ncset x0, lt\n" LEAVE);
FUNCTION(scalable, ".arch_extension sve\n" ENTER "ptrue p3.d\ndup z20.d, x0\nbl quiet\n"
	 "uaddv d0, p3, z20.d\nfmov x0, d0\ncntd x1\nudiv x0, x0, x1\n" LEAVE);

/* First instructions that must be rewritten. */
FUNCTION(paged, "adrp x0, table\nldr x0, [x0, :lo12:table]\nret");
FUNCTION(near, "adr x0, 1f\nldr w0, [x0]\nret\n1: .word 0x1234");
FUNCTION(literal, "ldrsw x0, 1f\nret\n1: .word 0xD503201F");
FUNCTION(if_zero, "cbz x0, 1f\nmov x0, 7\n1: ret");
FUNCTION(if_bit, "tbnz x0, 33, 1f\nmov x0, 8\n1: ret");
FUNCTION(looping, "1: add x1, x1, 2\nsubs x0, x0, 1\nb.gt 1b\nmov x0, x1\nret");
/* Tail calls on each kind of condition, and through a register. */
FUNCTION(twice, "add x0, x0, x0\nret");
FUNCTION(on_flags, "cmp x0, 3\nb.ge twice\nret");
FUNCTION(on_zero, "cbnz w0, twice\nret");
FUNCTION(on_bit, "tbz x0, 0, twice\nret");
FUNCTION(pointed, "adr x16, twice\nbr x16");
/* No other code may run between this load and its store. */
FUNCTION(exclusive, "1: ldxr x1, [x0]\nadd x1, x1, 1\nstxr w2, x1, [x0]\ncbnz w2, 1b\nmov x0, x1\nret");

long holder(long), flagged(long), scalable(long), paged(void), near(void), literal(void), if_zero(long),
	if_bit(long), looping(long, long), on_flags(long), on_zero(long), on_bit(long), pointed(long),
	exclusive(long *);

int main(void)
{
	int has_sve = getauxval(AT_HWCAP) & HWCAP_SVE;
	printf("%ld %ld %ld %ld\n", holder(3), flagged(4), flagged(6), has_sve ? scalable(9) : 0);
	printf("%ld %lx %lx\n", paged(), near(), literal());
	printf("%ld %ld %ld %ld %ld\n", if_zero(0), if_zero(1), if_bit(1L << 33), if_bit(1), looping(4, 1));
	for (long n = 0; n < 5; n++)
		printf("%ld %ld %ld %ld\n", on_flags(n), on_zero(n), on_bit(n), pointed(n));
	printf("%ld\n", exclusive(&table[1]));
}
