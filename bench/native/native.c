/* native tick|request|disabled|clock THREADS COUNT
 * The events of ../workload, through ichno.h. Prints CPU nanoseconds per event. */
#include <ichno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef __x86_64__
#include <x86intrin.h>
#endif

ICHNO_EVENT(bench, tick, ICHNO_INFO, ICHNO_FIELD(uint32_t, seq))
ICHNO_EVENT(bench, request, ICHNO_INFO, ICHNO_FIELD(uint64_t, id) ICHNO_FIELD(int32_t, status) ICHNO_STRING(path))
ICHNO_EVENT(bench, disabled, ICHNO_DEBUG, ICHNO_FIELD(uint32_t, seq))

static const char *mode;
static long count;
/* Not constant, so that its length is measured for each event, as LTTng must. */
static const char *volatile path = "/index.html";

static double read_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static void read_clock(void)
{
#ifdef __x86_64__
	_mm_lfence();
	__rdtsc();
#else
	read_ns(CLOCK_MONOTONIC);
#endif
}

#define LOOP(name, statement) \
	__attribute__((noinline)) static void name(long count) { for (long i = 0; i < count; i++) statement; }
LOOP(ticks, ichno_trace(bench, tick, i))
LOOP(requests, ichno_trace(bench, request, i, 200, path))
LOOP(disabled, ichno_trace(bench, disabled, i))
LOOP(clock_reads, read_clock())

static void *work(void *cpu_ns)
{
	double start = read_ns(CLOCK_THREAD_CPUTIME_ID);

	(!strcmp(mode, "tick") ? ticks : !strcmp(mode, "request") ? requests
		: !strcmp(mode, "disabled") ? disabled : clock_reads)(count);
	*(double *)cpu_ns = read_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 4) {
		fputs("usage: native tick|request|disabled|clock THREADS COUNT\n", stderr);
		return 2;
	}
	mode = argv[1];
	count = atol(argv[3]);
	int threads = atoi(argv[2]);
	pthread_t workers[threads];
	double cpu_ns[threads], total = 0;

	for (int t = 0; t < threads; t++)
		pthread_create(&workers[t], NULL, work, &cpu_ns[t]);
	for (int t = 0; t < threads; t++) {
		pthread_join(workers[t], NULL);
		total += cpu_ns[t];
	}
	printf("%.2f\n", total / threads / count);
}
