/* realtime tracepoint|function: a loop that locks its memory and warms up. It then prints how many
 * page faults it took, and how many system calls were made that are not its own. */
#define _GNU_SOURCE
#include <ichno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

enum { WARM_UP = 1000, CYCLES = 100000, OWN_CALL = 0x1c400 };

ICHNO_EVENT(loop, cycle, ICHNO_INFO, ICHNO_FIELD(uint64_t, number) ICHNO_FIELD(double, value))

static volatile long total;
static volatile long foreign_calls;

__attribute__((noipa)) long work(long n)
{
	total += n;
	return total;
}

/* It bypasses the C library, so that no tracer learns of the filter and behaves better for it. */
static long own_call(long number, long first, long second, long third)
{
	register long mark __asm__("r9") = OWN_CALL;
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third), "r"(mark)
			 : "rcx", "r11", "memory");
	__asm__ volatile("xor %%r9d, %%r9d" ::: "r9");
	return number;
}

static void count_foreign_call(int signal)
{
	foreign_calls += signal == SIGSYS;
}

static long trap_foreign_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 3, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_CALL, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof rules / sizeof *rules, rules };
	signal(SIGSYS, count_foreign_call);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	return own_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, (long)&filter);
}

static long faults(void)
{
	struct rusage usage;
	own_call(SYS_getrusage, RUSAGE_THREAD, (long)&usage, 0);
	return usage.ru_minflt + usage.ru_majflt;
}

static void run_cycles(int count, int is_function)
{
	const struct timespec pause = { .tv_nsec = 1000000 };
	for (int i = 0; i < count; i++) {
		if (is_function)
			work(i);
		else
			ichno_trace(loop, cycle, i, i * 0.5);
		if (i % 1000 == 0)
			own_call(SYS_nanosleep, (long)&pause, 0, 0);
	}
}

int main(int argc, char **argv)
{
	int is_function = argc > 1 && !strcmp(argv[1], "function");
	if (mlockall(MCL_CURRENT | MCL_FUTURE) != 0)
		return 2;
	run_cycles(WARM_UP, is_function);
	if (trap_foreign_calls() != 0)
		return 3;
	long before = faults();
	run_cycles(CYCLES, is_function);
	long taken = faults() - before;

	char line[64];
	int length = snprintf(line, sizeof line, "%ld faults, %ld calls\n", taken, foreign_calls);
	own_call(SYS_write, 1, (long)line, length);
	own_call(SYS_exit_group, 0, 0, 0);
}
