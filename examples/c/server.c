/* A threaded server with a slow tail. It has no tracepoints. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

enum { WORKERS = 4, REQUESTS = 400, CACHE_ENTRIES = 300 };

static pthread_mutex_t cache_mutex = PTHREAD_MUTEX_INITIALIZER;
static int cached;

static void compute(int rounds)
{
	for (volatile int round = 0; round < 1000 * rounds; round++)
		;
}

KEEP void parse_request(int size) { compute(10 + size); }
KEEP void render_reply(int size) { compute(20 + 2 * size); }
KEEP void send_reply(void) { usleep(150); }
KEEP void cache_lock(void) { pthread_mutex_lock(&cache_mutex); }

KEEP void cache_flush(void)
{
	usleep(8000);
	cached = 0;
}

KEEP void cache_store(void)
{
	cache_lock();
	if (++cached == CACHE_ENTRIES)
		cache_flush();
	pthread_mutex_unlock(&cache_mutex);
}

KEEP void handle_request(int size)
{
	parse_request(size);
	cache_store();
	render_reply(size);
	send_reply();
}

static void *work(void *argument)
{
	unsigned seed = (unsigned long)argument;

	for (int request = 0; request < REQUESTS; request++)
		handle_request(rand_r(&seed) % 40);
	return NULL;
}

int main(void)
{
	pthread_t workers[WORKERS];

	for (long n = 0; n < WORKERS; n++)
		pthread_create(&workers[n], NULL, work, (void *)n);
	for (int n = 0; n < WORKERS; n++)
		pthread_join(workers[n], NULL);
	printf("%d requests served\n", WORKERS * REQUESTS);
}
