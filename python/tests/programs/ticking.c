/* ticking THREADS COUNT: each thread records `example:tick { seq }` COUNT times from inside work(),
 * as the Rust example `ticks` does. The main thread is the first. */
#include <ichno.h>
#include <pthread.h>
#include <stdlib.h>

enum { MOST_THREADS = 16 };

ICHNO_EVENT(example, tick, ICHNO_INFO, ICHNO_FIELD(uint32_t, seq))

static uint32_t count;

__attribute__((noipa)) void work(uint32_t seq)
{
	ichno_trace(example, tick, seq);
}

static void *tick(void *unused)
{
	for (uint32_t seq = 0; seq < count; seq++)
		work(seq);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[MOST_THREADS];
	if (argc != 3 || atoi(argv[1]) > MOST_THREADS)
		return 2;
	count = atoi(argv[2]);
	for (int i = 1; i < atoi(argv[1]); i++)
		pthread_create(&threads[i], NULL, tick, NULL);
	tick(NULL);
	for (int i = 1; i < atoi(argv[1]); i++)
		pthread_join(threads[i], NULL);
}
