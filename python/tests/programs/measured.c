/* measured SCENE [NUMBER]: calls whose truth the program knows. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { THREADS = 4, BURSTS = 4, BURST = 3000, THREAD_CALLS = BURSTS * BURST };

static long times[THREADS * THREAD_CALLS][2];

static long now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

KEPT long tiny(long number)
{
	volatile long copy = number;
	return copy * 3 + 1;
}

KEPT int handle(const char *text)
{
	volatile int first = text[0];
	return first * 3 + 1;
}

/* It is cheap, but makes many calls. */
KEPT long outer(void)
{
	long sum = 0;
	for (int i = 0; i < 300; i++)
		sum += tiny(i);
	return sum;
}

/* It makes one call, and takes far longer than that. */
KEPT void slow(void)
{
	tiny(0);
	usleep(500);
	__asm__ volatile("");
}

/* The best of many rounds on the thread's own clock hardly depends on the machine's load. */
static void print_cost_of_a_call(void)
{
	const long calls = 1000;
	long best = 1L << 60;
	for (int round = 0; round < 20; round++) {
		long start = now(CLOCK_THREAD_CPUTIME_ID);
		for (long i = 0; i < calls; i++)
			handle("/index.html");
		long took = now(CLOCK_THREAD_CPUTIME_ID) - start;
		best = took < best ? took : best;
	}
	printf("%ld\n", best / calls);
}

static void *make_bursts(void *thread)
{
	long number = (long)thread * THREAD_CALLS;
	for (int burst = 0; burst < BURSTS; burst++) {
		for (int i = 0; i < BURST; i++, number++) {
			times[number][0] = now(CLOCK_REALTIME);
			tiny(number);
			times[number][1] = now(CLOCK_REALTIME);
		}
		usleep(50000);
	}
	return NULL;
}

/* Line N of the file `times` gets the times before and after tiny(N). */
static void note_times_of_bursts(void)
{
	pthread_t threads[THREADS];
	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, make_bursts, (void *)i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	FILE *file = fopen("times", "w");
	for (int number = 0; number < THREADS * THREAD_CALLS; number++)
		fprintf(file, "%ld %ld\n", times[number][0], times[number][1]);
	fclose(file);
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";
	if (!strcmp(scene, "cost")) {
		print_cost_of_a_call();
	} else if (!strcmp(scene, "nested")) {
		for (int round = 0; round < 301; round++) {
			outer();
			slow();
		}
	} else if (!strcmp(scene, "bursts")) {
		note_times_of_bursts();
	} else if (!strcmp(scene, "string")) {
		int length = atoi(argv[2]);
		handle(memset(calloc(length + 1, 1), 'x', length));
	} else {
		return 2;
	}
}
