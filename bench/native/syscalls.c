/* syscalls HOW COUNT: prints the nanoseconds that one of COUNT calls of getppid takes.
   With `alone` it only makes them. With `empty`, programs that do nothing are attached to both ends of
   a call. With `ring`, they write each end of its own calls to a ring buffer, which a child empties. */
#define _GNU_SOURCE
#include <linux/bpf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { RING_BYTES = 16 << 20, PAGE = 4096, RECORD_BYTES = 24 };

#define SET(to, value) {BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value}
#define COPY(to, from) {BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0}
#define CALL(helper) {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper}
#define STORE(at, from) {BPF_STX | BPF_MEM | BPF_DW, 8, from, at, 0}
#define FINISH SET(0, 0), {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}

static int bpf(int command, union bpf_attr attributes)
{
	int result = syscall(SYS_bpf, command, &attributes, sizeof attributes);
	if (result < 0)
		perror("bpf"), exit(1);
	return result;
}

static void attach(const struct bpf_insn *code, size_t bytes)
{
	static union bpf_attr load, open;
	load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	load.insns = (long)code;
	load.insn_cnt = bytes / sizeof *code;
	load.license = (long)"GPL";
	open.raw_tracepoint.prog_fd = bpf(BPF_PROG_LOAD, load);
	for (int end = 0; end < 2; end++) {
		open.raw_tracepoint.name = (long)(end ? "sys_exit" : "sys_enter");
		bpf(BPF_RAW_TRACEPOINT_OPEN, open);
	}
}

static void record(void)
{
	static union bpf_attr map = {.map_type = BPF_MAP_TYPE_RINGBUF, .max_entries = RING_BYTES};
	int ring = bpf(BPF_MAP_CREATE, map);
	volatile long *taken = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
	volatile long *written = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, ring, PAGE);
	if (fork() == 0)
		for (prctl(PR_SET_PDEATHSIG, SIGKILL);; usleep(2000))
			*taken = *written;

	/* A record has the thread, the time, and the call's number or result. */
	struct bpf_insn code[] = {
		{BPF_LDX | BPF_MEM | BPF_DW, 6, 1, 8, 0},
		CALL(get_current_pid_tgid),
		COPY(7, 0),
		{BPF_JMP32 | BPF_JNE | BPF_K, 0, 0, 14, getpid()},
		{BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, ring}, {0},
		SET(2, RECORD_BYTES), SET(3, 0), CALL(ringbuf_reserve),
		{BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 8, 0},
		COPY(8, 0), CALL(ktime_get_ns), STORE(0, 0), STORE(8, 6), STORE(16, 7),
		COPY(1, 8), SET(2, BPF_RB_NO_WAKEUP), CALL(ringbuf_submit),
		FINISH,
	};
	attach(code, sizeof code);
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **words)
{
	struct bpf_insn nothing[] = {FINISH};
	if (count != 3)
		return 2;
	if (strcmp(words[1], "ring") == 0)
		record();
	if (strcmp(words[1], "empty") == 0)
		attach(nothing, sizeof nothing);
	long calls = atol(words[2]);
	double begin = now();
	for (long call = 0; call < calls; call++)
		syscall(SYS_getppid);
	printf("cost %.1f\n", (now() - begin) / calls);
}
