/* syscalls HOW COUNT: prints the nanoseconds that one of COUNT calls of getppid takes.
   With `alone` it only makes them. With `empty`, programs that do nothing are attached to both ends of
   a call. With `ring`, they write each end of its own calls to a ring buffer, which a child empties.
   With `count` they count its calls by number, and with `histogram` by the logarithm of their time. */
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

static void attach_to(const char *tracepoint, const struct bpf_insn *code, size_t bytes)
{
	static union bpf_attr load, open;
	load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	load.insns = (long)code;
	load.insn_cnt = bytes / sizeof *code;
	load.license = (long)"GPL";
	open.raw_tracepoint.prog_fd = bpf(BPF_PROG_LOAD, load);
	open.raw_tracepoint.name = (long)tracepoint;
	bpf(BPF_RAW_TRACEPOINT_OPEN, open);
}

static void attach(const struct bpf_insn *code, size_t bytes)
{
	attach_to("sys_enter", code, bytes);
	attach_to("sys_exit", code, bytes);
}

/* Its keys and values are words. */
static int table(int type)
{
	static union bpf_attr map = {.key_size = 8, .value_size = 8, .max_entries = 1024};
	map.map_type = type;
	return bpf(BPF_MAP_CREATE, map);
}

#define ONLY_OWN CALL(get_current_pid_tgid), {BPF_JMP32 | BPF_JEQ | BPF_K, 0, 0, 2, getpid()}, FINISH
#define KEEP(at, from) {BPF_STX | BPF_MEM | BPF_DW, 10, from, at, 0}
#define POINT(to, at) COPY(to, 10), {BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, at}
#define WITH_KEY(map) {BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, map}, {0}, POINT(2, -8)
#define UPDATE(map) WITH_KEY(map), POINT(3, -16), SET(4, BPF_ANY), CALL(map_update_elem)
#define INCREMENT(map) \
	WITH_KEY(map), CALL(map_lookup_elem), {BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 5, 0}, \
	{BPF_LDX | BPF_MEM | BPF_DW, 1, 0, 0, 0}, {BPF_ALU64 | BPF_ADD | BPF_K, 1, 0, 0, 1}, \
	{BPF_STX | BPF_MEM | BPF_DW, 0, 1, 0, 0}, FINISH, SET(1, 1), KEEP(-16, 1), UPDATE(map), FINISH
/* One step of a binary search for the highest bit of register 6, which register 7 sums up. */
#define HALVE(bits) \
	COPY(1, 6), {BPF_ALU64 | BPF_RSH | BPF_K, 1, 0, 0, bits}, {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, 2, 0}, \
	COPY(6, 1), {BPF_ALU64 | BPF_ADD | BPF_K, 7, 0, 0, bits}

static void count_calls(void)
{
	int counts = table(BPF_MAP_TYPE_PERCPU_HASH);
	struct bpf_insn code[] = {
		{BPF_LDX | BPF_MEM | BPF_DW, 6, 1, 8, 0}, ONLY_OWN, KEEP(-8, 6), INCREMENT(counts),
	};
	attach_to("sys_enter", code, sizeof code);
}

static void time_calls(void)
{
	int starts = table(BPF_MAP_TYPE_HASH), buckets = table(BPF_MAP_TYPE_PERCPU_HASH);
	struct bpf_insn entry[] = {
		ONLY_OWN, KEEP(-8, 0), CALL(ktime_get_ns), KEEP(-16, 0), UPDATE(starts), FINISH,
	};
	struct bpf_insn exit[] = {
		ONLY_OWN, KEEP(-8, 0), WITH_KEY(starts), CALL(map_lookup_elem),
		{BPF_JMP | BPF_JNE | BPF_K, 0, 0, 2, 0}, FINISH,
		{BPF_LDX | BPF_MEM | BPF_DW, 7, 0, 0, 0}, CALL(ktime_get_ns), COPY(6, 0),
		{BPF_ALU64 | BPF_SUB | BPF_X, 6, 7, 0, 0}, WITH_KEY(starts), CALL(map_delete_elem),
		SET(7, 0), HALVE(32), HALVE(16), HALVE(8), HALVE(4), HALVE(2), HALVE(1),
		KEEP(-8, 7), INCREMENT(buckets),
	};
	attach_to("sys_enter", entry, sizeof entry);
	attach_to("sys_exit", exit, sizeof exit);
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
	if (strcmp(words[1], "count") == 0)
		count_calls();
	if (strcmp(words[1], "histogram") == 0)
		time_calls();
	long calls = atol(words[2]);
	double begin = now();
	for (long call = 0; call < calls; call++)
		syscall(SYS_getppid);
	printf("cost %.1f\n", (now() - begin) / calls);
}
