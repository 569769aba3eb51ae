/* awkward PLUGIN: does all that could show a patch, and prints what it found. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <immintrin.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define FUNCTION(name, code) \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ": .cfi_startproc\n" code \
		"\n.cfi_endproc\n.size " #name ", . - " #name)

static volatile long sink, ticks;

/* `holder` relies on `quiet` leaving every register alone, as a compiler may. */
FUNCTION(quiet, "nopl 0(%rax, %rax, 8)\nnop\nret");
FUNCTION(holder,
	 ".irp r, ax, cx, dx, si, 8, 9, 10, 11\nmov %rdi, %r\\r\n.endr\n"
	 ".irp n, 0, 1, 7, 8, 15\nmovq %rdi, %xmm\\n\n.endr\ncall quiet\n"
	 ".irp r, cx, dx, si, di, 8, 9, 10, 11\nadd %r\\r, %rax\n.endr\n"
	 ".irp n, 0, 1, 7, 8, 15\nmovq %xmm\\n, %rcx\nadd %rcx, %rax\n.endr\nret");
/* First instructions that must be rewritten. */
FUNCTION(branches, "test %edi, %edi\njz 1f\nmov $5, %eax\nret\n1: mov $6, %eax\nret");
FUNCTION(calls_first, "push %rax\n.cfi_def_cfa_offset 16\ncall branches\npop %rcx\n.cfi_def_cfa_offset 8\nret");
/* With no padding near, these cannot be patched. */
FUNCTION(filler, ".rept 140\ncld\n.endr\nret");
FUNCTION(tiny, "ret");
FUNCTION(entered, "xor %eax, %eax\n1: inc %eax\ndec %edi\njnz 1b\nret");
FUNCTION(spinner, "1: dec %edi\njnz 1b\nmov %edi, %eax\nret");
FUNCTION(filler_too, ".rept 140\ncld\n.endr\nret");
/* This one can, by way of the padding after it. */
FUNCTION(hopping, "xor %eax, %eax\n1: add $2, %eax\ndec %edi\njnz 1b\nret");
__asm__(".rept 8\nint3\n.endr");
long holder(long);
int branches(int), calls_first(int), tiny(void), entered(int), spinner(int), hopping(int);

KEPT __attribute__((target("avx"))) __m256d wide(__m256d a, __m256d b)
{
	return _mm256_add_pd(_mm256_mul_pd(a, b), a);
}

KEPT __attribute__((target("avx"))) double widely(double x)
{
	return wide(_mm256_set_pd(x, 2, 3, 4), _mm256_set_pd(5, 6, 7, 8))[3];
}

KEPT long double extended(long double x)
{
	return x / 3;
}

KEPT double varied(int count, ...)
{
	va_list list;
	double sum = 0;
	for (va_start(list, count); count--;)
		sum += va_arg(list, double);
	return sum;
}

KEPT int odd(int n);
KEPT int even(int n)
{
	return n ? odd(n - 1) : 1;
}

KEPT int odd(int n)
{
	return n ? even(n - 1) : 0;
}

KEPT long recurse(long depth)
{
	return depth ? (sink = recurse(depth - 1)) + 1 : 0;
}

KEPT void *whence(void)
{
	sink++;
	return __builtin_return_address(0);
}

KEPT void tick(void)
{
	ticks++;
}

KEPT void busy(void)
{
	sink++;
}

static void on_alarm(int)
{
	tick();
}

static ucontext_t contexts[2];

KEPT void yield(int from)
{
	swapcontext(&contexts[from], &contexts[!from]);
	sink++;
}

static void coroutine(void)
{
	for (;;)
		yield(1);
}

int main(int, char **words)
{
	errno = 77;
	printf("%ld %d %d %d\n", holder(3), branches(0), branches(1), calls_first(0));
	tiny();
	printf("%d %d %d errno %d\n", entered(3), spinner(3), hopping(3), errno);
	printf("%g %.20Lg %g\n", __builtin_cpu_supports("avx") ? widely(9) : 54, extended(1), varied(3, 1.5, 2.5, 3.0));
	printf("%d %d %ld\n", even(100), even(100001), recurse(100000));
	printf("%d\n", (unsigned long)((char *)whence() - (char *)main) < 4096);

	static char stack[1 << 16];
	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
	makecontext(&contexts[1], coroutine, 0);
	for (int n = 0; n < 5; n++)
		yield(0);

	for (int round = 0; round < 2; round++) {
		void *plugin = dlopen(words[1], RTLD_NOW);
		printf("%d\n", ((int (*)(int))dlsym(plugin, "plugin_add"))(5));
		dlclose(plugin);
	}
	fflush(stdout);
	int status;
	if (!fork())
		_exit(branches(1));
	wait(&status);
	if (!vfork())
		_exit(branches(0) + WEXITSTATUS(status));
	wait(&status);
	printf("%d %s\n", WEXITSTATUS(status), (char *)memcpy(malloc(8), words[0] + strlen(words[0]) - 7, 8 + !sink));

	long spins = 0;
	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL);
	for (; ticks < 200; spins++)
		busy();
	signal(SIGALRM, SIG_IGN);
	fprintf(stderr, "ticks %ld spins %ld\n", ticks, spins);
}
