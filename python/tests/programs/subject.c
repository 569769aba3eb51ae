/* subject SCENE [COUNT]: what the probe scripts look at. It prints nothing unless it is asked to. */
#define _SDT_HAS_SEMAPHORES 1
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

struct node {
	short id;
	unsigned ready : 1;
	int level : 5;
	const char *name;
	struct node *next;
	long weights[3];
	union {
		double ratio;
		char tag[8];
	};
};

volatile long total;
static long calls = 7;
unsigned short subject_checked_semaphore __attribute__((section(".probes")));
static jmp_buf escape;

KEPT int visit(struct node *node, signed char step, const char *label)
{
	total += node->id + step + label[0] + calls++;
	return -node->id;
}

KEPT long many(long a, long b, long c, long d, long e, long f, int seventh, long eighth)
{
	return total += a + b + c + d + e + f + seventh + eighth;
}

KEPT void fill(char *buffer, int number)
{
	snprintf(buffer, 16, "filled %d", number);
	total++;
}

KEPT void take(void *anything)
{
	total += anything != NULL;
}

static long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Takes depth + 1 milliseconds, or longer. It adds what it really took to `total`. */
KEPT void descend(int depth)
{
	long start = now();
	usleep(1000);
	if (depth > 0)
		descend(depth - 1);
	__sync_fetch_and_add(&total, now() - start);
}

KEPT int deep(int depth)
{
	int below = depth ? deep(depth - 1) : 0;
	total += below;
	return below + 1;
}

KEPT int leaps(int n)
{
	if (n % 3 == 0)
		longjmp(escape, 1);
	return total += n;
}

static inline __attribute__((always_inline)) void folded(int amount)
{
	total += amount;
}

KEPT int steps(int n)
{
	int doubled = 2 * n; /* first step */
	total += doubled;
	if (n & 1)
		folded(n);
	return doubled;
}

static void *worker(void *unused)
{
	for (int round = 0; round < 5; round++)
		descend(3);
	return unused;
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";
	int count = argc > 2 ? atoi(argv[2]) : 3;
	if (!strcmp(scene, "values")) {
		struct node last = { 2, 0, 15, "last", NULL, { 4, 5, 6 }, { .tag = "end" } };
		struct node first = { 1, 1, -3, "first", &last, { 1, -2, 3 }, { .ratio = 0.25 } };
		char buffer[16] = "empty", text[700] = "";
		visit(&first, -5, "one");
		visit(&last, 6, memset(text, 'x', 600));
		many(1, 2, 3, 4, 5, 6, -7, 8);
		fill(buffer, 42);
		take(&first);
		take((void *)16);
	} else if (!strcmp(scene, "threads")) {
		pthread_t threads[4];
		for (int n = 0; n < 4; n++)
			pthread_create(&threads[n], NULL, worker, NULL);
		for (int n = 0; n < 4; n++)
			pthread_join(threads[n], NULL);
		printf("%ld\n", total / 80);
	} else if (!strcmp(scene, "deep")) {
		deep(count);
	} else if (!strcmp(scene, "leaps")) {
		for (volatile int n = 0; n < 9; n++)
			if (!setjmp(escape))
				leaps(n);
	} else if (!strcmp(scene, "steps")) {
		for (int n = 0; n < count; n++)
			steps(n);
	} else if (!strcmp(scene, "marks")) {
		for (int n = 0; n < count; n++)
			if (subject_checked_semaphore)
				DTRACE_PROBE3(subject, checked, -n, "text", calls);
	} else if (!strcmp(scene, "family")) {
		steps(0);
		if (!fork())
			return steps(1), 0;
		wait(NULL);
		if (!vfork())
			_exit(execl(argv[0], argv[0], "steps", "3", NULL));
		wait(NULL);
	} else if (!strcmp(scene, "serve")) {
		for (int n; scanf("%d", &n) == 1; fflush(stdout))
			printf("%d\n", steps(n));
	}
}
