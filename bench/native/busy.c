/* busy REQUESTS: sorts numbers in each request, and prints the nanoseconds that one takes.
   With a second argument, a request only talks to another thread through pipes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { NUMBERS = 2000 };
static int there[2], back[2];

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void *echo(void *unused)
{
	for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
		;
	return unused;
}

__attribute__((noipa)) int handle_request(int talks)
{
	int numbers[NUMBERS] = {0};
	if (talks)
		return write(there[1], numbers, 1) + read(back[0], numbers, 1);
	for (int index = 0; index < NUMBERS; index++)
		numbers[index] = rand() % 100000;
	qsort(numbers, NUMBERS, sizeof *numbers, compare);
	return numbers[0];
}

int main(int count, char **words)
{
	pthread_t thread;
	struct timespec begin, end;
	if (count < 2 || pipe(there) || pipe(back) || pthread_create(&thread, NULL, echo, NULL))
		return 2;
	long requests = atol(words[1]);
	clock_gettime(CLOCK_MONOTONIC, &begin);
	for (long request = 0; request < requests; request++)
		handle_request(count > 2);
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("cost %.1f\n", ((end.tv_sec - begin.tv_sec) * 1e9 + end.tv_nsec - begin.tv_nsec) / requests);
}
