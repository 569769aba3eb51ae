/* sandboxed deny|allow|none prctl|seccomp [COMMAND...]: installs a filter that kills the process,
 * and then runs COMMAND, or else calls work() 100 times. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const int DEBUGGING[] = { SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, -1 };
static const int SERVING[] = { SYS_write, SYS_exit_group, -1 };
/* What the C library needs to start a small program. */
static const int STARTING[] = {
	SYS_write, SYS_exit_group, SYS_execve, SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect,
	SYS_access, SYS_openat, SYS_newfstatat, SYS_fstat, SYS_read, SYS_pread64, SYS_close,
	SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prlimit64,
	SYS_getrandom, -1,
};

__attribute__((noipa)) int work(const char *path)
{
	volatile int sum = 0;
	while (*path)
		sum += *path++;
	return sum;
}

static int install(const int *listed, unsigned if_listed, unsigned otherwise, const char *how)
{
	struct sock_filter rules[64] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	};
	struct sock_fprog filter = { 1, rules };
	for (; *listed >= 0; listed++) {
		rules[filter.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *listed, 0, 1);
		rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, if_listed);
	}
	rules[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
		return -1;
	if (!strcmp(how, "prctl"))
		return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
}

int main(int argc, char **argv)
{
	int is_wrapper = argc > 3;
	const int *allowed = is_wrapper ? STARTING : SERVING;
	int failed = 0;
	if (!strcmp(argv[1], "deny"))
		failed = install(DEBUGGING, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW, argv[2]);
	else if (!strcmp(argv[1], "allow"))
		failed = install(allowed, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS, argv[2]);
	if (failed)
		return 2;
	if (is_wrapper)
		return execv(argv[3], argv + 3);

	int sum = 0;
	for (int i = 0; i < 100; i++)
		sum += work("/index.html");
	char line[32];
	int length = snprintf(line, sizeof line, "sum %d\n", sum);
	return write(1, line, length) != length;
}
