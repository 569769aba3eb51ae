/* unusual strict|no-tsc|escape|values: does what the scene says, and calls work() before and after. */
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct label {
	char name[8];
	int after;
};

static volatile int total;
static sigjmp_buf outside;

__attribute__((noipa)) int work(int n)
{
	total += n;
	return total;
}

__attribute__((noipa)) void escape(int number)
{
	siglongjmp(outside, number);
}

__attribute__((noipa, ms_abi)) int windows(int first, struct label *label)
{
	return first + label->after;
}

static void escape_from_another_stack(void)
{
	static char stack[1 << 16];
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = escape, .sa_flags = SA_ONSTACK }, NULL);
	if (!sigsetjmp(outside, 1))
		raise(SIGUSR1);
}

int main(int argc, char **argv)
{
	work(argc);
	if (!strcmp(argv[1], "strict"))
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
	else if (!strcmp(argv[1], "no-tsc"))
		prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
	else if (!strcmp(argv[1], "escape"))
		escape_from_another_stack();
	else
		windows(10, &(struct label){ "abcdefgh", 1 });
	for (int n = 0; n < 10; n++)
		work(n);
	syscall(SYS_exit, write(1, "done\n", 5) != 5);
}
