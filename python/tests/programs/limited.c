/* limited SCENE [BYTES]: programs that have little to spare. Each prints "done" if it had enough. */
#include <alloca.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { THREADS = 8, THREAD_STACK = 1 << 17, BUDGET = 200 << 20 };

static pthread_barrier_t barrier;
static void *volatile memory;
static volatile int total;

__attribute__((noipa)) int work(int n)
{
	total += n;
	return total;
}

static void require(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

static pthread_t start(void *(*body)(void *), size_t stack, void *argument)
{
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack);
	require(pthread_create(&thread, &attributes, body, argument) == 0, "pthread_create");
	return thread;
}

static void *work_and_stay(void *unused)
{
	work(1);
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	return unused;
}

/* Returns once each thread has made its call. They live until the process ends. */
static void start_workers(void)
{
	pthread_barrier_init(&barrier, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		start(work_and_stay, THREAD_STACK, NULL);
	pthread_barrier_wait(&barrier);
}

static void *work_deep_in_the_stack(void *bytes)
{
	volatile char *used = alloca((long)bytes);
	for (long i = (long)bytes - 1; i >= 0; i -= 64)
		used[i] = 1;
	work(1);
	used[0] = 2;
	return NULL;
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";
	if (!strcmp(scene, "allocate")) {
		start_workers();
		memory = malloc(BUDGET);
		require(memory != NULL, "malloc");
	} else if (!strcmp(scene, "lock-first")) {
		require(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall");
		start_workers();
	} else if (!strcmp(scene, "lock-last")) {
		start_workers();
		require(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall");
	} else if (!strcmp(scene, "stack")) {
		pthread_join(start(work_deep_in_the_stack, PTHREAD_STACK_MIN, (void *)atol(argv[2])), NULL);
	} else {
		return 2;
	}
	puts("done");
}
