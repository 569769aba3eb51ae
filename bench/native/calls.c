/* calls COUNT FUNCTION: prints the nanoseconds that one call of `framed` or `bare` takes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static volatile long sink;

/* It begins with a push, which the kernel emulates: bpftrace's best case. */
__attribute__((noipa, optimize("no-omit-frame-pointer"))) long framed(long n)
{
	__asm__ volatile("" ::: "rbx");
	return sink += n;
}

/* The kernel must single-step its first instruction. ichno moves its probe to the push after
 * it, which the kernel emulates. */
__asm__(".globl bare\n.type bare, @function\nbare: .cfi_startproc\n"
	"mov %rdi, %rax\npush %rbx\n.cfi_adjust_cfa_offset 8\nadd $1, %rax\npop %rbx\n"
	".cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n.size bare, . - bare");
long bare(long n);

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **words)
{
	long calls = count == 3 ? atol(words[1]) : 1;
	long (*function)(long) = count == 3 && !strcmp(words[2], "bare") ? bare : framed;
	double start = now();
	for (long n = 0; n < calls; n++)
		function(n);
	printf("cost %f\n", (now() - start) / calls);
}
